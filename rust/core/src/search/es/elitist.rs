//! Evolution strategies that accept or reject each point alone, against a parent or a threshold.

use std::f64::consts::E;

use serde::{Deserialize, Serialize};

use super::{Generation, Rule};
use crate::numeric::gaussian::Gaussian;
use crate::numeric::matrix::{add_scaled, dot};
use crate::{Score, packed};

/// The (1+1)-CMA-ES's p_thresh. Above this success rate the step is too small to reveal the shape
/// of the objective, so the evolution path stalls.
const P_THRESH: f64 = 0.44;
/// A batch comes from one Gaussian, so Gaussian adaptation lets it count as at most this many
/// points per dimension, lest large batches collapse it. A rule of thumb.
const MAX_BATCH_EFFECT: f64 = 4.0;

/// The (1+1)-CMA-ES of Igel, Suttorp and Hansen (2006); for batches, the (1+lambda) form of Igel,
/// Hansen and Roth (2007).
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OnePlusOne {
    parent: Score,
    success_rate: Option<f64>,
    #[serde(with = "packed")]
    path: Vec<f64>,
}

impl Rule for OnePlusOne {
    fn least_population(&self) -> usize {
        1
    }

    fn update(&mut self, gaussian: &mut Gaussian, generation: Generation) {
        let Generation { draws, ranking, scores, .. } = generation;
        let (n, count) = (gaussian.dimension() as f64, scores.len() as f64);
        let target = 1.0 / (5.0 + count.sqrt() / 2.0);
        let (c_p, damping) = (target * count / (2.0 + target * count), 1.0 + n / (2.0 * count));
        let (c_c, c_cov) = (2.0 / (n + 2.0), 2.0 / (n * n + 6.0));
        let is_success = |score: &&Score| **score >= self.parent && !score.value.is_nan();
        let successes = scores.iter().filter(is_success).count() as f64;
        let rate = self.success_rate.get_or_insert(target);
        *rate += c_p * (successes / count - *rate);
        if successes > 0.0 {
            let best = ranking[0] as usize;
            let (step, shortening) = (draws.steps.row(best), generation.shortening(best));
            self.parent = scores[best];
            // The mean must be the parent itself, so an injected step is taken at full length.
            add_scaled(&mut gaussian.mean, gaussian.sigma / shortening.unwrap_or(1.0), step);
            let is_informative = f64::from(*rate < P_THRESH);
            self.path.resize(step.len(), 0.0);
            self.path.iter_mut().for_each(|entry| *entry *= 1.0 - c_c);
            add_scaled(&mut self.path, is_informative * (c_c * (2.0 - c_c)).sqrt(), step);
            gaussian.decay(1.0 - c_cov + (1.0 - is_informative) * c_cov * c_c * (2.0 - c_c));
            gaussian.add(c_cov, &self.path);
        }
        // The step size holds while every value so far is NaN.
        if !self.parent.value.is_nan() {
            gaussian.sigma *= ((*rate - target) / (damping * (1.0 - target))).exp();
        }
    }
}

/// Kjellstrom's Gaussian adaptation, with the constants of Muller and Sbalzarini (2010): the
/// widest Gaussian that passes a tightening threshold with probability 1/e.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GaussianAdaptation {
    threshold: Score,
}

impl Rule for GaussianAdaptation {
    fn least_population(&self) -> usize {
        1
    }

    fn update(&mut self, gaussian: &mut Gaussian, generation: Generation) {
        let (n, Generation { draws, scores, .. }) = (gaussian.dimension() as f64, generation);
        let share = (MAX_BATCH_EFFECT * n / scores.len() as f64).min(1.0);
        let (mean_rate, beta) = (share / (E * n), share * (n + 1.0).ln() / (n + 1.0).powi(2));
        let (origin, sigma) = (gaussian.mean.clone(), gaussian.sigma);
        for (row, &score) in scores.iter().enumerate() {
            let (step, normal) = (draws.steps.row(row), draws.normals.row(row));
            // Unlike in their method, a tie passes, so that the Gaussian widens on a plateau.
            if score.value.is_nan() || score < self.threshold {
                gaussian.sigma *= 1.0 - beta / E * f64::from(!self.threshold.value.is_nan());
                continue;
            }
            gaussian.sigma *= 1.0 + beta * (1.0 - 1.0 / E);
            let length = sigma / generation.shortening(row).unwrap_or(1.0);
            for ((mean, origin), step) in gaussian.mean.iter_mut().zip(&origin).zip(step) {
                *mean += mean_rate * (origin + length * step - *mean);
            }
            gaussian.rank_one_update(beta, step, dot(normal, normal));
            let value = self.threshold.value + mean_rate * (score.value - self.threshold.value);
            let is_comparable = score.violation == self.threshold.violation && value.is_finite();
            self.threshold = if is_comparable { Score { value, ..score } } else { score };
        }
    }
}
