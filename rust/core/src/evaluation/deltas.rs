//! One-flip deltas: what a problem offers a search that moves a bit at a time.

use serde::{Deserialize, Serialize};

use crate::numeric::bits;
use crate::packed;

/// A point, with whatever its landscape keeps in order to know each flip's gain.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeltaState {
    #[serde(with = "packed")]
    pub point: Vec<u64>,
    /// The objective here, signed so that higher is better, up to the rounding of its updates.
    pub merit: f64,
    /// The factor on the penalties that guide a search through infeasible points.
    pub stiffness: f64,
    #[serde(with = "packed")]
    pub sums: Vec<f64>,
    #[serde(with = "packed")]
    pub counts: Vec<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Incumbent {
    #[serde(with = "packed")]
    pub point: Vec<u64>,
    pub merit: f64,
}

pub trait DeltaEvaluation {
    fn variables(&self) -> usize;

    fn start(&self, point: Vec<u64>, stiffness: f64) -> DeltaState;

    /// The change in merit that a flip would bring or, under constraints, in a gentler guide.
    fn gain(&self, walk: &DeltaState, variable: usize) -> f64;

    fn flip(&self, walk: &mut DeltaState, variable: usize);

    /// Whether a delta is much cheaper than a whole evaluation.
    fn is_incremental(&self) -> bool {
        true
    }

    /// Visits the variables that share a term with this one, perhaps with repeats and itself.
    /// Returns false, visiting none, if all do.
    fn neighbours(&self, _variable: usize, _visit: &mut dyn FnMut(usize)) -> bool {
        false
    }

    /// Flips each variable whose loss is below `temperature` times its noise, and keeps `best` up
    /// to date. Returns whether any flipped.
    fn sweep(
        &self,
        walk: &mut DeltaState,
        variables: &[u32],
        noise: &[f32],
        temperature: f64,
        best: &mut Incumbent,
    ) -> bool {
        let mut moved = false;
        for (&variable, &noise) in variables.iter().zip(noise) {
            if self.gain(walk, variable as usize) + temperature * f64::from(noise) > 0.0 {
                self.flip(walk, variable as usize);
                moved = true;
                if walk.merit > best.merit {
                    best.merit = walk.merit;
                    best.point.copy_from_slice(&walk.point);
                }
            }
        }
        moved
    }
}

impl DeltaState {
    pub fn peak(&self) -> Incumbent {
        Incumbent { point: self.point.clone(), merit: self.merit }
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
