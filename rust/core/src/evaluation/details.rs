//! What an evaluation gives besides its value: constraints, residuals and the user's notes.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::packed;

/// An equality holds when it is this close to zero, as the manual promises.
pub const EQUALITY_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Details {
    /// Signed: each is at most zero where the point is feasible.
    #[serde(with = "packed")]
    pub inequalities: Vec<f64>,
    #[serde(with = "packed")]
    pub equalities: Vec<f64>,
    /// Their squares add up to the value. They may be many, so the log does not keep them.
    #[serde(with = "packed")]
    pub residuals: Vec<f64>,
    /// The user's own notes, which the core only carries. A checkpoint's record holds them.
    #[serde(skip)]
    pub info: Option<Arc<dyn Any + Send + Sync>>,
}

/// A trial's details, if it has any.
pub type SharedDetails = Option<Arc<Details>>;

impl Details {
    /// How many numbers it holds.
    pub fn size(&self) -> usize {
        self.constraints() + self.residuals.len()
    }

    /// The number of constraints. The inequalities come first, and then the equalities.
    pub fn constraints(&self) -> usize {
        self.inequalities.len() + self.equalities.len()
    }

    /// A constraint's signed value.
    pub fn constraint(&self, index: usize) -> f64 {
        let equality = || self.equalities[index - self.inequalities.len()];
        self.inequalities.get(index).copied().unwrap_or_else(equality)
    }

    /// The amount by which a constraint is broken; NaN is infinitely bad.
    pub fn excess(&self, index: usize) -> f64 {
        match self.constraint(index) {
            value if value.is_nan() => f64::INFINITY,
            value if index < self.inequalities.len() => value.max(0.0),
            value => (value.abs() - EQUALITY_TOLERANCE).max(0.0),
        }
    }

    pub fn violation(&self) -> f64 {
        (0..self.constraints()).fold(0.0, |sum, index| sum + self.excess(index))
    }

    /// Whether both have as many constraints of each kind.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.inequalities.len(), self.equalities.len())
            == (other.inequalities.len(), other.equalities.len())
    }

    pub(super) fn without_residuals(&self) -> Self {
        let (inequalities, equalities) = (self.inequalities.clone(), self.equalities.clone());
        Self { inequalities, equalities, residuals: Vec::new(), info: self.info.clone() }
    }
}
