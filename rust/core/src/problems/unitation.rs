//! Problems that count ones: OneMax, and deceptive traps.

use fearless_simd::Level;
use serde::Deserialize;

use super::{Problem, score_rows};
use crate::Score;
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};

#[inline(always)]
fn count_ones(row: &[u64]) -> f64 {
    f64::from(row.iter().map(|word| word.count_ones()).sum::<u32>())
}

#[derive(Clone, Deserialize)]
pub struct OneMax {
    pub variables: usize,
}

impl Problem for OneMax {
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]) {
        score_rows(level, rows, scores, |row| Score::new(count_ones(row)));
    }

    fn nanos_a_row(&self) -> usize {
        2 + self.variables / 512
    }
}

impl DeltaEvaluation for OneMax {
    fn variables(&self) -> usize {
        self.variables
    }

    fn start(&self, point: Vec<u64>, _stiffness: f64) -> DeltaState {
        DeltaState { fitness: count_ones(&point), point, ..DeltaState::default() }
    }

    fn gain(&self, state: &DeltaState, variable: usize) -> f64 {
        state.direction(variable)
    }

    fn flip(&self, state: &mut DeltaState, variable: usize) {
        state.fitness += state.toggle(variable);
    }
}

/// A sum over consecutive blocks of `order` bits, at most 64. A block of all ones scores `order`,
/// and any other its number of zeros minus one, which leads a local search away from the optimum.
#[derive(Clone, Deserialize)]
pub struct Trap {
    pub variables: usize,
    pub order: usize,
}

impl Trap {
    #[inline(always)]
    fn ones_in(&self, row: &[u64], block: usize) -> usize {
        let (word, place) = (block * self.order / 64, block * self.order % 64);
        let pair = u128::from(row[word]) | u128::from(*row.get(word + 1).unwrap_or(&0)) << 64;
        (((pair >> place) as u64) << (64 - self.order)).count_ones() as usize
    }

    #[inline(always)]
    fn reward(&self, ones: usize) -> usize {
        if ones == self.order { ones } else { self.order - 1 - ones }
    }

    #[inline(always)]
    fn value(&self, row: &[u64]) -> f64 {
        let blocks = 0..self.variables / self.order;
        blocks.map(|block| self.reward(self.ones_in(row, block))).sum::<usize>() as f64
    }
}

impl Problem for Trap {
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]) {
        score_rows(level, rows, scores, |row| Score::new(self.value(row)));
    }

    fn nanos_a_row(&self) -> usize {
        2 + self.variables / self.order
    }
}

impl DeltaEvaluation for Trap {
    fn variables(&self) -> usize {
        self.variables
    }

    fn start(&self, point: Vec<u64>, _stiffness: f64) -> DeltaState {
        DeltaState { fitness: self.value(&point), point, ..DeltaState::default() }
    }

    fn gain(&self, state: &DeltaState, variable: usize) -> f64 {
        let ones = self.ones_in(&state.point, variable / self.order);
        let after = ones.wrapping_add_signed(state.direction(variable) as isize);
        self.reward(after) as f64 - self.reward(ones) as f64
    }

    fn flip(&self, state: &mut DeltaState, variable: usize) {
        state.fitness += self.gain(state, variable);
        state.toggle(variable);
    }

    fn neighbours(&self, variable: usize, visit: &mut dyn FnMut(usize)) -> bool {
        let first = variable - variable % self.order;
        (first..first + self.order).for_each(visit);
        true
    }
}
