//! Models of the objective that are fitted to trials, and cost next to nothing to search.

mod gaussian_process;
mod outputs;
pub mod polynomial;
mod quadratic;
mod regression;
mod warping;

pub use gaussian_process::Kernel;
pub use outputs::{OutputModels, Smoother};
pub use quadratic::{Assumptions, Design, Quadratic};
pub use warping::Warping;

use crate::Score;

/// Scores as numbers to minimize: values once any point is feasible, and violations until then.
/// The others are infinite.
pub fn losses(scores: &[Score]) -> Vec<f64> {
    let has_feasible = scores.iter().any(|score| score.is_valid());
    let loss = |score: &Score| match has_feasible {
        true if score.is_valid() => -score.value,
        false if !score.value.is_nan() => score.violation,
        _ => f64::INFINITY,
    };
    scores.iter().map(loss).collect()
}
