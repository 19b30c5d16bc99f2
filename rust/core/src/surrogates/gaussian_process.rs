//! A Gaussian process with a Matern 5/2 kernel and a length scale for each axis. Two different
//! options are one unit apart, whichever they are.

use faer::linalg::solvers::{DenseSolveCore, Llt, Solve};
use faer::{Col, Mat, MatRef, Side};
use serde::{Deserialize, Serialize};

use crate::numeric::matrix::dot;

/// The log-normal priors were tuned on the tuning tasks of `benches/model_tuning.py`. A typical
/// length scale is this times the root of the dimension (Hvarfner and others 2024).
const LENGTH: f64 = 0.15;
const OPTION_LENGTH: f64 = 0.62;
const LENGTH_SPREAD: f64 = 0.77;
/// The same for the noise's variance, relative to the signal's.
const NOISE: f64 = 6e-5;
const NOISE_SPREAD: f64 = 2.2;
const MIN_NOISE: f64 = 1e-9;
/// The limits on a step of Rprop in a parameter's logarithm, and its factors on the last step.
const MIN_STEP: f64 = 0.05;
const MAX_STEP: f64 = 0.6;
const ONWARD: f64 = 1.3;
const BACK: f64 = -0.5;

/// The kernel's parameters. Each fit moves them a step toward the likeliest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kernel {
    /// The number of axes before the options.
    ordered: usize,
    /// The logarithms of the length scales and, last, of the noise.
    logs: Vec<f64>,
    steps: Vec<f64>,
}

/// A process that has been fitted to values at points, one a row.
pub struct GaussianProcess {
    kernel: Kernel,
    points: Mat<f64>,
    factor: Llt<f64>,
    weights: Col<f64>,
    variance: f64,
}

/// The joint distribution of the values at some points.
pub struct Posterior<'a> {
    process: &'a GaussianProcess,
    points: MatRef<'a, f64>,
    pub means: Col<f64>,
    pub variances: Vec<f64>,
    /// A column for each point, whose products are the correlations that the data explain.
    explained: Mat<f64>,
    /// The same for each point that has been pinned, as a row.
    pinned: Vec<Col<f64>>,
}

/// The correlation at a squared distance, and minus twice its derivative.
fn matern(squared: f64) -> (f64, f64) {
    let r = (5.0 * squared).sqrt();
    let decay = (-r).exp();
    ((1.0 + r + r * r / 3.0) * decay, 5.0 / 3.0 * (1.0 + r) * decay)
}

impl Kernel {
    pub fn new(ordered: usize, dimension: usize) -> Self {
        let mut kernel =
            Self { ordered, logs: Vec::new(), steps: vec![MAX_STEP / 2.0; dimension + 1] };
        kernel.logs = (0..=dimension).map(|index| kernel.prior(index).0).collect();
        kernel
    }

    /// The mean and the standard deviation of a parameter's logarithm.
    fn prior(&self, index: usize) -> (f64, f64) {
        let dimension = self.steps.len() - 1;
        let length = if index < self.ordered { LENGTH } else { OPTION_LENGTH };
        match index < dimension {
            true => ((length * (dimension as f64).sqrt()).ln(), LENGTH_SPREAD),
            false => (NOISE.ln(), NOISE_SPREAD),
        }
    }

    fn length(&self, axis: usize) -> f64 {
        self.logs[axis].exp()
    }

    fn noise(&self) -> f64 {
        self.logs[self.logs.len() - 1].exp().max(MIN_NOISE)
    }

    /// Adds to each sum the squared distance along an axis from its entry of `from` to `to`.
    fn add_distances(&self, axis: usize, weight: f64, from: &[f64], to: f64, sums: &mut [f64]) {
        let pairs = sums.iter_mut().zip(from);
        match axis < self.ordered {
            true => pairs.for_each(|(sum, x)| *sum += weight * (x - to) * (x - to)),
            false => pairs.for_each(|(sum, x)| *sum += if *x == to { 0.0 } else { weight }),
        }
    }

    /// The squared distances from each row of `from`, down a column, to each row of `to`.
    fn distances(&self, from: &Mat<f64>, to: MatRef<f64>) -> Mat<f64> {
        let mut distances = Mat::zeros(from.nrows(), to.nrows());
        for axis in 0..from.ncols() {
            let weight = self.length(axis).powi(-2);
            for (j, &x) in to.col(axis).iter().enumerate() {
                self.add_distances(
                    axis,
                    weight,
                    from.col_as_slice(axis),
                    x,
                    distances.col_as_slice_mut(j),
                );
            }
        }
        distances
    }

    fn correlations(&self, from: &Mat<f64>, to: MatRef<f64>) -> Mat<f64> {
        let mut entries = self.distances(from, to);
        for j in 0..to.nrows() {
            entries.col_as_slice_mut(j).iter_mut().for_each(|entry| *entry = matern(*entry).0);
        }
        entries
    }

    /// Fits a process of mean zero, and then adapts to the data for the next fit.
    pub fn fit(&mut self, points: Mat<f64>, values: &Col<f64>) -> Option<GaussianProcess> {
        let (count, noise) = (points.nrows(), self.noise());
        let mut covariance = self.distances(&points, points.as_ref());
        let mut slopes = Mat::zeros(count, count);
        for j in 0..count {
            let below = covariance.col_as_slice_mut(j).iter_mut().zip(slopes.col_as_slice_mut(j));
            below.skip(j).for_each(|(entry, slope)| (*entry, *slope) = matern(*entry));
            covariance[(j, j)] += noise;
        }
        let factor = covariance.llt(Side::Lower).ok()?;
        let weights = factor.solve(values);
        let variance = weights.transpose() * values / count as f64;
        // The log-likelihood's derivative in the covariance is half of this matrix.
        let surprise = &weights * weights.transpose() / variance - factor.inverse();
        faer::zip!(&mut slopes, &surprise).for_each(|faer::unzip!(slope, by)| *slope *= by);
        let (mut gradient, mut along) = (Vec::new(), vec![0.0; count]);
        for axis in 0..points.ncols() {
            let (column, weight) = (points.col_as_slice(axis), self.length(axis).powi(-2));
            let terms = (0..count).map(|j| {
                along.fill(0.0);
                self.add_distances(axis, weight, &column[j..], column[j], &mut along[j..]);
                dot(&along[j..], &slopes.col_as_slice(j)[j..])
            });
            gradient.push(terms.sum());
        }
        gradient.push(noise * surprise.diagonal().column_vector().sum() / 2.0);
        let process = GaussianProcess { kernel: self.clone(), points, factor, weights, variance };
        self.climb(&gradient);
        Some(process)
    }

    /// One step of Rprop up the posterior, given the gradient of the log-likelihood.
    fn climb(&mut self, gradient: &[f64]) {
        for (index, slope) in gradient.iter().enumerate() {
            let (mean, spread) = self.prior(index);
            let slope = slope - (self.logs[index] - mean) / (spread * spread);
            let step =
                self.steps[index] * if slope * self.steps[index] > 0.0 { ONWARD } else { BACK };
            self.steps[index] = step.abs().clamp(MIN_STEP, MAX_STEP).copysign(step);
            self.logs[index] += self.steps[index];
        }
    }
}

impl GaussianProcess {
    pub fn posterior<'a>(&'a self, points: MatRef<'a, f64>) -> Posterior<'a> {
        let mut explained = self.kernel.correlations(&self.points, points);
        let means = explained.transpose() * &self.weights;
        self.factor.L().solve_lower_triangular_in_place(&mut explained);
        let left =
            explained.col_iter().map(|column| self.variance * (1.0 - column.squared_norm_l2()));
        Posterior {
            process: self,
            points,
            means,
            variances: left.collect(),
            explained,
            pinned: Vec::new(),
        }
    }

    /// The estimated seconds of a fit, and of its posterior at so many points.
    pub fn cost(&self, points: usize) -> f64 {
        let (count, dimension) = (self.points.nrows() as f64, self.points.ncols() as f64);
        1e-9 * (count + points as f64) * (200.0 + count * (10.0 + 0.5 * dimension + 0.08 * count))
    }
}

impl Posterior<'_> {
    /// Takes the value at one of the points to be its mean, which lowers the variances around it.
    pub fn pin(&mut self, index: usize) {
        let GaussianProcess { kernel, variance, .. } = self.process;
        let prior = kernel.correlations(&self.points.subrows(index, 1).to_owned(), self.points);
        let mut left =
            prior.row(0).transpose() - self.explained.transpose() * self.explained.col(index);
        self.pinned.iter().for_each(|earlier| left -= earlier * earlier[index]);
        left /= (left[index].max(0.0) + kernel.noise()).sqrt();
        self.variances.iter_mut().zip(left.iter()).for_each(|(own, x)| *own -= variance * x * x);
        self.pinned.push(left);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;
    use crate::numeric::random::Draw;

    #[test]
    fn it_learns_which_axis_matters_and_a_pinned_point_is_known() {
        let (mut rng, mut kernel) = (Key::new(0).rng(), Kernel::new(2, 2));
        let [points, fresh] = [40, 10].map(|count| Mat::from_fn(count, 2, |_, _| rng.uniform()));
        let truth = |at: &Mat<f64>| Col::from_fn(at.nrows(), |row| (9.0 * at[(row, 0)]).sin());
        let process =
            (0..40).filter_map(|_| kernel.fit(points.clone(), &truth(&points))).last().unwrap();
        assert!(kernel.length(1) > 5.0 * kernel.length(0));
        assert!((process.posterior(fresh.as_ref()).means - truth(&fresh)).norm_max() < 0.1);
        let far = Mat::from_fn(2, 2, |row, _| 50.0 * (1 + row) as f64);
        let mut posterior = process.posterior(far.as_ref());
        posterior.pin(0);
        assert!(posterior.variances[0] < 1e-3 * posterior.variances[1]);
    }
}
