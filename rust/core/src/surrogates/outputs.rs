//! Local quadratic models of several outputs, such as constraints or residuals. They share their
//! points and their assumptions, so one factorization serves them all.

use faer::{Col, ColRef, Mat, MatRef};

use super::quadratic::{Assumptions, Design, Regression};
use crate::numeric::random::Rng;

/// Until there are spare points to measure it by, an output's curvature is taken to be this share
/// of its gradient.
const FIRST_CURVATURE: f64 = 0.093;

pub struct OutputModels {
    design: Design,
    assumed: Assumptions,
    regression: Regression,
    /// These have a column for each output.
    coefficients: Mat<f64>,
    residuals: Mat<f64>,
    weights: Mat<f64>,
}

impl OutputModels {
    /// `values` has a row for each point and a column for each output. It tries `variations` other
    /// assumptions, and keeps those that best explain the outputs, each times its `importance`.
    pub fn fit(
        design: Design,
        (values, importance): (MatRef<f64>, ColRef<f64>),
        assumed: &mut Assumptions,
        variations: usize,
        rng: &mut Rng,
    ) -> Option<Self> {
        let explain = |assumed: Assumptions| {
            let regression = design.regression(assumed)?;
            let (coefficients, residuals) = regression.solve(values.to_owned());
            let misfit = (&residuals * importance.as_diagonal()).norm_l2();
            let deviance = regression.deviance(misfit.max(f64::MIN_POSITIVE).ln());
            (!deviance.is_nan()).then_some((deviance, assumed, regression, coefficients, residuals))
        };
        let mut best = explain(*assumed).or_else(|| explain(Assumptions::default()))?;
        for _ in (0..variations).filter(|_| design.can_adapt()) {
            best = explain(best.1.varied(rng)).filter(|other| other.0 < best.0).unwrap_or(best);
        }
        let (_, chosen, regression, coefficients, residuals) = best;
        *assumed = chosen;
        let weights = regression.weights(residuals.clone());
        let model = Self { design, assumed: chosen, regression, coefficients, residuals, weights };
        (model.coefficients.is_all_finite() && model.weights.is_all_finite()).then_some(model)
    }

    /// A column for each output.
    pub fn gradients(&self) -> MatRef<'_, f64> {
        self.coefficients.subrows(0, self.design.dimension())
    }

    /// The Hessian of a weighted sum of the outputs.
    pub fn hessian(&self, sum: &Col<f64>) -> Mat<f64> {
        let previous = self.coefficients.row(self.design.dimension()) * sum;
        self.design.hessian(&(&self.weights * sum), previous, self.assumed)
    }

    /// What each output gains at a point beyond its linear part.
    pub fn bends(&self, point: &Col<f64>) -> Col<f64> {
        let (covariances, _, previous) = self.design.covariances(point, self.assumed);
        let own = self.coefficients.row(self.design.dimension()).transpose();
        self.weights.transpose() * covariances + own * previous
    }

    /// Multiplies each of the standard deviations below, for a weighted sum of the outputs.
    pub fn scale(&self, sum: &Col<f64>) -> f64 {
        self.scale_of((&self.residuals * sum).norm_l2(), (self.gradients() * sum).norm_l2())
    }

    /// The same for one output.
    pub fn own_scale(&self, output: usize) -> f64 {
        self.scale_of(self.residuals.col(output).norm_l2(), self.gradients().col(output).norm_l2())
    }

    fn scale_of(&self, misfit: f64, slope: f64) -> f64 {
        match self.regression.freedom() {
            0 => FIRST_CURVATURE * slope / self.assumed.diagonal.max(1.0).sqrt(),
            freedom => misfit / (freedom as f64).sqrt(),
        }
    }

    /// The standard deviation of the noise.
    pub fn noise(&self) -> f64 {
        self.assumed.noise.sqrt()
    }

    /// That of a prediction.
    pub fn doubt(&self, point: &Col<f64>) -> f64 {
        self.design.variance(point, &self.regression, self.assumed).max(0.0).sqrt()
    }

    pub fn gradient_covariance(&self) -> Mat<f64> {
        self.design.gradient_covariance(&self.regression)
    }
}
