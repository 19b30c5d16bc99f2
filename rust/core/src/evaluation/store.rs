//! The trial store, the one owner of evaluations.
//!
//! Trials are asked in batches of consecutive ids, and are recorded as they finish, in any order.
//! A batch is *released* once it and all earlier ones are finished. Strategies and stopping rules
//! see released trials only, so a run does not depend on which worker was fastest. The user sees
//! an `Overview`, which has every finished trial.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::by_hand::Stragglers;
use super::{Cache, Outputs, Population, Status, Summary, Tag, Trials};
use crate::{Gene, Result, Score};

/// The log holds the first this many trials, or as many as fit in this many bytes. The manual
/// states both limits.
const MAX_LOGGED: usize = 100_000;
const MAX_LOG_BYTES: usize = 32 << 20;
/// The recent window is the latest sixth of a run: long enough to average noise away, and short
/// enough to leave the approach out. It is a rule of thumb.
const RECENT_DIVISOR: usize = 6;
const MIN_RECENT: usize = 8;
/// The window is cut back to at most this many genes whenever it has doubled.
const MAX_RECENT_GENES: usize = 1 << 19;

/// What is kept of released trials, besides the counts and the best. Each part has a fixed limit,
/// so memory stays flat however long a run is.
#[derive(Clone, Copy)]
pub struct Retention {
    pub log: bool,
    /// The least number of recent scores to remember by point.
    pub cache: usize,
    /// Whether to remember their details too.
    pub details: bool,
    /// Whether to keep the latest feasible points, from which a noisy run recommends one.
    pub recent: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub evaluations: u64,
    /// Those that failed, those that returned NaN, and those that broke a constraint.
    pub failures: u64,
    pub nans: u64,
    pub infeasible: u64,
}

/// The finished trials as they stood at one moment.
pub struct Overview<G: Gene> {
    pub counts: Counts,
    /// One trial, or none before the first evaluation.
    pub best: Trials<G>,
    /// Those that wait for an earlier trial before they are released.
    pub unreleased: Trials<G>,
    /// The log only grows, so sharing it and noting its length is as good as a copy.
    log: Arc<Mutex<Trials<G>>>,
    logged: usize,
    log_room: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct TrialStore<G: Gene> {
    pub variables: usize,
    /// 1 to maximize, and -1 to minimize.
    pub sign: f64,
    pub(super) next_id: u64,
    /// The batches that are not yet released, oldest first.
    pub(super) open: VecDeque<Box<Batch<G>>>,
    pub(super) stragglers: Stragglers<G>,
    /// The number of pending trials, and of finished trials in open batches.
    pub(super) unfinished: usize,
    unreleased: u64,
    /// These, and all that follows down to `remeasured`, cover released trials only.
    pub(super) counts: Counts,
    pub(super) best: Trials<G>,
    #[serde(skip)]
    pub(super) log: Arc<Mutex<Trials<G>>>,
    pub(super) logged: usize,
    /// The number of trials that the log still has room for.
    log_room: usize,
    pub(super) cache: Cache,
    /// The feasible points from which a noisy run recommends one: the latest or, for a strategy
    /// that roams, the luckiest.
    pub recent: Option<Population<G>>,
    pub keeps_luckiest: bool,
    /// The closing evaluations of a noisy run, until its search goes on. Only the latest batch
    /// keeps its residuals.
    pub remeasured: Trials<G>,
    /// Single trials from a checkpoint's journal that have not been asked again yet, by id.
    pub(super) recovered: VecDeque<Trials<G>>,
    /// The trials finished since the last save, unless there is no journal or they are too many.
    #[serde(skip)]
    pub unsaved: Option<Trials<G>>,
    /// Memory for the next batch.
    #[serde(skip)]
    pub(super) spare: Option<Box<Batch<G>>>,
}

/// Nothing panics while it holds one of these locks, so poisoning is ignored.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds finished trials to the counts and to the best so far, and returns their summary.
#[inline]
fn tally<G: Gene>(counts: &mut Counts, best: &mut Trials<G>, trials: &Trials<G>) -> Summary {
    let scores = &trials.population.scores;
    let mut summary = Summary::of(scores);
    counts.evaluations += trials.len() as u64;
    counts.infeasible += summary.infeasible as u64;
    if summary.count < trials.len() {
        let failures = trials.tags.iter().filter(|tag| tag.status == Status::Failed).count();
        counts.failures += failures as u64;
        counts.nans += (trials.len() - summary.count - failures) as u64;
    }
    summary.has_improved = !trials.tags[summary.best].is_remeasurement()
        && best.population.scores.first().is_none_or(|best| scores[summary.best] > *best);
    if summary.has_improved {
        best.truncate(0);
        best.extend(trials, summary.best..summary.best + 1);
    }
    summary
}

impl<G: Gene> Overview<G> {
    /// The first trials, in order.
    pub fn log(&self) -> Trials<G> {
        let mut log = lock(&self.log).part(0..self.logged);
        log.extend(&self.unreleased, 0..self.unreleased.len().min(self.log_room));
        log.forget_residuals(self.logged);
        log
    }
}

impl<G: Gene> TrialStore<G> {
    pub fn new(variables: usize, sign: f64, retention: Retention) -> Self {
        let row_bytes = 8 * variables.div_ceil(G::VARIABLES);
        Self {
            variables,
            sign,
            next_id: 0,
            open: VecDeque::new(),
            stragglers: Stragglers::default(),
            unfinished: 0,
            unreleased: 0,
            counts: Counts::default(),
            best: Trials::new(variables),
            log: Arc::new(Mutex::new(Trials::new(variables))),
            logged: 0,
            log_room: if retention.log { MAX_LOGGED.min(MAX_LOG_BYTES / row_bytes) } else { 0 },
            cache: Cache::new(retention.cache, retention.details),
            recent: retention.recent.then(|| Population::new(variables)),
            keeps_luckiest: false,
            remeasured: Trials::new(variables),
            recovered: VecDeque::new(),
            unsaved: None,
            spare: None,
        }
    }

    /// The number of finished trials, released or not.
    #[inline]
    pub fn evaluations(&self) -> u64 {
        self.counts.evaluations + self.unreleased
    }

    /// The number of trials that have been asked or told.
    pub fn asked(&self) -> u64 {
        self.next_id
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    #[inline]
    pub fn released(&self) -> u64 {
        self.counts.evaluations
    }

    /// The best released point and its score.
    #[inline]
    pub fn best(&self) -> Option<(&[G], Score)> {
        let Population { points, scores } = &self.best.population;
        Some((points.genes(), *scores.first()?))
    }

    pub fn has_equalities(&self) -> bool {
        self.best.details_of(0).is_some_and(|details| !details.equalities.is_empty())
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn clear_cache(&mut self) {
        self.cache = Cache::default();
    }

    #[inline]
    pub fn open_batches(&self) -> usize {
        self.open.len()
    }

    /// The points of the batch that was submitted last.
    pub fn newest(&self) -> &[G] {
        self.open.back().map_or(&[], |batch| batch.trials.population.points.genes())
    }

    /// Whether the oldest batch is finished.
    #[inline]
    pub fn can_release(&self) -> bool {
        self.open.front().is_some_and(|batch| batch.pending == 0)
    }

    /// The closing evaluations of a noisy run, released or not.
    pub fn remeasurements(&self) -> Trials<G> {
        let mut all = self.remeasured.clone();
        for batch in &self.open {
            all.extend_where(&batch.trials, |tag| tag.is_finished() && tag.is_remeasurement());
        }
        all.forget_residuals(0);
        all
    }

    pub fn overview(&self) -> Overview<G> {
        self.overview_of(true)
    }

    /// Without the unreleased trials, it does not depend on which worker was fastest.
    pub fn overview_of(&self, has_unreleased: bool) -> Overview<G> {
        let (mut counts, mut best) = (self.counts, self.best.clone());
        let mut unreleased = Trials::new(self.variables);
        if has_unreleased && self.unreleased > 0 {
            for batch in &self.open {
                unreleased.extend_where(&batch.trials, Tag::is_finished);
            }
            tally(&mut counts, &mut best, &unreleased);
        }
        let (log, logged, log_room) = (self.log.clone(), self.logged, self.log_room);
        Overview { counts, best, unreleased, log, logged, log_room }
    }

    #[inline]
    pub(super) fn open(&mut self, batch: Box<Batch<G>>) {
        self.next_id += batch.trials.len() as u64;
        self.unfinished += batch.pending;
        self.open.push_back(batch);
        self.cache.make_room();
        self.adopt_recovered(self.next_id);
    }

    /// Has `evaluate` finish up to `most` pending trials of the oldest batch, and returns how many
    /// it was offered.
    #[inline]
    pub fn evaluate_oldest(
        &mut self,
        most: usize,
        evaluate: impl FnOnce(&[G], &mut Outputs) -> Result<()>,
    ) -> Result<usize> {
        let rows = self.open.front_mut().map_or(0..0, |batch| batch.next_rows(most));
        let offered = rows.len();
        if offered > 0 {
            self.finish_rows(0, rows, evaluate)?;
        }
        Ok(offered)
    }

    /// Hands `send` up to `most` pending trials that have not been sent, oldest first, as ranges
    /// of ids. Returns how many.
    pub fn dispatch(
        &mut self,
        most: usize,
        mut send: impl FnMut(u64, &[G]) -> Result<()>,
    ) -> Result<usize> {
        let mut sent = 0;
        for batch in &mut self.open {
            while let Some(rows) =
                Some(batch.next_rows(most - sent)).filter(|rows| !rows.is_empty())
            {
                send(
                    batch.trials.id(rows.start),
                    batch.trials.population.points.slice(rows.clone()),
                )?;
                (batch.dispatched, sent) = (rows.end, sent + rows.len());
            }
        }
        Ok(sent)
    }

    /// Records the outputs that `write` gives for `count` dispatched trials from an id on. Trials
    /// that have been abandoned meanwhile are ignored.
    pub fn finish(
        &mut self,
        first_id: u64,
        count: usize,
        write: impl FnOnce(&mut Outputs) -> Result<()>,
    ) -> Result<()> {
        let Some((index, row)) = self.find_pending(first_id) else { return Ok(()) };
        self.finish_rows(index, row..row + count, |_, outputs| write(outputs))
    }

    pub(super) fn find_pending(&self, id: u64) -> Option<(usize, usize)> {
        let index =
            self.open.partition_point(|batch| batch.trials.first_id <= id).checked_sub(1)?;
        let batch = &self.open[index];
        Some((index, batch.row_of(id).filter(|&row| batch.is_pending(row))?))
    }

    #[inline]
    fn finish_rows(
        &mut self,
        index: usize,
        rows: Range<usize>,
        evaluate: impl FnOnce(&[G], &mut Outputs) -> Result<()>,
    ) -> Result<()> {
        let (count, outcome) = self.open[index].trials.finish(rows.clone(), self.sign, evaluate);
        self.count_finished(index, rows.start..rows.start + count);
        outcome
    }

    #[inline]
    pub(super) fn count_finished(&mut self, index: usize, rows: Range<usize>) {
        let (batch, count) = (&mut self.open[index], rows.len());
        (batch.pending, batch.finished) = (batch.pending - count, batch.finished + count);
        (self.unfinished, self.unreleased) =
            (self.unfinished - count, self.unreleased + count as u64);
        if let Some(unsaved) = &mut self.unsaved {
            let details = batch.trials.details_of(rows.start).map_or(0, |details| details.size());
            let row_bytes = 8 * (batch.trials.population.points.width() + 3 + details);
            match (unsaved.len() + count) * row_bytes > MAX_LOG_BYTES {
                true => self.unsaved = None,
                false => unsaved.extend(&batch.trials, rows),
            }
        }
    }

    /// Takes the oldest batch out with its finished trials, if it has any. Those that are still
    /// pending are dropped.
    #[inline]
    pub fn release(&mut self) -> Option<(Box<Batch<G>>, Summary)> {
        let mut batch = self.open.pop_front()?;
        let is_whole = batch.finished == batch.trials.len();
        if !is_whole {
            let lost = (0..batch.keys.len()).filter(|&row| batch.is_pending(row));
            lost.for_each(|row| _ = self.cache.forget(batch.keys[row]));
            batch.keep_finished();
        }
        self.unfinished -= batch.pending;
        self.unreleased -= batch.finished as u64;
        let summary =
            (batch.finished > 0).then(|| self.retain(&batch.trials, &batch.keys, is_whole))?;
        Some((batch, summary))
    }

    /// Takes back the memory of a released batch.
    #[inline]
    pub fn recycle(&mut self, batch: Box<Batch<G>>) {
        self.spare = Some(batch);
    }

    /// Counts finished trials as released, and keeps what the retention asks for. A batch that a
    /// limit cut short stays out of the recent window, which then does not depend on the cut.
    #[inline]
    pub(super) fn retain(&mut self, trials: &Trials<G>, keys: &[u64], is_whole: bool) -> Summary {
        let summary = tally(&mut self.counts, &mut self.best, trials);
        self.add_to_log(trials);
        for (&key, &score) in keys.iter().zip(&trials.population.scores) {
            self.cache.insert(key, score);
        }
        for (&key, details) in keys.iter().zip(&trials.details) {
            self.cache.insert_details(key, details.as_ref());
        }
        if let Some(recent) = &mut self.recent {
            if trials.tags[0].is_remeasurement() {
                self.remeasured.forget_residuals(0);
                self.remeasured.extend(trials, 0..trials.len());
                return summary;
            }
            self.remeasured.truncate(0);
            let valid =
                trials.population.members().filter(|(_, score)| is_whole && score.is_valid());
            valid.for_each(|(point, score)| recent.push(point, &[score]));
            let most = (MAX_RECENT_GENES / recent.points.width()).max(MIN_RECENT);
            let wanted =
                (self.counts.evaluations as usize / RECENT_DIVISOR).clamp(MIN_RECENT, most);
            if recent.len() > 2 * wanted {
                let mut rows = Vec::from_iter(0..recent.len() as u32);
                if self.keeps_luckiest {
                    rows.sort_by_key(|&row| recent.scores[row as usize]);
                }
                *recent = recent.gather(&rows[rows.len() - wanted..]);
            }
        }
        summary
    }

    #[inline]
    pub(super) fn add_to_log(&mut self, trials: &Trials<G>) {
        let count = trials.len().min(self.log_room);
        if count > 0 {
            let mut log = lock(&self.log);
            log.extend(trials, 0..count);
            log.forget_residuals(self.logged);
            (self.logged, self.log_room) = (self.logged + count, self.log_room - count);
        }
    }

    /// Counts evaluations that were made as deltas, and leave no trial.
    pub fn count_deltas(&mut self, deltas: usize) {
        self.counts.evaluations += deltas as u64;
    }

    /// Shows points that deltas have paid for to the best so far. Returns whether it improved.
    pub fn consider(&mut self, trials: &Trials<G>) -> bool {
        tally(&mut Counts::default(), &mut self.best, trials).has_improved
    }
}
