//! The quadratic program of one round, from the models of the outputs, and their predictions.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use super::Sqp;
use crate::space::NormalizedCoordinates;
use crate::surrogates::OutputModels;

/// The residuals' own curvature counts as far as they remain after a step with this damping, as a
/// share of the gradient.
const RESIDUAL_DAMPING: f64 = 0.088;
/// A Hessian that is not convex gains this multiple of its own size across each active boundary.
const STIFFENING: f64 = 1.5;
/// The step of a finite difference on the models.
const DIFFERENCE: f64 = 1e-5;
/// A position this close to a bound is on it.
const ON_BOUND: f64 = 1e-12;

/// One constraint that has a model.
#[derive(Clone, Copy)]
pub struct Constraint {
    /// Its place among the trials' constraints, and its value at the centre.
    pub index: usize,
    pub value: f64,
    pub is_equality: bool,
}

#[derive(Default)]
pub struct Fits {
    /// It has one output or, if there are `residuals` at the centre, one for each. It is missing
    /// while the centre has no value.
    pub objective: Option<OutputModels>,
    pub residuals: Option<Col<f64>>,
    /// It has an output for each of `constraints`.
    pub limits: Option<OutputModels>,
    pub constraints: Vec<Constraint>,
}

/// All but the fits is in the local coordinates that diagonalize the stiffened Hessian.
pub struct Model {
    pub fits: Fits,
    /// The map to the coordinates of the fits.
    basis: Mat<f64>,
    /// The gradient of the loss, and a column with that of each constraint.
    pub gradient: Col<f64>,
    pub jacobian: Mat<f64>,
    /// The Hessian of the Lagrangian.
    pub hessian: Mat<f64>,
    /// The eigenvalues of that once it is stiffened, and the gradient of the stiffening.
    pub curvatures: Vec<f64>,
    pub stiffening: Col<f64>,
}

/// What the models say of a step.
pub struct Prediction {
    /// The change in the loss.
    pub loss: f64,
    /// What each constraint gains beyond its linear part.
    pub bends: Col<f64>,
}

/// Its gradient and Hessian. The Hessian is Gauss and Newton's where the residuals can vanish, and
/// Newton's where they cannot.
fn sum_of_squares(model: &OutputModels, residuals: &Col<f64>) -> (Col<f64>, Mat<f64>) {
    let jacobian = model.gradients();
    let (gradient, products) = (jacobian * residuals, jacobian * jacobian.transpose());
    let (mut damped, damping) = (products.clone(), RESIDUAL_DAMPING * gradient.norm_l2());
    (0..damped.nrows()).for_each(|i| damped[(i, i)] += damping);
    let step = damped.llt(Side::Lower).map_or(Col::zeros(damped.nrows()), |it| it.solve(&gradient));
    let remaining = residuals - jacobian.transpose() * step;
    (gradient * 2.0, (products + model.hessian(&remaining)) * 2.0)
}

impl Sqp {
    /// Weighs the constraints, and turns the region to the axes of the Hessian.
    pub(super) fn model(
        &mut self,
        fits: Fits,
        coordinates: &NormalizedCoordinates,
    ) -> Option<Model> {
        let n = self.region.dimension;
        let (mut gradient, mut hessian) = match (&fits.objective, &fits.residuals) {
            (None, _) => (Col::zeros(n), Mat::zeros(n, n)),
            (Some(loss), None) => (loss.gradients().col(0).to_owned(), loss.hessian(&Col::ones(1))),
            (Some(models), Some(residuals)) => sum_of_squares(models, residuals),
        };
        if let Some(given) = self.gradient.as_ref().filter(|it| it.iter().all(|x| x.is_finite())) {
            gradient = self.region.slope(given).unwrap_or_else(|| Col::zeros(n));
        }
        let jacobian =
            fits.limits.as_ref().map_or(Mat::zeros(n, 0), |it| it.gradients().to_owned());
        let sizes = self.region.reaches().zip(&self.centre.position).filter(|it| it.0 > 0.0);
        let remoteness = sizes.map(|(reach, x)| x.abs() / reach).fold(1.0, f64::max);
        let slopes = fits.constraints.iter().zip(jacobian.col_iter().map(|it| it.norm_l2()));
        self.merit.weigh(self.centre.details.as_ref()?.constraints(), slopes, remoteness);
        let multipliers = fits.constraints.iter().map(|it| self.merit.multipliers[it.index]);
        fits.limits
            .iter()
            .for_each(|it| hessian += it.hessian(&Col::from_iter(multipliers.clone())));

        // Only the curvature along the active boundaries matters, and the rest must not distort it.
        let (mut stiffened, mut stiffening) = (hessian.clone(), Col::zeros(n));
        let boundaries = self.boundaries(&fits.constraints, &jacobian, coordinates);
        if boundaries.ncols() > 0 && hessian.llt(Side::Lower).is_err() {
            let (normals, offsets) = (boundaries.subrows(0, n), boundaries.row(n).transpose());
            let stiffness = STIFFENING * hessian.norm_l2();
            stiffened += normals * normals.transpose() * stiffness;
            stiffening = normals * offsets * stiffness;
        }
        let eigen = stiffened.self_adjoint_eigen(Side::Lower).ok()?;
        let (basis, inverse) = (eigen.U(), eigen.U().transpose());
        self.region.rotate(basis);
        Some(Model {
            fits,
            basis: basis.to_owned(),
            gradient: inverse * gradient,
            jacobian: inverse * jacobian,
            hessian: inverse * hessian * basis,
            curvatures: eigen.S().column_vector().iter().copied().collect(),
            stiffening: inverse * stiffening,
        })
    }

    /// A column for each active constraint or bound: its normal, and how far outside the centre is.
    fn boundaries(
        &self,
        constraints: &[Constraint],
        jacobian: &Mat<f64>,
        coordinates: &NormalizedCoordinates,
    ) -> Mat<f64> {
        let (n, mut entries) = (self.region.dimension, Vec::new());
        for (constraint, gradient) in constraints.iter().zip(jacobian.col_iter()) {
            if self.merit.multipliers[constraint.index] != 0.0 {
                let weight = self.merit.weights[constraint.index];
                entries.extend(gradient.iter().map(|slope| slope * weight));
                entries.push((constraint.value * weight).clamp(-1.0, 1.0));
            }
        }
        let variables = self.centre.position.iter().zip(coordinates.axes());
        for (normal, (x, axis)) in self.region.to_variables().row_iter().zip(variables) {
            if (x - axis.lower).min(axis.upper - x) < ON_BOUND {
                entries.extend(normal.iter().chain(&[0.0]));
            }
        }
        faer::MatRef::from_column_major_slice(&entries, n + 1, entries.len() / (n + 1)).to_owned()
    }
}

impl Model {
    pub fn predict(&self, step: &Col<f64>) -> Prediction {
        let point = &self.basis * step;
        let bends = |models: &OutputModels| models.bends(point.as_mat()).col(0).to_owned();
        let loss = match (&self.fits.objective, &self.fits.residuals) {
            (None, _) => 0.0,
            (Some(loss), None) => self.gradient.transpose() * step + bends(loss)[0],
            (Some(models), Some(residuals)) => {
                let change = models.gradients().transpose() * &point + bends(models);
                change.iter().zip(residuals.iter()).map(|(by, own)| by * (2.0 * own + by)).sum()
            }
        };
        Prediction { loss, bends: self.fits.limits.as_ref().map_or(Col::zeros(0), bends) }
    }

    /// The change in each constraint at a step, and a column with its gradient there.
    pub fn constraints_at(&self, step: &Col<f64>) -> (Col<f64>, Mat<f64>) {
        let (n, linear) = (step.nrows(), self.jacobian.transpose() * step);
        let Some(limits) = &self.fits.limits else { return (linear, self.jacobian.clone()) };
        let points = Mat::from_fn(n, n + 1, |i, k| step[i] + DIFFERENCE * f64::from(i == k));
        let bends = limits.bends((&self.basis * points).as_ref());
        let slope = |i: usize, j: usize| {
            self.jacobian[(i, j)] + (bends[(j, i)] - bends[(j, n)]) / DIFFERENCE
        };
        (linear + bends.col(n), Mat::from_fn(n, self.jacobian.ncols(), slope))
    }

    /// The standard deviation of each constraint's prediction at a step.
    pub fn doubts(&self, step: &Col<f64>) -> Col<f64> {
        let Some(limits) = &self.fits.limits else { return Col::zeros(0) };
        let doubt = limits.smoother.doubt(&(&self.basis * step));
        Col::from_fn(self.fits.constraints.len(), |j| doubt * limits.scale(j))
    }

    /// The standard deviation of the loss's noise.
    pub fn noise(&self) -> f64 {
        let Fits { objective, residuals, .. } = &self.fits;
        let sensitivities = residuals.as_ref().map_or(Col::ones(1), |residuals| residuals * 2.0);
        objective.as_ref().map_or(0.0, |objective| objective.noise(&sensitivities))
    }

    /// How poorly the points determine the gradients. The objective has the fewer points.
    pub fn gradient_covariance(&self) -> Mat<f64> {
        let Some(models) = self.fits.objective.as_ref().or(self.fits.limits.as_ref()) else {
            return Mat::zeros(self.basis.nrows(), self.basis.nrows());
        };
        self.basis.transpose() * models.smoother.gradient_covariance() * &self.basis
    }

    /// How steep and how bent any residuals are along each local axis.
    pub fn residual_shapes(&self) -> Option<Vec<(f64, f64)>> {
        let models = self.fits.objective.as_ref().filter(|_| self.fits.residuals.is_some())?;
        let (slopes, bends) =
            (models.gradients().transpose() * &self.basis, models.bends(self.basis.as_ref()));
        Some(
            slopes
                .col_iter()
                .zip(bends.col_iter())
                .map(|(a, b)| (a.norm_l2(), b.norm_l2()))
                .collect(),
        )
    }
}
