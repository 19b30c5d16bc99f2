//! The processor as a run uses it: the SIMD level, a private thread pool, and polling for
//! interrupts.

use std::iter::from_fn;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use fearless_simd::Level;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;

/// The work that repays starting a thread, and using one that is already running. Tuned on the
/// two-thread cases of `benches/test_bit_speed.py`.
const NANOS_PER_NEW_THREAD: usize = 20_000;
const NANOS_PER_THREAD: usize = 5000;
/// Rules of thumb: the work between polls for an interrupt, and how long an idle thread spins.
const NANOS_PER_POLL: usize = 20_000_000;
const MAX_SPIN: Duration = Duration::from_micros(200);

/// The SIMD levels that this machine supports, by name, best first.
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
    workers: Mutex<Option<Workers>>,
    started: AtomicUsize,
}

/// A private pool, started on first use. A forked child inherits it without its threads.
struct Workers {
    process: u32,
    pool: Option<Arc<ThreadPool>>,
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // Shutting down would wait on locks that the parent's threads held.
            std::mem::forget(self.pool.take());
        }
    }
}

impl Cpu {
    /// `poll` is called on the caller's thread during long work; an error from it ends that work.
    pub fn new(threads: usize, poll: fn() -> Result<()>) -> Self {
        Self {
            simd: SIMD.1,
            threads,
            poll,
            workers: Mutex::new(None),
            started: AtomicUsize::new(1),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn poll(&self) -> Result<()> {
        (self.poll)()
    }

    /// The number of threads worth using for `nanos` nanoseconds of work.
    pub fn threads_for(&self, nanos: usize) -> usize {
        let running = (nanos / NANOS_PER_THREAD).min(self.started.load(Ordering::Relaxed));
        (nanos / NANOS_PER_NEW_THREAD).max(running).clamp(1, self.threads)
    }

    /// Runs `work` on every task. `nanos` is a rough guess at the total time, which decides only
    /// the number of threads and how often to poll, never the result.
    ///
    /// The caller takes tasks from the front and workers from the back, so that from one call to
    /// the next a row tends to stay in one core's cache.
    pub fn each<T>(
        &self,
        nanos: usize,
        tasks: impl ExactSizeIterator<Item = T> + DoubleEndedIterator + Send,
        work: impl Fn(T) + Sync,
    ) -> Result<()> {
        let threads = self.threads_for(nanos).min(tasks.len());
        let tasks_per_poll = (tasks.len().saturating_mul(NANOS_PER_POLL) / nanos.max(1)).max(1);
        let work_and_poll = |tasks: &mut dyn Iterator<Item = T>| {
            tasks.zip(1..).try_for_each(|(task, done)| {
                work(task);
                if done % tasks_per_poll == 0 { self.poll() } else { Ok(()) }
            })
        };
        let Some(pool) = (threads > 1).then(|| self.workers(threads - 1)).flatten() else {
            return work_and_poll(&mut { tasks });
        };
        let (queue, busy) = (Mutex::new(Some(tasks)), AtomicUsize::new(threads - 1));
        let outcome = pool.in_place_scope(|scope| {
            for _ in 1..threads {
                scope.spawn(|_| {
                    from_fn(|| queue.lock().ok()?.as_mut()?.next_back()).for_each(&work);
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            let outcome = work_and_poll(&mut from_fn(|| queue.lock().ok()?.as_mut()?.next()));
            drop(queue.lock().map(|mut left| left.take()));
            spin_while(|| busy.load(Ordering::Relaxed) > 0);
            outcome
        });
        // The workers stay awake, since the next call is usually moments away.
        pool.spawn_broadcast(|_| spin_while(|| rayon::yield_now() != Some(rayon::Yield::Executed)));
        outcome
    }

    /// A pool of at least `count` threads, or `None` if the system refuses to start them.
    fn workers(&self, count: usize) -> Option<Arc<ThreadPool>> {
        let (mut workers, process) = (self.workers.lock().ok()?, std::process::id());
        let is_usable = |workers: &Workers| {
            workers.process == process
                && workers.pool.as_ref().is_none_or(|pool| pool.current_num_threads() >= count)
        };
        if !workers.as_ref().is_some_and(is_usable) {
            let pool = ThreadPoolBuilder::new().num_threads(count).build().ok().map(Arc::new);
            *workers = Some(Workers { process, pool });
            self.started.store(count + 1, Ordering::Relaxed);
        }
        workers.as_ref()?.pool.clone()
    }
}

/// Spins for a moment while `waiting` holds, because a sleeping thread is slow to wake.
fn spin_while(waiting: impl Fn() -> bool) {
    let started = Instant::now();
    while waiting() && started.elapsed() < MAX_SPIN {
        std::thread::yield_now();
    }
}
