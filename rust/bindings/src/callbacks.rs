//! Python models and functions, as the core's callbacks.

use std::any::Any;
use std::sync::Arc;

use numpy::{PyArray1, PyArrayMethods};
use popem_core::callbacks::{ForeignModel, Function};
use popem_core::{Key, Points, Result};
use pyo3::prelude::*;

use crate::arrays::{Convert, Layout};
use crate::host;

/// Holds a `popem.models._adapter.Adapter`, which checks what the user's model returns.
pub struct PythonModel {
    pub adapter: Py<PyAny>,
    /// How the model sees points.
    pub layout: Layout,
}

impl PythonModel {
    pub fn adapter_of(model: &dyn ForeignModel, py: Python) -> Option<Py<PyAny>> {
        Some((model as &dyn Any).downcast_ref::<Self>()?.adapter.clone_ref(py))
    }

    fn matrix<'py>(&self, py: Python<'py>, rows: &[u64]) -> Bound<'py, PyAny> {
        match self.layout.packed {
            true => self.layout.matrix(py, rows),
            false => self.layout.matrix::<f64>(py, bytemuck::cast_slice(rows)),
        }
    }
}

impl ForeignModel for PythonModel {
    fn sample(&self, count: usize, key: Key) -> Result<Vec<u64>> {
        host::call(|py| {
            let matrix = self.adapter.bind(py).call_method1("sample", (count, key.bits()))?;
            Ok(match self.layout.packed {
                true => u64::read(&matrix, self.layout.variables)?.genes().to_vec(),
                false => bytemuck::cast_vec(matrix.cast::<numpy::PyArray2<f64>>()?.to_vec()?),
            })
        })
    }

    fn fit(&self, rows: &[u64], weights: &[f64], rate: f64) -> Result<Arc<dyn ForeignModel>> {
        host::call(|py| {
            let arguments = (self.matrix(py, rows), PyArray1::from_slice(py, weights), rate);
            let adapter = self.adapter.call_method1(py, "fit", arguments)?;
            Ok(Arc::new(Self { adapter, layout: self.layout }) as _)
        })
    }

    fn log_prob(&self, rows: &[u64]) -> Result<Vec<f64>> {
        host::call(|py| {
            floats(&self.adapter.bind(py).call_method1("log_prob", (self.matrix(py, rows),))?)
        })
    }
}

fn floats(vector: &Bound<PyAny>) -> PyResult<Vec<f64>> {
    Ok(vector.cast::<PyArray1<f64>>()?.to_vec()?)
}

/// `weigh` returns checked weights.
pub fn weighting(weigh: Py<PyAny>) -> Function<[f64]> {
    Box::new(move |values| {
        host::call(|py| floats(&weigh.bind(py).call1((PyArray1::from_slice(py, values),))?))
    })
}

/// `function` takes a matrix, and returns a checked, flat array.
pub fn derivative(function: Py<PyAny>, layout: Layout) -> Function<Points<f64>> {
    Box::new(move |points| {
        host::call(|py| floats(&function.bind(py).call1((layout.matrix(py, points.genes()),))?))
    })
}
