//! The total weight of unsatisfied clauses, to be minimized: MaxSAT, and any polynomial of bits.

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::adjacency::Adjacency;
use super::{Problem, score_columns};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::{Score, packed};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClausesData {
    pub variables: usize,
    /// Twice the variable, plus the bit that satisfies it. A clause names no variable twice.
    #[serde(with = "packed")]
    pub literals: Vec<u32>,
    /// Where each clause's literals end.
    #[serde(with = "packed")]
    pub ends: Vec<u32>,
    /// Of either sign. The hard clauses come last, and all weigh more than the soft ones together.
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
    holders: Adjacency<u32>,
    /// What a hard clause weighs in the guide at a stiffness of 1: just enough that no one flip
    /// gains by breaking it.
    hard_guide: f64,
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
        let holders = Adjacency::new(2 * data.variables, entries);
        let soft_weight = |literal| {
            let soft = holders.of(literal).iter().filter(|&&clause| (clause as usize) < data.soft);
            soft.map(|&clause| data.weights[clause as usize].abs()).sum::<f64>()
        };
        let heaviest = (0..2 * data.variables).map(soft_weight).fold(0.0, f64::max);
        Self { hard_guide: if heaviest > 0.0 { 1.1 * heaviest } else { 1.0 }, holders, data }
    }
}

impl Clauses {
    #[inline(always)]
    fn guide(&self, clause: usize, stiffness: f64) -> f64 {
        if clause < self.data.soft {
            self.data.weights[clause]
        } else {
            self.hard_guide * stiffness
        }
    }

    /// Adds `change` to the gains of a clause's variables.
    #[inline(always)]
    fn credit(&self, clause: usize, change: f64, gains: &mut [f64]) {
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
            let broken = |clause| data.clause(clause).iter().map(is_false).fold(!0, |a, b| a & b);
            let soft = (0..data.soft).map(|clause| (broken(clause), data.weights[clause]));
            let hard = (data.soft..data.ends.len()).map(|clause| (broken(clause), 1.0));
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

    fn cost_a_row(&self) -> usize {
        2 + self.data.literals.len() / 32
    }
}

/// A walk's `sums` are the gains. Its `counts` hold two numbers a clause: how many literals are
/// true, and the exclusive or of their variables, which names the only one when there is one.
impl DeltaEvaluation for Clauses {
    fn variables(&self) -> usize {
        self.data.variables
    }

    fn start(&self, point: Vec<u64>, stiffness: f64) -> DeltaState {
        let (mut sums, mut counts, mut merit) = (vec![0.0; self.variables()], Vec::new(), 0.0);
        for (clause, weight) in self.data.weights.iter().enumerate() {
            let is_true =
                |&&literal: &&u32| bits::get(&point, literal as usize / 2) == (literal & 1 == 1);
            let true_literals = self.data.clause(clause).iter().filter(is_true);
            let (count, only) = true_literals.fold((0, 0), |(n, xor), l| (n + 1, xor ^ (l / 2)));
            counts.extend([count, only]);
            if count == 0 {
                merit -= weight;
                self.credit(clause, self.guide(clause, stiffness), &mut sums);
            } else if count == 1 {
                sums[only as usize] -= self.guide(clause, stiffness);
            }
        }
        DeltaState { point, merit, stiffness, sums, counts }
    }

    #[inline(always)]
    fn gain(&self, walk: &DeltaState, variable: usize) -> f64 {
        walk.sums[variable]
    }

    fn flip(&self, walk: &mut DeltaState, variable: usize) {
        let now_true = 2 * variable + usize::from(walk.toggle(variable) > 0.0);
        let (gain, gains) = (walk.sums[variable], &mut walk.sums[..]);
        let (counts, _) = walk.counts.as_chunks_mut::<2>();
        for &clause in self.holders.of(now_true) {
            let (clause, [count, only]) = (clause as usize, &mut counts[clause as usize]);
            let guide = self.guide(clause, walk.stiffness);
            if *count == 0 {
                walk.merit += self.data.weights[clause];
                self.credit(clause, -guide, gains);
            } else if *count == 1 {
                gains[*only as usize] += guide;
            }
            (*count, *only) = (*count + 1, *only ^ variable as u32);
        }
        for &clause in self.holders.of(now_true ^ 1) {
            let (clause, [count, only]) = (clause as usize, &mut counts[clause as usize]);
            let guide = self.guide(clause, walk.stiffness);
            (*count, *only) = (*count - 1, *only ^ variable as u32);
            if *count == 0 {
                walk.merit -= self.data.weights[clause];
                self.credit(clause, guide, gains);
            } else if *count == 1 {
                gains[*only as usize] -= guide;
            }
        }
        gains[variable] = -gain;
    }

    fn neighbours(&self, variable: usize, visit: &mut dyn FnMut(usize)) -> bool {
        for &clause in [0, 1].iter().flat_map(|bit| self.holders.of(2 * variable + bit)) {
            self.data
                .clause(clause as usize)
                .iter()
                .for_each(|literal| visit(*literal as usize / 2));
        }
        true
    }
}
