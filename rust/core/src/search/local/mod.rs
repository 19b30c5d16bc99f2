//! Local searches on reals, alone or among whole numbers, in normalized coordinates.

pub mod brent_step;
pub mod coordinate_search;
mod differences;
pub mod lbfgs;
pub mod multistart;
mod region;
pub mod sqp;
pub mod subspace;
pub mod trust_region;

use crate::Score;

/// A descent trails once its recent gains close less than this share of its gap to the incumbent.
/// It was tuned on BBOB.
const MIN_PROGRESS: f64 = 0.1;

fn has_slowed(recent_gain: f64, own_loss: f64, incumbent: Score) -> bool {
    recent_gain < MIN_PROGRESS * (own_loss - loss(incumbent))
}

/// A score as something to minimize; whatever is not valid is infinitely bad.
fn loss(score: Score) -> f64 {
    if score.is_valid() { -score.value } else { f64::INFINITY }
}
