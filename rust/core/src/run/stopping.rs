//! The one stopping rule of searches.

use serde::{Deserialize, Serialize};

use super::{Limits, Runner, Search};
use crate::evaluation::TrialStore;
use crate::search::Searchable;
use crate::{Gene, Score, Space, packed};

/// A run with a target and no limit waits this many times longer before it gives up, as the user
/// has said that a better value exists. The manual states it.
const PATIENCE_FOR_A_TARGET: u64 = 20;
/// A problem looks unbounded if the best point runs out to this many times the starting range, and
/// the stretch beyond the root of that gives this share of the gain before it. The manual states
/// it.
const FAR: f64 = 1e40;
const FAR_GAIN: f64 = 1e-3;
/// Rounding breaks an equality long before that. A search under one that stalls beyond this many
/// times the starting range, having gained this many times more beyond the root of that, has
/// probably been stopped by rounding alone.
const FAR_ON_EQUALITIES: f64 = 1e7;
const FAR_GAIN_ON_EQUALITIES: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Target,
    MaxEvals,
    Callback,
    MaxSeconds,
    MaxGenerations,
    Converged,
    Exhausted,
    Unbounded,
}

/// How long a run with no limit waits for progress. Each method sets its own.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Patience {
    /// The shortest wait, in evaluations; and the same once those are cheap one-flip deltas.
    evaluations: u64,
    deltas: u64,
    /// It waits at least this many times as long as it took to get where it is.
    persistence: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Progress<G: Gene> {
    /// The number of evaluations at the last progress.
    pub at: u64,
    /// The last best point that was a real move from the one before. Gains in the last digits of
    /// a finished search are no progress.
    #[serde(with = "packed")]
    anchor: Vec<G>,
    pub uses_deltas: bool,
    /// Whether the latest request came back empty, with nothing told since.
    pub is_refused: bool,
    /// The first best value, and the first whose point lay beyond the root of `FAR`.
    first: Option<f64>,
    halfway: Option<f64>,
    last: f64,
    is_unbounded: bool,
    /// Under equalities, the last best value within the root of `FAR_ON_EQUALITIES`.
    halfway_on_equalities: Option<f64>,
    is_stopped_by_rounding: bool,
}

impl<G: Gene> Progress<G> {
    /// Takes note of a new best point.
    pub fn observe(&mut self, trials: &TrialStore<G>, space: &Space) {
        let Some((best, score)) = trials.best() else { return };
        if score.is_valid() && score.value > f64::NEG_INFINITY {
            self.track_escape(space.remoteness(best), score.value);
            if trials.has_equalities() {
                self.track_escape_on_equalities(space.remoteness(best), score.value);
            }
        }
        if self.anchor.is_empty() || space.are_apart(best, &self.anchor) {
            best.clone_into(&mut self.anchor);
            self.at = trials.released();
        }
    }

    fn track_escape_on_equalities(&mut self, remoteness: f64, value: f64) {
        if remoteness < FAR_ON_EQUALITIES.sqrt() {
            self.halfway_on_equalities = Some(value);
        }
        let gains = self.first.zip(self.halfway_on_equalities).map(|(a, b)| (b - a, value - b));
        self.is_stopped_by_rounding = remoteness >= FAR_ON_EQUALITIES
            && gains.is_some_and(|(near, far)| far > FAR_GAIN_ON_EQUALITIES * near);
    }

    fn track_escape(&mut self, remoteness: f64, value: f64) {
        let first = *self.first.get_or_insert(value);
        let before = self.halfway.unwrap_or(first);
        let last = std::mem::replace(&mut self.last, value);
        let has_overflowed =
            remoteness > 0.0 && value == f64::INFINITY && last - first > FAR.sqrt();
        self.is_unbounded =
            has_overflowed || remoteness >= FAR && value - before > FAR_GAIN * (before - first);
        self.halfway = (remoteness >= FAR.sqrt()).then(|| self.halfway.unwrap_or(value));
    }
}

impl<G: Searchable> Search<G> {
    /// Why the run should end now, if it should.
    #[inline]
    pub fn stop(&self, runner: &Runner<G>) -> Option<Stop> {
        let trials = &runner.trials;
        // Points that are out by hand may never come back, so nothing waits for them.
        let is_idle = trials.open_batches() == 0 || runner.is_by_hand();
        let is_refused = self.progress.is_refused && is_idle;
        let promised = if is_refused { trials.unfinished() } else { 0 };
        let is_spent = runner.evaluations_left() <= promised && !trials.can_release();
        let is_late = runner.is_late();
        // Only a limit cuts a batch short, so that the result is the same however it is shared out.
        let may_end = is_idle || is_spent || is_late;
        if self.is_called_off && may_end {
            Some(Stop::Callback)
        } else if may_end && self.is_on_target(runner, !is_idle) {
            Some(Stop::Target)
        } else if may_end && self.progress.is_unbounded {
            Some(Stop::Unbounded)
        } else if is_spent {
            Some(Stop::MaxEvals)
        } else if runner.limits().max_generations.is_some_and(|most| self.generations() >= most) {
            Some(Stop::MaxGenerations)
        } else if is_refused
            || is_idle && trials.cache().covers(&self.space) && !self.is_repeat_due(runner)
        {
            Some(Stop::Exhausted)
        } else if is_late {
            Some(Stop::MaxSeconds)
        } else {
            let reason = if self.progress.is_stopped_by_rounding {
                Stop::Unbounded
            } else {
                Stop::Converged
            };
            (is_idle && self.has_stalled(runner)).then_some(reason)
        }
    }

    /// Whether it will stop once the batches that are out have come in.
    pub(super) fn is_winding_down(&self, runner: &Runner<G>) -> bool {
        self.is_called_off
            || self.progress.is_unbounded
            || runner.limits().max_generations.is_some_and(|most| self.generations_asked >= most)
            || self.is_on_target(runner, false)
            || self.has_stalled(runner)
    }

    /// Under noise, the target is not held against a lucky point: it is held against the best value
    /// less what luck may explain or, where the noise is not measured, against a generation's mean.
    #[inline]
    fn is_on_target(&self, runner: &Runner<G>, counts_unreleased: bool) -> bool {
        let (trials, Some(target)) = (&runner.trials, runner.limits().target) else { return false };
        let standing = match self.is_noisy() && self.watch.is_none() {
            true => self.history.latest.map(|row| Score::new(row.mean)),
            false if counts_unreleased => trials.overview().best.population.scores.pop(),
            false => trials.best().map(|(_, score)| score),
        };
        let watch =
            self.watch.as_ref().filter(|watch| watch.noise > 0.0 || runner.evaluations_left() > 0);
        standing.is_some_and(|score| {
            let luck = watch.map_or(0.0, |watch| watch.luck(score.value));
            score.is_valid() && score.value - luck >= trials.sign * target
        })
    }

    /// Whether a run with no limit has used up its patience.
    #[inline]
    fn has_stalled(&self, runner: &Runner<G>) -> bool {
        let Limits { max_evals, max_seconds, max_generations, target } = runner.limits();
        if (max_evals.or(*max_generations).is_some() || max_seconds.is_some()) && !self.ends_early {
            return false;
        }
        let (Patience { evaluations, deltas, persistence }, at) = (self.patience, self.progress.at);
        let least = if self.progress.uses_deltas { deltas } else { evaluations };
        let factor = if target.is_some() { PATIENCE_FOR_A_TARGET } else { 1 };
        runner.trials.released() - at >= least.max(persistence * at).saturating_mul(factor)
            && self.strategy.is_settled()
    }
}
