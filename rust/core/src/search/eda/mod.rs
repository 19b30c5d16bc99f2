//! Estimation-of-distribution algorithms: the one loop, and the parts that it is given.

mod em;
mod replacement;
mod weighting;

pub use em::Em;
pub use weighting::{Selection, Weighting};
