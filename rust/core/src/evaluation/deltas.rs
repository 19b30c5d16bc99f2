//! Delta evaluation: the gain of flipping one bit, found without evaluating the whole point.

use serde::{Deserialize, Serialize};

use crate::numeric::bits;
use crate::packed;

/// The current point of a local search, with what its problem caches to compute each flip's gain.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeltaState {
    #[serde(with = "packed")]
    pub point: Vec<u64>,
    /// The fitness: the objective, signed so that higher is better. Updates accumulate rounding.
    pub fitness: f64,
    /// Multiplies the constraint penalties in `gain`.
    pub penalty_factor: f64,
    /// The caches. Each problem says what it keeps in them.
    #[serde(with = "packed")]
    pub sums: Vec<f64>,
    #[serde(with = "packed")]
    pub counts: Vec<u32>,
}

/// The best point found so far, with its fitness.
#[derive(Clone, Serialize, Deserialize)]
pub struct Incumbent {
    #[serde(with = "packed")]
    pub point: Vec<u64>,
    pub fitness: f64,
}

pub trait DeltaEvaluation {
    fn variables(&self) -> usize;

    fn start(&self, point: Vec<u64>, penalty_factor: f64) -> DeltaState;

    /// The change in fitness from a flip. Under constraints it is the change in a penalized
    /// objective instead, which is milder so that a search can cross infeasible points.
    fn gain(&self, state: &DeltaState, variable: usize) -> f64;

    fn flip(&self, state: &mut DeltaState, variable: usize);

    /// Whether a delta is much cheaper than a whole evaluation.
    fn is_incremental(&self) -> bool {
        true
    }

    /// Visits the variables that interact with this one, perhaps with repeats and itself. Returns
    /// false, visiting none, if any variable may.
    fn neighbours(&self, _variable: usize, _visit: &mut dyn FnMut(usize)) -> bool {
        false
    }

    /// A Metropolis sweep, given exponential `noise`: flips each variable whose loss is below
    /// `temperature` times its noise, and updates `best`. Returns whether any flipped.
    fn sweep(
        &self,
        state: &mut DeltaState,
        variables: &[u32],
        noise: &[f32],
        temperature: f64,
        best: &mut Incumbent,
    ) -> bool {
        let mut moved = false;
        for (&variable, &noise) in variables.iter().zip(noise) {
            if self.gain(state, variable as usize) + temperature * f64::from(noise) > 0.0 {
                self.flip(state, variable as usize);
                moved = true;
                if state.fitness > best.fitness {
                    best.fitness = state.fitness;
                    best.point.copy_from_slice(&state.point);
                }
            }
        }
        moved
    }
}

impl DeltaState {
    pub fn incumbent(&self) -> Incumbent {
        Incumbent { point: self.point.clone(), fitness: self.fitness }
    }

    /// Flips the point's bit, and returns 1 if it is now set and -1 if not.
    #[inline(always)]
    pub(crate) fn toggle(&mut self, variable: usize) -> f64 {
        bits::flip(&mut self.point, variable);
        -self.direction(variable)
    }

    /// 1 if a flip would set the bit, and -1 if it would clear it.
    #[inline(always)]
    pub(crate) fn direction(&self, variable: usize) -> f64 {
        let sign = self.point[variable / 64] >> (variable % 64) << 63;
        f64::from_bits(1.0_f64.to_bits() | sign)
    }
}
