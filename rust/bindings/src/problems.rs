//! Built-in problems, called on their own.

use std::sync::Arc;

use numpy::PyArray1;
use popem_core::evaluator::Objective;
use popem_core::problems::AnyProblem;
use pyo3::prelude::*;

use crate::arrays::Convert;
use crate::host;

#[pyclass(frozen, module = "popem._core")]
pub struct Problem {
    pub inner: Arc<AnyProblem>,
}

#[pymethods]
impl Problem {
    #[new]
    fn new(data: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self { inner: Arc::new(host::parse(data)?) })
    }

    fn values<'py>(&self, matrix: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (py, points) = (matrix.py(), u64::read(matrix, self.inner.variables())?);
        let (mut problem, mut scores) = (self.inner.clone(), Vec::new());
        let mut score =
            || problem.evaluate(&points, 0..points.len(), &mut scores, &host::cpu(None));
        host::raise(if points.len() > 1 { py.detach(score) } else { score() })?;
        Ok(PyArray1::from_iter(py, scores.iter().map(|score| score.value)))
    }
}
