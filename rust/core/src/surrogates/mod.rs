//! Models of the objective that are fitted to trials, and cost next to nothing to search.

pub mod polynomial;
