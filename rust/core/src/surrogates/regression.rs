//! Generalized least squares: free terms plus errors whose covariance is known but for its scale.

use faer::linalg::solvers::{DenseSolveCore, Llt, Solve};
use faer::{Col, Mat, Side};

pub struct Regression {
    covariance: Llt<f64>,
    /// The free terms, whitened by the covariance, and their normal equations.
    terms: Mat<f64>,
    normal: Llt<f64>,
    log_determinant: f64,
}

fn log_determinant(factor: &Llt<f64>) -> f64 {
    2.0 * factor.L().diagonal().column_vector().iter().map(|entry| entry.ln()).sum::<f64>()
}

impl Regression {
    /// Only the lower triangle of `covariance` is read. `terms` has a row for each point.
    pub fn new(covariance: &Mat<f64>, mut terms: Mat<f64>) -> Option<Self> {
        let covariance = covariance.llt(Side::Lower).ok()?;
        covariance.L().solve_lower_triangular_in_place(&mut terms);
        let mut normal = terms.transpose() * &terms;
        (0..normal.nrows()).for_each(|i| normal[(i, i)] += 1e-12 * (normal[(i, i)] + 1e-3));
        let normal = normal.llt(Side::Lower).ok()?;
        let log_determinant = log_determinant(&covariance) + log_determinant(&normal);
        Some(Self { covariance, terms, normal, log_determinant })
    }

    /// How many more points there are than free terms.
    pub fn freedom(&self) -> usize {
        self.terms.nrows().saturating_sub(self.terms.ncols())
    }

    /// The coefficients of the free terms, and the whitened residuals, for each column of values.
    pub fn solve(&self, mut values: Mat<f64>) -> (Mat<f64>, Mat<f64>) {
        self.covariance.L().solve_lower_triangular_in_place(&mut values);
        let coefficients = self.normal.solve(self.terms.transpose() * &values);
        values -= &self.terms * &coefficients;
        (coefficients, values)
    }

    /// Each point's weight in the fit, from the whitened residuals.
    pub fn weights(&self, mut residuals: Mat<f64>) -> Mat<f64> {
        self.covariance.L().transpose().solve_upper_triangular_in_place(&mut residuals);
        residuals
    }

    /// From the logarithm of the residuals' norm. This is the restricted likelihood, with the
    /// overall variance at its best value.
    pub fn deviance(&self, log_misfit: f64) -> f64 {
        self.log_determinant + 2.0 * self.freedom() as f64 * log_misfit
    }

    pub fn coefficient_covariance(&self) -> Mat<f64> {
        self.normal.inverse()
    }

    /// The variance of the prediction at a point, from its own, its covariances and its terms.
    pub fn variance(&self, own: f64, mut covariances: Col<f64>, terms: Col<f64>) -> f64 {
        self.covariance.L().solve_lower_triangular_in_place(covariances.as_mat_mut());
        let mut unexplained = terms - self.terms.transpose() * &covariances;
        self.normal.L().solve_lower_triangular_in_place(unexplained.as_mat_mut());
        own - covariances.squared_norm_l2() + unexplained.squared_norm_l2()
    }
}
