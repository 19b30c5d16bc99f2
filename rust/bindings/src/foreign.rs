//! Python models and weightings, as the core sees them.

use std::any::Any;
use std::sync::Arc;

use numpy::{PyArray1, PyArrayMethods};
use popem_core::mcmc::Derivative;
use popem_core::models::{ForeignModel, Weighted};
use popem_core::search::eda::ForeignWeighting;
use popem_core::{Context, Points, Result};
use pyo3::prelude::*;

use crate::arrays::{Convert, Layout};
use crate::host;

/// Holds a `popem.models._adapter.Adapter`, which checks what the user's model returns.
pub struct PythonModel {
    pub adapter: Py<PyAny>,
    pub layout: Layout,
}

impl PythonModel {
    pub fn adapter_of<G: Convert>(model: &dyn ForeignModel<G>, py: Python) -> Option<Py<PyAny>> {
        Some((model as &dyn Any).downcast_ref::<Self>()?.adapter.clone_ref(py))
    }
}

impl<G: Convert> ForeignModel<G> for PythonModel {
    fn sample(&self, count: usize, context: Context) -> Result<Points<G>> {
        host::call(|py| {
            let matrix =
                self.adapter.bind(py).call_method1("sample", (count, context.key.bits()))?;
            G::read(&matrix, self.layout.variables)
        })
    }

    fn fit(&self, data: Weighted<G>, rate: f64) -> Result<Arc<dyn ForeignModel<G>>> {
        host::call(|py| {
            let points = self.layout.matrix(py, data.points.gather(data.rows).genes());
            let weights = PyArray1::from_slice(py, data.weights);
            let adapter = self.adapter.call_method1(py, "fit", (points, weights, rate))?;
            Ok(Arc::new(Self { adapter, layout: self.layout }) as _)
        })
    }

    fn log_prob(&self, points: &Points<G>) -> Result<Vec<f64>> {
        host::call(|py| {
            floats(
                &self
                    .adapter
                    .bind(py)
                    .call_method1("log_prob", (self.layout.matrix(py, points.genes()),))?,
            )
        })
    }
}

pub fn floats(vector: &Bound<PyAny>) -> PyResult<Vec<f64>> {
    Ok(vector.cast::<PyArray1<f64>>()?.to_vec()?)
}

/// `weigh` returns checked weights.
pub fn weighting(weigh: Py<PyAny>) -> ForeignWeighting {
    Arc::new(move |values| {
        host::call(|py| floats(&weigh.bind(py).call1((PyArray1::from_slice(py, values),))?))
    })
}

/// `function` takes a matrix, and returns a checked, flat array.
pub fn derivative(function: Py<PyAny>, layout: Layout) -> Derivative {
    Arc::new(move |points| {
        host::call(|py| floats(&function.bind(py).call1((layout.matrix(py, points.genes()),))?))
    })
}
