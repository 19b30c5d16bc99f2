//! `popem._core`: conversion, callbacks, signals and errors. The algorithms are in `popem_core`.

mod argument;
mod arrays;
mod compiled;
mod driver;
mod evaluator;
mod foreign;
mod host;
mod models;
mod objective;
mod problems;
mod report;

/// A value for either kind of population.
enum ByGene<Bits, Floats> {
    Bits(Bits),
    Floats(Floats),
}

/// Runs the same code on whichever kind a `ByGene` holds.
macro_rules! either {
    ($value:expr, $inner:pat => $body:expr) => {
        match $value {
            $crate::ByGene::Bits($inner) => $body,
            $crate::ByGene::Floats($inner) => $body,
        }
    };
}
use either;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        arrays::{to_matrix, to_points},
        driver::Driver,
        evaluator::Evaluator,
        host::simd_level,
        models::{Model, weigh},
        problems::Problem,
        report::Report,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
