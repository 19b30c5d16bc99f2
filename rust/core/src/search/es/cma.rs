//! CMA-ES with the active update. Equation numbers are those of Hansen's tutorial (2016).
//!
//! The Cholesky factor stands in for the symmetric root (Krause, Arbones and Igel 2016), so the
//! step size's path is whitened up to a slowly drifting rotation. c_sigma, c_1's factor for small
//! populations, the cap on the step size's growth and the test for stalling follow pycma 4.6.

use serde::{Deserialize, Serialize};

use super::{Generation, Rule};
use crate::numeric::gaussian::Gaussian;
use crate::numeric::matrix::{add_scaled, dot};
use crate::packed;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cma {
    rates: Rates,
    #[serde(with = "packed")]
    sigma_path: Vec<f64>,
    #[serde(with = "packed")]
    path: Vec<f64>,
    /// The variance that `sigma_path` has built up since it started at zero, which tends to 1.
    path_variance: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Rates {
    #[serde(with = "packed")]
    weights: Vec<f64>,
    mu_eff: f64,
    c_sigma: f64,
    d_sigma: f64,
    c_c: f64,
    c_1: f64,
    c_mu: f64,
}

impl Rates {
    /// Eqs. 49-58.
    fn new(n: f64, population: usize, is_diagonal: bool) -> Self {
        let middle = (population as f64 + 1.0) / 2.0;
        let mut weights: Vec<_> =
            (1..=population).map(|rank| (middle / rank as f64).ln()).collect();
        let (good, bad) = weights.split_at_mut(population / 2);
        let mass = |weights: &[f64]| weights.iter().sum::<f64>().powi(2) / dot(weights, weights);
        let (mu_eff, mu_eff_bad) = (mass(good), mass(bad));
        // With n parameters in place of n^2, learning can be faster (Ros and Hansen 2008).
        let boost = if is_diagonal { (n + 2.0) / 3.0 } else { 1.0 };
        let c_1 = (boost * 2.0 * (population as f64 / 6.0).min(1.0) / ((n + 1.3).powi(2) + mu_eff))
            .min(0.5);
        let c_mu = boost * 2.0 * (mu_eff - 1.75 + 1.0 / mu_eff) / ((n + 2.0).powi(2) + mu_eff);
        let c_mu = c_mu.min(0.99 - c_1);
        let definite_limit = (1.0 - c_1 - c_mu) / (n * c_mu);
        let negative_sum =
            (1.0 + c_1 / c_mu).min(1.0 + 2.0 * mu_eff_bad / (mu_eff + 2.0)).min(definite_limit);
        for (part, mass) in [(good, 1.0), (bad, negative_sum)] {
            let total = part.iter().sum::<f64>().abs();
            part.iter_mut().for_each(|weight| *weight *= mass / total);
        }
        let c_sigma = (mu_eff + 2.0) / (n + mu_eff + 3.0);
        let d_sigma = 1.0 + 2.0 * (((mu_eff - 1.0) / (n + 1.0)).sqrt() - 1.0).max(0.0) + c_sigma;
        let c_c = (4.0 + mu_eff / n) / (n + 4.0 + 2.0 * mu_eff / n);
        Self { weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu }
    }
}

impl Rule for Cma {
    fn update(&mut self, gaussian: &mut Gaussian, generation: Generation) {
        let (dimension, Generation { draws, ranking, .. }) = (gaussian.dimension(), generation);
        let n = dimension as f64;
        if self.rates.weights.len() != ranking.len() {
            self.rates = Rates::new(n, ranking.len(), gaussian.is_diagonal());
            self.sigma_path.resize(dimension, 0.0);
            self.path.resize(dimension, 0.0);
        }
        let Rates { ref weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu } = self.rates;
        let ranked = || ranking.iter().map(|&row| row as usize).zip(weights.iter().copied());

        // Eqs. 41-44: the mean, and the step size from the length of its path.
        let (mut step, path_gain) =
            (vec![0.0; dimension], (c_sigma * (2.0 - c_sigma) * mu_eff).sqrt());
        self.sigma_path.iter_mut().for_each(|entry| *entry *= 1.0 - c_sigma);
        for (row, weight) in ranked().take(ranking.len() / 2) {
            add_scaled(&mut step, weight, draws.steps.row(row));
            add_scaled(&mut self.sigma_path, path_gain * weight, draws.normals.row(row));
        }
        add_scaled(&mut gaussian.mean, gaussian.sigma, &step);
        let squared_length = dot(&self.sigma_path, &self.sigma_path);
        let expected = n.sqrt() * (1.0 - 1.0 / (4.0 * n) + 1.0 / (21.0 * n * n));
        gaussian.sigma *=
            (c_sigma / d_sigma * (squared_length.sqrt() / expected - 1.0)).min(1.0).exp();

        // Eqs. 45-47: the covariance. Its path stalls while the step size is growing fast.
        self.path_variance += (1.0 - self.path_variance) * c_sigma * (2.0 - c_sigma);
        let h_sigma = f64::from(squared_length / self.path_variance < n * (2.0 + 4.0 / (n + 1.0)));
        self.path.iter_mut().for_each(|entry| *entry *= 1.0 - c_c);
        add_scaled(&mut self.path, h_sigma * (c_c * (2.0 - c_c) * mu_eff).sqrt(), &step);
        // Injected points get no negative weight, since this Gaussian is not to blame for them.
        let used = || {
            ranked().filter(|&(row, weight)| weight > 0.0 || generation.shortening(row).is_none())
        };
        let delta_h = (1.0 - h_sigma) * c_c * (2.0 - c_c);
        let weight_sum: f64 = used().map(|(_, weight)| weight).sum();
        gaussian.decay(1.0 + c_1 * delta_h - c_1 - c_mu * weight_sum);
        gaussian.add(c_1, &self.path);
        for (row, weight) in used() {
            let normal = draws.normals.row(row);
            let damping = if weight < 0.0 { n / dot(normal, normal).max(1e-12) } else { 1.0 };
            gaussian.add(c_mu * weight * damping, draws.steps.row(row));
        }
    }
}
