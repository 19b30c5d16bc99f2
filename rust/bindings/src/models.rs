//! Lets Python sample, fit and evaluate the core's models, and apply its weightings, outside a run.

use numpy::{PyArray1, PyReadonlyArray1};
use popem_core::callbacks::Callbacks;
use popem_core::models::{BitModel, FloatModel, Weighted};
use popem_core::search::eda::{Selection, Weighting};
use popem_core::{Context, Key, Points, Result, Score, Space};
use pyo3::prelude::*;

use crate::arrays::{Convert, Layout};
use crate::{ByGene, either, host};

#[pyclass(frozen, module = "popem._core")]
pub struct Model {
    inner: ByGene<BitModel, FloatModel>,
    space: Space,
    layout: Layout,
}

impl Model {
    /// Runs `work` on all cores, with the GIL released.
    fn work<T: Send>(
        &self,
        py: Python,
        seed: u64,
        work: impl FnOnce(Context) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (space, cpu, key) = (&self.space, &host::cpu(None), Key::new(seed));
        let callbacks = &Callbacks::default();
        host::raise(py.detach(|| work(Context { space, cpu, callbacks, key })))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(state: &Bound<PyAny>, space: &Bound<PyAny>, layout: Layout) -> PyResult<Self> {
        let inner = match layout.packed {
            true => ByGene::Bits(host::parse(state)?),
            false => ByGene::Floats(host::parse(state)?),
        };
        Ok(Self { inner, space: host::parse(space)?, layout })
    }

    fn sample<'py>(&self, py: Python<'py>, count: usize, seed: u64) -> PyResult<Bound<'py, PyAny>> {
        either!(&self.inner, model => {
            let mut points = Points::zeros(count, self.layout.variables);
            self.work(py, seed, |context| model.sample(&mut points, context))?;
            self.space.decode(points.genes_mut());
            Ok(self.layout.matrix(py, points.genes()))
        })
    }

    /// Fits a copy of the model, and returns its state.
    fn fit<'py>(
        &self,
        matrix: &Bound<'py, PyAny>,
        weights: PyReadonlyArray1<f64>,
        rate: f64,
        seed: u64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let Selection { rows, weights } = Selection::from_weights(weights.as_slice()?);
        either!(&self.inner, model => {
            let (mut model, mut points) = (model.clone(), Convert::read(matrix, self.layout.variables)?);
            self.space.encode(points.genes_mut());
            let data = Weighted { points: &points, rows: &rows, weights: &weights, is_sampled: false };
            self.work(matrix.py(), seed, |context| model.fit(data, rate, context))?;
            Ok(pythonize::pythonize(matrix.py(), &model)?)
        })
    }

    fn log_prob<'py>(&self, matrix: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let logs = either!(&self.inner, model => {
            let mut points = Convert::read(matrix, self.layout.variables)?;
            self.space.encode(points.genes_mut());
            self.work(matrix.py(), 0, |context| model.log_prob(&points, context))?
        });
        Ok(PyArray1::from_vec(matrix.py(), logs))
    }
}

/// A built-in weighting's weight for each value.
#[pyfunction]
pub fn weigh<'py>(
    weighting: &Bound<'py, PyAny>,
    values: PyReadonlyArray1<f64>,
    seed: u64,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let scores: Vec<_> = values.as_slice()?.iter().map(|&value| Score::new(value)).collect();
    let (level, mut rng) = (popem_core::numeric::cpu::SIMD.1, Key::new(seed).rng());
    let selection = host::parse::<Weighting>(weighting)?.select(&scores, None, level, &mut rng);
    let (Selection { rows, weights }, mut all) = (host::raise(selection)?, vec![0.0; scores.len()]);
    rows.into_iter().zip(weights).for_each(|(row, weight)| all[row as usize] += weight);
    Ok(PyArray1::from_vec(weighting.py(), all))
}
