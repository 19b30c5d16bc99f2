//! Adaptation: the size and shape of a Gaussian step, learned during warm-up.

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use crate::numeric::gaussian::{Draws, Gaussian};
use crate::numeric::matrix::dot;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// Only the size adapts.
    Fixed,
    /// The walkers' running variances, or their covariance (Haario, Saksman and Tamminen 2001).
    Diagonal,
    Full,
    /// The accepted steps, at a fixed determinant (Muller and Sbalzarini's Metropolis GaA).
    Accepted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tuner {
    shape: Shape,
    /// The acceptance rate to steer to.
    target: f64,
    /// Its mean is the walkers' running mean.
    pub gaussian: Gaussian,
    updates: f64,
}

impl Tuner {
    /// Starts from the spread of some positions, where they have any.
    pub fn new(shape: Shape, target: f64, positions: &[f64], dimension: usize) -> Self {
        let column = |i: usize| positions[i..].iter().step_by(dimension);
        let count = (positions.len() / dimension) as f64;
        let mean: Vec<_> = (0..dimension).map(|i| column(i).sum::<f64>() / count).collect();
        let spread =
            |i: usize| (column(i).map(|x| (x - mean[i]).powi(2)).sum::<f64>() / count).sqrt();
        let scale = |i: usize| {
            Some(spread(i)).filter(|&spread| spread > 1e-14 * mean[i].abs()).unwrap_or(0.01)
        };
        let scales: Vec<_> = (0..dimension).map(scale).collect();
        let mut gaussian =
            Gaussian::new(mean, &scales, matches!(shape, Shape::Fixed | Shape::Diagonal));

        gaussian.sigma = 1.0 / (dimension as f64).sqrt();
        Self { shape, target, gaussian, updates: 0.0 }
    }

    /// Takes a covariance, as variances or a matrix, and from then on adapts the size alone.
    pub fn fix(&mut self, covariance: &[f64], level: Level) {
        if self.gaussian.set_covariance(covariance, level) {
            self.gaussian.sigma = 2.0 / (self.gaussian.dimension() as f64).sqrt();
            (self.shape, self.updates) = (Shape::Fixed, 0.0);
        }
    }

    /// Learns from one step of some walkers, which took `draws` where `accepted`.
    pub fn adapt(&mut self, positions: &[f64], draws: &Draws, accepted: &[bool], level: Level) {
        let (gaussian, count) = (&mut self.gaussian, accepted.len() as f64);
        let (dimension, n) = (gaussian.dimension(), gaussian.dimension() as f64);
        self.updates += 1.0;
        let surplus =
            accepted.iter().filter(|&&accepted| accepted).count() as f64 / count - self.target;
        gaussian.sigma = (gaussian.sigma * (surplus * 3.0 / (self.updates + 10.0).sqrt()).exp())
            .clamp(1e-100, 1e100);
        // Rates fall with time, yet slowly enough for the way in from the start to be forgotten.
        let parameters = if gaussian.is_diagonal() { 1.0 } else { n };
        match self.shape {
            Shape::Fixed => return,
            Shape::Diagonal | Shape::Full => {
                let rate = (4.0 / (self.updates + 40.0))
                    .min(0.05 * count.min(16.0) / (parameters * n.sqrt()));
                let (mean, mut offset) = (gaussian.mean.clone(), vec![0.0; dimension]);
                gaussian.decay(1.0 - rate);
                for position in positions.chunks_exact(dimension) {
                    offset
                        .iter_mut()
                        .zip(position)
                        .zip(&mean)
                        .for_each(|((offset, x), mean)| *offset = x - mean);
                    gaussian.add(rate / count, &offset);
                    crate::numeric::matrix::add_scaled(&mut gaussian.mean, rate / count, &offset);
                }
            }
            Shape::Accepted => {
                let rate = (n + 1.0).ln() / (n + 1.0).powi(2) / count
                    * (300.0 * n / self.updates).min(1.0);
                for row in (0..accepted.len()).filter(|&row| accepted[row]) {
                    let normal = draws.normals.row(row);
                    gaussian.turn_toward(rate, draws.steps.row(row), dot(normal, normal));
                }
            }
        }
        if gaussian.is_due() {
            // A factor that rounding has spoiled is skipped, and the last one stays in use.
            gaussian.refactor(level);
        }
    }
}
