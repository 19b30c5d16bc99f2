//! Local quadratic models of several outputs, such as constraints or residuals. They share their
//! points and their assumptions, so one factorization serves them all.

use std::rc::Rc;

use faer::{Col, Mat, MatRef};

use super::quadratic::{Assumptions, Design};
use super::regression::Regression;
use crate::numeric::random::Rng;

/// All of a fit that does not depend on the values.
pub struct Smoother {
    design: Rc<Design>,
    pub assumed: Assumptions,
    regression: Regression,
}

impl Smoother {
    pub fn new(design: Rc<Design>, assumed: Assumptions) -> Option<Rc<Self>> {
        Some(Rc::new(Self { regression: design.regression(assumed)?, design, assumed }))
    }

    /// One for the same points under other assumptions.
    pub fn assuming(self: &Rc<Self>, assumed: Assumptions) -> Option<Rc<Self>> {
        if assumed == self.assumed {
            Some(self.clone())
        } else {
            Self::new(self.design.clone(), assumed)
        }
    }

    /// This, like the next, is relative to an output's `scale`.
    pub fn gradient_covariance(&self) -> Mat<f64> {
        self.design.gradient_covariance(&self.regression)
    }

    /// The standard deviation of a prediction.
    pub fn doubt(&self, point: &Col<f64>) -> f64 {
        self.design.variance(point, &self.regression, self.assumed).max(0.0).sqrt()
    }
}

pub struct OutputModels {
    pub smoother: Rc<Smoother>,
    /// These have a column for each output.
    coefficients: Mat<f64>,
    residuals: Mat<f64>,
    weights: Mat<f64>,
}

impl OutputModels {
    /// `values` has a row for each point and a column for each output. With a `review`, it also
    /// tries another level of noise, and keeps the one that better explains the outputs, each times
    /// its importance there.
    pub fn fit(
        smoother: Rc<Smoother>,
        values: Mat<f64>,
        review: Option<(Col<f64>, &mut Rng)>,
    ) -> Option<Self> {
        let explain =
            |smoother: Rc<Smoother>, values| (smoother.regression.solve(values), smoother);
        let ((coefficients, residuals), smoother) =
            match review.filter(|_| smoother.design.can_adapt()) {
                None => explain(smoother, values),
                Some((importance, rng)) => {
                    let other = smoother.assuming(smoother.assumed.with_other_noise(rng));
                    let fits = [Some(smoother), other]
                        .into_iter()
                        .flatten()
                        .map(|it| explain(it, values.clone()));
                    let deviance = |((_, residuals), smoother): &((_, Mat<f64>), Rc<Smoother>)| {
                        let misfit = (residuals * importance.as_diagonal()).norm_l2();
                        smoother.regression.deviance(misfit.max(f64::MIN_POSITIVE).ln())
                    };
                    fits.min_by(|a, b| deviance(a).total_cmp(&deviance(b)))?
                }
            };
        let weights = smoother.regression.weights(residuals.clone());
        coefficients.is_all_finite().then_some(Self { smoother, coefficients, residuals, weights })
    }

    /// A column for each output.
    pub fn gradients(&self) -> MatRef<'_, f64> {
        self.coefficients.subrows(0, self.smoother.design.dimension())
    }

    /// The Hessian of a weighted sum of the outputs.
    pub fn hessian(&self, sum: &Col<f64>) -> Mat<f64> {
        let Smoother { design, assumed, .. } = &*self.smoother;
        let previous = self.coefficients.row(design.dimension()) * sum;
        design.hessian(&(&self.weights * sum), previous, *assumed)
    }

    /// What the outputs gain beyond their linear parts, with a column for each column of points.
    pub fn bends(&self, points: MatRef<f64>) -> Mat<f64> {
        let Smoother { design, assumed, .. } = &*self.smoother;
        let (covariances, previous) = design.covariances(points, *assumed);
        self.weights.transpose() * covariances
            + self.coefficients.row(design.dimension()).transpose() * previous
    }

    /// The size of an output's curvature; 0 until there are spare points to measure it by.
    pub fn scale(&self, output: usize) -> f64 {
        self.scale_of(self.residuals.col(output).norm_l2())
    }

    /// The standard deviation of the noise in a weighted sum of the outputs.
    pub fn noise(&self, sum: &Col<f64>) -> f64 {
        self.smoother.assumed.noise.sqrt() * self.scale_of((&self.residuals * sum).norm_l2())
    }

    fn scale_of(&self, misfit: f64) -> f64 {
        misfit / (self.smoother.regression.freedom().max(1) as f64).sqrt()
    }
}
