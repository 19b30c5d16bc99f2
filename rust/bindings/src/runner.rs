//! The runner, and the trial store inside it.

use std::sync::Arc;
use std::time::Duration;

use numpy::PyArray1;
use popem_core::Points;
use popem_core::evaluation::{Counts, Objective, Purpose, Retention, TrialStore, Trials};
use popem_core::numeric::points::fingerprint;
use popem_core::run::{self, Evaluator, Limits};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pythonize::pythonize;

use crate::arrays::{Convert, Layout};
use crate::callbacks::{self, PythonModel};
use crate::compiled::Compiled;
use crate::objective::{Constrained, Function};
use crate::pool::PythonPool;
use crate::problems::Problem;
use crate::tables::{self, from_table, population_table, to_table};
use crate::{ByGene, both, either, host};

type Table<'py> = Bound<'py, PyDict>;
/// Their `Task`, whether the user's functions are vectorized, and whether they may refuse a point.
type Constraints = Option<(Py<PyAny>, bool, bool)>;
type Floats<'py> = Bound<'py, PyArray1<f64>>;

#[pyclass(module = "popem._core")]
pub struct Runner {
    pub(crate) inner: ByGene<run::Runner<u64>, run::Runner<f64>>,
    pub layout: Layout,
    /// Python objectives keep the GIL: taking it back for each call would cost far more.
    needs_gil: bool,
}

impl Runner {
    /// Does work that evaluates, without the GIL if the objective does not need it.
    pub fn work<T: Send>(&mut self, py: Python, work: impl FnOnce(&mut Self) -> T + Send) -> T {
        if self.needs_gil { work(self) } else { py.detach(|| work(self)) }
    }
}

fn native<G: Convert>(
    objective: impl Objective<G> + 'static,
    constraints: Constraints,
    layout: Layout,
) -> Evaluator<G> {
    let objective = Box::new(objective);
    Evaluator::Local(match constraints {
        Some((constraints, vectorized, are_guards)) => {
            Box::new(Constrained { objective, constraints, vectorized, are_guards, layout })
        }
        None => objective,
    })
}

/// The table of this name in a checkpoint's record.
pub fn recorded<G: Convert>(
    record: &Bound<PyAny>,
    name: &str,
    store: &TrialStore<G>,
) -> PyResult<Trials<G>> {
    match record.call_method1("get", (name,))?.extract::<Option<Table>>()? {
        Some(table) => from_table(&table, store.variables, store.sign),
        None => Ok(Trials::new(store.variables)),
    }
}

#[pymethods]
impl Runner {
    #[new]
    fn new(
        layout: Layout,
        sign: f64,
        retention: (bool, usize, bool, bool),
        limits: (Option<u64>, Option<f64>, Option<u64>, Option<f64>),
        threads: Option<usize>,
    ) -> Self {
        let ((log, cache, recent, details), n) = (retention, layout.variables);
        let (kept, cpu) = (Retention { log, cache, details, recent }, host::cpu(threads));
        let (max_evals, max_seconds, max_generations, target) = limits;
        let limits = Limits { max_evals, max_seconds, max_generations, target };
        let inner = match layout.packed {
            true => ByGene::Bits(run::Runner::new(TrialStore::new(n, sign, kept), limits, cpu)),
            false => ByGene::Floats(run::Runner::new(TrialStore::new(n, sign, kept), limits, cpu)),
        };
        Self { inner, layout, needs_gil: true }
    }

    fn use_function(&mut self, function: Py<PyAny>, vectorized: bool, reader: Py<PyAny>) {
        let (layout, number_type, spare) = (self.layout, None, None);
        let function =
            Box::new(Function { function, layout, vectorized, reader, number_type, spare });
        either!(&mut self.inner, runner => runner.evaluator = Evaluator::Local(function));
    }

    fn use_pool(&mut self, pool: Py<PyAny>) {
        let pool = Box::new(PythonPool { pool, layout: self.layout });
        either!(&mut self.inner, runner => runner.evaluator = Evaluator::Workers(pool));
    }

    /// The C function gets points in `layout`.
    fn use_compiled(
        &mut self,
        address: usize,
        data: usize,
        is_threaded: bool,
        skips_failures: bool,
        layout: Layout,
        constraints: Constraints,
    ) {
        let compiled =
            Compiled { address, data, layout, is_threaded, skips_failures, nanos_a_row: 0 };
        // Another thread needs the GIL to run a callback or to report an exception.
        self.needs_gil = constraints.is_some() && !is_threaded;
        either!(&mut self.inner, runner => runner.evaluator = native(compiled, constraints, self.layout));
    }

    fn use_problem(&mut self, problem: &Problem, constraints: Constraints) -> PyResult<()> {
        self.needs_gil = constraints.is_some();
        both!(&mut self.inner, &problem.inner, (runner, problem) => {
            runner.evaluator = native(problem.clone(), constraints, self.layout);
            Ok(())
        })
    }

    /// The model sees points in `layout`.
    fn use_model(&mut self, adapter: Py<PyAny>, layout: Layout) {
        let model = Arc::new(PythonModel { adapter, layout });
        either!(&mut self.inner, runner => runner.callbacks.model = Some(model));
    }

    fn use_callbacks(
        &mut self,
        weighting: Option<Py<PyAny>>,
        gradient: Option<Py<PyAny>>,
        metric: Option<Py<PyAny>>,
    ) {
        let all = either!(&mut self.inner, runner => &mut runner.callbacks);
        all.weighting = weighting.map(callbacks::weighting);
        all.gradient = gradient.map(|function| callbacks::derivative(function, self.layout));
        all.metric = metric.map(|function| callbacks::derivative(function, self.layout));
    }

    /// Sets the evaluations and the seconds that the end of a noisy run needs.
    fn reserve(&mut self, evaluations: u64, seconds: f64) {
        let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        either!(&mut self.inner, runner => runner.reserve = (evaluations, time));
    }

    fn lift_limits(&mut self) {
        either!(&mut self.inner, runner => runner.set_limits(Limits::default()));
    }

    /// Submits a batch. With `skips_known`, points that the cache knows are left out.
    fn submit(&mut self, matrix: &Bound<PyAny>, purpose: u8, skips_known: bool) -> PyResult<()> {
        let purpose: Purpose = tables::purpose(purpose)?;
        either!(&mut self.inner, runner => {
            let points = Convert::read(matrix, self.layout.variables)?;
            let mut request = runner.trials.request(points.len(), purpose);
            match skips_known {
                true => points.rows().for_each(|point| _ = request.look(point, fingerprint(point))),
                false => request.extend(points),
            }
            request.submit();
        });
        Ok(())
    }

    /// Works on the oldest batch for a moment. Returns whether it is finished or a limit is met.
    fn advance(&mut self, py: Python) -> PyResult<bool> {
        host::raise(self.work(py, |this| {
            either!(&mut this.inner, runner => {
                runner.read_clock();
                runner.advance()
            })
        }))
    }

    /// The scores, as log-densities, of what is finished of the oldest batch. The rest is dropped.
    fn release<'py>(&mut self, py: Python<'py>) -> PyResult<Floats<'py>> {
        either!(&mut self.inner, runner => {
            if !runner.trials.can_release() {
                host::raise(runner.recall())?;
            }
            let batch = runner.trials.release().map(|(batch, _)| batch).unwrap_or_default();
            let scores = batch.trials.population.scores.iter();
            Ok(PyArray1::from_iter(py, scores.map(|score| score.log_density())))
        })
    }

    /// For each point, whether the cache knows it, and its score there as a log-density.
    fn look_up<'py>(
        &self,
        matrix: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyArray1<bool>>, Floats<'py>)> {
        fn cached<G: Convert>(store: &TrialStore<G>, points: &Points<G>) -> (Vec<bool>, Vec<f64>) {
            let scores = points.rows().map(|point| store.cache().get(fingerprint(point)));
            scores.map(|score| (score.is_some(), score.unwrap_or_default().log_density())).unzip()
        }
        let (is_known, densities) = either!(&self.inner, runner => {
            cached(&runner.trials, &Convert::read(matrix, self.layout.variables)?)
        });
        Ok((PyArray1::from_vec(matrix.py(), is_known), PyArray1::from_vec(matrix.py(), densities)))
    }

    fn clear_cache(&mut self) {
        either!(&mut self.inner, runner => runner.trials.clear_cache());
    }

    /// Records what workers have finished by now.
    fn collect(&mut self) -> PyResult<()> {
        host::raise(either!(&mut self.inner, runner => runner.collect()))
    }

    #[getter]
    fn open_batches(&self) -> usize {
        either!(&self.inner, runner => runner.trials.open_batches())
    }

    #[getter]
    fn evaluations(&self) -> u64 {
        either!(&self.inner, runner => runner.trials.evaluations())
    }

    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &either!(&self.inner, runner => runner.trials.overview().counts))?)
    }

    /// One of the store's views, under the name that a checkpoint's record gives it.
    fn table<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Table<'py>> {
        either!(&self.inner, run::Runner { trials, .. } => match name {
            "best" => to_table(py, &trials.overview().best, trials.sign),
            "trials" => to_table(py, &trials.overview().log(), trials.sign),
            "pending" => to_table(py, &trials.pending(), trials.sign),
            "remeasured" => to_table(py, &trials.remeasurements(), trials.sign),
            "last_remeasured" => {
                let count = trials.remeasured.len();
                to_table(py, &trials.remeasured.part(count.saturating_sub(1)..count), trials.sign)
            }
            "recent" => population_table(py, trials.recent.as_ref().unwrap_or(&Default::default()), trials.sign),
            _ => Err(pyo3::exceptions::PyKeyError::new_err(name.to_owned())),
        })
    }

    /// Fills the store from a checkpoint's record alone.
    fn inherit(&mut self, record: &Bound<PyAny>) -> PyResult<()> {
        let counts: Counts = host::parse(&record.get_item("counts")?)?;
        either!(&mut self.inner, run::Runner { trials, .. } => {
            let [best, log, pending, recent, remeasured] =
                ["best", "trials", "pending", "recent", "remeasured"].map(|name| recorded(record, name, trials));
            trials.inherit(counts, best?, &log?, &pending?);
            (trials.recent, trials.remeasured) = (trials.recent.take().and(Some(recent?.population)), remeasured?);
        });
        Ok(())
    }

    /// Takes a table from a checkpoint's journal. With `is_final`, nothing will ask for it again.
    fn recover(&mut self, table: Table, is_final: bool) -> PyResult<()> {
        either!(&mut self.inner, run::Runner { trials, .. } => {
            trials.recover(&from_table(&table, trials.variables, trials.sign)?);
            trials.adopt_recovered(if is_final { u64::MAX } else { 0 });
        });
        Ok(())
    }

    #[getter]
    fn is_journal_due(&self) -> bool {
        either!(&self.inner, runner => runner.is_journal_due)
    }

    /// The trials that have finished since the last call, or None if they were too many to keep.
    /// The first call starts keeping them.
    fn take_unsaved<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Table<'py>>> {
        either!(&mut self.inner, runner => {
            (runner.is_journaling, runner.is_journal_due) = (true, false);
            let unsaved = runner.trials.unsaved.replace(Trials::new(self.layout.variables));
            unsaved.map(|unsaved| to_table(py, &unsaved, runner.trials.sign)).transpose()
        })
    }
}
