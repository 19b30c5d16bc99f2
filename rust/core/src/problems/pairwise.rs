//! MaxCut, Ising and QUBO in their common form: a constant, a weight for each set bit, and a
//! weight for each edge whose ends differ.

use fearless_simd::{Level, dispatch};
use serde::Deserialize;

use super::adjacency::Adjacency;
use super::{Problem, score_columns};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::{Score, packed};

#[derive(Clone, Deserialize)]
pub struct PairwiseData {
    /// 1 if the problem is maximized, and -1 if minimized.
    pub sign: f64,
    pub constant: f64,
    #[serde(with = "packed")]
    pub linear: Vec<f64>,
    /// No edge is a loop.
    #[serde(with = "packed")]
    pub edges: Vec<[u32; 2]>,
    #[serde(with = "packed")]
    pub weights: Vec<f64>,
}

#[derive(Clone, Deserialize)]
#[serde(from = "PairwiseData")]
pub struct Pairwise {
    data: PairwiseData,
    /// Each variable's neighbours, with the amount by which setting it lowers their gain.
    couplings: Adjacency<(u32, f64)>,
}

impl From<PairwiseData> for Pairwise {
    fn from(data: PairwiseData) -> Self {
        let ends = data.edges.iter().zip(&data.weights).flat_map(|(&[a, b], weight)| {
            let coupling = 2.0 * data.sign * weight;
            [(a as usize, (b, coupling)), (b as usize, (a, coupling))]
        });
        Self { couplings: Adjacency::new(data.linear.len(), ends), data }
    }
}

impl Problem for Pairwise {
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]) {
        let PairwiseData { constant, linear, edges, weights, .. } = &self.data;
        score_columns(rows, scores, |columns, scores| {
            let cuts = edges.iter().map(|&[a, b]| columns[a as usize] ^ columns[b as usize]);
            let cuts = cuts.zip(weights.iter().copied());
            let singles = columns.iter().copied().zip(linear.iter().copied());
            let (cuts, singles) = dispatch!(level, simd => (
                bits::weigh_masks(simd, scores.len(), cuts),
                bits::weigh_masks(simd, scores.len(), singles),
            ));
            for (row, score) in scores.iter_mut().enumerate() {
                *score = Score::new(constant + singles[row] + cuts[row]);
            }
        });
    }

    fn nanos_a_row(&self) -> usize {
        2 + (self.data.edges.len() + self.data.linear.len()) / 32
    }
}

/// The state's `sums` hold the gain of each bit going from zero to one.
impl DeltaEvaluation for Pairwise {
    fn variables(&self) -> usize {
        self.data.linear.len()
    }

    fn start(&self, point: Vec<u64>, _stiffness: f64) -> DeltaState {
        let PairwiseData { sign, constant, linear, .. } = &self.data;
        let incident_weight = |i| self.couplings.of(i).iter().map(|edge| edge.1).sum::<f64>() / 2.0;
        let sums = linear.iter().enumerate().map(|(i, weight)| sign * weight + incident_weight(i));
        let (zeros, fitness, sums) = (vec![0; point.len()], sign * constant, sums.collect());
        let mut state = DeltaState { point: zeros, fitness, sums, ..DeltaState::default() };
        bits::ones(&point).for_each(|variable| self.flip(&mut state, variable));
        state
    }

    #[inline(always)]
    fn gain(&self, state: &DeltaState, variable: usize) -> f64 {
        state.direction(variable) * state.sums[variable]
    }

    #[inline(always)]
    fn flip(&self, state: &mut DeltaState, variable: usize) {
        let (direction, sums) = (state.toggle(variable), &mut state.sums[..]);
        state.fitness += direction * sums[variable];
        for &(other, coupling) in self.couplings.of(variable) {
            sums[other as usize] -= direction * coupling;
        }
    }

    fn neighbours(&self, variable: usize, visit: &mut dyn FnMut(usize)) -> bool {
        self.couplings.of(variable).iter().for_each(|edge| visit(edge.0 as usize));
        true
    }
}
