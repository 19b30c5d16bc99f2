//! A search, stepped by hand or left to run.

use popem_core::evaluation::{Purpose, TrialStore, Trials};
use popem_core::run::{self, Row};
use pyo3::prelude::*;
use pythonize::pythonize;

use crate::arrays::Convert;
use crate::objective::read_many;
use crate::report::Report;
use crate::runner::{Runner, recorded};
use crate::{ByGene, both, either, host, map_either};

#[pyclass(module = "popem._core")]
pub struct Search {
    inner: ByGene<run::Search<u64>, run::Search<f64>>,
    runner: Py<Runner>,
}

/// Runs the body on the core's search and its runner.
macro_rules! with_runner {
    ($this:ident, $py:expr, ($search:ident, $runner:ident) => $body:expr) => {
        both!(&mut $this.inner, &mut $this.runner.try_borrow_mut($py)?.inner, ($search, $runner) => $body)
    };
}

#[pymethods]
impl Search {
    #[new]
    fn new(runner: Bound<Runner>, config: &Bound<PyAny>) -> PyResult<Self> {
        let inner = map_either!(&runner.borrow().inner, _ => host::parse(config)?);
        Ok(Self { inner, runner: runner.unbind() })
    }

    /// `plan` returns the configuration of the strategy that takes over under heavy noise.
    fn use_averager(&mut self, plan: Py<PyAny>) {
        either!(&mut self.inner, search => {
            search.plan_averager = Some(Box::new(move || host::call(|py| host::parse(&plan.bind(py).call0()?))));
        });
    }

    /// Whether noise matters to the answer, and its standard deviation while that is measured.
    fn noise(&self) -> (bool, Option<f64>) {
        either!(&self.inner, search => (search.is_noisy(), search.noise()))
    }

    /// Writes the snapshot.
    fn save(&mut self, file: &Bound<PyAny>) -> PyResult<()> {
        with_runner!(self, file.py(), (search, runner) => host::encode(file, &(&*search, &runner.trials)))
    }

    /// Goes on from a snapshot, and the record that was saved with it.
    fn restore(&mut self, snapshot: &[u8], record: &Bound<PyAny>, seconds: f64) -> PyResult<()> {
        with_runner!(self, record.py(), (search, runner) => {
            let (mut restored, mut trials): (run::Search<_>, TrialStore<_>) = host::decode(snapshot)?;
            trials.complete(recorded(record, "trials", &trials)?, &recorded(record, "best", &trials)?);
            restored.plan_averager = search.plan_averager.take();
            (*search, runner.trials) = (restored, trials);
            search.earlier_seconds = seconds;
            Ok(())
        })
    }

    /// Goes on from a record that the runner has inherited. `history` holds NumPy records.
    fn inherit(&mut self, record: &Bound<PyAny>, history: &[u8], seconds: f64) -> PyResult<()> {
        let history: Vec<Row> = bytemuck::pod_collect_to_vec(history);
        let progress_at = record.get_item("progress_at")?.extract()?;
        with_runner!(self, record.py(), (search, runner) => {
            let mut recalled = recorded(record, "recalled", &runner.trials)?;
            let optima = recorded(record, "optima", &runner.trials)?.population;
            (search.tells, search.earlier_seconds) = (record.get_item("batches")?.extract()?, seconds);
            host::raise(search.inherit(&history, progress_at, (&mut recalled, &optima), runner))
        })
    }

    /// Goes as far as the trials that the runner has recovered lead.
    fn catch_up(&mut self, py: Python) -> PyResult<()> {
        with_runner!(self, py, (search, runner) => host::raise(search.catch_up(runner)))
    }

    /// Releases what is finished of the open batches, and drops the rest.
    fn abandon(&mut self, py: Python) -> PyResult<()> {
        with_runner!(self, py, (search, runner) => host::raise(search.abandon(runner)))
    }

    /// Ends the run once the batches that are out have come in.
    fn call_off(&mut self) {
        either!(&mut self.inner, search => search.is_called_off = true);
    }

    fn ask<'py>(&mut self, py: Python<'py>, count: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
        let layout = self.runner.try_borrow(py)?.layout;
        with_runner!(self, py, (search, runner) => {
            let count = count.unwrap_or_else(|| search.next_batch_size());
            let asked = host::raise(search.ask_by_hand(count, runner))?;
            Ok(layout.matrix(py, if asked > 0 { runner.trials.newest() } else { &[] }))
        })
    }

    /// `outputs` is what a vectorized objective might return, and `reader` reads it.
    fn tell(
        &mut self,
        matrix: &Bound<PyAny>,
        outputs: &Bound<PyAny>,
        reader: Py<PyAny>,
    ) -> PyResult<()> {
        with_runner!(self, matrix.py(), (search, runner) => {
            let points = Convert::read(matrix, runner.trials.variables)?;
            let mut told = Trials::pending(points, Purpose::Given);
            let read = |_: &[_], places: &mut popem_core::evaluation::Outputs| host::call(|_| read_many(outputs, &reader, places));
            host::raise(told.finish(0..told.len(), runner.trials.sign, read).1)?;
            runner.read_clock();
            host::raise(search.tell_by_hand(&mut told, runner))
        })
    }

    /// Returns the index of a point that is not pending, if there is one; then nothing changes.
    fn cancel(&mut self, matrix: &Bound<PyAny>) -> PyResult<Option<usize>> {
        with_runner!(self, matrix.py(), (search, runner) => {
            Ok(search.cancel(&Convert::read(matrix, runner.trials.variables)?, runner))
        })
    }

    /// The reason to stop now, if there is one.
    fn stop<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        with_runner!(self, py, (search, runner) => {
            runner.read_clock();
            Ok(pythonize(py, &search.stop(runner))?)
        })
    }

    /// Runs for a moment or to the end of a generation, and returns any reason to stop.
    fn advance<'py>(
        &mut self,
        py: Python<'py>,
        by_generation: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let stop = self.runner.try_borrow_mut(py)?.work(py, |runner| {
            both!(&mut self.inner, &mut runner.inner, (search, runner) => {
                host::raise(search.advance(runner, by_generation))
            })
        })?;
        Ok(pythonize(py, &stop)?)
    }

    #[getter]
    fn generations(&self) -> u64 {
        either!(&self.inner, search => search.generations())
    }

    /// The evaluations at the last progress, the batches told, and the starts not yet asked.
    fn position<'py>(&self, py: Python<'py>) -> PyResult<(u64, u64, Bound<'py, PyAny>)> {
        let layout = self.runner.try_borrow(py)?.layout;
        Ok(
            either!(&self.inner, search => (search.progress_at(), search.tells, layout.matrix(py, search.starts.genes()))),
        )
    }

    fn report(&mut self, py: Python, view: &Bound<PyAny>) -> PyResult<Report> {
        let Runner { inner, layout, .. } = &*self.runner.try_borrow(py)?;
        let sign = either!(inner, runner => runner.trials.sign);
        let inner = both!(&mut self.inner, inner, (search, runner) => {
            host::raise(search.report(host::parse(view)?, runner)).map(Into::into)
        })?;
        Ok(Report { inner, layout: *layout, sign })
    }
}
