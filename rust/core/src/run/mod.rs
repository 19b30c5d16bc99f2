mod archive;
mod history;
mod search;
mod stopping;

pub use search::{Driver, Report};
pub use stopping::{Limits, Stop};
