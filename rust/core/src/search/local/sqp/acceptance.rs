//! What a round's trials do to the centre and to the radius.

use super::merit::Trial;
use super::{FAILURE_FACTOR, Forecast, Sqp};
use crate::Score;
use crate::evaluation::SharedDetails;

/// A step is good or poor by the share of its predicted gain that comes true. It is exact if that
/// share is this close to 1. A trial is an outlier if it loses this many times what the merit was
/// expected to vary by.
const GOOD: f64 = 0.68;
const POOR: f64 = 0.053;
const EXACT: f64 = 0.065;
const OUTLIER: f64 = 46.0;
/// The next radius is the step's length times the factor of its kind. A short step counts as being
/// as long as the length of its kind.
const EXACT_FACTOR: f64 = 2.5;
const GOOD_FACTOR: f64 = 2.0;
const GOOD_LENGTH: f64 = 0.16;
const FAIR_FACTOR: f64 = 1.5;
const FAIR_LENGTH: f64 = 0.35;
const POOR_FACTOR: f64 = 0.95;
const POOR_LENGTH: f64 = 0.75;
/// The factor after an outlier. After so many in a row, the fault lies with the models.
const OUTLIER_FACTOR: f64 = 0.33;
const MAX_OUTLIERS: usize = 3;
/// A step is forgiven this many standard deviations of the noise.
const NOISE_SLACK: f64 = 2.5;
/// A point whose objective is missing is moved into the constraints this many times at most.
const MAX_REPAIRS: usize = 6;
/// Each poor step improves the models, so the region is slow to shrink for it. That ends after this
/// many evaluations with no gain for each variable, plus two.
const POOR_A_VARIABLE: f64 = 1.0;

impl Sqp {
    /// Takes the round's trials, and returns the factor on the radius.
    pub(super) fn review(&mut self, scores: &[Score], details: &[SharedDetails]) -> f64 {
        let (mut factor, mut forecast) = (None, self.forecast.take());
        self.lacking.clear();
        for (row, &score) in scores.iter().enumerate() {
            let (position, details) = (self.round.row(row).to_vec(), details.get(row).cloned());
            let (trial, forecast) =
                (Trial { position, score, details: details.flatten() }, forecast.take());
            let is_lacking = self.centre.loss().is_some() && self.merit.can_repair(&trial);
            let is_blocked =
                self.merit.of(&trial).violation > self.merit.of(&self.centre).violation;
            let mut is_useful = self.trials.iter().all(|known| known.position != trial.position);
            let is_outlier = self.is_outlier(&trial);
            is_useful &= !is_outlier;
            self.keeps_feasible |= is_lacking;
            if is_lacking && is_useful && self.repairs < MAX_REPAIRS {
                self.forecast = self.forecast.or(forecast);
                self.lacking.push(trial.clone());
            } else if let Some(forecast) = forecast {
                factor = Some(self.judge(&trial, forecast));
                self.counts.blocked += f64::from(is_blocked);
            } else if !is_useful || trial.details.is_none() || is_blocked && trial.loss().is_none()
            {
                factor = factor.or(Some(FAILURE_FACTOR));
            }
            self.counts.outliers = if is_outlier { self.counts.outliers + 1 } else { 0 };
            if is_useful {
                let slack = forecast.map_or(0.0, |it| (NOISE_SLACK * it.noise).min(it.gain));
                self.offer(trial, if self.was_poor { 0.0 } else { slack });
            }
        }
        self.retreat();
        self.repairs = if self.lacking.is_empty() { 0 } else { self.repairs + 1 };
        factor.unwrap_or(1.0)
    }

    /// Whether a trial is so much worse than the models allow that it would only mislead them.
    fn is_outlier(&self, trial: &Trial) -> bool {
        let loss = self.merit.of(&self.centre).value - self.merit.of(trial).value;
        self.merit.variation > 0.0
            && self.counts.outliers < MAX_OUTLIERS
            && trial.loss().is_some()
            && self.centre.loss().is_some()
            && loss > OUTLIER * self.merit.variation
    }

    /// The factor on the radius after a step.
    fn judge(&mut self, trial: &Trial, Forecast { gain, length, noise }: Forecast) -> f64 {
        let (before, after) = (self.merit.of(&self.centre), self.merit.of(trial));
        let slack = NOISE_SLACK * noise;
        let ratio = match after.violation.total_cmp(&before.violation) {
            _ if self.merit.is_above_ceiling(trial) => 0.0,
            std::cmp::Ordering::Equal => (after.value - before.value + slack) / (gain + slack),
            order => f64::from(order.is_lt()) * GOOD,
        };
        self.was_poor = ratio <= POOR || ratio.is_nan();
        let length = length.min(1.0);
        match ratio {
            _ if (ratio - 1.0).abs() < EXACT => EXACT_FACTOR * length.max(GOOD_LENGTH),
            _ if ratio > GOOD => GOOD_FACTOR * length.max(GOOD_LENGTH),
            _ if ratio > POOR => FAIR_FACTOR * length.max(FAIR_LENGTH),
            _ if self.is_outlier(trial) => OUTLIER_FACTOR * length.max(POOR_LENGTH),
            _ if self.has_spent(self.counts.since_gain, POOR_A_VARIABLE) => {
                FAILURE_FACTOR * length.max(POOR_LENGTH)
            }
            _ => POOR_FACTOR * length.max(POOR_LENGTH),
        }
    }

    /// Goes back inside a constraint that has turned out to say only pass or fail.
    fn retreat(&mut self) {
        let own = self.merit.of(&self.centre).violation;
        let inside =
            self.trials.iter().filter(|trial| own > 0.0 && self.merit.of(trial).violation == 0.0);
        if let Some(best) = inside.max_by_key(|trial| self.merit.of(trial)) {
            (self.centre, self.gradient) = (best.clone(), None);
        }
    }

    /// Adds a trial, which becomes the centre if its merit is higher, or at most `slack` lower.
    fn offer(&mut self, trial: Trial, slack: f64) {
        let (before, after) = (self.merit.of(&self.centre), self.merit.of(&trial));
        let is_better = Score { value: after.value + slack, ..after } > before;
        if self.trials.is_empty() || is_better && !self.merit.is_above_ceiling(&trial) {
            let gain = Some(after.value - before.value).filter(|gain| gain.is_finite());
            self.recent_gain += gain.unwrap_or(0.0).max(0.0);
            let (loss, violation) = (trial.loss().unwrap_or(f64::MAX), trial.score.violation);
            if self.front.iter().all(|old| loss < old.0 || violation < old.1) {
                self.front.retain(|old| old.0 < loss || old.1 < violation);
                self.front.push((loss, violation));
                self.counts.since_gain = 0.0;
            }
            (self.centre, self.gradient) = (trial.clone(), None);
        }
        self.trials.push(trial);
    }
}
