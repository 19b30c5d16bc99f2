//! The one driver: it steps a strategy, and owns the best point and the history.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::history::{Records, Row};
use crate::evaluation::objective::Population;
use crate::evaluation::score::Summary;
use crate::numeric::points::fingerprint;
use crate::search::Searchable;
use crate::search::eda::Em;
use crate::{Context, Cpu, Gene, Key, Points, Result, Score, Space, packed};

/// The most memory for recent points, in words, but for a factor of 2.
const RECENT_GENES: usize = 1 << 19;

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Driver<G: Searchable> {
    pub space: Space,
    seed: u64,
    /// The points a batch, and how many batches a run keeps out at once.
    pub(super) batch_size: usize,
    pub(super) overlap: usize,
    pub(super) strategy: G::AnyStrategy,
    /// The user's starting points, which are asked first.
    #[serde(default)]
    pub(super) starts: Points<G>,
    /// Whether to log evaluations.
    logs: bool,
    /// Present when every best point is wanted.
    archive: Option<Archive<G>>,
    /// Present under noise: the latest feasible points, from which a recommendation is made.
    pub recent: Option<Population<G>>,
    #[serde(default)]
    pub(super) progress: Progress<G>,
    /// Asked by a run, oldest first.
    #[serde(default)]
    pub(super) in_flight: VecDeque<Population<G>>,
    /// Asked by hand and not yet told.
    #[serde(default)]
    pub pending: Points<G>,
    /// Shared with reports, so that making one copies nothing.
    #[serde(default)]
    records: Arc<Mutex<Records<G>>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Progress<G: Gene> {
    /// Empty before the first evaluation.
    #[serde(with = "packed")]
    pub best_point: Vec<G>,
    pub best: Score,
    pub evaluations: u64,
    pub failures: u64,
    pub generations: u64,
    pub seconds: f64,
    /// The last best point that was a real move from the one before, and when it came.
    #[serde(with = "packed")]
    anchor: Vec<G>,
    pub(super) improved_at: u64,
    asks: u64,
    tells: u64,
    /// Points asked in the generation that is being handed out.
    asked: usize,
    /// Generations that have been handed out whole.
    pub(super) generations_asked: u64,
    generation: Tally,
}

/// The generation that is being evaluated.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Tally {
    evaluations: u64,
    sum: f64,
    count: usize,
    improved: bool,
}

impl<G: Gene> Progress<G> {
    fn row(&self) -> Row {
        Row {
            generation: self.generations + 1,
            evaluations: self.evaluations,
            seconds: self.seconds,
            best: self.best.value,
            mean: self.generation.sum / self.generation.count as f64,
            improved: self.generation.improved.into(),
        }
    }
}

/// A run as it stood at one moment.
pub struct Report<G: Searchable> {
    pub progress: Progress<G>,
    pub model: Option<G::AnyModel>,
    pub gaussian: Option<crate::search::es::moments::Moments>,
    /// The latest generation, finished or not.
    pub last_row: Option<Row>,
    logged: usize,
    records: Arc<Mutex<Records<G>>>,
}

impl<G: Searchable> Report<G> {
    pub fn history(&self) -> Vec<Row> {
        let Some(last) = self.last_row else { return Vec::new() };
        let records = lock(&self.records);
        let earlier = records.history.iter().take_while(|row| row.generation < last.generation);
        earlier.copied().chain([last]).collect()
    }

    pub fn evaluations(&self) -> Population<G> {
        lock(&self.records).log.gather(&(0..self.logged as u32).collect::<Vec<_>>())
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<G: Searchable> Driver<G> {
    pub fn em(&mut self) -> Option<&mut Em<G>> {
        self.strategy.em()
    }

    pub fn attach_gradient(&mut self, gradient: crate::mcmc::Derivative) {
        self.strategy.attach_gradient(gradient);
    }

    pub fn evaluations(&self) -> u64 {
        self.progress.evaluations
    }

    pub fn generations(&self) -> u64 {
        self.progress.generations
    }

    pub fn add_seconds(&mut self, seconds: f64) {
        self.progress.seconds += seconds;
    }

    /// The size of the next batch: batches never straddle generations.
    pub fn next_batch_size(&self) -> usize {
        self.batch_size.min(self.strategy.generation().saturating_sub(self.progress.asked)).max(1)
    }

    /// New points for a user who evaluates them.
    pub fn ask(&mut self, count: usize, cpu: &Cpu) -> Result<Points<G>> {
        let points = self.propose(count, cpu)?;
        self.pending.append(points.clone());
        Ok(points)
    }

    /// Any points of the space, with scores in the search's sign.
    pub fn tell(&mut self, batch: Population<G>, cpu: &Cpu) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.settle_pending(&batch.points);
        self.record(&batch, 0..batch.len());
        self.digest(batch, cpu)
    }

    /// With `fitted`, the model includes an unfinished generation, which may take long or fail.
    pub fn report(&mut self, fitted: bool, cpu: &Cpu) -> Result<Report<G>> {
        let context = Context { space: &self.space, cpu, key: self.tell_key() };
        let model = match self.strategy.em().filter(|_| !fitted) {
            Some(em) => Some(em.model.clone()),
            None => self
                .strategy
                .model(self.in_flight.front().unwrap_or(&Population::default()), context)?,
        };
        let (mut progress, records) = (self.progress.clone(), lock(&self.records));
        if let Some(partial) = self.in_flight.front().map(|batch| Summary::of(&batch.scores)) {
            progress.generation.sum += partial.sum;
            progress.generation.count += partial.count;
        }
        let last_row = match progress.generation.evaluations {
            0 => records.latest,
            _ => Some(progress.row()),
        };
        let logged = records.log.scores.len();
        let gaussian = self.strategy.gaussian(&self.space);
        Ok(Report { progress, model, gaussian, last_row, logged, records: self.records.clone() })
    }

    /// The value that a target is held against: under noise, a generation's mean and no lucky point.
    pub(super) fn standing(&self) -> Option<f64> {
        match self.recent {
            Some(_) => lock(&self.records).latest.map(|row| row.mean),
            None => Some(self.progress.best.value).filter(|_| self.progress.best.is_valid()),
        }
    }

    pub(super) fn ask_key(&self) -> Key {
        Key::new(self.seed).with(0).with(self.progress.asks)
    }

    fn tell_key(&self) -> Key {
        Key::new(self.seed).with(1).with(self.progress.tells)
    }

    pub(super) fn learn(&mut self, cpu: &Cpu) -> Result<()> {
        let key = self.tell_key().with(0);
        self.strategy.learn(Context { space: &self.space, cpu, key })
    }

    pub(super) fn propose(&mut self, count: usize, cpu: &Cpu) -> Result<Points<G>> {
        self.learn(cpu)?;
        if self.progress.asks == 0 {
            self.strategy.expect(&self.starts, &self.space);
        }
        let context = Context { space: &self.space, cpu, key: self.ask_key() };
        let mut points = match count.saturating_sub(self.starts.len()) {
            0 => Points::new(self.space.variables),
            rest => self.strategy.ask(rest, context)?,
        };
        if !self.starts.is_empty() {
            let sampled = std::mem::replace(&mut points, self.starts.take_front(count));
            points.push(sampled.genes());
        }
        self.progress.asks += 1;
        self.progress.asked += points.len();
        if self.progress.asked >= self.strategy.generation() {
            self.progress.asked = 0;
            self.progress.generations_asked += 1;
        }
        Ok(points)
    }

    /// Counts and logs freshly scored rows.
    pub(super) fn record(&mut self, batch: &Population<G>, rows: Range<usize>) {
        let scores = &batch.scores[rows.clone()];
        if scores.is_empty() {
            return;
        }
        let summary = Summary::of(scores);
        self.progress.failures += summary.failures as u64;
        self.consider(batch.points.row(rows.start + summary.best), scores[summary.best]);
        if self.logs {
            lock(&self.records).add_evaluations(
                batch.points.slice(rows.clone()),
                scores,
                self.space.variables,
            );
        }
        // The rest waits for the whole batch, as where a batch was cut depends on the clock.
        if !batch.is_scored() {
            return self.count(rows.len(), 0.0, 0);
        }
        let whole = if rows.start == 0 { summary } else { Summary::of(&batch.scores) };
        self.count(rows.len(), whole.sum, whole.count);
        if self.archive.is_some() {
            batch
                .points
                .rows()
                .zip(&batch.scores)
                .for_each(|(point, &score)| self.offer(point, score));
        }
        if let Some(recent) = &mut self.recent {
            let valid: Vec<_> = (0..batch.len() as u32)
                .filter(|&row| batch.scores[row as usize].is_valid())
                .collect();
            recent.append(batch.gather(&valid));
            let wanted = (self.progress.evaluations as usize / 6)
                .clamp(8, (RECENT_GENES / batch.points.width()).max(8));
            if recent.len() > 2 * wanted {
                *recent = recent
                    .gather(&Vec::from_iter((recent.len() - wanted) as u32..recent.len() as u32));
            }
        }
    }

    /// Counts `evaluations`, of which `count` had values that add up to `sum`.
    pub(super) fn count(&mut self, evaluations: usize, sum: f64, count: usize) {
        let progress = &mut self.progress;
        progress.evaluations += evaluations as u64;
        progress.generation.evaluations += evaluations as u64;
        progress.generation.sum += sum;
        progress.generation.count += count;
    }

    pub(super) fn consider(&mut self, point: &[G], score: Score) {
        let progress = &mut self.progress;
        if score > progress.best || progress.best_point.is_empty() {
            (progress.best, progress.generation.improved) = (score, true);
            point.clone_into(&mut progress.best_point);
        }
    }

    /// Shows a point to the archive, if there is one.
    pub(super) fn offer(&mut self, point: &[G], score: Score) {
        let progress = &mut self.progress;
        let offer = |archive: &mut Archive<G>| {
            archive.offer(point, score, progress.best, self.space.variables)
        };
        if self.archive.as_mut().is_some_and(offer) {
            progress.improved_at = progress.evaluations;
        }
    }

    /// Whether a point of about this value is worth scoring in full.
    pub(super) fn would_keep(&self, value: f64) -> bool {
        let (best, score) = (self.progress.best, Score::new(value + 1e-9 * value.abs()));
        score >= best || self.archive.as_ref().is_some_and(|archive| archive.is_near(score, best))
    }

    /// The distinct optima, best first.
    pub fn optima(&self) -> Population<G> {
        let Progress { best, best_point, .. } = &self.progress;
        let archived = self.archive.clone().map(|mut archive| {
            for batch in &self.in_flight {
                for (point, &score) in batch.points.rows().zip(&batch.scores) {
                    archive.offer(point, score, *best, self.space.variables);
                }
            }
            archive.best_first(*best)
        });
        let mut optima = archived.or_else(|| self.strategy.optima(&self.space)).unwrap_or_default();
        // A run that ends in the middle of its best climb still has that to show.
        if optima.is_empty() && best.is_valid() {
            optima = Population {
                points: Points::from_genes(best_point.clone(), self.space.variables),
                scores: vec![*best],
            };
        }
        optima
    }

    /// Hands a scored batch to the strategy.
    pub(super) fn digest(&mut self, batch: Population<G>, cpu: &Cpu) -> Result<()> {
        let Progress { anchor, best_point, .. } = &mut self.progress;
        if anchor.is_empty() || self.space.are_apart(best_point, anchor) {
            anchor.clone_from(best_point);
            self.progress.improved_at = self.progress.evaluations;
        }
        if self.progress.generation.evaluations >= self.strategy.generation() as u64 {
            self.end_generation();
        }
        self.progress.tells += 1;
        let key = self.tell_key().with(1);
        self.strategy.tell(batch, Context { space: &self.space, cpu, key });
        self.learn(cpu)
    }

    /// Closes a generation that was spent on deltas.
    pub(super) fn end_trip(&mut self) {
        if self.progress.generation.improved {
            self.progress.improved_at = self.progress.evaluations;
        }
        self.progress.asks += 1;
        self.progress.generations_asked += 1;
        self.end_generation();
    }

    fn end_generation(&mut self) {
        lock(&self.records).add_row(self.progress.row());
        self.progress.generations += 1;
        self.progress.generation = Tally::default();
    }

    /// Removes one pending copy of each told point.
    fn settle_pending(&mut self, told: &Points<G>) {
        if self.pending.genes().starts_with(told.genes()) {
            self.pending.take_front(told.len());
            return;
        }
        let mut copies = std::collections::HashMap::new();
        told.rows().for_each(|row| *copies.entry(fingerprint(row)).or_insert(0_usize) += 1);
        let stays = |&row: &u32| {
            let left = copies.get_mut(&fingerprint(self.pending.row(row as usize)));
            left.filter(|left| **left > 0).map(|left| *left -= 1).is_none()
        };
        let rows: Vec<_> = (0..self.pending.len() as u32).filter(stays).collect();
        self.pending = self.pending.gather(&rows);
    }
}
