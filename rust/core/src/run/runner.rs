//! The runner. It alone calls the objective and enforces the limits, for every kind of task.

use std::time::{Duration, Instant};

use crate::callbacks::Callbacks;
use crate::evaluation::deltas::DeltaEvaluation;
use crate::evaluation::{Grain, Objective, Outputs, Purpose, TrialStore, Trials};
use crate::{Cpu, Gene, Points, Result};

/// How long one call of a divisible objective should take, so that limits and Ctrl-C are prompt.
const SLICE: Duration = Duration::from_millis(20);
/// A call takes at most this many times the rows of the last, in case those were cheap by chance.
const MAX_PACE_GROWTH: usize = 8;
/// How often a task returns to its caller, for the progress bar, checkpoints and signals.
const TICK: Duration = Duration::from_millis(50);
/// A call this long goes into the journal at once. It is half of what the manual promises to keep.
const COSTLY: Duration = Duration::from_millis(50);

/// When a run ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub max_evals: Option<u64>,
    pub max_seconds: Option<f64>,
    pub max_generations: Option<u64>,
    /// In the user's sign.
    pub target: Option<f64>,
}

/// Workers elsewhere, which finish trials in any order.
pub trait Pool<G: Gene>: Send + Sync {
    /// Hands over trials whose ids count up from `first_id`.
    fn send(&mut self, first_id: u64, rows: &[G]) -> Result<()>;

    /// Records what has finished in the store, after a short wait if `waits`. Returns the longest
    /// time that a worker spent on one call.
    fn receive(&mut self, store: &mut TrialStore<G>, waits: bool) -> Result<Duration>;

    /// Forgets all that it was sent.
    fn abandon(&mut self) -> Result<()>;
}

pub enum Evaluator<G: Gene> {
    /// The user evaluates, through ask and tell.
    ByHand,
    Local(Box<dyn Objective<G>>),
    Workers(Box<dyn Pool<G>>),
}

pub struct Runner<G: Gene> {
    pub trials: TrialStore<G>,
    pub cpu: Cpu,
    pub callbacks: Callbacks,
    pub evaluator: Evaluator<G>,
    limits: Limits,
    deadline: Option<Instant>,
    /// The evaluations and the time that the end of a noisy run needs. They are held back from the
    /// limits once the search has asked this many trials.
    pub reserve: (u64, Duration),
    pub holds_back_from: Option<u64>,
    started: Instant,
    /// The latest reading of the clock. It is shared, as a reading costs as much as a cheap point.
    now: Instant,
    /// When the current task has to return to its caller.
    pause_at: Instant,
    /// The rows that lately fitted in a `SLICE`. It decides when limits are checked, and no more.
    pace: usize,
    /// The number of trials that the workers have.
    running: usize,
    /// Whether a checkpoint keeps a journal, and whether a costly evaluation is missing from it.
    pub is_journaling: bool,
    pub is_journal_due: bool,
}

impl<G: Gene> Runner<G> {
    /// It is stepped by hand until it is given an evaluator.
    pub fn new(trials: TrialStore<G>, limits: Limits, cpu: Cpu) -> Self {
        let now = Instant::now();
        let mut runner = Self {
            trials,
            cpu,
            callbacks: Callbacks::default(),
            evaluator: Evaluator::ByHand,
            limits,
            deadline: None,
            reserve: Default::default(),
            holds_back_from: None,
            started: now,
            now,
            pause_at: now,
            pace: 1,
            running: 0,
            is_journaling: false,
            is_journal_due: false,
        };
        runner.set_limits(limits);
        runner
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// `max_seconds` counts from now.
    pub fn set_limits(&mut self, limits: Limits) {
        self.read_clock();
        let after = |seconds| self.now.checked_add(Duration::try_from_secs_f64(seconds).ok()?);
        (self.deadline, self.limits) = (limits.max_seconds.and_then(after), limits);
    }

    pub fn is_by_hand(&self) -> bool {
        matches!(self.evaluator, Evaluator::ByHand)
    }

    #[inline]
    pub fn evaluations_left(&self) -> usize {
        let Some(most) = self.limits.max_evals else { return usize::MAX };
        let less_reserve = |asked: u64| most.saturating_sub(self.reserve.0).max(asked).min(most);
        self.holds_back_from.map_or(most, less_reserve).saturating_sub(self.trials.evaluations())
            as usize
    }

    /// Never before the first evaluation, so that every run has a result.
    #[inline]
    pub fn is_late(&self) -> bool {
        let held = self.holds_back_from.map_or(Duration::ZERO, |_| self.reserve.1);
        self.deadline.is_some_and(|deadline| deadline.saturating_duration_since(self.now) <= held)
            && self.trials.evaluations() > 0
    }

    /// The time since this runner was made.
    pub fn seconds(&self) -> f64 {
        (self.now - self.started).as_secs_f64()
    }

    /// Also begins a tick.
    pub fn read_clock(&mut self) {
        self.now = Instant::now();
        self.pause_at = self.now + TICK;
    }

    /// Whether the task should return to its caller for a moment.
    #[inline]
    pub fn should_pause(&self) -> bool {
        self.is_journal_due || self.now >= self.pause_at
    }

    /// Evaluates some more, within the limits. A task repeats this until it can release a batch.
    #[inline]
    pub fn evaluate(&mut self) -> Result<()> {
        let (left, before) = (self.evaluations_left(), self.now);
        let Self { evaluator: Evaluator::Local(objective), cpu, .. } = self else {
            return self.exchange(left.saturating_sub(self.running), !self.trials.can_release());
        };
        let most = match objective.grain() {
            Grain::Point if self.deadline.is_some() || self.is_journaling => 1,
            Grain::Point | Grain::Block => self.pace,
            Grain::Threaded => self.pace.max(cpu.threads()),
            Grain::Whole(rows) => rows,
        };
        let evaluate = |rows: &[G], outputs: &mut Outputs| objective.evaluate(rows, outputs, cpu);
        let count = self.trials.evaluate_oldest(most.min(left), evaluate)?;
        self.now = Instant::now();
        let elapsed = self.now - before;
        let fitting = count as f64 * SLICE.div_duration_f64(elapsed);
        self.pace = (fitting as usize).clamp(1, self.pace.saturating_mul(MAX_PACE_GROWTH));
        self.is_journal_due |= self.is_journaling && elapsed >= COSTLY;
        Ok(())
    }

    /// Records what workers have finished by now, as before an interrupted run reports.
    pub fn collect(&mut self) -> Result<()> {
        self.exchange(0, false)
    }

    /// Sends up to `most` trials to any workers, and takes what they have finished.
    fn exchange(&mut self, most: usize, waits: bool) -> Result<()> {
        let Evaluator::Workers(pool) = &mut self.evaluator else { return Ok(()) };
        self.running += self.trials.dispatch(most, |first_id, rows| pool.send(first_id, rows))?;
        let before = self.trials.evaluations();
        let longest = pool.receive(&mut self.trials, waits);
        self.running -= (self.trials.evaluations() - before) as usize;
        self.now = Instant::now();
        self.is_journal_due |= longest? >= COSTLY && self.is_journaling;
        Ok(())
    }

    /// Takes back what any workers have, so that the open batches can be released as they are.
    pub fn recall(&mut self) -> Result<()> {
        self.running = 0;
        match &mut self.evaluator {
            Evaluator::Workers(pool) => pool.abandon(),
            _ => Ok(()),
        }
    }

    /// Works on the oldest batch until it is finished or a limit is met, which it returns, or
    /// until it is time to pause.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let is_over = self.trials.open_batches() == 0 || self.trials.can_release();
            if is_over || self.evaluations_left() == 0 || self.is_late() {
                return Ok(true);
            }
            if self.should_pause() {
                return Ok(false);
            }
            self.evaluate()?;
        }
    }

    /// One-flip deltas, where the objective has them.
    #[inline]
    pub fn deltas(&self) -> Option<&dyn DeltaEvaluation> {
        let Evaluator::Local(objective) = &self.evaluator else { return None };
        objective.deltas()
    }

    /// Counts deltas, and scores in full the points that they led to, as their running sums round.
    /// The deltas have paid for those points.
    pub fn settle_deltas(&mut self, deltas: usize, points: Points<G>) -> Result<Trials<G>> {
        self.trials.count_deltas(deltas);
        let mut trials = Trials::pending(points, Purpose::Proposed);
        if let (Evaluator::Local(objective), false) = (&mut self.evaluator, trials.is_empty()) {
            let evaluate = |rows: &[G], to: &mut Outputs| objective.evaluate(rows, to, &self.cpu);
            trials.finish(0..trials.len(), self.trials.sign, evaluate).1?;
        }
        self.now = Instant::now();
        Ok(trials)
    }
}
