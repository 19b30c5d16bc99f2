//! The driver, stepped by hand or left to run.

use std::sync::Arc;
use std::time::Instant;

use numpy::PyReadonlyArray1;
use popem_core::evaluation::objective::{Budget, Population};
use popem_core::models::Foreign;
use popem_core::run::{self as search, Limits};
use popem_core::search::eda::Weighting;
use popem_core::{Cpu, Score};

use pyo3::prelude::*;

use crate::arrays::{Convert, Layout, Scored};
use crate::evaluator::Evaluator;
use crate::foreign::{self, PythonModel};
use crate::report::Report;
use crate::{ByGene, both, either, host};

#[pyclass(module = "popem._core")]
pub struct Driver {
    inner: ByGene<search::Driver<u64>, search::Driver<f64>>,
    layout: Layout,
    limits: Limits,
    budget: Budget,
    cpu: Cpu,
}

impl Driver {
    /// Brings the clock and the budget up to date.
    fn tick(&mut self) {
        let before = std::mem::replace(&mut self.budget.now, Instant::now());
        either!(&mut self.inner, driver => {
            self.budget.spent = driver.evaluations();
            driver.add_seconds((self.budget.now - before).as_secs_f64());
        });
    }
}

#[pymethods]
impl Driver {
    #[new]
    fn new(
        recipe: &Bound<PyAny>,
        layout: &Bound<PyAny>,
        limits: &Bound<PyAny>,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let (layout, limits): (Layout, Limits) = (host::parse(layout)?, host::parse(limits)?);
        let inner = match layout.packed {
            true => ByGene::Bits(host::parse(recipe)?),
            false => ByGene::Floats(host::parse(recipe)?),
        };
        let budget = Budget::new(limits.max_evals, limits.max_seconds);
        Ok(Self { inner, layout, limits, budget, cpu: host::cpu(threads) })
    }

    fn save(&self, file: &Bound<PyAny>) -> PyResult<()> {
        either!(&self.inner, driver => host::encode(file, driver))
    }

    /// Takes the state that `save` wrote; what was attached has to be attached again.
    fn restore(&mut self, state: &[u8]) -> PyResult<()> {
        either!(&mut self.inner, driver => *driver = host::decode(state)?);
        Ok(())
    }

    /// Ends the run once the batches that are out have come in.
    fn call_off(&mut self) {
        self.limits.is_called_off = true;
    }

    /// Plugs a Python model, which sees points in `layout`, into the loop.
    fn attach_model(&mut self, adapter: Py<PyAny>, layout: &Bound<PyAny>) -> PyResult<()> {
        let model = Arc::new(PythonModel { adapter, layout: host::parse(layout)? });
        either!(&mut self.inner, driver => if let Some(em) = driver.em() {
            em.model = Foreign { model: Some(model) }.into();
        });
        Ok(())
    }

    fn attach_gradient(&mut self, gradient: Py<PyAny>) {
        either!(&mut self.inner, driver => driver.attach_gradient(foreign::derivative(gradient, self.layout)));
    }

    fn attach_weighting(&mut self, weigh: Py<PyAny>) {
        either!(&mut self.inner, driver => if let Some(em) = driver.em() {
            em.weighting = Weighting::Foreign { weigh: Some(foreign::weighting(weigh)) };
        });
    }

    /// No more points than `max_evals` has room for.
    fn ask<'py>(&mut self, py: Python<'py>, count: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
        self.tick();
        either!(&mut self.inner, driver => {
            let room = self.budget.evaluations_left();
            let count = count.unwrap_or_else(|| driver.next_batch_size()).min(room);
            let points = host::raise(driver.ask(count, &self.cpu))?;
            Ok(self.layout.matrix(py, points.genes()))
        })
    }

    /// `values` are in the search's sign.
    fn tell(
        &mut self,
        matrix: &Bound<PyAny>,
        values: PyReadonlyArray1<f64>,
        violations: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<()> {
        self.tick();
        let mut scores: Vec<_> =
            values.as_slice()?.iter().map(|&value| Score::new(value)).collect();
        if let Some(violations) = violations {
            scores
                .iter_mut()
                .zip(violations.as_slice()?)
                .for_each(|(score, &violation)| score.violation = violation);
        }
        either!(&mut self.inner, driver => {
            let points = Convert::read(matrix, self.layout.variables)?;
            host::raise(driver.tell(Population { points, scores }, &self.cpu))
        })
    }

    fn pending<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        either!(&self.inner, driver => self.layout.matrix(py, driver.pending.genes()))
    }

    /// The latest feasible points of a noisy run, and their values in the search's sign.
    fn recent<'py>(&self, py: Python<'py>) -> Scored<'py> {
        either!(&self.inner, driver => self.layout.scored(py, driver.recent.as_ref().unwrap_or(&Population::default())))
    }

    /// The distinct optima, best first, and their values in the search's sign.
    fn optima<'py>(&self, py: Python<'py>) -> Scored<'py> {
        either!(&self.inner, driver => self.layout.scored(py, &driver.optima()))
    }

    /// The reason to stop now, if there is one.
    fn stop<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.tick();
        let stop = either!(&self.inner, driver => driver.stop(self.limits, &self.budget));
        Ok(pythonize::pythonize(py, &stop)?)
    }

    /// Runs for a moment or to the end of a generation, and returns any reason to stop.
    fn advance<'py>(
        &mut self,
        py: Python<'py>,
        evaluator: &mut Evaluator,
        by_generation: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.tick();
        let Self { inner, limits, budget, cpu, .. } = self;
        let needs_gil = evaluator.needs_gil;
        let mut advance = || {
            both!(&mut *inner, &mut evaluator.inner, (driver, evaluator) => {
                host::raise(driver.advance(evaluator, *limits, budget, by_generation, cpu))
            })
        };
        let stop = if needs_gil { advance() } else { py.detach(advance) }?;
        Ok(pythonize::pythonize(py, &stop)?)
    }

    #[getter]
    fn generations(&self) -> u64 {
        either!(&self.inner, driver => driver.generations())
    }

    fn report(&mut self, fitted: bool) -> PyResult<Report> {
        let inner = match &mut self.inner {
            ByGene::Bits(driver) => ByGene::Bits(host::raise(driver.report(fitted, &self.cpu))?),
            ByGene::Floats(driver) => {
                ByGene::Floats(host::raise(driver.report(fitted, &self.cpu))?)
            }
        };
        Ok(Report { inner, layout: self.layout })
    }
}
