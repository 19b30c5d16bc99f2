//! A local quadratic model, fitted by Bayesian regression to points around a centre.
//!
//! The constant, the gradient and the size of the previous Hessian are free, and the Hessian's
//! change is as small as the data allow, as in Powell's NEWUOA. Unlike his model, this one expects
//! errors: noise at every point, and higher-order terms that grow with the distance. It therefore
//! interpolates exact values nearby, averages rough ones, and discounts distant ones.

use faer::{Col, Mat, MatRef, Row};
use serde::{Deserialize, Serialize};

use super::Warping;
use super::regression::Regression;
use crate::numeric::random::{Draw, Rng};

/// These were tuned on `benches/tuning_families.py`. First come the variances that a run starts
/// with, relative to that of the Hessian's change.
const LEAST_NOISE: f64 = 1e-9;
const FIRST_REMAINDER: f64 = 0.037;
const FIRST_MISFIT: f64 = 0.0019;
const FIRST_MISFIT_POWER: f64 = 2.5;
const FIRST_DIAGONAL: f64 = 17000.0;
/// The limits on those variances, which keep the fit well conditioned, and on the power.
const VARIANCES: [f64; 2] = [1e-13, 1e5];
const POWERS: [f64; 2] = [1.0, 6.0];
/// The remainder is a cubic, and a quartic with this multiple of its variance.
const QUARTIC_SHARE: f64 = 2.6;
/// The Hessian may change more along an axis that curves more, by this power of the curvature,
/// which counts as at least this share of the largest.
const CHANGE_POWER: f64 = 0.85;
const CHANGE_FLOOR: f64 = 0.021;
/// Assumptions adapt once there are this many more points than free terms.
const MIN_FREEDOM: usize = 2;
/// A fit tries this many warpings, of which the first few are drawn afresh. One that is not the
/// identity has to lower the deviance by the penalty for each spare point.
const WARPINGS: usize = 8;
const FRESH_WARPINGS: usize = 3;
const WARPING_PENALTY: f64 = 0.7;
/// It then tries this many other sets of variances, each a log-normal factor away in some.
const VARIATIONS: usize = 4;
const VARIANCE_SPREAD: f64 = 0.9;

/// What the model assumes of the data. Variances are relative to that of the Hessian's change.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Assumptions {
    /// The noise adapts only once repeats have shown some. Ripples would pass for it, and the
    /// search would stop short of their floor.
    pub is_noisy: bool,
    pub(super) noise: f64,
    /// The variance of smooth terms of higher order, at a distance of 1.
    remainder: f64,
    /// That of each point's own error, which grows with a power of the squared distance.
    misfit: f64,
    misfit_power: f64,
    /// That of each variable's own curvature. It is large where the variables hardly interact.
    diagonal: f64,
    pub warping: Warping,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self {
            is_noisy: false,
            noise: LEAST_NOISE,
            remainder: FIRST_REMAINDER,
            misfit: FIRST_MISFIT,
            misfit_power: FIRST_MISFIT_POWER,
            diagonal: FIRST_DIAGONAL,
            warping: Warping::IDENTITY,
        }
    }
}

impl Assumptions {
    pub fn new(remainder: f64, misfit: f64, diagonal: f64) -> Self {
        Self { remainder, misfit, diagonal, ..Self::default() }
    }

    /// Keeps their meaning when the unit of distance is multiplied by `factor`.
    pub fn rescale(&mut self, factor: f64) {
        let scaled = |variance: f64, by: f64| (variance * by).clamp(VARIANCES[0], VARIANCES[1]);
        self.remainder = scaled(self.remainder, factor * factor);
        self.misfit = scaled(self.misfit, factor * factor);
    }

    /// The covariance of two points' terms of second and higher order, from the product of the
    /// points and that of their squares.
    #[inline]
    fn covariance(&self, product: f64, square_product: f64) -> f64 {
        let higher = self.remainder * product * (1.0 + QUARTIC_SHARE * product);
        product * product * (1.0 + higher) + self.diagonal * square_product
    }

    /// The variance of a point's own error, at a squared distance.
    fn error(&self, distance: f64) -> f64 {
        self.noise + self.misfit * distance.powf(self.misfit_power)
    }

    /// The likelihood is flat while the noise is far too small, so small steps would not find it.
    pub(super) fn with_other_noise(self, rng: &mut Rng) -> Self {
        Self { noise: 10.0 * LEAST_NOISE.powf(rng.uniform().powi(2)), ..self }
    }

    fn varied(mut self, rng: &mut Rng) -> Self {
        let factor = (VARIANCE_SPREAD * rng.normal()).exp();
        let scale =
            |variance: &mut f64| *variance = (*variance * factor).clamp(VARIANCES[0], VARIANCES[1]);
        match rng.below(if self.is_noisy { 8 } else { 6 }) {
            0 => scale(&mut self.remainder),
            1 => scale(&mut self.misfit),
            2 => scale(&mut self.diagonal),
            3 => [&mut self.remainder, &mut self.misfit].into_iter().for_each(scale),
            4 => self.misfit_power = (self.misfit_power + rng.normal()).clamp(POWERS[0], POWERS[1]),
            // Small steps would take long to find that the objective is all but a quadratic.
            5 => {
                self.remainder = VARIANCES[0].powf(rng.uniform());
                self.misfit = self.remainder;
                self.warping = [self.warping, Warping::IDENTITY][rng.below(2)];
            }
            6 => scale(&mut self.noise),
            _ => return self.with_other_noise(rng),
        }
        self
    }
}

/// The model `constant + gradient' z + z' hessian z / 2` of the warped gaps.
pub struct Quadratic {
    pub gradient: Col<f64>,
    pub hessian: Mat<f64>,
    pub gradient_covariance: Mat<f64>,
    /// Each point's warped gap with the noise taken out, and the noise's standard deviation.
    pub denoised: Vec<f64>,
    pub noise: f64,
}

/// Points, one a row, with what every fit to them needs.
pub struct Design {
    /// The points times `weights`, which say how freely the Hessian changes along each axis.
    weighted: Mat<f64>,
    weights: Col<f64>,
    products: Mat<f64>,
    /// The map from a point to the user's variables, the squares of those, and their products.
    to_variables: Mat<f64>,
    squares: Mat<f64>,
    square_products: Mat<f64>,
    /// The terms whose coefficients are free: the variables, the previous Hessian's, and 1.
    free_terms: Mat<f64>,
    curvatures: Vec<f64>,
}

/// Data that a regression has explained, and twice their negative log-likelihood.
struct Explanation {
    values: Col<f64>,
    coefficients: Mat<f64>,
    residuals: Mat<f64>,
    deviance: f64,
}

impl Design {
    /// `curvatures` is the diagonal of the previous Hessian, at any scale.
    pub fn new(points: Mat<f64>, curvatures: &[f64], to_variables: Mat<f64>) -> Self {
        let (n, largest) = (points.ncols(), curvatures.iter().fold(1e-300, |a, b| b.abs().max(a)));
        let curvatures: Vec<_> = curvatures.iter().map(|entry| entry / largest).collect();
        let term = |i: usize, j: usize| match j {
            _ if j < n => points[(i, j)],
            _ if j == n => (0..n).map(|k| curvatures[k] * points[(i, k)].powi(2)).sum(),
            _ => 1.0,
        };
        let free_terms = Mat::from_fn(points.nrows(), n + 2, term);
        let logs = Col::from_fn(n, |i| CHANGE_POWER * (curvatures[i].abs() + CHANGE_FLOOR).ln());
        let weights = Col::from_fn(n, |i| (logs[i] - logs.sum() / n as f64).exp());
        let (weighted, mut squares) =
            (&points * weights.as_diagonal(), &points * to_variables.transpose());
        faer::zip!(&mut squares).for_each(|faer::unzip!(x)| *x *= *x);
        let (products, square_products) =
            (&weighted * points.transpose(), &squares * squares.transpose());
        Self {
            weighted,
            weights,
            products,
            to_variables,
            squares,
            square_products,
            free_terms,
            curvatures,
        }
    }

    /// The estimated seconds of a fit, with the step that follows it.
    pub fn cost(&self) -> f64 {
        let (count, n) = (self.weighted.nrows() as f64, self.weighted.ncols() as f64);
        let a_point = 900.0 + count * (14.0 + 0.35 * n + 0.07 * count);
        1e-9 * (20_000.0 + count * a_point + 150.0 * n * n)
    }

    pub(super) fn dimension(&self) -> usize {
        self.weighted.ncols()
    }

    pub(super) fn can_adapt(&self) -> bool {
        self.free_terms.nrows() >= self.free_terms.ncols() + MIN_FREEDOM
    }

    pub(super) fn regression(&self, assumed: Assumptions) -> Option<Regression> {
        let mut covariance = self.products.clone();
        for j in 0..covariance.ncols() {
            let column = &mut covariance.col_as_slice_mut(j)[j..];
            let distance = column[0];
            for (t, squares) in column.iter_mut().zip(&self.square_products.col_as_slice(j)[j..]) {
                // The first two terms are among the free ones, and only improve the conditioning.
                *t += 1.0 + assumed.covariance(*t, *squares);
            }
            column[0] += assumed.error(distance) + 1e-14 * column[0];
        }
        Regression::new(&covariance, self.free_terms.clone())
    }

    /// Tries a few other assumptions, and keeps those under which the gaps are likeliest.
    fn adapt(
        &self,
        gaps: &[f64],
        assumed: &mut Assumptions,
        rng: &mut Rng,
    ) -> Option<(Regression, Explanation)> {
        let mut regression = self.regression(*assumed)?;
        let mut best = regression.explain(gaps, assumed.warping);
        if !best.deviance.is_finite() {
            assumed.warping = Warping::IDENTITY;
            best = regression.explain(gaps, assumed.warping);
        }
        if !self.can_adapt() {
            return Some((regression, best));
        }
        let typical = gaps[gaps.len() / 2].max(f64::MIN_POSITIVE);
        for turn in 0..WARPINGS {
            let warping = match turn {
                0 => Warping::IDENTITY,
                _ if turn < FRESH_WARPINGS || assumed.warping == Warping::IDENTITY => {
                    Warping::random(typical, rng)
                }
                _ => assumed.warping.nudged(rng),
            };
            let other = regression.explain(gaps, warping);
            if other.deviance < best.deviance {
                (best, assumed.warping) = (other, warping);
            }
        }
        for _ in 0..VARIATIONS {
            let other = assumed.varied(rng);
            let Some(fit) = self.regression(other) else { continue };
            let explanation = fit.explain(gaps, other.warping);
            if explanation.deviance < best.deviance {
                (regression, best, *assumed) = (fit, explanation, other);
            }
        }
        Some((regression, best))
    }

    /// Fits the gaps between the points' losses and the lowest, and adapts the assumptions to them.
    pub fn fit(&self, gaps: &[f64], assumed: &mut Assumptions, rng: &mut Rng) -> Option<Quadratic> {
        let (regression, best) = self.adapt(gaps, assumed, rng)?;
        let n = self.dimension();
        let variance = best.residuals.squared_norm_l2() / regression.freedom().max(1) as f64;
        let weights = regression.weights(best.residuals).col(0).to_owned();
        let model = Quadratic {
            gradient: best.coefficients.col(0).subrows(0, n).to_owned(),
            hessian: self.hessian(&weights, best.coefficients[(n, 0)], *assumed),
            gradient_covariance: self.gradient_covariance(&regression) * variance,
            denoised: (0..gaps.len())
                .map(|i| best.values[i] - assumed.noise * weights[i])
                .collect(),
            noise: (variance * assumed.noise).sqrt(),
        };
        (model.hessian.is_all_finite() && model.gradient_covariance.is_all_finite())
            .then_some(model)
    }

    /// From each point's weight, and the coefficient of the previous Hessian.
    pub(super) fn hessian(
        &self,
        weights: &Col<f64>,
        previous: f64,
        assumed: Assumptions,
    ) -> Mat<f64> {
        let own_curvatures = self.squares.transpose() * weights * assumed.diagonal;
        let mut hessian = self.weighted.transpose() * (weights.as_diagonal() * &self.weighted)
            + self.to_variables.transpose() * (own_curvatures.as_diagonal() * &self.to_variables);
        (0..self.dimension()).for_each(|i| hessian[(i, i)] += previous * self.curvatures[i]);
        hessian * 2.0
    }

    /// It is relative to the variance of the Hessian's change.
    pub(super) fn gradient_covariance(&self, regression: &Regression) -> Mat<f64> {
        let (n, spread) = (self.dimension(), regression.coefficient_covariance());
        Mat::from_fn(n, n, |i, j| spread[(i, j)] - f64::from(i == j) * self.weights[i])
    }

    /// For each column of points, the covariances of its higher terms with those of the design's
    /// points, and its term of the previous Hessian.
    pub(super) fn covariances(
        &self,
        points: MatRef<f64>,
        assumed: Assumptions,
    ) -> (Mat<f64>, Row<f64>) {
        let mut squares = &self.to_variables * points;
        faer::zip!(&mut squares).for_each(|faer::unzip!(x)| *x *= *x);
        let mut covariances = &self.weighted * points;
        faer::zip!(&mut covariances, &(&self.squares * squares)).for_each(
            |faer::unzip!(product, squares)| *product = assumed.covariance(*product, *squares),
        );
        let previous =
            |k: usize| points.col(k).iter().zip(&self.curvatures).map(|(z, h)| h * z * z).sum();
        (covariances, Row::from_fn(points.ncols(), previous))
    }

    /// The variance of the prediction at a point.
    pub(super) fn variance(
        &self,
        point: &Col<f64>,
        regression: &Regression,
        assumed: Assumptions,
    ) -> f64 {
        let (covariances, previous) = self.covariances(point.as_mat(), assumed);
        let (mut covariances, previous) =
            (covariances.col(0) + &self.weighted * point, previous[0]);
        covariances.iter_mut().for_each(|covariance| *covariance += 1.0);
        let distance = point.iter().zip(self.weights.iter()).map(|(z, w)| w * z * z).sum();
        let squares = (&self.to_variables * point).iter().map(|x| x.powi(4)).sum();
        let own = 1.0 + distance + assumed.covariance(distance, squares) + assumed.error(distance);
        let terms = Col::from_iter(point.iter().copied().chain([previous, 1.0]));
        regression.variance(own, covariances, terms)
    }
}

impl Regression {
    fn explain(&self, gaps: &[f64], warping: Warping) -> Explanation {
        let mut log_slopes = 0.0;
        let values = Col::from_fn(gaps.len(), |i| {
            let (value, log_slope) = warping.apply(gaps[i]);
            log_slopes += log_slope;
            value
        });
        let (coefficients, residuals) = self.solve(values.as_mat().to_owned());
        let misfit =
            residuals.norm_l2().max(f64::MIN_POSITIVE).ln() - log_slopes / gaps.len() as f64;
        let penalty = if warping == Warping::IDENTITY { 0.0 } else { WARPING_PENALTY };
        let deviance = self.deviance(misfit + penalty / 2.0);
        Explanation { values, coefficients, residuals, deviance }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    #[test]
    fn a_quadratic_is_recovered_once_the_assumptions_have_adapted() {
        let mut rng = Key::new(0).rng();
        let root = Mat::from_fn(4, 4, |_, _| rng.normal());
        let (hessian, gradient) = (&root * root.transpose(), Col::from_fn(4, |_| rng.normal()));
        let points = Mat::from_fn(30, 4, |_, _| rng.normal());
        let values = Vec::from_iter(
            points.row_iter().map(|z| z * &gradient + z * &hessian * z.transpose() / 2.0),
        );
        let lowest = values.iter().copied().fold(f64::INFINITY, f64::min);
        let gaps = Vec::from_iter(values.iter().map(|value| value - lowest));
        let design = Design::new(points.clone(), &[1.0; 4], Mat::identity(4, 4));
        let mut assumed = Assumptions::default();
        let model =
            (0..40).filter_map(|_| design.fit(&gaps, &mut assumed, &mut rng)).last().unwrap();
        assert!((model.hessian - hessian).norm_max() < 1e-4);
        assert!((model.gradient - gradient).norm_max() < 1e-4);
    }
}
