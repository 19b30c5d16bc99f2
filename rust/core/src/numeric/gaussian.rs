//! The Gaussian that evolution strategies and random walks adapt: N(mean, sigma^2 U' U).
//!
//! A *step* is a row of standard normals times the Cholesky factor U. Updates of the covariance are
//! queued until `refactor`, since applying many at once costs less.

use std::sync::Arc;

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::matrix::{Kernels, Matrix, add_scaled, dot};
use super::random::{Draw, Rng};
use crate::packed;

/// Rules of thumb for when to refactor: the queued weight times the dimension, which bounds the
/// share of the variance that U has missed in any direction, and the length of the queue.
const MAX_QUEUED_WEIGHT: f64 = 0.5;
const MAX_QUEUED_STEPS: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct Gaussian {
    #[serde(with = "packed")]
    pub mean: Vec<f64>,
    pub sigma: f64,
    /// The covariance as of the last refactoring; a diagonal one is a single row. Copies share
    /// it and U, so that keeping a copy during an update costs little.
    covariance: Arc<Matrix>,
    factor: Arc<Matrix>,
    is_diagonal: bool,
    /// The queue: the true covariance is `keep * covariance` plus each `weight * step' step`.
    keep: f64,
    steps: Matrix,
    weights: Vec<f64>,
}

/// Draws from a Gaussian: standard normal rows, and the steps that they become.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Draws {
    pub normals: Matrix,
    pub steps: Matrix,
}

impl Draws {
    pub fn new(dimension: usize) -> Self {
        Self { normals: Matrix::zeros(0, dimension), steps: Matrix::zeros(0, dimension) }
    }
}

impl Gaussian {
    /// An uncorrelated Gaussian with `scales` as its standard deviations.
    pub fn new(mean: Vec<f64>, scales: &[f64], is_diagonal: bool) -> Self {
        let build = |power| {
            let entries = scales.iter().map(|scale| scale.max(1e-100).powi(power));
            if !is_diagonal {
                return Matrix::diagonal(entries);
            }
            let mut row = Matrix::zeros(0, scales.len());
            row.push().iter_mut().zip(entries).for_each(|(to, entry)| *to = entry);
            row
        };
        let (covariance, factor, steps) =
            (build(2).into(), build(1).into(), Matrix::zeros(0, scales.len()));
        let (sigma, keep, weights) = (1.0, 1.0, Vec::new());
        Self { mean, sigma, covariance, factor, is_diagonal, keep, steps, weights }
    }

    pub fn dimension(&self) -> usize {
        self.mean.len()
    }

    pub fn is_diagonal(&self) -> bool {
        self.is_diagonal
    }

    pub fn draw<'a>(&self, count: usize, kernels: impl Into<Kernels<'a>>, rng: &mut Rng) -> Draws {
        let mut normals = Matrix::zeros(count, self.dimension());
        (0..count).for_each(|row| normals.row_mut(row).fill_with(|| rng.normal()));
        Draws { steps: self.colour(&normals, kernels), normals }
    }

    /// Turns rows of standard normals into steps: the inverse of whitening.
    pub fn colour<'a>(&self, normals: &Matrix, kernels: impl Into<Kernels<'a>>) -> Matrix {
        if !self.is_diagonal {
            return normals.times(&self.factor, true, kernels.into());
        }
        let mut steps = normals.clone();
        (0..steps.len()).for_each(|row| self.multiply_by_diagonal(steps.row_mut(row)));
        steps
    }

    #[inline]
    fn multiply_by_diagonal(&self, vector: &mut [f64]) {
        vector.iter_mut().zip(self.factor.row(0)).for_each(|(entry, scale)| *entry *= scale);
    }

    #[inline]
    pub fn position(&self, step: &[f64], position: &mut [f64]) {
        position.copy_from_slice(&self.mean);
        add_scaled(position, self.sigma, step);
    }

    /// Appends to `draws` a position that this Gaussian did not draw, with its step clipped to a
    /// plausible length (Hansen 2011, "Injecting external solutions into CMA-ES"). Returns the
    /// factor by which the step was shortened.
    pub fn inject(&self, position: &[f64], draws: &mut Draws) -> f64 {
        let step = position.iter().zip(&self.mean).map(|(x, mean)| (x - mean) / self.sigma);
        let step: Vec<_> = step.map(|entry| entry.clamp(-1e50, 1e50)).collect();
        let (mut normal, n) = (step.clone(), self.dimension() as f64);
        if self.is_diagonal {
            normal.iter_mut().zip(self.factor.row(0)).for_each(|(z, scale)| *z /= scale);
        } else {
            self.factor.solve(&mut normal);
        }
        let shrink = ((n.sqrt() + 2.0 * n / (n + 2.0)) / dot(&normal, &normal).sqrt()).min(1.0);
        add_scaled(draws.normals.push(), shrink, &normal);
        add_scaled(draws.steps.push(), shrink, &step);
        shrink
    }

    /// Multiplies the covariance by `keep`.
    pub fn decay(&mut self, keep: f64) {
        self.keep *= keep;
        self.weights.iter_mut().for_each(|weight| *weight *= keep);
    }

    /// Adds `weight * step' step` to the covariance.
    #[inline]
    pub fn add(&mut self, weight: f64, step: &[f64]) {
        self.steps.push().copy_from_slice(step);
        self.weights.push(weight);
    }

    /// Blends `step' step` into the covariance at `rate`, then restores the determinant, so that
    /// sigma alone sets the size. `squared_length` is that of the step's standard normals.
    pub fn rank_one_update(&mut self, rate: f64, step: &[f64], squared_length: f64) {
        self.decay(1.0 - rate);
        self.add(rate, step);
        let growth = 1.0 + rate / (1.0 - rate) * squared_length;
        self.decay(growth.powf(-1.0 / self.dimension() as f64) / (1.0 - rate));
    }

    /// Takes n variances or n^2 entries. Returns false, changing nothing, unless positive definite.
    pub fn set_covariance(&mut self, entries: &[f64], level: Level) -> bool {
        let (n, mut next) = (self.dimension(), self.clone());
        let mut covariance = Matrix::zeros(0, n);
        entries.chunks(n).for_each(|row| covariance.push().copy_from_slice(row));
        (next.covariance, next.is_diagonal, next.keep) =
            (covariance.into(), entries.len() == n, 1.0);
        (next.factor, next.steps, next.weights) =
            (next.covariance.clone(), Matrix::zeros(0, n), Vec::new());
        next.refactor(level).then(|| *self = next).is_some()
    }

    /// Raises the standard deviations of some coordinates to at least those given.
    pub fn widen(&mut self, floors: impl Iterator<Item = (usize, f64)>, level: Level) {
        let mut has_changed = false;
        for (i, floor) in floors {
            let (least, row) = ((floor / self.sigma).powi(2), self.diagonal_row(i));
            if self.covariance.row(row)[i] < least {
                Arc::make_mut(&mut self.covariance).row_mut(row)[i] = least;
                has_changed = true;
            }
        }
        if has_changed {
            self.refactor(level);
        }
    }

    /// Turns a gradient with respect to a step into one with respect to its standard normals.
    pub fn whiten_gradient(&self, gradient: &[f64]) -> Vec<f64> {
        if !self.is_diagonal {
            return self.factor.rows().map(|row| dot(row, gradient)).collect();
        }
        gradient.iter().zip(self.factor.row(0)).map(|(slope, scale)| slope * scale).collect()
    }

    /// Whether enough updates are queued to be worth a `refactor`.
    pub fn is_due(&self) -> bool {
        let mass: f64 = self.weights.iter().map(|weight| weight.abs()).sum();
        let is_stale = mass * self.dimension() as f64 > MAX_QUEUED_WEIGHT;
        self.is_diagonal || is_stale || self.weights.len() > MAX_QUEUED_STEPS
    }

    /// Applies the queued updates and recomputes U. Returns false if that fails from rounding.
    pub fn refactor<'a>(&mut self, kernels: impl Into<Kernels<'a>>) -> bool {
        let (keep, kernels) = (std::mem::replace(&mut self.keep, 1.0), kernels.into());
        let covariance = Arc::make_mut(&mut self.covariance);
        if self.is_diagonal {
            let variances = covariance.row_mut(0);
            variances.iter_mut().for_each(|variance| *variance *= keep);
            for (step, weight) in self.steps.rows().zip(&self.weights) {
                variances.iter_mut().zip(step).for_each(|(v, y)| *v += weight * y * y);
            }
            let scales = Arc::make_mut(&mut self.factor).row_mut(0);
            scales.iter_mut().zip(&*variances).for_each(|(scale, v)| *scale = v.sqrt());
        } else {
            let mut weighted = self.steps.clone();
            for (row, weight) in self.weights.iter().enumerate() {
                weighted.row_mut(row).iter_mut().for_each(|entry| *entry *= weight);
            }
            covariance.add_products(keep, &weighted, &self.steps, true, kernels);
            // A queue as long as that of xNES would hold on to as much memory as the covariance.
            if self.steps.len() > 2 * MAX_QUEUED_STEPS {
                self.steps = Matrix::zeros(0, self.mean.len());
            }
        }
        self.steps.clear();
        self.weights.clear();
        if self.is_diagonal {
            return self.factor.row(0).iter().all(|scale| scale.is_normal());
        }
        covariance.cholesky(kernels).map(|factor| self.factor = factor.into()).is_some()
    }

    fn diagonal_row(&self, index: usize) -> usize {
        if self.is_diagonal { 0 } else { index }
    }

    /// Each coordinate's standard deviation.
    pub fn scales(&self) -> impl Iterator<Item = f64> {
        (0..self.dimension())
            .map(|i| self.sigma * self.covariance.row(self.diagonal_row(i))[i].sqrt())
    }

    /// An entry of the covariance, in units of sigma squared; `j` is at least `i`.
    pub fn covariance(&self, i: usize, j: usize) -> f64 {
        self.covariance.row(self.diagonal_row(i))[j]
    }
}
