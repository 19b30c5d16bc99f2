//! popem's algorithms: sample, evaluate, weight, fit.
//!
//! Each module uses only those before it: `numeric`, `space`, `evaluation`, then `models`,
//! `problems` and `surrogates`, then `search`, `run` and `mcmc`. All state is plain serde data,
//! and a configuration from Python is that same data with the state left out.

pub mod callbacks;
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

/// A snapshot is read only by a core with the same tag; see `build.rs`.
pub const SNAPSHOT_TAG: &str = env!("POPEM_SOURCE_DIGEST");
