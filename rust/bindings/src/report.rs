//! A moment of a search, converted a part at a time as `popem.Result` asks for it.

use popem_core::run;
use popem_core::search::Findings;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use pythonize::pythonize;

use crate::arrays::Layout;
use crate::callbacks::PythonModel;
use crate::tables::{population_table, to_table};
use crate::{ByGene, either};

type AnyReport = ByGene<run::Report<u64>, run::Report<f64>>;

#[pyclass(module = "popem._core")]
pub struct Report {
    pub(crate) inner: AnyReport,
    pub layout: Layout,
    pub sign: f64,
}

impl From<run::Report<u64>> for AnyReport {
    fn from(report: run::Report<u64>) -> Self {
        Self::Bits(report)
    }
}

impl From<run::Report<f64>> for AnyReport {
    fn from(report: run::Report<f64>) -> Self {
        Self::Floats(report)
    }
}

#[pymethods]
impl Report {
    /// The best point, if there is one, its value and its violation.
    fn best<'py>(&self, py: Python<'py>) -> (Option<Bound<'py, PyAny>>, f64, f64) {
        either!(&self.inner, report => match report.trials.best.population.members().next() {
            Some((row, score)) => (Some(self.layout.point(py, row)), self.sign * score.value, score.violation),
            None => (None, f64::NAN, 0.0),
        })
    }

    /// The same point as a table, with its details.
    fn best_trial<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        either!(&self.inner, report => to_table(py, &report.trials.best, self.sign))
    }

    /// Whether the default's first descents are still to finish.
    fn is_opening(&self) -> bool {
        either!(&self.inner, report => report.findings.is_opening)
    }

    /// Evaluations, those that failed, those that gave NaN, and generations begun.
    fn counts(&self) -> (u64, u64, u64, u64) {
        either!(&self.inner, run::Report { trials, history, .. } => {
            (trials.counts.evaluations, trials.counts.failures, trials.counts.nans, history.generations())
        })
    }

    /// The rows, as NumPy records in which higher values are better.
    fn history<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(
            py,
            bytemuck::cast_slice(&either!(&self.inner, report => report.history.rows())),
        )
    }

    fn trials<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        either!(&self.inner, report => to_table(py, &report.trials.log(), self.sign))
    }

    /// The distinct optima, best first.
    fn optima<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        either!(&self.inner, report => population_table(py, &report.findings.optima, self.sign))
    }

    /// A built-in model's state, or a Python model's adapter. None if there is no model, or if a
    /// Python model is still the one that the runner was given.
    fn model<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        either!(&self.inner, run::Report { findings: Findings { model, gaussian, .. }, .. } => {
            Ok(match model.as_ref().and_then(|model| model.foreign()) {
                Some(foreign) => {
                    let adapter = foreign.fitted.as_deref().and_then(|it| PythonModel::adapter_of(it, py));
                    adapter.into_pyobject(py)?
                }
                None if gaussian.is_some() => pythonize(py, gaussian)?,
                None => pythonize(py, model)?,
            })
        })
    }
}
