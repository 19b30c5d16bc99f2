//! The processor as a run may use it: a SIMD level, threads, and a check for interrupts.

use std::iter::from_fn;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use fearless_simd::Level;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;

/// Work that repays starting one more thread, and using one that has started, in nanoseconds.
const WORK_A_NEW_THREAD: usize = 20_000;
const WORK_A_THREAD: usize = 5000;
/// Work between two checks for an interrupt, in nanoseconds.
const WORK_A_POLL: usize = 20_000_000;

/// The levels that this machine has, by name, best first.
pub fn simd_levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels = [
        ("avx512", best.as_avx512().map(Level::Avx512)),
        ("avx2", best.as_avx2().map(Level::Avx2)),
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        ("sse2", best.as_sse2().map(Level::Sse2)),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [(if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }, Some(best))];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

/// The level in use: the best, unless `POPEM_SIMD` names another that the machine has.
pub static SIMD: LazyLock<(&str, Level)> = LazyLock::new(|| {
    let (levels, wanted) = (simd_levels(), std::env::var("POPEM_SIMD").unwrap_or_default());
    *levels.iter().find(|(name, _)| *name == wanted).unwrap_or(&levels[0])
});

pub struct Cpu {
    pub simd: Level,
    threads: usize,
    poll: fn() -> Result<()>,
    helpers: Mutex<Option<Helpers>>,
    started: AtomicUsize,
}

/// A private pool, started on first use. A forked child inherits it without its threads.
struct Helpers {
    process: u32,
    pool: Option<Arc<ThreadPool>>,
}

impl Drop for Helpers {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // Shutting down would wait on locks that the parent's threads held.
            std::mem::forget(self.pool.take());
        }
    }
}

impl Cpu {
    /// `poll` is called on the caller's thread during long work, which its error ends.
    pub fn new(threads: usize, poll: fn() -> Result<()>) -> Self {
        Self {
            simd: SIMD.1,
            threads,
            poll,
            helpers: Mutex::new(None),
            started: AtomicUsize::new(1),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn poll(&self) -> Result<()> {
        (self.poll)()
    }

    /// How many threads `nanos` of work repays.
    pub fn threads_for(&self, nanos: usize) -> usize {
        let running = (nanos / WORK_A_THREAD).min(self.started.load(Ordering::Relaxed));
        (nanos / WORK_A_NEW_THREAD).max(running).clamp(1, self.threads)
    }

    /// Does every task, on as many threads as `nanos`, a guess at the total work, repays.
    ///
    /// The caller takes tasks from the front and helpers from the back, so that from one call to
    /// the next a row tends to stay in one core's cache.
    pub fn each<T>(
        &self,
        nanos: usize,
        tasks: impl ExactSizeIterator<Item = T> + DoubleEndedIterator + Send,
        work: impl Fn(T) + Sync,
    ) -> Result<()> {
        let threads = self.threads_for(nanos).min(tasks.len());
        let tasks_a_poll = (tasks.len().saturating_mul(WORK_A_POLL) / nanos.max(1)).max(1);
        let lead = |tasks: &mut dyn Iterator<Item = T>| {
            tasks.zip(1..).try_for_each(|(task, done)| {
                work(task);
                if done % tasks_a_poll == 0 { self.poll() } else { Ok(()) }
            })
        };
        let Some(pool) = (threads > 1).then(|| self.helpers(threads - 1)).flatten() else {
            return lead(&mut { tasks });
        };
        let (queue, busy) = (Mutex::new(Some(tasks)), AtomicUsize::new(threads - 1));
        let outcome = pool.in_place_scope(|scope| {
            for _ in 1..threads {
                scope.spawn(|_| {
                    from_fn(|| queue.lock().ok()?.as_mut()?.next_back()).for_each(&work);
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            let outcome = lead(&mut from_fn(|| queue.lock().ok()?.as_mut()?.next()));
            drop(queue.lock().map(|mut left| left.take()));
            linger(|| busy.load(Ordering::Relaxed) > 0);
            outcome
        });
        // The next call is usually moments away.
        pool.spawn_broadcast(|_| linger(|| rayon::yield_now() != Some(rayon::Yield::Executed)));
        outcome
    }

    /// `None` where the system refuses new threads: the caller then works alone.
    fn helpers(&self, count: usize) -> Option<Arc<ThreadPool>> {
        let (mut helpers, process) = (self.helpers.lock().ok()?, std::process::id());
        let serves = |helpers: &Helpers| {
            helpers.process == process
                && helpers.pool.as_ref().is_none_or(|pool| pool.current_num_threads() >= count)
        };
        if !helpers.as_ref().is_some_and(serves) {
            let pool = ThreadPoolBuilder::new().num_threads(count).build().ok().map(Arc::new);
            *helpers = Some(Helpers { process, pool });
            self.started.store(count + 1, Ordering::Relaxed);
        }
        helpers.as_ref()?.pool.clone()
    }
}

/// Stays awake for a moment while `waiting`: a sleeping thread is slow to wake.
fn linger(waiting: impl Fn() -> bool) {
    let started = Instant::now();
    while waiting() && started.elapsed() < Duration::from_micros(200) {
        std::thread::yield_now();
    }
}
