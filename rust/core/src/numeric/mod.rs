//! Arithmetic that knows nothing of optimization: packed bits, linear algebra, random streams and
//! threads.

pub mod bits;
pub mod cpu;
pub mod gaussian;
pub mod math;
pub mod matrix;
pub mod points;
pub mod random;
