//! The sampler, which Python's warm-up controller leads from window to window.

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use popem_core::Space;
use popem_core::evaluation::{TrialStore, Trials};
use popem_core::mcmc::{self, Trace, UnconstrainingTransform, Window};
use pyo3::prelude::*;

use crate::arrays::{Convert, Dtype, Layout, Scored};
use crate::runner::{Runner, recorded};
use crate::{ByGene, both, either, host, map_either};

#[pyclass(module = "popem._core")]
pub struct Sampler {
    inner: ByGene<mcmc::Sampler<u64>, mcmc::Sampler<f64>>,
    runner: Py<Runner>,
    /// Of the user's points, and of the unconstrained positions that chains move in.
    layout: Layout,
    unconstrained: Layout,
}

/// Rows, their log-densities, and each chain's accepted and proposed moves.
type Traced<'py> = (Bound<'py, PyAny>, Bound<'py, PyArray1<f64>>, Vec<[u64; 2]>);

/// The points of a space of reals at some unconstrained positions.
#[pyfunction]
pub fn points_at<'py>(
    matrix: &Bound<'py, PyAny>,
    space: &Bound<PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let space: Space = host::parse(space)?;
    let transform = UnconstrainingTransform::new(&space);
    let (points, _) = transform.points(&f64::read(matrix, transform.dimension(&space))?, &space);
    let layout = Layout { variables: space.variables, dtype: Dtype::Float64, packed: false };
    Ok(layout.matrix(matrix.py(), points.genes()))
}

#[pymethods]
impl Sampler {
    #[new]
    fn new(runner: Bound<Runner>, config: &Bound<PyAny>) -> PyResult<Self> {
        let layout = runner.borrow().layout;
        let mut inner: ByGene<mcmc::Sampler<u64>, mcmc::Sampler<f64>> =
            map_either!(&runner.borrow().inner, _ => host::parse(config)?);
        let variables = either!(&mut inner, sampler => {
            sampler.transform = UnconstrainingTransform::new(&sampler.space);
            sampler.transform.dimension(&sampler.space)
        });
        let dtype = if layout.packed { Dtype::Uint8 } else { Dtype::Float64 };
        Ok(Self {
            inner,
            runner: runner.unbind(),
            layout,
            unconstrained: Layout { variables, dtype, ..layout },
        })
    }

    #[getter]
    fn dimension(&self) -> usize {
        self.unconstrained.variables
    }

    /// Writes the snapshot.
    fn save(&self, file: &Bound<PyAny>) -> PyResult<()> {
        both!(&self.inner, &self.runner.try_borrow(file.py())?.inner, (sampler, runner) => {
            host::encode(file, &(sampler, &runner.trials))
        })
    }

    /// Goes on from a snapshot. With `is_fresh`, only its trials are taken.
    fn restore(&mut self, snapshot: &[u8], record: &Bound<PyAny>, is_fresh: bool) -> PyResult<()> {
        both!(&mut self.inner, &mut self.runner.try_borrow_mut(record.py())?.inner, (sampler, runner) => {
            let (restored, mut trials): (_, TrialStore<_>) = host::decode(snapshot)?;
            trials.complete(Trials::new(trials.variables), &recorded(record, "best", &trials)?);
            runner.trials = trials;
            if !is_fresh {
                // The record holds the draws, which have been set already.
                let draws = std::mem::take(&mut sampler.draws);
                *sampler = restored;
                sampler.draws = draws;
            }
            Ok(())
        })
    }

    fn retune(&mut self, covariance: PyReadonlyArray1<f64>, local_steps: usize) -> PyResult<()> {
        either!(&mut self.inner, sampler => sampler.retune(covariance.as_slice()?, local_steps));
        Ok(())
    }

    /// The unconstrained positions of points of the space.
    fn positions<'py>(&self, matrix: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        either!(&self.inner, sampler => {
            let positions = sampler.positions(&Convert::read(matrix, self.layout.variables)?);
            Ok(self.unconstrained.matrix(matrix.py(), positions.genes()))
        })
    }

    /// The points at some positions, and the logarithms of their Jacobians.
    fn points<'py>(&self, matrix: &Bound<'py, PyAny>) -> PyResult<Scored<'py>> {
        either!(&self.inner, sampler => {
            let (points, jacobians) = sampler.points(&Convert::read(matrix, self.unconstrained.variables)?);
            Ok((self.layout.matrix(matrix.py(), points.genes()), PyArray1::from_vec(matrix.py(), jacobians)))
        })
    }

    /// The point that each chain is at.
    fn current<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        either!(&self.inner, sampler => self.layout.matrix(py, sampler.current().genes()))
    }

    fn start(&mut self, matrix: &Bound<PyAny>, densities: PyReadonlyArray1<f64>) -> PyResult<()> {
        either!(&mut self.inner, sampler => {
            sampler.start(&Convert::read(matrix, self.unconstrained.variables)?, densities.as_slice()?);
        });
        Ok(())
    }

    fn begin(&mut self, steps: u64, thin: u64, is_adapting: bool, continues: bool) {
        either!(&mut self.inner, sampler => sampler.begin(Window { steps, thin, is_adapting }, continues));
    }

    fn halve(&mut self) {
        either!(&mut self.inner, sampler => sampler.halve());
    }

    /// Runs for a moment, and returns the steps that are left of the window.
    fn advance(&mut self, py: Python) -> PyResult<u64> {
        self.runner.try_borrow_mut(py)?.work(py, |runner| {
            both!(&mut self.inner, &mut runner.inner, (sampler, runner) => {
                host::raise(sampler.advance(runner)).map(|()| sampler.window.steps)
            })
        })
    }

    /// This window of warm-up: its positions, their log-densities, and the accepted and proposed
    /// independent moves.
    fn trace<'py>(
        &self,
        py: Python<'py>,
    ) -> (Bound<'py, PyAny>, Bound<'py, PyArray1<f64>>, [u64; 2]) {
        either!(&self.inner, mcmc::Sampler { trace, .. } => {
            let positions = self.unconstrained.matrix(py, trace.rows.genes());
            (positions, PyArray1::from_slice(py, &trace.densities), trace.independent_moves)
        })
    }

    /// The points drawn after warm-up, by draw and then by chain.
    fn draws<'py>(&self, py: Python<'py>) -> Traced<'py> {
        either!(&self.inner, mcmc::Sampler { draws, .. } => {
            let points = self.layout.matrix(py, draws.rows.genes());
            (points, PyArray1::from_slice(py, &draws.densities), draws.moves.clone())
        })
    }

    fn set_draws(
        &mut self,
        matrix: &Bound<PyAny>,
        densities: PyReadonlyArray1<f64>,
        moves: Vec<[u64; 2]>,
    ) -> PyResult<()> {
        either!(&mut self.inner, sampler => {
            let (rows, densities) = (Convert::read(matrix, self.layout.variables)?, densities.to_vec()?);
            sampler.draws = Trace { rows, densities, moves, independent_moves: [0; 2] };
        });
        Ok(())
    }
}
