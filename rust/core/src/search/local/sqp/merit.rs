//! The merit function, which says whether a gain in value is worth a violation.

use serde::{Deserialize, Serialize};

use super::model::Constraint;
use crate::Score;
use crate::evaluation::{Details, EQUALITY_TOLERANCE, SharedDetails};

/// A gradient below this share of its constraint's value is rounding.
const ROUNDING: f64 = 1e-13;
/// An equality that has always stayed within this share of its tolerance needs no model.
const MOOT_SHARE: f64 = 1e-3;
/// A constraint's ceiling is this many times its size and its slope when it is first modelled.
const CEILING: f64 = 1.5;
/// A point keeps this share of its coordinates' size away from an inequality's boundary.
const CLEARANCE: f64 = 1e-14;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trial {
    #[serde(with = "crate::packed")]
    pub position: Vec<f64>,
    pub score: Score,
    pub details: SharedDetails,
}

impl Trial {
    /// The value to minimize, whether or not the point is feasible.
    pub fn loss(&self) -> Option<f64> {
        Some(-self.score.value).filter(|loss| loss.is_finite())
    }
}

/// The loss, plus `rate` times the norm of the distances by which constraints are broken.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Merit {
    /// One over the length of each constraint's gradient, which turns its value into a distance in
    /// radii. It is 0 for one that has no model, which has to hold at any price.
    pub weights: Vec<f64>,
    /// Each constraint's Lagrange multiplier, in the user's units.
    pub multipliers: Vec<f64>,
    pub rate: f64,
    /// The most by which the centre may break each constraint. Near a pole, a vast violation is
    /// only a short distance, and the rate alone would let the centre go there.
    ceilings: Vec<f64>,
    /// An inequality has to hold by this distance, so that rounding cannot break it.
    pub clearance: f64,
    /// About how much the merit varies over the region.
    pub variation: f64,
}

impl Merit {
    /// Takes the slopes of those of `count` constraints that have a model. `remoteness` is the
    /// largest of the centre's coordinates, in radii.
    pub fn weigh<'a>(
        &mut self,
        count: usize,
        slopes: impl Iterator<Item = (&'a Constraint, f64)>,
        remoteness: f64,
    ) {
        (self.weights, self.clearance) = (vec![0.0; count], CLEARANCE * remoteness);
        self.multipliers.resize(count, 0.0);
        self.ceilings.resize(count, f64::INFINITY);
        for (&Constraint { index, value, is_equality }, slope) in slopes {
            let is_new = self.ceilings[index].is_infinite();
            let is_moot =
                is_equality && is_new && value.abs() + slope < MOOT_SHARE * EQUALITY_TOLERANCE;
            if slope.is_normal() && slope > ROUNDING * value.abs() && !is_moot {
                self.weights[index] = slope.recip();
                if is_new {
                    self.ceilings[index] = CEILING * (value.abs() + slope);
                }
            }
        }
    }

    /// A constraint's weight, lowered as far as it lies inside its boundary.
    pub fn nearness(&self, index: usize, value: f64) -> f64 {
        self.weights
            .get(index)
            .map_or(0.0, |weight| weight / (1.0 + (weight * value.min(0.0)).powi(2)))
    }

    /// The distance by which a constraint with this value is broken.
    pub fn distance(&self, index: usize, value: f64, is_equality: bool) -> f64 {
        let distance = self.weights[index] * value;
        if is_equality { distance.abs() } else { (distance + self.clearance).max(0.0) }
    }

    /// The violation of the constraints that have no model, and the distance to the others.
    fn violations(&self, details: &Details) -> (f64, f64) {
        let (mut unmodelled, mut squares) = (0.0, 0.0);
        for index in 0..details.constraints() {
            let (value, is_equality) =
                (details.constraint(index), index >= details.inequalities.len());
            match self.weights.get(index).is_some_and(|&weight| weight > 0.0) && value.is_finite() {
                true => squares += self.distance(index, value, is_equality).powi(2),
                false => unmodelled += details.excess(index),
            }
        }
        (unmodelled, squares.sqrt())
    }

    pub fn penalty(&self, trial: &Trial) -> f64 {
        trial.details.as_ref().map_or(0.0, |details| self.rate * self.violations(details).1)
    }

    /// A trial with no value ranks below those that have one.
    pub fn of(&self, trial: &Trial) -> Score {
        let Some(details) = &trial.details else {
            return Score { value: f64::NEG_INFINITY, violation: f64::INFINITY };
        };
        let (unmodelled, distance) = self.violations(details);
        Score {
            value: -trial.loss().unwrap_or(0.0) - self.rate * distance,
            violation: unmodelled + trial.loss().map_or(f64::MIN_POSITIVE, |_| 0.0),
        }
    }

    pub fn is_above_ceiling(&self, trial: &Trial) -> bool {
        let is_above = |details: &Details| {
            self.ceilings
                .iter()
                .take(details.constraints())
                .enumerate()
                .any(|(index, &most)| details.excess(index) > most)
        };
        trial.details.as_deref().is_some_and(is_above)
    }

    /// Whether a trial has no value, and breaks a constraint that says by how much.
    pub fn can_repair(&self, trial: &Trial) -> bool {
        let is_modelled = |details| self.weights.is_empty() || self.violations(details).0 == 0.0;
        trial.loss().is_none()
            && trial.score.violation.is_normal()
            && trial.details.as_deref().is_some_and(is_modelled)
    }
}
