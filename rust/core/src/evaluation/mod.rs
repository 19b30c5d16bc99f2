//! Evaluations: how an objective is called, and the one store that owns the results.

mod batch;
mod by_hand;
mod cache;
pub mod deltas;
mod details;
mod objective;
mod population;
mod recovery;
mod request;
pub mod score;
mod store;
#[cfg(test)]
mod tests;
mod trials;

pub use cache::{ByFingerprint, Cache};
pub use details::{Details, EQUALITY_TOLERANCE, SharedDetails};
pub use objective::{Grain, Objective, score_in_blocks};
pub use population::Population;
pub use request::Request;
pub use score::Summary;
pub use store::{Counts, Overview, Retention, TrialStore, lock};
pub use trials::{Note, Outputs, Purpose, Status, Tag, Trials};
