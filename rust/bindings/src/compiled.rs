//! A C function as an objective: `double f(const T *x, size_t n, void *data)`.
//!
//! An exception cannot pass through C. numba, ctypes and cffi hand it to `sys.unraisablehook` on
//! the calling thread, and return a number that means nothing. So a run listens at that hook.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use popem_core::evaluation::{Grain, Note, Objective, Outputs, score_in_blocks};
use popem_core::{Cpu, Error, Result, Score};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::arrays::{Convert, Dtype, Layout, Number};

thread_local! {
    /// Whether this thread is calling a compiled objective, and what the current call has raised.
    static IS_CALLING: Cell<bool> = const { Cell::new(false) };
    static RAISED: Cell<Option<Box<Raised>>> = const { Cell::new(None) };
}

struct Raised {
    error: PyErr,
    /// False for Ctrl-C and the like, which are never skipped.
    is_failure: bool,
}

/// Stands in for `sys.unraisablehook`. Ctrl-C could cut short a hook that was written in Python.
#[pyclass(module = "popem._core", frozen)]
pub struct UnraisableHook {
    previous: Py<PyAny>,
    runs: AtomicUsize,
}

#[pymethods]
impl UnraisableHook {
    /// Runs that overlap share one hook. Each calls `release` once.
    #[staticmethod]
    fn install(py: Python<'_>) -> PyResult<Bound<'_, Self>> {
        let sys = py.import("sys")?;
        let hook = sys.getattr("unraisablehook")?.cast_into::<Self>().or_else(|other| {
            Bound::new(py, Self { previous: other.into_inner().unbind(), runs: 0.into() })
        })?;
        sys.setattr("unraisablehook", &hook)?;
        hook.get().runs.fetch_add(1, Relaxed);
        Ok(hook)
    }

    /// The last run restores the previous hook, unless the program has set another meanwhile.
    fn release(this: &Bound<Self>) -> PyResult<()> {
        let (sys, Self { previous, runs }) = (this.py().import("sys")?, this.get());
        if runs.fetch_sub(1, Relaxed) == 1 && sys.getattr("unraisablehook")?.is(this) {
            sys.setattr("unraisablehook", previous)?;
        }
        Ok(())
    }

    fn __call__(&self, report: &Bound<PyAny>) -> PyResult<()> {
        if !(IS_CALLING.get() && is_from_c_function(report)?) {
            return self.previous.call1(report.py(), (report,)).map(drop);
        }
        let error = report.getattr("exc_value")?;
        let is_failure = error.is_instance_of::<PyException>();
        // If C code goes on and meets another exception, the first stands unless this is Ctrl-C.
        let first = RAISED.take().filter(|_| is_failure);
        RAISED
            .set(first.or_else(|| {
                Some(Box::new(Raised { error: PyErr::from_value(error), is_failure }))
            }));
        Ok(())
    }
}

/// A finalizer may raise in the middle of a call too. ctypes and cffi name themselves in the
/// message, and numba gives a string in place of the object that raised.
fn is_from_c_function(report: &Bound<PyAny>) -> PyResult<bool> {
    let message = report.getattr("err_msg")?.extract::<Option<String>>()?.unwrap_or_default();
    let is_callback = message.contains("ctypes callback") || message.contains("cffi callback");
    Ok(is_callback || report.getattr("object")?.is_instance_of::<PyString>())
}

pub struct Compiled {
    pub address: usize,
    pub data: usize,
    pub layout: Layout,
    /// Whether the user allowed calls from several threads.
    pub is_threaded: bool,
    pub skips_failures: bool,
    /// As last measured, to judge whether threads pay.
    pub nanos_a_row: usize,
}

impl Compiled {
    /// `goes_on` is told each exception with its row.
    #[allow(unsafe_code)]
    fn score<G: Convert, T: Number>(
        &self,
        rows: &[G],
        scores: &mut [Score],
        goes_on: impl Fn(usize, Raised) -> bool,
    ) {
        type Signature<T> = unsafe extern "C" fn(*const T, usize, *mut c_void) -> f64;
        let variables = self.layout.variables;
        // A copy, so that the function cannot change the run; a few rows, so that it stays cached.
        let (count, width) = ((2048 / variables).max(1), variables.div_ceil(G::VARIABLES));
        let (mut points, mut row) = (vec![T::from(0); count.min(scores.len()) * variables], 0);
        // Finding a thread's own variable takes longer than reading it, so it is found once.
        RAISED.with(|raised| {
            for (rows, scores) in rows.chunks(count * width).zip(scores.chunks_mut(count)) {
                G::write(rows, variables, &mut points);
                for (score, point) in scores.iter_mut().zip(points.chunks_exact_mut(variables)) {
                    // SAFETY: `popem.Compiled` checks what can be seen of the signature and keeps
                    // the function and its data alive; the rest is the user's promise.
                    *score = Score::new(unsafe {
                        let function = std::mem::transmute::<usize, Signature<T>>(self.address);
                        function(point.as_mut_ptr(), variables, self.data as *mut c_void)
                    });
                    if raised.take().is_some_and(|raised| !goes_on(row, *raised)) {
                        return;
                    }
                    row += 1;
                }
            }
        });
    }
}

impl<G: Convert> Objective<G> for Compiled {
    fn grain(&self) -> Grain {
        if self.is_threaded { Grain::Threaded } else { Grain::Block }
    }

    fn evaluate(&mut self, rows: &[G], outputs: &mut Outputs, cpu: &Cpu) -> Result<()> {
        let (started, count) = (self.is_threaded.then(Instant::now), outputs.scores.len());
        // The rows before the first exception that ends the run count, whatever the threads.
        let (end, exceptions) = (AtomicUsize::new(count), Mutex::new(Vec::new()));
        score_in_blocks(rows, outputs, self.nanos_a_row, cpu, |block, scores| {
            let offset = (block.as_ptr().addr() - rows.as_ptr().addr()) / size_of::<G>();
            let first = offset / self.layout.variables.div_ceil(G::VARIABLES);
            if first > end.load(Relaxed) {
                return;
            }
            let goes_on = |row, Raised { error, is_failure }| {
                _ = exceptions.lock().map(|mut all| all.push((first + row, error)));
                let is_skipped = is_failure && self.skips_failures;
                if !is_skipped {
                    end.fetch_min(first + row, Relaxed);
                }
                is_skipped
            };
            let was_calling = IS_CALLING.replace(true);
            match self.layout.dtype {
                Dtype::Bool | Dtype::Uint8 => self.score::<G, u8>(block, scores, goes_on),
                Dtype::Int64 => self.score::<G, i64>(block, scores, goes_on),
                Dtype::Float64 => self.score::<G, f64>(block, scores, goes_on),
            }
            IS_CALLING.set(was_calling);
        })?;
        if let Some(started) = started {
            self.nanos_a_row = started.elapsed().as_nanos() as usize / count.max(1);
        }
        outputs.finished = end.into_inner();
        let mut outcome = Ok(());
        for (row, error) in exceptions.into_inner().unwrap_or_default() {
            match row == outputs.finished {
                true => outcome = Err(Error::Foreign(Box::new(error))),
                false => outputs.notes.push((row, Note::Failed)),
            }
        }
        outcome
    }
}
