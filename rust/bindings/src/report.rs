//! A moment of a run, converted a part at a time as `popem.Result` asks for it.

use popem_core::run as search;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arrays::{Layout, Scored};
use crate::foreign::PythonModel;
use crate::{ByGene, either};

#[pyclass(module = "popem._core")]
pub struct Report {
    pub(crate) inner: ByGene<search::Report<u64>, search::Report<f64>>,
    pub layout: Layout,
}

#[pymethods]
impl Report {
    /// The best point, if there is one, its value in the search's sign, and its violation.
    fn best<'py>(&self, py: Python<'py>) -> (Option<Bound<'py, PyAny>>, f64, f64) {
        either!(&self.inner, search::Report { progress, .. } => {
            let row = Some(&progress.best_point).filter(|row| !row.is_empty());
            (row.map(|row| self.layout.point(py, row)), progress.best.value, progress.best.violation)
        })
    }

    /// Evaluations, failures, and generations begun.
    fn counts(&self) -> (u64, u64, u64) {
        either!(&self.inner, search::Report { progress, last_row, .. } => {
            (progress.evaluations, progress.failures, last_row.map_or(0, |row| row.generation))
        })
    }

    /// The rows, as NumPy records.
    fn history<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, bytemuck::cast_slice(&either!(&self.inner, report => report.history())))
    }

    fn evaluations<'py>(&self, py: Python<'py>) -> Scored<'py> {
        either!(&self.inner, report => self.layout.scored(py, &report.evaluations()))
    }

    /// A built-in model's state, a Python model's adapter, or None.
    fn model<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        either!(&mut self.inner, search::Report { model, gaussian, .. } => {
                    let foreign = model.as_mut().and_then(|model| model.foreign()?.model.as_deref());
                    match foreign.and_then(|model| PythonModel::adapter_of(model, py)) {
                        Some(adapter) => Ok(adapter.into_bound(py)),
                        None if gaussian.is_some() => Ok(pythonize::pythonize(py, gaussian)?),
        None => Ok(pythonize::pythonize(py, model)?),
                    }
                })
    }
}
