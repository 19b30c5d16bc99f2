//! xNES (Glasmachers, Schaul, Yi, Wierstra and Schmidhuber 2010): the natural gradient of the
//! expected utility, in coordinates where the current Gaussian is standard.

use serde::{Deserialize, Serialize};

use super::{Generation, Rule};
use crate::numeric::gaussian::Gaussian;
use crate::numeric::matrix::{Kernels, Matrix, add_scaled, dot};

/// The matrix is halved, at most `MAX_SQUARINGS` times, until its norm is below `MAX_NORM`. The
/// first term that the series then omits is below 4e-7.
const MAX_NORM: f64 = 0.25;
const MAX_SQUARINGS: f64 = 30.0;
const TAYLOR_ORDER: i32 = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Xnes {}

impl Rule for Xnes {
    /// Each term of the series is a product of 2 n^3 operations, and the rest is about one more.
    fn cubic_cost(&self) -> f64 {
        2.0 * f64::from(TAYLOR_ORDER + 1)
    }

    fn update(&mut self, gaussian: &mut Gaussian, generation: Generation) {
        let Generation { draws, ranking, kernels, .. } = generation;
        let (dimension, count) = (gaussian.dimension(), ranking.len() as f64);
        let n = dimension as f64;
        let rate = (9.0 + 3.0 * n.ln()) / (5.0 * n * n.sqrt());
        let utility = |rank: usize| ((count / 2.0 + 1.0) / (rank + 1) as f64).ln().max(0.0);
        let total: f64 = (0..ranking.len()).map(utility).sum();
        // The utilities sum to zero, so the gradient's identity terms cancel.
        let (mut weighted, mut trace) = (Matrix::zeros(ranking.len(), dimension), 0.0);
        for (rank, row) in ranking.iter().map(|&row| row as usize).enumerate() {
            let (utility, normal) = (utility(rank) / total - 1.0 / count, draws.normals.row(row));
            add_scaled(&mut gaussian.mean, gaussian.sigma * utility, draws.steps.row(row));
            add_scaled(weighted.row_mut(row), utility * rate / 2.0, normal);
            trace += utility * rate / 2.0 * dot(normal, normal);
        }
        gaussian.sigma *= (trace / n).exp();
        let mut gradient = Matrix::diagonal(vec![-trace / n; dimension].into_iter());
        gradient.add_products(1.0, &weighted, &draws.normals, false, kernels);
        let root = gaussian.colour(&exponential(gradient, kernels), kernels);
        if kernels.is_interrupted() {
            return;
        }
        gaussian.decay(0.0);
        root.rows().for_each(|row| gaussian.add(1.0, row));
    }
}

/// The matrix exponential, by scaling and squaring a Taylor series.
fn exponential(matrix: Matrix, kernels: Kernels) -> Matrix {
    let norm = matrix.rows().map(|row| dot(row, row)).sum::<f64>().sqrt();
    let squarings = (norm / MAX_NORM).log2().ceil().clamp(0.0, MAX_SQUARINGS) as i32;
    let mut series = Matrix::diagonal(vec![1.0; matrix.len()].into_iter());
    for order in (1..=TAYLOR_ORDER).rev() {
        series = matrix.times(&series, false, kernels);
        if kernels.is_interrupted() {
            return series;
        }
        let scale = 0.5_f64.powi(squarings) / f64::from(order);
        for i in 0..series.len() {
            series.row_mut(i).iter_mut().for_each(|entry| *entry *= scale);
            series.row_mut(i)[i] += 1.0;
        }
    }
    (0..squarings).fold(series, |series, _| series.times(&series, false, kernels))
}
