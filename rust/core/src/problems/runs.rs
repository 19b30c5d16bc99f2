//! LeadingOnes, Four Peaks and Six Peaks, which measure the runs of equal bits at a string's ends.

use fearless_simd::Level;
use serde::Deserialize;

use super::{Problem, score_rows};
use crate::Score;
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};

const ZEROS: u64 = 0;
const ONES: u64 = u64::MAX;

/// A row read a word at a time, so that a flip can be tried without a copy.
trait Words: Fn(usize) -> u64 + Copy {}

impl<F: Fn(usize) -> u64 + Copy> Words for F {}

/// The length of the run of `fill`'s bit that starts at the first variable.
#[inline(always)]
fn leading(word: impl Words, variables: usize, fill: u64) -> usize {
    let mut index = 0;
    while word(index) == fill && 64 * (index + 1) < variables {
        index += 1;
    }
    (64 * index + (word(index) ^ fill).trailing_zeros() as usize).min(variables)
}

/// The length of the run of `fill`'s bit that ends at the last variable.
#[inline(always)]
fn trailing(word: impl Words, variables: usize, fill: u64) -> usize {
    let mut index = (variables - 1) / 64;
    let mut others = (word(index) ^ fill) & crate::numeric::bits::tail_mask(variables);
    while others == 0 && index > 0 {
        index -= 1;
        others = word(index) ^ fill;
    }
    variables + others.leading_zeros() as usize - 64 * (index + 1)
}

/// A problem whose value takes a few instructions, so that a delta is just another evaluation.
trait Runs: Send + Sync {
    fn length(&self) -> usize;

    fn value(&self, word: impl Words) -> usize;
}

#[derive(Clone, Deserialize)]
pub struct LeadingOnes {
    pub variables: usize,
}

impl Runs for LeadingOnes {
    fn length(&self) -> usize {
        self.variables
    }

    #[inline(always)]
    fn value(&self, word: impl Words) -> usize {
        leading(word, self.variables, ONES)
    }
}

/// Four Peaks (Eq. 44) or, if `symmetric`, Six Peaks (Eq. 45).
#[derive(Clone, Deserialize)]
pub struct Peaks {
    pub variables: usize,
    pub threshold: usize,
    pub symmetric: bool,
}

impl Runs for Peaks {
    fn length(&self) -> usize {
        self.variables
    }

    #[inline(always)]
    fn value(&self, word: impl Words) -> usize {
        // Six Peaks measures runs of either bit, and pays its bonus only if the two bits differ.
        let last = self.variables - 1;
        let (head_fill, tail_fill) = match self.symmetric {
            true => {
                ((word(0) & 1).wrapping_neg(), (word(last / 64) >> (last % 64) & 1).wrapping_neg())
            }
            false => (ZEROS, ONES),
        };
        let head = leading(word, self.variables, head_fill);
        let tail = trailing(word, self.variables, tail_fill);
        let bonus = (head.min(tail) > self.threshold) & (head_fill != tail_fill);
        head.max(tail) + usize::from(bonus) * self.variables
    }
}

impl<P: Runs> Problem for P {
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]) {
        score_rows(
            level,
            rows,
            scores,
            #[inline(always)]
            |row| Score::new(self.value(|index| row[index]) as u32 as f64),
        );
    }

    fn nanos_a_row(&self) -> usize {
        4 + self.length() / 256
    }
}

impl<P: Runs> DeltaEvaluation for P {
    fn variables(&self) -> usize {
        self.length()
    }

    fn start(&self, point: Vec<u64>, _stiffness: f64) -> DeltaState {
        let fitness = self.value(|index| point[index]) as f64;
        DeltaState { point, fitness, ..DeltaState::default() }
    }

    fn gain(&self, state: &DeltaState, variable: usize) -> f64 {
        let change = |index| u64::from(index == variable / 64) << (variable % 64);
        self.value(|index| state.point[index] ^ change(index)) as f64 - state.fitness
    }

    fn flip(&self, state: &mut DeltaState, variable: usize) {
        state.fitness += self.gain(state, variable);
        state.toggle(variable);
    }

    fn is_incremental(&self) -> bool {
        false
    }
}
