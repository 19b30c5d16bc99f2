//! The total weight of unsatisfied clauses, to be minimized: MaxSAT, and any polynomial of bits.

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::adjacency::Adjacency;
use super::{Problem, score_columns};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::{Score, packed};

/// A hard clause's penalty over the most soft weight that one flip can gain. It is just above 1, so
/// that breaking the clause never pays at once, yet a search can still cross it. A rule of thumb.
const PENALTY_FACTOR: f64 = 1.1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClausesData {
    pub variables: usize,
    /// Twice the variable, plus the bit that satisfies it. A clause names no variable twice.
    #[serde(with = "packed")]
    pub literals: Vec<u32>,
    /// Where each clause's literals end.
    #[serde(with = "packed")]
    pub ends: Vec<u32>,
    /// Weights may be negative. The first `soft` clauses are soft; each of the rest is hard, and
    /// weighs more than all the soft ones together.
    #[serde(with = "packed")]
    pub weights: Vec<f64>,
    pub soft: usize,
}

impl ClausesData {
    #[inline(always)]
    fn clause(&self, index: usize) -> &[u32] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.literals[start as usize..self.ends[index] as usize]
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "ClausesData", into = "ClausesData")]
pub struct Clauses {
    data: ClausesData,
    /// The clauses that hold each literal.
    occurrences: Adjacency<u32>,
    /// The weight of a hard clause in the gains, at a stiffness of 1.
    hard_penalty: f64,
}

impl From<Clauses> for ClausesData {
    fn from(clauses: Clauses) -> Self {
        clauses.data
    }
}

impl From<ClausesData> for Clauses {
    fn from(data: ClausesData) -> Self {
        let entries = (0..data.ends.len()).flat_map(|clause| {
            data.clause(clause).iter().map(move |&literal| (literal as usize, clause as u32))
        });
        let occurrences = Adjacency::new(2 * data.variables, entries);
        let soft_weight = |literal| {
            let soft = occurrences.of(literal).iter().filter(|&&i| (i as usize) < data.soft);
            soft.map(|&clause| data.weights[clause as usize].abs()).sum::<f64>()
        };
        let heaviest = (0..2 * data.variables).map(soft_weight).fold(0.0, f64::max);
        let hard_penalty = if heaviest > 0.0 { PENALTY_FACTOR * heaviest } else { 1.0 };
        Self { data, occurrences, hard_penalty }
    }
}

impl Clauses {
    #[inline(always)]
    fn search_weight(&self, clause: usize, penalty_factor: f64) -> f64 {
        if clause < self.data.soft {
            self.data.weights[clause]
        } else {
            self.hard_penalty * penalty_factor
        }
    }

    /// Adds `change` to the gains of a clause's variables.
    #[inline(always)]
    fn add_to_gains(&self, clause: usize, change: f64, gains: &mut [f64]) {
        self.data.clause(clause).iter().for_each(|literal| gains[*literal as usize / 2] += change);
    }
}

impl Problem for Clauses {
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]) {
        let data = &self.data;
        score_columns(rows, scores, |columns, scores| {
            let is_false = |&literal: &u32| {
                columns[literal as usize / 2] ^ u64::from(literal & 1).wrapping_neg()
            };
            let unsatisfied =
                |clause| data.clause(clause).iter().map(is_false).fold(!0, |a, b| a & b);
            let soft = (0..data.soft).map(|clause| (unsatisfied(clause), data.weights[clause]));
            let hard = (data.soft..data.ends.len()).map(|clause| (unsatisfied(clause), 1.0));
            let (costs, violations) = dispatch!(level, simd => (
                bits::weigh_masks(simd, scores.len(), soft),
                bits::weigh_masks(simd, scores.len(), hard),
            ));
            let penalty = data.weights.get(data.soft).unwrap_or(&0.0);
            for ((score, cost), violation) in scores.iter_mut().zip(costs).zip(violations) {
                *score = Score { value: cost + penalty * violation, violation };
            }
        });
    }

    fn nanos_a_row(&self) -> usize {
        2 + self.data.literals.len() / 32
    }
}

/// The state's `sums` are the gains. Its `counts` hold, for each clause, the number of true
/// literals and the XOR of their variables, which is the critical variable when only one is true.
impl DeltaEvaluation for Clauses {
    fn variables(&self) -> usize {
        self.data.variables
    }

    fn start(&self, point: Vec<u64>, penalty_factor: f64) -> DeltaState {
        let (mut sums, mut counts, mut fitness) = (vec![0.0; self.variables()], Vec::new(), 0.0);
        for (clause, weight) in self.data.weights.iter().enumerate() {
            let is_true =
                |&&literal: &&u32| bits::get(&point, literal as usize / 2) == (literal & 1 == 1);
            let true_literals = self.data.clause(clause).iter().filter(is_true);
            let (count, critical) =
                true_literals.fold((0, 0), |(n, xor), l| (n + 1, xor ^ (l / 2)));
            counts.extend([count, critical]);
            if count == 0 {
                fitness -= weight;
                self.add_to_gains(clause, self.search_weight(clause, penalty_factor), &mut sums);
            } else if count == 1 {
                sums[critical as usize] -= self.search_weight(clause, penalty_factor);
            }
        }
        DeltaState { point, fitness, penalty_factor, sums, counts }
    }

    #[inline(always)]
    fn gain(&self, state: &DeltaState, variable: usize) -> f64 {
        state.sums[variable]
    }

    fn flip(&self, state: &mut DeltaState, variable: usize) {
        let now_true = 2 * variable + usize::from(state.toggle(variable) > 0.0);
        let (gain, gains) = (state.sums[variable], &mut state.sums[..]);
        let (counts, _) = state.counts.as_chunks_mut::<2>();
        for &clause in self.occurrences.of(now_true) {
            let (clause, [count, critical]) = (clause as usize, &mut counts[clause as usize]);
            let weight = self.search_weight(clause, state.penalty_factor);
            if *count == 0 {
                state.fitness += self.data.weights[clause];
                self.add_to_gains(clause, -weight, gains);
            } else if *count == 1 {
                gains[*critical as usize] += weight;
            }
            (*count, *critical) = (*count + 1, *critical ^ variable as u32);
        }
        for &clause in self.occurrences.of(now_true ^ 1) {
            let (clause, [count, critical]) = (clause as usize, &mut counts[clause as usize]);
            let weight = self.search_weight(clause, state.penalty_factor);
            (*count, *critical) = (*count - 1, *critical ^ variable as u32);
            if *count == 0 {
                state.fitness -= self.data.weights[clause];
                self.add_to_gains(clause, weight, gains);
            } else if *count == 1 {
                gains[*critical as usize] -= weight;
            }
        }
        gains[variable] = -gain;
    }

    fn neighbours(&self, variable: usize, visit: &mut dyn FnMut(usize)) -> bool {
        for &clause in [0, 1].iter().flat_map(|bit| self.occurrences.of(2 * variable + bit)) {
            let literals = self.data.clause(clause as usize);
            literals.iter().for_each(|literal| visit(*literal as usize / 2));
        }
        true
    }
}
