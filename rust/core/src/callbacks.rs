//! The user's own code, other than the objective, that a run may call.

use std::any::Any;
use std::sync::Arc;

use crate::{Error, Key, Points, Result};

/// A function whose results the caller's side has already checked.
pub type Function<Argument> = Box<dyn Fn(&Argument) -> Result<Vec<f64>> + Send + Sync>;

/// A model written outside Rust. It never changes: fitting returns another. Points cross as the
/// 64-bit words of their rows, so one trait serves packed bits and floats.
pub trait ForeignModel: Any + Send + Sync {
    fn sample(&self, count: usize, key: Key) -> Result<Vec<u64>>;

    fn fit(&self, rows: &[u64], weights: &[f64], rate: f64) -> Result<Arc<dyn ForeignModel>>;

    fn log_prob(&self, rows: &[u64]) -> Result<Vec<f64>>;
}

/// No snapshot holds these, so they are given afresh to a resumed run.
#[derive(Default)]
pub struct Callbacks {
    /// The model that `EM` starts from, or the one that a sampler draws proposals from.
    pub model: Option<Arc<dyn ForeignModel>>,
    /// From values to non-negative weights of a finite sum.
    pub weighting: Option<Function<[f64]>>,
    /// From points to their gradients, and to their metrics, laid end to end.
    pub gradient: Option<Function<Points<f64>>>,
    pub metric: Option<Function<Points<f64>>>,
}

/// A callback that a method's configuration says is there.
pub fn required<T>(callback: Option<T>) -> Result<T> {
    callback.ok_or_else(|| Error::invalid("the method needs a function that it was not given"))
}
