//! Linear constraints that are known in advance. Every point is moved into them before it is
//! evaluated, so they cost no evaluations.

use faer::Col;
use serde::{Deserialize, Serialize};

use super::{Kind, Space};
use crate::numeric::subproblem::Subproblem;
use crate::packed;

/// A point keeps this share of a sum's terms away from a limit, so that no order of adding them
/// breaks it.
const CLEARANCE: f64 = 1e-14;
/// A projection is exact only relative to its length, so a long one is followed by short ones.
const MAX_PASSES: usize = 3;

/// `lower <= coefficients' point <= upper`. It is an equality if the two are equal.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinearConstraint {
    #[serde(with = "packed")]
    pub coefficients: Vec<f64>,
    pub lower: f64,
    pub upper: f64,
}

impl LinearConstraint {
    /// How far the sum may rise and fall at a point, and the rounding error to allow for in that.
    pub fn room(&self, point: &[f64]) -> ([f64; 2], f64) {
        let terms = || self.coefficients.iter().zip(point).map(|(a, x)| a * x);
        let sum: f64 = terms().sum();
        ([self.upper - sum, sum - self.lower], CLEARANCE * terms().map(f64::abs).sum::<f64>())
    }

    pub fn is_equality(&self) -> bool {
        self.lower == self.upper
    }

    fn holds(&self, point: &[f64]) -> bool {
        let ([above, below], error) = self.room(point);
        above.min(below) >= if self.is_equality() { -error } else { error / 2.0 }
    }
}

impl Space {
    /// Moves a point into the linear constraints, by changing variables up to the kind `movable`.
    /// It stays within the bounds, even where the constraints cannot be met.
    pub(super) fn project(&self, point: &mut [f64], movable: Kind) {
        for _ in 0..MAX_PASSES {
            if self.linear.iter().all(|constraint| constraint.holds(point)) {
                return;
            }
            let is_free = |&i: &usize| {
                self.kind(i) as u8 <= movable as u8
                    && self.lower[i] < self.upper[i]
                    && self.linear.iter().any(|constraint| constraint.coefficients[i] != 0.0)
            };
            let free = Vec::from_iter((0..self.variables).filter(is_free));
            let mut problem = Subproblem::new(free.len());
            for constraint in &self.linear {
                let (rooms, error) = constraint.room(point);
                let normal = || free.iter().map(|&i| constraint.coefficients[i] * self.span[i]);
                let clearance = if constraint.is_equality() { 0.0 } else { error };
                for (side, room) in [1.0, -1.0].into_iter().zip(rooms) {
                    if room.is_finite() && normal().any(|entry| entry != 0.0) {
                        problem.add(normal().map(|entry| side * entry), room - clearance);
                    }
                }
            }
            for &i in &free {
                let rooms = [(1.0, self.upper[i] - point[i]), (-1.0, point[i] - self.lower[i])];
                for (side, room) in rooms.into_iter().filter(|(_, room)| room.is_finite()) {
                    problem
                        .add(free.iter().map(|&j| side * f64::from(i == j)), room / self.span[i]);
                }
            }
            let step = problem.project(&Col::zeros(free.len()));
            for (&i, z) in free.iter().zip(step.iter()).filter(|(_, z)| z.is_finite()) {
                point[i] = self.clamp(i, point[i] + z * self.span[i]);
            }
        }
    }
}
