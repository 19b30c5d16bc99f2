pub mod cache;
pub mod deltas;
pub mod objective;
pub mod score;
