//! A search: one strategy, stepped on a runner. A run and `Optimizer` differ only in who evaluates.

use serde::{Deserialize, Serialize};

use super::Runner;
use super::archive::Archive;
use super::history::{History, Row};
use super::noise::NoiseWatch;
use super::noisy::Averager;
use super::stopping::{Patience, Progress, Stop};
use crate::evaluation::{Overview, Population, Purpose, Summary, Tag, TrialStore, Trials};
use crate::numeric::points::fingerprint;
use crate::search::{Findings, Searchable};
use crate::{Context, Key, Points, Result, Score, Space};

/// Deltas add up to a value that may be off by this share, so a point that comes this close to the
/// best is scored in full.
const DELTA_ROUNDING: f64 = 1e-9;

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Search<G: Searchable> {
    pub space: Space,
    seed: u64,
    /// The points in a batch, and how many batches a run keeps out at once.
    pub(super) batch_size: usize,
    pub(super) overlap: usize,
    /// The overlap starts at 1 and grows by one for this many asks; with 0 it is whole at once.
    #[serde(default)]
    ramp: u64,
    pub(super) strategy: G::AnyStrategy,
    pub(super) patience: Patience,
    /// Whether that patience also applies to a run with limits.
    #[serde(default)]
    pub(super) ends_early: bool,
    pub(super) watch: Option<NoiseWatch>,
    /// The number of trials asked when noise came to matter, if it does.
    pub(super) noisy_since: Option<u64>,
    /// Plans the strategy that takes over under heavy noise, where there is one.
    #[serde(skip)]
    pub plan_averager: Option<Box<dyn Fn() -> Result<Averager<G>> + Send + Sync>>,
    /// The user's starting points that have not been asked yet.
    #[serde(default)]
    pub starts: Points<G>,
    /// Present when every best point is wanted, and the strategy does not collect them.
    archive: Option<Archive<G>>,
    #[serde(default)]
    pub(super) history: History,
    #[serde(default)]
    pub(super) progress: Progress<G>,
    /// The numbers of asks and tells so far, which name their random streams.
    #[serde(default)]
    asks: u64,
    #[serde(default)]
    pub tells: u64,
    /// The generations that have been asked whole, and the points asked of the next.
    #[serde(default)]
    pub(super) generations_asked: u64,
    #[serde(default)]
    pub(super) points_asked: usize,
    /// Whether the run has asked since it last released a batch. It asks exactly once in between,
    /// so what it asks does not depend on when trials finish.
    #[serde(default)]
    has_asked: bool,
    /// The seconds that earlier calls took.
    #[serde(skip)]
    pub earlier_seconds: f64,
    /// Set to end the run once the batches that are out have come in.
    #[serde(skip)]
    pub is_called_off: bool,
}

/// What a report covers.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// Every finished trial, with the model fitted to them all. That fit may take long, or fail.
    Full,
    /// The same, but with the model as of its last whole generation.
    Quick,
    /// Released trials only, so that what a callback decides does not depend on the workers.
    Released,
}

/// A search as it stood at one moment.
pub struct Report<G: Searchable> {
    pub trials: Overview<G>,
    pub findings: Findings<G>,
    /// Its latest row may be an unfinished generation.
    pub history: History,
}

impl<G: Searchable> Search<G> {
    #[inline]
    pub fn generations(&self) -> u64 {
        self.history.generations()
    }

    /// The number of evaluations at the last progress.
    pub fn progress_at(&self) -> u64 {
        self.progress.at
    }

    /// The size of the next batch. Batches never straddle generations.
    #[inline]
    pub fn next_batch_size(&self) -> usize {
        self.batch_size.min(self.strategy.generation().saturating_sub(self.points_asked)).max(1)
    }

    #[inline]
    fn ask_key(&self) -> Key {
        Key::new(self.seed).with(0).with(self.asks)
    }

    #[inline]
    fn tell_key(&self) -> Key {
        Key::new(self.seed).with(1).with(self.tells)
    }

    /// Submits a batch of up to `count` points, the user's starts first, and returns its size.
    #[inline]
    pub fn ask(&mut self, count: usize, runner: &mut Runner<G>) -> Result<usize> {
        let (key, released) = (self.ask_key(), runner.trials.released());
        let is_repeat_due = count > 0 && self.starts.is_empty() && self.is_repeat_due(runner);
        let Runner { trials, cpu, callbacks, .. } = runner;
        let (mut request, mut started) = (trials.request(count, Purpose::Given), 0);
        while request.room() > 0 && started < self.starts.len() {
            let start = self.starts.row(started);
            match request.cache().is_on() {
                true => _ = request.look(start, fingerprint(start)),
                false => request.push(start),
            }
            started += 1;
        }
        if let Some(watch) = &mut self.watch {
            request.noise = watch.noise;
            if is_repeat_due {
                watch.repeat(&mut request, released);
            }
        }
        if request.room() > 0 {
            request.purpose = Purpose::Proposed;
            let context = Context { space: &self.space, cpu, callbacks, key };
            if let Err(error) = self.strategy.ask(&mut request, context) {
                request.discard();
                return Err(error);
            }
        }
        if started > 0 {
            self.starts.take_front(started);
        }
        if request.has_progressed {
            self.progress.at = released;
        }
        let asked = request.submit();
        (self.asks, self.points_asked) = (self.asks + 1, self.points_asked + asked);
        if self.points_asked >= self.strategy.generation() {
            (self.points_asked, self.generations_asked) = (0, self.generations_asked + 1);
        }
        self.progress.is_refused = asked == 0;
        Ok(asked)
    }

    /// Asks for a user who evaluates. Points that are out count against `max_evals`.
    pub fn ask_by_hand(&mut self, count: usize, runner: &mut Runner<G>) -> Result<usize> {
        let room = runner.evaluations_left().saturating_sub(runner.trials.unfinished());
        if count == 0 { Ok(0) } else { self.ask(count.min(room), runner) }
    }

    /// Takes finished trials from the user, whether or not they were asked.
    pub fn tell_by_hand(&mut self, told: &mut Trials<G>, runner: &mut Runner<G>) -> Result<()> {
        if told.is_empty() {
            return Ok(());
        }
        let summary = runner.trials.tell(told, &self.space);
        self.tell(told, summary, runner)
    }

    /// Returns the index of a point that is not pending, if there is one; then nothing changes.
    pub fn cancel(&mut self, points: &Points<G>, runner: &mut Runner<G>) -> Option<usize> {
        self.progress.is_refused &= points.is_empty();
        runner.trials.cancel(points, &self.space)
    }

    /// Shows released trials to the history, the stopping rule, the archive and the strategy.
    #[inline]
    fn tell(
        &mut self,
        told: &mut Trials<G>,
        summary: Summary,
        runner: &mut Runner<G>,
    ) -> Result<()> {
        self.progress.is_refused = false;
        if told.tags[0].is_remeasurement() {
            return Ok(());
        }
        if summary.has_improved {
            self.progress.observe(&runner.trials, &self.space);
        }
        self.note(told.len(), summary, &told.population, &runner.trials);
        if self.history.size >= self.strategy.generation() {
            self.history.end_generation(self.earlier_seconds + runner.seconds());
        }
        self.tells += 1;
        self.watch_noise(told, runner)?;
        let is_news = |tag: Tag| tag.purpose != Purpose::Repeat;
        if !told.tags.iter().copied().all(is_news) {
            let all = std::mem::replace(told, told.part(0..0));
            told.extend_where(&all, is_news);
            if told.is_empty() {
                return Ok(());
            }
        }
        let (key, Runner { cpu, callbacks, .. }) = (self.tell_key(), runner);
        self.strategy.tell(told, Context { space: &self.space, cpu, callbacks, key })
    }

    #[inline]
    fn note(&mut self, size: usize, summary: Summary, met: &Population<G>, trials: &TrialStore<G>) {
        let best = trials.best().map_or(Score::default(), |(_, score)| score);
        self.history.add(size, summary, trials.released(), best.value);
        if let Some(archive) = &mut self.archive
            && archive.offer(met, best)
        {
            self.progress.at = trials.released();
        }
    }

    #[inline]
    fn release(&mut self, runner: &mut Runner<G>) -> Result<()> {
        self.has_asked = false;
        let Some((mut batch, summary)) = runner.trials.release() else { return Ok(()) };
        let outcome = self.tell(&mut batch.trials, summary, runner);
        runner.trials.recycle(batch);
        outcome
    }

    /// Releases what is finished of the open batches, and drops the rest.
    pub fn abandon(&mut self, runner: &mut Runner<G>) -> Result<()> {
        runner.recall()?;
        (0..runner.trials.open_batches()).try_for_each(|_| self.release(runner))
    }

    /// Asks until enough batches are out, unless the run is about to end.
    #[inline]
    fn top_up(&mut self, runner: &mut Runner<G>) -> Result<()> {
        let overlap = self
            .asks
            .checked_div(self.ramp)
            .map_or(self.overlap, |more| self.overlap.min(1 + more as usize));
        while !self.has_asked
            && runner.trials.open_batches() < overlap
            && (runner.trials.open_batches() == 0 || !self.is_winding_down(runner))
            && self.ask(self.next_batch_size(), runner)? > 0
        {}
        self.has_asked = runner.trials.open_batches() > 0;
        Ok(())
    }

    /// Runs until the end, a pause or, with `by_generation`, the end of a generation.
    /// After an error the run can go on from where it was.
    pub fn advance(&mut self, runner: &mut Runner<G>, by_generation: bool) -> Result<Option<Stop>> {
        let generations = self.generations();
        runner.read_clock();
        runner.holds_back_from = self.noisy_since;
        loop {
            if self.has_asked && runner.trials.can_release() {
                self.release(runner)?;
            }
            if runner.should_pause() || by_generation && self.generations() > generations {
                return Ok(None);
            }
            if let Some(stop) = self.stop(runner) {
                return Ok(Some(stop));
            }
            if !self.sweep(runner)? {
                self.top_up(runner)?;
                runner.evaluate()?;
            }
            // A costly result is written down before the strategy spends any time on it.
            if runner.is_journal_due {
                return Ok(None);
            }
        }
    }

    /// Goes as far as the trials from a checkpoint's journal lead, without evaluating.
    pub fn catch_up(&mut self, runner: &mut Runner<G>) -> Result<()> {
        while runner.trials.is_recovering() {
            self.top_up(runner)?;
            if !runner.trials.can_release() {
                break;
            }
            self.release(runner)?;
        }
        runner.trials.adopt_recovered(u64::MAX);
        Ok(())
    }

    /// Goes on, with a new strategy, from a record that the runner's store has inherited. The
    /// strategy is shown `recalled`, and an archive gets `optima`.
    pub fn inherit(
        &mut self,
        history: &[Row],
        progress_at: u64,
        (recalled, optima): (&mut Trials<G>, &Population<G>),
        runner: &Runner<G>,
    ) -> Result<()> {
        self.history = History::after(history);
        self.generations_asked = self.generations();
        // The old strategy's random streams are not used again.
        self.asks = runner.trials.released();
        self.progress.observe(&runner.trials, &self.space);
        self.progress.at = progress_at;
        if let Some((watch, (_, best))) = self.watch.as_mut().zip(runner.trials.best()) {
            watch.recall(best.value);
        }
        if let Some((archive, (_, best))) = self.archive.as_mut().zip(runner.trials.best()) {
            archive.offer(optima, best);
        }
        if recalled.is_empty() {
            return Ok(());
        }
        recalled.tags.iter_mut().for_each(|tag| tag.purpose = Purpose::Recalled);
        let (key, Runner { cpu, callbacks, .. }) = (self.tell_key(), runner);
        self.strategy.tell(recalled, Context { space: &self.space, cpu, callbacks, key })
    }

    /// Lets the strategy spend a generation on the objective's deltas; false if it does not.
    #[inline]
    fn sweep(&mut self, runner: &mut Runner<G>) -> Result<bool> {
        let Runner { trials, cpu, callbacks, .. } = &*runner;
        let is_free =
            || trials.open_batches() == 0 && self.starts.is_empty() && trials.recent.is_none();
        let Some(deltas) = runner.deltas().filter(|_| is_free()) else { return Ok(false) };
        let context = Context { space: &self.space, cpu, callbacks, key: self.ask_key() };
        let Some(swept) = self.strategy.sweep(deltas, runner.evaluations_left(), context) else {
            return Ok(false);
        };
        let best = trials.best().map_or(Score::default(), |(_, score)| score);
        let mut points = Points::new(self.space.variables);
        for find in &swept.finds {
            let score = Score::new(find.fitness + DELTA_ROUNDING * find.fitness.abs());
            if score >= best || self.archive.as_ref().is_some_and(|kept| kept.is_near(score, best))
            {
                points.push(bytemuck::cast_slice(&find.point));
            }
        }
        let finds = runner.settle_deltas(swept.deltas, points)?;
        let has_improved = !finds.is_empty() && runner.trials.consider(&finds);
        let summary = Summary { sum: swept.fitness, count: 1, has_improved, ..Summary::default() };
        self.note(swept.deltas, summary, &finds.population, &runner.trials);
        self.history.end_generation(self.earlier_seconds + runner.seconds());
        if has_improved {
            self.progress.at = runner.trials.released();
        }
        (self.asks, self.generations_asked) = (self.asks + 1, self.generations_asked + 1);
        self.progress.uses_deltas = true;
        Ok(true)
    }

    pub fn report(&mut self, view: View, runner: &Runner<G>) -> Result<Report<G>> {
        let trials = runner.trials.overview_of(view != View::Released);
        let mut history = self.history.clone();
        let is_searching =
            trials.unreleased.tags.first().is_some_and(|tag| !tag.is_remeasurement());
        let unreleased =
            if is_searching { &trials.unreleased.population } else { &Population::default() };
        let best = trials.best.population.scores.first().copied().unwrap_or_default();
        let (key, Runner { cpu, callbacks, .. }) = (self.tell_key(), runner);
        let context = Context { space: &self.space, cpu, callbacks, key };
        let mut findings =
            self.strategy.findings((view != View::Quick).then_some(unreleased), context)?;
        if let Some(mut archive) = self.archive.clone() {
            archive.offer(unreleased, best);
            findings.optima = archive.best_first(best);
        }
        if !unreleased.is_empty() {
            let has_improved = runner.trials.best().is_none_or(|(_, released)| best > released);
            let summary = Summary { has_improved, ..Summary::of(&unreleased.scores) };
            history.add(unreleased.len(), summary, trials.counts.evaluations, best.value);
        }
        history.close(self.earlier_seconds + runner.seconds());
        Ok(Report { trials, findings, history })
    }
}
