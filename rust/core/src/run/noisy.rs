//! What a search does about the noise that its watch has found.
//!
//! It keeps the luckiest points, from which the end of the run recommends one, and holds back the
//! evaluations for that. A strategy that is lost in the noise gives way to one that averages.

use serde::Deserialize;

use super::noise::NoiseWatch;
use super::stopping::Patience;
use super::{Runner, Search};
use crate::Result;
use crate::evaluation::Trials;
use crate::search::Searchable;

/// A strategy that averages over many points, with the settings of a search that suit it.
#[derive(Deserialize)]
#[serde(bound = "")]
pub struct Averager<G: Searchable> {
    strategy: G::AnyStrategy,
    batch_size: usize,
    patience: Patience,
}

impl<G: Searchable> Search<G> {
    /// Whether the answer has to be chosen by fresh evaluations.
    pub fn is_noisy(&self) -> bool {
        self.noisy_since.is_some()
    }

    /// The standard deviation of the noise, while the watch measures it.
    pub fn noise(&self) -> Option<f64> {
        self.watch.as_ref().map(|watch| watch.noise)
    }

    #[inline]
    pub(super) fn is_repeat_due(&self, runner: &Runner<G>) -> bool {
        let is_due =
            |watch: &NoiseWatch| watch.is_due(&runner.trials, &self.space, runner.limits().target);
        self.watch.as_ref().is_some_and(is_due)
    }

    #[inline]
    pub(super) fn watch_noise(&mut self, told: &Trials<G>, runner: &mut Runner<G>) -> Result<()> {
        let (Some(watch), trials) = (&mut self.watch, &mut runner.trials) else { return Ok(()) };
        watch.observe(told);
        trials.keeps_luckiest = true;
        if watch.noise > 0.0 && trials.recent.is_none() {
            trials.recent = Some(trials.overview_of(false).best.population);
        }
        self.noisy_since = watch.matters().then(|| self.noisy_since.unwrap_or(trials.asked()));
        let is_lost = || {
            trials.cache().covers(&self.space) || watch.is_heavy() && !self.strategy.bears_noise()
        };
        if let Some(plan) = self.plan_averager.as_ref().filter(|_| watch.matters() && is_lost()) {
            Averager {
                strategy: self.strategy,
                batch_size: self.batch_size,
                patience: self.patience,
            } = plan()?;
            (self.watch, self.overlap, self.points_asked) = (None, 1, 0);
            self.progress.at = trials.released();
            trials.keeps_luckiest = false;
            trials.clear_cache();
        }
        runner.holds_back_from = self.noisy_since;
        Ok(())
    }
}
