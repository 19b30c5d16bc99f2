//! Kauffman's NK landscapes: the mean of tables, each indexed by a few bits.

use fearless_simd::Level;
use serde::Deserialize;

use super::adjacency::Adjacency;
use super::{Problem, score_rows};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::{Score, packed};

#[derive(Clone, Deserialize)]
pub struct NkData {
    pub variables: usize,
    /// The number of bits that index each table: K + 1.
    pub order: usize,
    /// Each table's distinct variables, the most significant first.
    #[serde(with = "packed")]
    pub inputs: Vec<u32>,
    #[serde(with = "packed")]
    pub tables: Vec<f64>,
}

#[derive(Clone, Deserialize)]
#[serde(from = "NkData")]
pub struct Nk {
    data: NkData,
    /// For each variable, the tables that read it, each with its bit in that table's index.
    readers: Adjacency<(u32, u32)>,
    /// One over the number of tables.
    share: f64,
}

impl From<NkData> for Nk {
    fn from(data: NkData) -> Self {
        let order = data.order;
        let reads = data.inputs.iter().enumerate().map(|(at, &variable)| {
            (variable as usize, ((at / order) as u32, 1 << (order - 1 - at % order)))
        });
        let share = order as f64 / data.inputs.len() as f64;
        Self { readers: Adjacency::new(data.variables, reads), share, data }
    }
}

impl Nk {
    /// Where each table's entry for this row lies.
    #[inline(always)]
    fn entries(&self, row: &[u64]) -> impl Iterator<Item = usize> {
        self.data.inputs.chunks_exact(self.data.order).enumerate().map(|(table, inputs)| {
            inputs.iter().fold(table, |at, &i| 2 * at + usize::from(bits::get(row, i as usize)))
        })
    }

    #[inline(always)]
    fn value(&self, row: &[u64]) -> f64 {
        self.entries(row).map(|entry| self.data.tables[entry]).sum::<f64>() * self.share
    }
}

impl Problem for Nk {
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]) {
        score_rows(level, rows, scores, |row| Score::new(self.value(row)));
    }

    fn nanos_a_row(&self) -> usize {
        self.data.inputs.len()
    }
}

/// The state's `counts` hold the index of each table's current entry.
impl DeltaEvaluation for Nk {
    fn variables(&self) -> usize {
        self.data.variables
    }

    fn start(&self, point: Vec<u64>, _stiffness: f64) -> DeltaState {
        let counts = self.entries(&point).map(|entry| entry as u32).collect();
        DeltaState { fitness: self.value(&point), point, counts, ..DeltaState::default() }
    }

    #[inline(always)]
    fn gain(&self, state: &DeltaState, variable: usize) -> f64 {
        let change = |&(table, bit): &(u32, u32)| {
            let entry = state.counts[table as usize];
            self.data.tables[(entry ^ bit) as usize] - self.data.tables[entry as usize]
        };
        self.readers.of(variable).iter().map(change).sum::<f64>() * self.share
    }

    fn flip(&self, state: &mut DeltaState, variable: usize) {
        state.fitness += self.gain(state, variable);
        state.toggle(variable);
        for &(table, bit) in self.readers.of(variable) {
            state.counts[table as usize] ^= bit;
        }
    }

    fn neighbours(&self, variable: usize, visit: &mut dyn FnMut(usize)) -> bool {
        for &(table, _) in self.readers.of(variable) {
            let inputs = &self.data.inputs[table as usize * self.data.order..][..self.data.order];
            inputs.iter().for_each(|&other| visit(other as usize));
        }
        true
    }
}
