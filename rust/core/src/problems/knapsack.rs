//! The 0-1 knapsack. An overweight choice scores minus its excess, below every feasible one.

use fearless_simd::{Level, dispatch};
use serde::Deserialize;

use super::{Problem, score_columns};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::{Score, packed};

/// Rules of thumb that scale the quadratic penalty. Being off the capacity by a core item's weight
/// costs `PENALTY_SHARE` of its reduced cost, where the core is the `CORE` items with reduced costs
/// nearest zero. `VALUE_SHARE` of its value is added, in case those costs are all zero.
const CORE: usize = 16;
const PENALTY_SHARE: f64 = 0.5;
const VALUE_SHARE: f64 = 1e-3;

#[derive(Clone, Deserialize)]
pub struct KnapsackData {
    /// Neither values nor weights are negative.
    #[serde(with = "packed")]
    pub values: Vec<f64>,
    #[serde(with = "packed")]
    pub weights: Vec<f64>,
    pub capacity: f64,
}

/// Single flips cannot trade one item for another without crossing the capacity, so gains follow an
/// augmented Lagrangian: value - price * load - penalty * (load - capacity)^2.
#[derive(Clone, Deserialize)]
#[serde(from = "KnapsackData")]
pub struct Knapsack {
    data: KnapsackData,
    /// Each item's value less the price of its weight.
    reduced_costs: Vec<f64>,
    penalty: f64,
}

impl From<KnapsackData> for Knapsack {
    fn from(data: KnapsackData) -> Self {
        let KnapsackData { values, weights, capacity } = &data;
        let fitting = || (0..values.len()).filter(|&i| weights[i] > 0.0 && weights[i] <= *capacity);
        // The price is the value per weight of the first item that a greedy packing cannot take.
        let mut items: Vec<_> = fitting().collect();
        items.sort_by(|&a, &b| (values[b] / weights[b]).total_cmp(&(values[a] / weights[a])));
        let mut load = 0.0;
        let critical = items.iter().find(|&&i| {
            load += weights[i];
            load > *capacity
        });
        let price = critical.map_or(0.0, |&i| values[i] / weights[i]);
        let reduced_cost = |(value, weight): (&f64, &f64)| {
            if weight <= capacity { value - price * weight } else { -value - weight }
        };
        let reduced_costs: Vec<_> = values.iter().zip(weights).map(reduced_cost).collect();
        items.sort_by(|&a, &b| reduced_costs[a].abs().total_cmp(&reduced_costs[b].abs()));
        items.truncate(CORE);
        let cost = |&i: &usize| reduced_costs[i].abs() + VALUE_SHARE * values[i];
        let core_cost: f64 = items.iter().map(cost).sum();
        let core_squares: f64 = items.iter().map(|&i| weights[i] * weights[i]).sum();
        let penalty = if price > 0.0 { PENALTY_SHARE * core_cost / core_squares } else { 0.0 };
        Self { data, reduced_costs, penalty }
    }
}

impl Knapsack {
    #[inline(always)]
    fn score_totals(&self, value: f64, load: f64) -> Score {
        let violation = (load - self.data.capacity).max(0.0);
        Score { value: if violation > 0.0 { -violation } else { value }, violation }
    }
}

impl Problem for Knapsack {
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]) {
        score_columns(rows, scores, |columns, scores| {
            let [values, loads] = [&self.data.values, &self.data.weights].map(|amounts| {
                let terms = columns.iter().copied().zip(amounts.iter().copied());
                dispatch!(level, simd => bits::weigh_masks(simd, scores.len(), terms))
            });
            for ((score, value), load) in scores.iter_mut().zip(values).zip(loads) {
                *score = self.score_totals(value, load);
            }
        });
    }

    fn nanos_a_row(&self) -> usize {
        2 + self.data.values.len() / 16
    }
}

/// The state's `sums` are the total value and the load.
impl DeltaEvaluation for Knapsack {
    fn variables(&self) -> usize {
        self.data.values.len()
    }

    fn start(&self, point: Vec<u64>, penalty_factor: f64) -> DeltaState {
        let total = |amounts: &[f64]| bits::ones(&point).map(|i| amounts[i]).sum::<f64>();
        let sums = vec![total(&self.data.values), total(&self.data.weights)];
        let fitness = self.score_totals(sums[0], sums[1]).value;
        DeltaState { point, fitness, penalty_factor, sums, counts: vec![] }
    }

    #[inline(always)]
    fn gain(&self, state: &DeltaState, variable: usize) -> f64 {
        let (direction, excess) = (state.direction(variable), state.sums[1] - self.data.capacity);
        let change = direction * self.data.weights[variable];
        let square_change = change * (2.0 * excess + change);
        direction * self.reduced_costs[variable]
            - self.penalty * state.penalty_factor * square_change
    }

    fn flip(&self, state: &mut DeltaState, variable: usize) {
        let direction = state.toggle(variable);
        state.sums[0] += direction * self.data.values[variable];
        state.sums[1] += direction * self.data.weights[variable];
        state.fitness = self.score_totals(state.sums[0], state.sums[1]).value;
    }
}
