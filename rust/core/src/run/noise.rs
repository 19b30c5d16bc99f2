//! The watch for noise. It evaluates the best point again now and then, and says how large the
//! noise is and whether it matters to the answer.

use serde::{Deserialize, Serialize};

use crate::evaluation::{Purpose, Request, TrialStore, Trials};
use crate::{Gene, Score, Space};

/// All of these are rules of thumb. The first repeat comes after this many evaluations, and the
/// next after so many times as many: seldom while values have been exact, and else often.
const FIRST_REPEAT: u64 = 32;
const EXACT_GROWTH: f64 = 8.0;
const NOISY_GROWTH: f64 = 1.4;
/// A run does not claim to have evaluated every point before it has made this many repeats.
const MIN_REPEATS: u64 = 2;
/// The noise is estimated from this many of the latest repeats.
const MEMORY: usize = 5;
/// Differences below this share of the value come from the order of a sum, and are no noise.
const ROUNDING: f64 = 1e-10;
/// Noise matters if the best few values lie within this many standard deviations.
const LEADERS: usize = 3;
const MATTERS_WITHIN: f64 = 5.0;
/// The best value is taken to be this many standard deviations too good.
const LUCK: f64 = 3.0;
/// Noise is heavy if it exceeds this share of the standard deviation of the run's first values.
const HEAVY_SHARE: f64 = 0.05;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NoiseWatch {
    /// Whether noise is known to matter, from the user or from a checkpoint's record.
    is_declared: bool,
    repeats: u64,
    has_compared: bool,
    next_at: u64,
    /// The id of the latest repeat, and the value that it is compared with.
    asked: Option<(u64, f64)>,
    /// The latest pairs of values of one point.
    pairs: Vec<(f64, f64)>,
    /// The best values, best first, and the first values.
    leaders: Vec<f64>,
    first: Vec<f64>,
    /// The standard deviation of the noise around the best point.
    pub noise: f64,
}

impl NoiseWatch {
    /// Whether the next batch should repeat the best point. It does so early if the run would
    /// otherwise end, having tried every point or reached `target`.
    #[inline]
    pub fn is_due<G: Gene>(
        &self,
        trials: &TrialStore<G>,
        space: &Space,
        target: Option<f64>,
    ) -> bool {
        let Some((_, best)) = trials.best() else { return false };
        let is_wanted =
            |least: u64| self.repeats < least || self.is_unsure() && self.asked.is_none();
        let is_due = trials.released() >= self.next_at.max(FIRST_REPEAT)
            || is_wanted(MIN_REPEATS) && trials.cache().covers(space)
            || is_wanted(1) && target.is_some_and(|target| best.value >= trials.sign * target);
        is_due && best.is_valid() && best.value.is_finite()
    }

    /// Whether it has seen noise, but too seldom to know its size.
    fn is_unsure(&self) -> bool {
        (1..MEMORY).contains(&self.pairs.len())
    }

    pub fn repeat<G: Gene>(&mut self, request: &mut Request<G>, released: u64) {
        self.asked = Some(request.next_id()).zip(request.repeat_best());
        let growth = if self.noise > 0.0 { NOISY_GROWTH } else { EXACT_GROWTH };
        (self.repeats, self.next_at) = (self.repeats + 1, (growth * released as f64) as u64);
    }

    /// Takes the best value of a run that goes on from a checkpoint's record.
    pub fn recall(&mut self, value: f64) {
        self.leaders.extend(Some(value).filter(|value| value.is_finite()));
    }

    #[inline]
    pub fn observe<G: Gene>(&mut self, told: &Trials<G>) {
        for (row, &Score { value, violation }) in told.population.scores.iter().enumerate() {
            if violation > 0.0 || !value.is_finite() {
                continue;
            }
            if told.tags[row].purpose == Purpose::Repeat && !self.leaders.is_empty() {
                self.compare(told.id(row), value);
            } else if self.leaders.get(LEADERS - 1).is_none_or(|&last| value > last) {
                self.leaders.insert(self.leaders.partition_point(|&other| other > value), value);
                self.leaders.truncate(LEADERS);
            }
            if self.first.len() < FIRST_REPEAT as usize {
                self.first.push(value);
            }
        }
        if !self.pairs.is_empty() {
            self.estimate();
        }
    }

    fn compare(&mut self, id: u64, value: f64) {
        let Some((_, before)) = self.asked.take_if(|asked| asked.0 == id) else { return };
        self.has_compared = true;
        if self.pairs.is_empty() {
            if (value - before).abs() <= ROUNDING * before.abs() {
                return;
            }
            self.next_at = (self.next_at as f64 * NOISY_GROWTH / EXACT_GROWTH) as u64;
        }
        self.pairs.insert(0, (before, value));
        self.pairs.truncate(MEMORY);
    }

    /// Noise may be in proportion to the value, so a pair counts less if the best has since moved
    /// far toward zero.
    fn estimate(&mut self) {
        let (best, mut squares, mut weights) = (self.leaders[0], 0.0, 0.0);
        let size = self.leaders.iter().fold(0.0, |size, value| value.abs().max(size));
        for (a, b) in &self.pairs {
            let has_moved = best - a > MATTERS_WITHIN * (a - b).abs();
            let ratio = if has_moved { (size / a.abs()).min(1.0) } else { 1.0 };
            squares += (ratio * (a - b)).powi(2) / 2.0;
            weights += ratio * ratio;
        }
        self.noise = (squares / f64::max(weights, 1.0)).sqrt();
    }

    /// Whether noise may have decided which point looks best.
    #[inline]
    pub fn matters(&self) -> bool {
        let span = || self.leaders[0] - self.leaders[self.leaders.len() - 1];
        self.is_declared || !self.pairs.is_empty() && span() < MATTERS_WITHIN * self.noise
    }

    /// How much of the best value may be luck. Until the repeats are in, all of it may be. A whole
    /// number is trusted at first, as exact counts are common.
    pub fn luck(&self, value: f64) -> f64 {
        let is_unknown = !self.has_compared && (self.is_declared || value.fract().abs() > 0.0);
        if is_unknown || self.is_unsure() { f64::INFINITY } else { LUCK * self.noise }
    }

    /// Whether a search that trusts single values is lost.
    pub fn is_heavy(&self) -> bool {
        let count = self.first.len() as f64;
        let mean = self.first.iter().sum::<f64>() / count;
        let variance = self.first.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        self.noise > HEAVY_SHARE * variance.sqrt()
    }
}
