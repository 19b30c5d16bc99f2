//! Linkage learning: climbing to local optima, and mixing them by the variables that vary together.

mod climber;
mod levels;
mod plateau;
mod tree;

pub use climber::Climber;
pub use levels::Levels;
