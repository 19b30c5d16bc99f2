//! The two rules that judge one point at a time against a standard.

use std::f64::consts::E;

use serde::{Deserialize, Serialize};

use super::run::{Generation, Rule};
use crate::gaussian::Gaussian;
use crate::matrix::{add_scaled, dot};
use crate::{Score, packed};

/// The (1+1)-CMA-ES of Igel, Suttorp and Hansen (2006), and its (1+lambda) form for batches.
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

    fn update(
        &mut self,
        gaussian: &mut Gaussian,
        Generation { draws, ranking, scores, .. }: Generation,
    ) {
        let (n, count) = (gaussian.dimension() as f64, scores.len() as f64);
        let target = 1.0 / (5.0 + count.sqrt() / 2.0);
        let (c_p, damping) = (target * count / (2.0 + target * count), 1.0 + n / (2.0 * count));
        let (c_c, c_cov) = (2.0 / (n + 2.0), 2.0 / (n * n + 6.0));
        let is_success = |score: &&Score| **score >= self.parent && !score.value.is_nan();
        let successes = scores.iter().filter(is_success).count() as f64;
        let rate = self.success_rate.get_or_insert(target);
        *rate += c_p * (successes / count - *rate);
        if successes > 0.0 {
            let step = draws.steps.row(ranking[0] as usize);
            self.parent = scores[ranking[0] as usize];
            add_scaled(&mut gaussian.mean, gaussian.sigma, step);
            // Frequent success means that the step is far too small to say anything of the shape.
            let is_telling = f64::from(*rate < 0.44);
            self.path.resize(step.len(), 0.0);
            self.path.iter_mut().for_each(|entry| *entry *= 1.0 - c_c);
            add_scaled(&mut self.path, is_telling * (c_c * (2.0 - c_c)).sqrt(), step);
            gaussian.decay(1.0 - c_cov + (1.0 - is_telling) * c_cov * c_c * (2.0 - c_c));
            gaussian.add(c_cov, &self.path);
        }
        // While every value is NaN there is nothing to close in on.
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

    fn update(&mut self, gaussian: &mut Gaussian, Generation { draws, scores, .. }: Generation) {
        let n = gaussian.dimension() as f64;
        let (pull, beta) = (1.0 / (E * n), (n + 1.0).ln() / (n + 1.0).powi(2));
        let (origin, sigma) = (gaussian.mean.clone(), gaussian.sigma);
        for ((step, normal), &score) in draws.steps.rows().zip(draws.normals.rows()).zip(scores) {
            if score.value.is_nan() || score < self.threshold {
                gaussian.sigma *= 1.0 - beta / E * f64::from(!self.threshold.value.is_nan());
                continue;
            }
            gaussian.sigma *= 1.0 + beta * (1.0 - 1.0 / E);
            for ((mean, origin), step) in gaussian.mean.iter_mut().zip(&origin).zip(step) {
                *mean += pull * (origin + sigma * step - *mean);
            }
            gaussian.turn_toward(beta, step, dot(normal, normal));
            let value = self.threshold.value + pull * (score.value - self.threshold.value);
            let is_comparable = score.violation == self.threshold.violation && value.is_finite();
            self.threshold = if is_comparable { Score { value, ..score } } else { score };
        }
    }
}
