//! popem's algorithms: sample, evaluate, weight, fit.
//!
//! `search` uses `models`, which use `bits`. All state is plain serde data, and a recipe from
//! Python is that same data with the state left out.

pub mod bits;
pub mod context;
pub mod cpu;
pub mod error;
pub mod evaluator;
pub mod gaussian;
pub mod math;
pub mod matrix;
pub mod mcmc;
pub mod models;
mod packed;
pub mod points;
pub mod problems;
pub mod random;
mod registry;
pub mod score;
pub mod search;
pub mod space;
#[cfg(test)]
mod testing;

pub use context::Context;
pub use cpu::Cpu;
pub use error::{Error, Result};
pub use points::{Gene, Points};
pub use random::Key;
pub use score::Score;
pub use space::Space;
