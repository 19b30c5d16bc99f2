//! Built-in problems.

use std::sync::Arc;

use numpy::{PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use popem_core::evaluation::{Objective, Purpose, Trials};
use popem_core::problems::{AnyProblem, Tour};
use pyo3::prelude::*;

use crate::arrays::Convert;
use crate::{ByGene, either, host};

#[pyclass(frozen, module = "popem._core")]
pub struct Problem {
    pub(crate) inner: ByGene<Arc<AnyProblem>, Arc<Tour>>,
}

#[pymethods]
impl Problem {
    #[new]
    fn new(data: &Bound<PyAny>) -> PyResult<Self> {
        let inner = match data.get_item("Tour") {
            Ok(tour) => ByGene::Floats(Arc::new(host::parse(&tour)?)),
            Err(_) => ByGene::Bits(Arc::new(host::parse(data)?)),
        };
        Ok(Self { inner })
    }

    /// The problem as a plain function of a matrix, outside any run.
    fn values<'py>(&self, matrix: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (py, variables) = (matrix.py(), matrix.cast::<PyUntypedArray>()?.shape()[1]);
        let scores = either!(&self.inner, problem => {
            let mut trials = Trials::pending(Convert::read(matrix, variables)?, Purpose::Given);
            let (mut problem, rows, cpu) = (problem.clone(), 0..trials.len(), host::cpu(None));
            let score = || trials.finish(rows, 1.0, |rows, to| problem.evaluate(rows, to, &cpu)).1;
            host::raise(if matrix.len()? > 1 { py.detach(score) } else { score() })?;
            trials.population.scores
        });
        Ok(PyArray1::from_iter(py, scores.iter().map(|score| score.value)))
    }
}
