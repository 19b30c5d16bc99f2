//! `popem._core`: conversion, callbacks, signals and errors. The algorithms are in `popem_core`.

mod argument;
mod arrays;
mod callbacks;
mod compiled;
mod host;
mod models;
mod objective;
mod pool;
mod problems;
mod report;
mod runner;
mod sampler;
mod search;
mod tables;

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

/// The same, for a body whose value is of either kind in its turn.
macro_rules! map_either {
    ($value:expr, $inner:pat => $body:expr) => {
        match $value {
            $crate::ByGene::Bits($inner) => $crate::ByGene::Bits($body),
            $crate::ByGene::Floats($inner) => $crate::ByGene::Floats($body),
        }
    };
}
use map_either;

/// The same for two values that are of one kind; the body gives a `PyResult`.
macro_rules! both {
    ($first:expr, $second:expr, ($a:pat, $b:pat) => $body:expr) => {
        match ($first, $second) {
            ($crate::ByGene::Bits($a), $crate::ByGene::Bits($b)) => $body,
            ($crate::ByGene::Floats($a), $crate::ByGene::Floats($b)) => $body,
            _ => Err(pyo3::exceptions::PyTypeError::new_err(
                "the objective belongs to another kind of space",
            )),
        }
    };
}
use both;

// Reusing an objective's argument is sound only under the GIL.
#[pyo3::pymodule(gil_used = true)]
mod _core {
    use numpy::{PyArray1, PyArrayMethods};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrays::{decode, to_matrix, to_points},
        compiled::UnraisableHook,
        host::{read_cbor, simd_level},
        models::{Model, weigh},
        problems::Problem,
        report::Report,
        runner::Runner,
        sampler::{Sampler, points_at},
        search::Search,
    };

    #[pymodule_export]
    const SNAPSHOT_TAG: &str = popem_core::SNAPSHOT_TAG;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The first use of an array runs Python code to find NumPy, and panics if Ctrl-C arrives just
    /// then. `get_array_module` does that part beforehand, and returns the error instead.
    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        numpy::get_array_module(module.py())?;
        Ok(PyArray1::<f64>::zeros(module.py(), 1, false).try_readonly().map(drop)?)
    }
}
