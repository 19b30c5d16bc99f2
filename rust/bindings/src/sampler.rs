//! The sampler, which Python leads from leg to leg.

use std::sync::Arc;
use std::time::Instant;

use numpy::{PyArray1, PyReadonlyArray1};
use popem_core::evaluation::objective::{self as evaluator, Budget, Population};
use popem_core::mcmc::{self, Movable};
use popem_core::{Cpu, Score};
use pyo3::prelude::*;

use pythonize::pythonize;

use crate::arrays::{Convert, Dtype, Layout, Scored};
use crate::evaluator::Evaluator;
use crate::foreign::{self, PythonModel};
use crate::{ByGene, both, either, host};

#[pyclass(module = "popem._core")]
pub struct Sampler {
    pub(crate) inner: ByGene<mcmc::Sampler<u64>, mcmc::Sampler<f64>>,
    /// Of the user's points, and of the chart's positions.
    layout: Layout,
    chart: Layout,
    budget: Budget,
    cpu: Cpu,
}

/// Scores positions until they are done or the budget is spent; they count once they are kept.
fn score<G: Movable + Convert>(
    sampler: &mcmc::Sampler<G>,
    evaluator: &mut evaluator::Evaluator<G>,
    positions: &Bound<PyAny>,
    budget: &mut Budget,
    cpu: &Cpu,
) -> PyResult<Vec<Score>> {
    let positions = G::read(positions, sampler.chart.dimension(&sampler.space))?;
    let mut batch = Population::new(sampler.points(&positions).0);
    budget.spent = sampler.evaluations;
    while !batch.is_scored() && budget.evaluations_left() > 0 && !budget.is_late() {
        host::raise(evaluator.advance(&mut batch, budget, cpu).and_then(|()| cpu.poll()))?;
    }
    Ok(batch.scores)
}

#[pymethods]
impl Sampler {
    #[new]
    fn new(
        recipe: &Bound<PyAny>,
        layout: &Bound<PyAny>,
        max_evals: Option<u64>,
        max_seconds: Option<f64>,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let layout: Layout = host::parse(layout)?;
        let mut inner: ByGene<mcmc::Sampler<u64>, mcmc::Sampler<f64>> = match layout.packed {
            true => ByGene::Bits(host::parse(recipe)?),
            false => ByGene::Floats(host::parse(recipe)?),
        };
        let variables = either!(&mut inner, sampler => {
            sampler.prepare();
            sampler.chart.dimension(&sampler.space)
        });
        let chart = Layout {
            variables,
            dtype: if layout.packed { Dtype::Uint8 } else { Dtype::Float64 },
            ..layout
        };
        Ok(Self {
            inner,
            layout,
            chart,
            budget: Budget::new(max_evals, max_seconds),
            cpu: host::cpu(threads),
        })
    }

    fn save(&self, file: &Bound<PyAny>) -> PyResult<()> {
        either!(&self.inner, sampler => host::encode(file, sampler))
    }

    /// Takes the state that `save` wrote. What is attached stays so.
    fn restore(&mut self, state: &[u8]) -> PyResult<()> {
        either!(&mut self.inner, sampler => {
            let loans = sampler.loans.clone();
            *sampler = host::decode(state)?;
            sampler.loans = loans;
        });
        Ok(())
    }

    fn attach_derivatives(&mut self, gradient: Option<Py<PyAny>>, metric: Option<Py<PyAny>>) {
        let loans = either!(&mut self.inner, sampler => &mut sampler.loans);
        loans.gradient = gradient.map(|function| foreign::derivative(function, self.layout));
        loans.metric = metric.map(|function| foreign::derivative(function, self.layout));
    }

    fn attach_proposals(&mut self, adapter: Py<PyAny>) {
        let loans = either!(&mut self.inner, sampler => &mut sampler.loans);
        loans.proposals = Some(Arc::new(PythonModel { adapter, layout: self.chart }));
    }

    fn retune(&mut self, covariance: PyReadonlyArray1<f64>, local_steps: usize) -> PyResult<()> {
        either!(&mut self.inner, sampler => sampler.retune(covariance.as_slice()?, local_steps, &self.cpu));
        Ok(())
    }

    /// The chart's positions of points of the space.
    fn positions<'py>(&self, matrix: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        either!(&self.inner, sampler => {
            let points = Convert::read(matrix, self.layout.variables)?;
            Ok(self.chart.matrix(matrix.py(), sampler.positions(&points).genes()))
        })
    }

    /// The points at some positions, and the logarithms of their Jacobians.
    fn points<'py>(&self, matrix: &Bound<'py, PyAny>) -> PyResult<Scored<'py>> {
        either!(&self.inner, sampler => {
            let (points, jacobians) = sampler.points(&Convert::read(matrix, self.chart.variables)?);
            Ok((self.layout.matrix(matrix.py(), points.genes()), PyArray1::from_vec(matrix.py(), jacobians)))
        })
    }

    /// The user's log-densities at as many of the positions as the limits allow.
    fn densities<'py>(
        &mut self,
        evaluator: &mut Evaluator,
        matrix: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let scores = both!(&self.inner, &mut evaluator.inner, (sampler, evaluator) => {
            score(sampler, evaluator, matrix, &mut self.budget, &self.cpu)
        })?;

        Ok(PyArray1::from_iter(matrix.py(), scores.into_iter().map(Score::as_reported)))
    }

    fn start(&mut self, matrix: &Bound<PyAny>, densities: PyReadonlyArray1<f64>) -> PyResult<()> {
        either!(&mut self.inner, sampler => sampler.start(&Convert::read(matrix, self.chart.variables)?, densities.as_slice()?));
        Ok(())
    }

    /// Sets the next stretch of steps, and forgets the draws so far unless it `continues` them.
    fn begin(&mut self, steps: u64, thin: u64, is_adapting: bool, continues: bool) {
        either!(&mut self.inner, sampler => {
            sampler.leg = mcmc::Window { steps, thin, is_adapting };
            if !continues {
                sampler.clear();
            }
        });
    }

    fn halve(&mut self) {
        either!(&mut self.inner, sampler => sampler.halve());
    }

    /// Runs for a moment, and returns the steps that are left of the leg.
    fn advance(&mut self, py: Python, evaluator: &mut Evaluator) -> PyResult<u64> {
        let (Self { inner, budget, cpu, .. }, needs_gil) = (self, evaluator.needs_gil);
        budget.now = Instant::now();
        let mut advance = || {
            both!(&mut *inner, &mut evaluator.inner, (sampler, evaluator) => {
                host::raise(sampler.advance(evaluator, budget, cpu)).map(|()| sampler.leg.steps)
            })
        };
        if needs_gil { advance() } else { py.detach(advance) }
    }

    /// Evaluations and failures.
    fn counts(&self) -> (u64, u64) {
        either!(&self.inner, sampler => (sampler.evaluations, sampler.failures))
    }

    /// Evaluations made elsewhere on this run's behalf.
    fn charge(&mut self, evaluations: u64, failures: u64) {
        either!(&mut self.inner, sampler => {
        sampler.evaluations += evaluations;
        sampler.failures += failures;
        });
    }

    /// The recorded positions and log-densities, by draw and then by chain.
    fn draws<'py>(&self, py: Python<'py>) -> Scored<'py> {
        either!(&self.inner, mcmc::Sampler { record, .. } => {
            (self.chart.matrix(py, record.positions.genes()), PyArray1::from_slice(py, &record.densities))
        })
    }

    /// Accepted and proposed moves: for each chain, and for independent proposals.
    fn moves<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(
            either!(&self.inner, mcmc::Sampler { record, .. } => pythonize(py, &(&record.moves, record.independent_moves))?),
        )
    }
}
