//! Running: the runner evaluates within the limits, and a `Search` steps a strategy on top of it.

mod archive;
mod history;
mod noise;
mod noisy;
mod runner;
mod search;
mod stopping;
#[cfg(test)]
mod tests;

pub use history::Row;
pub use noisy::Averager;
pub use runner::{Evaluator, Limits, Pool, Runner};
pub use search::{Report, Search, View};
pub use stopping::Stop;
