//! Adaptation of a Gaussian proposal during warm-up: its step size and its covariance.

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use crate::numeric::gaussian::{Draws, Gaussian};
use crate::numeric::matrix::{add_scaled, dot};

/// All of these constants are rules of thumb. An axis starts at `DEFAULT_SCALE` if the chains agree
/// on it to within rounding, which is `MIN_SPREAD` of their mean.
const DEFAULT_SCALE: f64 = 0.01;
const MIN_SPREAD: f64 = 1e-14;
/// After t updates, the gain on the log step size is `SIZE_GAIN / sqrt(t + SIZE_DELAY)`.
const SIZE_GAIN: f64 = 3.0;
const SIZE_DELAY: f64 = 10.0;
/// The covariance learns at `SHAPE_GAIN / (t + SHAPE_DELAY)`; a gain above 1 forgets the burn-in.
const SHAPE_GAIN: f64 = 4.0;
const SHAPE_DELAY: f64 = 40.0;
/// That rate is capped, so that few chains cannot collapse the covariance. The cap grows by
/// `RATE_PER_CHAIN` for each of up to `MAX_CHAINS`, and falls with the dimension.
const RATE_PER_CHAIN: f64 = 0.05;
const MAX_CHAINS: f64 = 16.0;
/// Gaussian adaptation keeps its full rate for this many updates per dimension, then decays as 1/t.
const FULL_RATE_UPDATES: f64 = 300.0;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// Only the size adapts.
    Fixed,
    /// The chains' running variances, or their covariance (Haario, Saksman and Tamminen 2001).
    Diagonal,
    Full,
    /// From accepted steps, at a fixed determinant (Muller and Sbalzarini's Metropolis GaA).
    Accepted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ProposalAdaptation {
    shape: Shape,
    /// The acceptance rate to steer to.
    target: f64,
    /// The proposal. Its `mean` holds the chains' running mean.
    pub gaussian: Gaussian,
    updates: f64,
}

impl ProposalAdaptation {
    /// Starts with the standard deviations of `positions` as the proposal's scales.
    pub fn new(shape: Shape, target: f64, positions: &[f64], dimension: usize) -> Self {
        let column = |i: usize| positions[i..].iter().step_by(dimension);
        let count = (positions.len() / dimension) as f64;
        let mean: Vec<_> = (0..dimension).map(|i| column(i).sum::<f64>() / count).collect();
        let spread =
            |i: usize| (column(i).map(|x| (x - mean[i]).powi(2)).sum::<f64>() / count).sqrt();
        let scale = |i: usize| {
            Some(spread(i)).filter(|&s| s > MIN_SPREAD * mean[i].abs()).unwrap_or(DEFAULT_SCALE)
        };
        let scales: Vec<_> = (0..dimension).map(scale).collect();
        let mut gaussian =
            Gaussian::new(mean, &scales, matches!(shape, Shape::Fixed | Shape::Diagonal));
        gaussian.sigma = 1.0 / (dimension as f64).sqrt();
        Self { shape, target, gaussian, updates: 0.0 }
    }

    /// Sets the covariance, as variances or a matrix, and from then on adapts only the step size.
    pub fn fix(&mut self, covariance: &[f64], level: Level) {
        if self.gaussian.set_covariance(covariance, level) {
            self.gaussian.sigma = 2.0 / (self.gaussian.dimension() as f64).sqrt();
            (self.shape, self.updates) = (Shape::Fixed, 0.0);
        }
    }

    /// Learns from one step of the chains, which proposed `draws` and are now at `positions`.
    pub fn adapt(&mut self, positions: &[f64], draws: &Draws, accepted: &[bool], level: Level) {
        let (gaussian, count) = (&mut self.gaussian, accepted.len() as f64);
        let (dimension, n) = (gaussian.dimension(), gaussian.dimension() as f64);
        self.updates += 1.0;
        let acceptance = accepted.iter().filter(|&&accepted| accepted).count() as f64 / count;
        let change = (acceptance - self.target) * SIZE_GAIN / (self.updates + SIZE_DELAY).sqrt();
        gaussian.sigma = (gaussian.sigma * change.exp()).clamp(1e-100, 1e100);
        let parameters = if gaussian.is_diagonal() { 1.0 } else { n };
        match self.shape {
            Shape::Fixed => return,
            Shape::Diagonal | Shape::Full => {
                let cap = RATE_PER_CHAIN * count.min(MAX_CHAINS) / (parameters * n.sqrt());
                let rate = (SHAPE_GAIN / (self.updates + SHAPE_DELAY)).min(cap);
                let (mean, mut offset) = (gaussian.mean.clone(), vec![0.0; dimension]);
                gaussian.decay(1.0 - rate);
                for position in positions.chunks_exact(dimension) {
                    for ((offset, x), mean) in offset.iter_mut().zip(position).zip(&mean) {
                        *offset = x - mean;
                    }
                    gaussian.add(rate / count, &offset);
                    add_scaled(&mut gaussian.mean, rate / count, &offset);
                }
            }
            Shape::Accepted => {
                let rate = (n + 1.0).ln() / (n + 1.0).powi(2) / count
                    * (FULL_RATE_UPDATES * n / self.updates).min(1.0);
                for row in (0..accepted.len()).filter(|&row| accepted[row]) {
                    let normal = draws.normals.row(row);
                    gaussian.rank_one_update(rate, draws.steps.row(row), dot(normal, normal));
                }
            }
        }
        if gaussian.is_due() {
            // If rounding makes this fail, the previous factor stays in use.
            gaussian.refactor(level);
        }
    }
}
