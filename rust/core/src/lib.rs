//! popem's algorithms: sample, evaluate, weight, fit.
//!
//! `search` uses `models`, which use `bits`. All state is plain serde data, and a recipe from
//! Python is that same data with the state left out.

pub mod context;
pub mod error;
pub mod evaluation;
pub mod mcmc;
pub mod models;
pub mod numeric;
mod packed;
pub mod problems;
mod registry;
pub mod run;
pub mod search;
pub mod space;
mod surrogates;
#[cfg(test)]
mod testing;

pub use context::Context;
pub use error::{Error, Result};
pub use evaluation::score::Score;
pub use numeric::cpu::Cpu;
pub use numeric::points::{Gene, Points};
pub use numeric::random::Key;
pub use space::Space;
