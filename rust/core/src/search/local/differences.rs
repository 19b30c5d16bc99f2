//! Finite differences whose step suits the objective's precision, which is measured first.

use std::f64::consts::{E, SQRT_2};

use serde::{Deserialize, Serialize};

use crate::space::Axis;

/// The relative steps of forward differences that are tried. The first is near the root of the
/// machine epsilon, which balances rounding against truncation for an exact objective.
const STEPS: [f64; 6] = [1e-8, 3e-7, 1e-5, 3e-4, 1e-2, 1e-1];
/// A central difference balances them at about this power of the forward step.
const CENTRAL_POWER: f64 = 0.75;
/// A step is relative to a variable's magnitude, which counts as this share of its scale at least.
const MIN_MAGNITUDE: f64 = 0.05;
/// A step is tested on a line, at these multiples. No rounding can mimic their irrational ratios.
pub const MULTIPLES: [f64; 3] = [1.0, SQRT_2, E];
/// It passes if the values there lie on a parabola, within this share of their change over the root
/// of the number of variables.
const MAX_ERROR: f64 = 0.002;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Differences {
    rung: usize,
    /// The least error of any step that has been tested, and that step's index.
    best: Option<(f64, usize)>,
    /// Central differences cost twice as much, so they begin when forward ones fail.
    pub is_central: bool,
}

impl Differences {
    pub fn step(&self) -> f64 {
        if self.is_central { STEPS[self.rung].powf(CENTRAL_POWER) } else { STEPS[self.rung] }
    }

    /// `multiple` steps from `x`, upward unless the bound is in the way.
    fn inward(&self, axis: &Axis, (x, scale): (f64, f64), multiple: f64) -> f64 {
        let size = self.step() * x.abs().max(MIN_MAGNITUDE * scale);
        multiple * if x + MULTIPLES[2] * size <= axis.upper { size } else { -size }
    }

    /// The offset from `x` of a difference's first (`side` 0) or second point. They lie on opposite
    /// sides, except at a bound, where both lie inward.
    pub fn offset(&self, axis: &Axis, (x, scale): (f64, f64), side: usize) -> f64 {
        let first = self.inward(axis, (x, scale), 1.0);
        let second = if axis.clamp(x - first) == x - first { -first } else { 2.0 * first };
        axis.clamp(x + [first, second][side]) - x
    }

    /// The value of a variable at one of the points that test the step.
    pub fn test_point(&self, axis: &Axis, (x, scale): (f64, f64), index: usize) -> f64 {
        axis.clamp(x + self.inward(axis, (x, scale), MULTIPLES[index]))
    }

    /// Takes the changes in the loss at those points. Returns whether the step is now chosen.
    pub fn calibrate(&mut self, changes: [f64; 3], variables: usize) -> bool {
        let ([a, b, c], slopes) = (MULTIPLES, [0, 1, 2].map(|i| changes[i] / MULTIPLES[i]));
        let expected = slopes[0] + (slopes[2] - slopes[0]) * (b - a) / (c - a);
        let error = ((slopes[1] - expected) / slopes[2]).abs();
        if error < self.best.map_or(f64::INFINITY, |best| best.0) {
            self.best = Some((error, self.rung));
        }
        let is_chosen =
            error * (variables as f64).sqrt() < MAX_ERROR || self.rung + 1 == STEPS.len();
        self.rung =
            if is_chosen { self.best.map_or(self.rung, |best| best.1) } else { self.rung + 1 };
        is_chosen
    }
}
