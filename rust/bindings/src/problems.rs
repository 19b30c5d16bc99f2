//! Built-in problems.

use std::sync::Arc;

use popem_core::evaluation::objective::Evaluator;
use popem_core::problems::{AnyProblem, Tour};
use pyo3::prelude::*;

use crate::evaluator::AnyEvaluator;
use crate::{ByGene, host};

#[pyclass(frozen, module = "popem._core")]
pub struct Problem {
    inner: ByGene<Arc<AnyProblem>, Arc<Tour>>,
}

impl Problem {
    pub(crate) fn evaluator(&self, sign: f64) -> AnyEvaluator {
        match &self.inner {
            ByGene::Bits(problem) => ByGene::Bits(Evaluator::new(Box::new(problem.clone()), sign)),
            ByGene::Floats(tour) => ByGene::Floats(Evaluator::new(Box::new(tour.clone()), sign)),
        }
    }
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
}
