//! The 0-1 knapsack. An overweight choice scores minus its excess, below every feasible one.

use fearless_simd::{Level, dispatch};
use serde::Deserialize;

use super::{Problem, score_columns};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::{Score, packed};

/// How many of the most doubtful items set the scale of the guide's penalty.
const CORE: usize = 16;

#[derive(Clone, Deserialize)]
pub struct KnapsackData {
    /// Neither values nor weights are negative.
    #[serde(with = "packed")]
    pub values: Vec<f64>,
    #[serde(with = "packed")]
    pub weights: Vec<f64>,
    pub capacity: f64,
}

/// Single flips cannot trade one item for another across the cliff at the capacity, so the guide
/// is the augmented Lagrangian: value, less a price on weight, less a gentle spring to the capacity.
#[derive(Clone, Deserialize)]
#[serde(from = "KnapsackData")]
pub struct Knapsack {
    data: KnapsackData,
    /// Each item's value less the price of its weight.
    surpluses: Vec<f64>,
    spring: f64,
}

impl From<KnapsackData> for Knapsack {
    fn from(data: KnapsackData) -> Self {
        let KnapsackData { values, weights, capacity } = &data;
        let fitting = || (0..values.len()).filter(|&i| weights[i] > 0.0 && weights[i] <= *capacity);
        // The price is the density of the first item that a greedy packing cannot take.
        let mut items: Vec<_> = fitting().collect();
        items.sort_by(|&a, &b| (values[b] / weights[b]).total_cmp(&(values[a] / weights[a])));
        let mut load = 0.0;
        let critical = items.iter().find(|&&i| {
            load += weights[i];
            load > *capacity
        });
        let price = critical.map_or(0.0, |&i| values[i] / weights[i]);
        let surplus = |(value, weight): (&f64, &f64)| {
            if weight <= capacity { value - price * weight } else { -value - weight }
        };
        let surpluses: Vec<_> = values.iter().zip(weights).map(surplus).collect();
        items.sort_by(|&a, &b| surpluses[a].abs().total_cmp(&surpluses[b].abs()));
        items.truncate(CORE);
        let doubt: f64 = items.iter().map(|&i| surpluses[i].abs() + 1e-3 * values[i]).sum();
        let bulk: f64 = items.iter().map(|&i| weights[i] * weights[i]).sum();
        Self { spring: if price > 0.0 { 0.5 * doubt / bulk } else { 0.0 }, surpluses, data }
    }
}

impl Knapsack {
    #[inline(always)]
    fn judge(&self, value: f64, load: f64) -> Score {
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
                *score = self.judge(value, load);
            }
        });
    }

    fn cost_a_row(&self) -> usize {
        2 + self.data.values.len() / 16
    }
}

/// A walk's `sums` are its value and its load.
impl DeltaEvaluation for Knapsack {
    fn variables(&self) -> usize {
        self.data.values.len()
    }

    fn start(&self, point: Vec<u64>, stiffness: f64) -> DeltaState {
        let total = |amounts: &[f64]| bits::ones(&point).map(|i| amounts[i]).sum::<f64>();
        let sums = vec![total(&self.data.values), total(&self.data.weights)];
        DeltaState {
            merit: self.judge(sums[0], sums[1]).value,
            point,
            stiffness,
            sums,
            counts: vec![],
        }
    }

    #[inline(always)]
    fn gain(&self, walk: &DeltaState, variable: usize) -> f64 {
        let (direction, excess) = (walk.direction(variable), walk.sums[1] - self.data.capacity);
        let change = direction * self.data.weights[variable];
        let stretch = change * (2.0 * excess + change);
        direction * self.surpluses[variable] - self.spring * walk.stiffness * stretch
    }

    fn flip(&self, walk: &mut DeltaState, variable: usize) {
        let direction = walk.toggle(variable);
        walk.sums[0] += direction * self.data.values[variable];
        walk.sums[1] += direction * self.data.weights[variable];
        walk.merit = self.judge(walk.sums[0], walk.sums[1]).value;
    }
}
