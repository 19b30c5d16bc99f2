//! Local searches on reals, alone or among whole numbers, in normalized coordinates.

pub mod brent_step;
pub mod coordinate_search;
pub mod lbfgs;
pub mod multistart;

use crate::Score;

/// A score as something to minimize; whatever is not valid is infinitely bad.
fn loss(score: Score) -> f64 {
    if score.is_valid() { -score.value } else { f64::INFINITY }
}
