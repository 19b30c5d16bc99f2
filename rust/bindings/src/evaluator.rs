//! The four kinds of objective behind one class.

use numpy::{PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use popem_core::Score;
use popem_core::evaluation::objective::{self as evaluator, Objective};
use pyo3::prelude::*;

use crate::arrays::{Convert, Layout};
use crate::compiled::Compiled;
use crate::constrained::Constrained;
use crate::objective::Function;
use crate::pooled::Pooled;
use crate::problems::Problem;
use crate::{ByGene, either, host};

pub(crate) type AnyEvaluator = ByGene<evaluator::Evaluator<u64>, evaluator::Evaluator<f64>>;

#[pyclass(module = "popem._core")]
pub struct Evaluator {
    pub(crate) inner: AnyEvaluator,
    /// Python objectives keep the GIL: taking it back for each call would cost far more.
    pub needs_gil: bool,
}

impl Evaluator {
    fn new<O>(objective: O, layout: Layout, sign: f64, needs_gil: bool) -> Self
    where
        O: Objective<u64> + Objective<f64> + 'static,
    {
        let inner = match layout.packed {
            true => ByGene::Bits(evaluator::Evaluator::new(Box::new(objective), sign)),
            false => ByGene::Floats(evaluator::Evaluator::new(Box::new(objective), sign)),
        };
        Self { inner, needs_gil }
    }
}

#[pymethods]
impl Evaluator {
    #[staticmethod]
    fn function(
        function: Py<PyAny>,
        vectorized: bool,
        values: Py<PyAny>,
        layout: &Bound<PyAny>,
        sign: f64,
    ) -> PyResult<Self> {
        let layout = host::parse(layout)?;
        let function =
            Function { function, layout, vectorized, values, number_type: None, spare: None };
        Ok(Self::new(function, layout, sign, true))
    }

    #[staticmethod]
    fn pooled(pool: Py<PyAny>, layout: &Bound<PyAny>, sign: f64) -> PyResult<Self> {
        let layout = host::parse(layout)?;
        Ok(Self::new(Pooled { pool, layout }, layout, sign, true))
    }

    #[staticmethod]
    fn compiled(
        address: usize,
        data: usize,
        is_threaded: bool,
        layout: &Bound<PyAny>,
        sign: f64,
    ) -> PyResult<Self> {
        let layout = host::parse(layout)?;
        let compiled = Compiled { address, data, layout, is_threaded, nanos_a_row: 0 };
        Ok(Self::new(compiled, layout, sign, false))
    }

    /// The values of a matrix of points, uncounted; in the search's sign.
    fn values<'py>(&mut self, matrix: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let variables = matrix.cast::<PyUntypedArray>()?.shape()[1];
        let scores = either!(&mut self.inner, evaluator => {
            let points = Convert::read(matrix, variables)?;
            let is_brief = self.needs_gil || points.len() == 1;
            let score = || evaluator.recheck(points, &host::cpu(None));
            host::raise(if is_brief { score() } else { matrix.py().detach(score) })?.scores
        });
        Ok(PyArray1::from_iter(matrix.py(), scores.into_iter().map(Score::as_reported)))
    }

    #[staticmethod]
    fn built_in(problem: &Problem, sign: f64) -> Self {
        Self { inner: problem.evaluator(sign), needs_gil: false }
    }

    /// Forgets the rows that were announced to the objective.
    fn abandon(&mut self) {
        either!(&mut self.inner, evaluator => evaluator.abandon());
    }

    /// Puts the objective under constraints.
    fn constrain(&mut self, violations: Py<PyAny>, layout: &Bound<PyAny>) -> PyResult<()> {
        let layout = host::parse(layout)?;
        either!(&mut self.inner, evaluator => evaluator.wrap(|objective| Box::new(Constrained { objective, violations, layout })));
        self.needs_gil = true;
        Ok(())
    }
}
