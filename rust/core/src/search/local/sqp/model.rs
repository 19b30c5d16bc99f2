//! The models of one round: of the objective or each of its residuals, and of each constraint.

use faer::linalg::solvers::Solve;
use faer::{Col, ColRef, Mat, Side};

use super::Sqp;
use super::merit::Trial;
use crate::evaluation::Details;
use crate::numeric::matrix::{add_scaled, dot};
use crate::numeric::random::Rng;
use crate::space::NormalizedCoordinates;
use crate::surrogates::{Design, OutputModels};

/// A fit takes this many trials for each term of a full quadratic, and a few more. To keep it fast
/// it takes no more than the third number, or so many for each variable if that is more.
const TRIALS_A_TERM: f64 = 0.92;
const SPARE_TRIALS: usize = 4;
const MAX_TRIALS: usize = 48;
const TRIALS_A_VARIABLE: f64 = 2.5;
/// Trials further than this in squared local distance would overflow the fit.
const MAX_DISTANCE: f64 = 1e30;
/// A fit tries this many other assumptions, and so many after a poor step.
const VARIATIONS: usize = 1;
const POOR_VARIATIONS: usize = 2;
/// Residuals are compressed if there are more than this many for each trial.
const RESIDUALS_A_TRIAL: usize = 3;
/// A constraint matters to the choice of assumptions within about this many radii.
const NEAR: f64 = 1.1;
/// A gradient below this share of its constraint's value is rounding.
const ROUNDING: f64 = 1e-13;
/// The residuals' own curvature counts as far as they remain after a step with this damping, as a
/// share of the gradient.
const RESIDUAL_DAMPING: f64 = 0.1;
/// The Hessian gains this multiple of its own size across each active boundary, if it is not convex.
const STIFFENING: f64 = 1.5;
/// A constraint's ceiling is this many times its size and its slope when it is first modelled.
const CEILING: f64 = 1.5;
/// A point keeps this share of its coordinates' size away from an inequality's boundary.
const CLEARANCE: f64 = 1e-14;

/// One constraint that has a model.
#[derive(Clone, Copy)]
pub struct Constraint {
    /// Its place among the trials' constraints, and its value at the centre.
    pub index: usize,
    pub value: f64,
    pub is_equality: bool,
}

/// Everything public is in the local coordinates that diagonalize the Hessian.
pub struct Model {
    /// It has one output or, if there are `residuals` at the centre, one for each.
    objective: Option<OutputModels>,
    residuals: Option<Col<f64>>,
    limits: Option<OutputModels>,
    /// The map to the coordinates that those were fitted in.
    basis: Mat<f64>,
    pub constraints: Vec<Constraint>,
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
    /// What each constraint gains beyond its linear part, and what the loss's gradient gains from
    /// the same of the residuals.
    pub bends: Col<f64>,
    pub gradient: Col<f64>,
}

/// The trials to fit, in order: first some that span the space, and then the nearest.
fn choose(local: &Mat<f64>, mut rows: Vec<usize>, most: usize) -> Vec<usize> {
    let distances = Vec::from_iter(local.col_iter().map(|offset| offset.squared_norm_l2()));
    rows.retain(|&k| distances[k] < MAX_DISTANCE);
    rows.sort_unstable_by(|&a, &b| distances[a].total_cmp(&distances[b]));
    if rows.len() > most {
        let mut rests = Vec::from_iter(rows.iter().map(|&k| local.col_as_slice(k).to_vec()));
        for place in 1..=local.nrows() {
            // A gradient's error grows with a point's squared distance, and falls with its reach.
            let worth = |k: usize| dot(&rests[k], &rests[k]) / (1.0 + distances[rows[k]]).powi(2);
            let Some(best) = (place..rows.len()).max_by_key(|&k| worth(k).to_bits()) else { break };
            rows[place..=best].rotate_right(1);
            rests[place..=best].rotate_right(1);
            let (chosen, others) = rests.split_at_mut(place + 1);
            let (pivot, length) = (&chosen[place], dot(&chosen[place], &chosen[place]).max(1e-300));
            others.iter_mut().for_each(|rest| {
                let along = dot(rest, pivot) / length;
                add_scaled(rest, -along, pivot);
            });
        }
    }
    rows
}

/// Whether a constraint is constant on the side of its boundary where it has `value`.
fn is_flat(value: f64, values: impl Iterator<Item = f64>, dimension: usize) -> bool {
    let (mut equal, mut across) = (0, Vec::new());
    for other in values {
        match other == value {
            true => equal += 1,
            false if (other <= 0.0) == (value <= 0.0) => return false,
            false => across.push(other),
        }
    }
    // A probe changes one variable, so a few values may be equal by chance.
    equal > dimension || equal > 1 && across.len() > 1 && across.iter().all(|it| *it == across[0])
}

/// A matrix with no more columns than rows, whose rows have the same inner products.
fn compressed(columns: &Mat<f64>) -> Option<Mat<f64>> {
    let mut products = columns.transpose() * columns;
    (0..products.nrows())
        .for_each(|k| products[(k, k)] = (1.0 + 1e-13) * products[(k, k)] + 1e-300);
    Some(products.llt(Side::Lower).ok()?.L().to_owned())
}

impl Sqp {
    /// The trials' offsets from the centre in local coordinates, one a column.
    pub(super) fn localized(&self, trials: &[Trial]) -> Mat<f64> {
        let offset = |i: usize, k: usize| trials[k].position[i] - self.centre.position[i];
        let mut local = Mat::from_fn(self.region.variables, trials.len(), offset);
        self.region.localize(&mut local);
        local
    }

    fn most_trials(&self) -> usize {
        let n = self.region.dimension;
        let full = (TRIALS_A_TERM * ((n + 1) * (n + 2) / 2) as f64) as usize + SPARE_TRIALS;
        full.min(MAX_TRIALS).max((TRIALS_A_VARIABLE * n as f64) as usize).max(n + SPARE_TRIALS)
    }

    /// The constraints whose values say how far away their boundary is, unlike a pass or a fail.
    fn smooth_constraints(&self, own: &Details) -> Vec<Constraint> {
        let alike =
            self.trials.iter().filter_map(|it| it.details.as_deref().filter(|it| it.is_like(own)));
        let constraint = |index: usize| {
            let (value, is_equality) = (own.constraint(index), index >= own.inequalities.len());
            let values = alike.clone().map(|details| details.constraint(index));
            let is_flat = is_flat(value, values, self.region.dimension);
            (value.is_finite() && !is_flat).then_some(Constraint { index, value, is_equality })
        };
        (0..own.constraints()).filter_map(constraint).collect()
    }

    /// The changes in the loss, or in the residuals, with those at the centre.
    fn objective_values(
        &self,
        rows: &[usize],
        own: &Details,
    ) -> Option<(Mat<f64>, Option<Col<f64>>)> {
        let (count, centre) = (rows.len(), ColRef::from_slice(&own.residuals));
        if own.residuals.is_empty() {
            let change = |k: usize, _| self.centre.score.value - self.trials[rows[k]].score.value;
            return Some((Mat::from_fn(count, 1, change), None));
        }
        let mut columns = Mat::zeros(centre.nrows(), count + 1);
        columns.col_mut(count).copy_from(centre);
        for (column, &row) in columns.col_iter_mut().zip(rows) {
            let residuals = ColRef::from_slice(&self.trials[row].details.as_ref()?.residuals);
            faer::zip!(column, residuals, centre).for_each(|faer::unzip!(to, a, b)| *to = a - b);
        }
        // The search depends on the residuals only through their inner products.
        let values = match centre.nrows() > RESIDUALS_A_TRIAL * count {
            true => compressed(&columns)?,
            false => columns.transpose().to_owned(),
        };
        Some((values.subrows(0, count).to_owned(), Some(values.row(count).transpose().to_owned())))
    }

    /// Fits the models, weighs the constraints, and turns the region to the Hessian's axes.
    pub(super) fn fit(
        &mut self,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Option<Model> {
        let (own, n, most) =
            (self.centre.details.clone()?, self.region.dimension, self.most_trials());
        let (local, constraints) = (self.localized(&self.trials), self.smooth_constraints(&own));
        let has_value = |trial: &Trial, details: &Details| {
            trial.loss().is_some() && details.residuals.len() == own.residuals.len()
        };
        let has_constraints = |_: &Trial, details: &Details| {
            details.is_like(&own)
                && constraints.iter().all(|it| details.constraint(it.index).is_finite())
        };
        let usable = |test: &dyn Fn(&Trial, &Details) -> bool| {
            let passes = |trial: &Trial| trial.details.as_ref().is_some_and(|it| test(trial, it));
            Vec::from_iter((0..self.trials.len()).filter(|&k| passes(&self.trials[k])))
        };
        let (valued, bounded) = (usable(&has_value), usable(&has_constraints));
        let other = (valued != bounded).then(|| choose(&local, bounded, most));
        let valued = choose(&local, valued, most);
        let bounded = other.as_ref().unwrap_or(&valued);
        let to_variables = self.region.to_variables();
        let design = |rows: &[usize]| {
            let points = Mat::from_fn(rows.len(), n, |k, i| local[(i, rows[k])]);
            Design::new(points, &self.curvatures, to_variables.clone())
        };
        let variations = if self.was_poor { POOR_VARIATIONS } else { VARIATIONS };

        self.merit.weights.resize(own.constraints(), 0.0);
        self.merit.multipliers.resize(own.constraints(), 0.0);
        let (mut objective, mut residuals, mut limits) = (None, None, None);
        if self.centre.loss().is_some() {
            let (rows, values);
            rows = &valued[..most.min(valued.len())];
            (values, residuals) = self.objective_values(rows, &own)?;
            let (design, importance) = (design(rows), Col::ones(values.ncols()));
            self.cost += design.cost();
            let data = (values.as_ref(), importance.as_ref());
            objective =
                Some(OutputModels::fit(design, data, &mut self.assumed[0], variations, rng)?);
        }
        if !constraints.is_empty() {
            let rows = &bounded[..most.min(bounded.len())];
            let change = |k: usize, j: usize| {
                let (details, Constraint { index, value, .. }) =
                    (&self.trials[rows[k]].details, constraints[j]);
                details.as_ref().map_or(0.0, |details| details.constraint(index) - value)
            };
            let values = Mat::from_fn(rows.len(), constraints.len(), change);
            let importance = Col::from_iter(constraints.iter().map(|constraint| {
                let weight = self.merit.weights[constraint.index];
                weight / (1.0 + (weight * constraint.value.min(0.0) / NEAR).powi(2))
            }));
            let (design, data) = (design(rows), (values.as_ref(), importance.as_ref()));
            self.cost += design.cost() + 2e-9 * (n * n * constraints.len()) as f64;
            limits = Some(OutputModels::fit(design, data, &mut self.assumed[1], variations, rng)?);
        }
        if self.trials.len() > 2 * most {
            let is_kept = |k: &usize| {
                [&valued, bounded].iter().any(|rows| rows.iter().take(most + n).any(|row| row == k))
            };
            let kept = (0..self.trials.len()).filter(|k| is_kept(k) || k + n >= self.trials.len());
            self.trials = kept.map(|k| self.trials[k].clone()).collect();
        }
        self.assemble(objective, residuals, (limits, constraints), coordinates)
    }

    fn assemble(
        &mut self,
        objective: Option<OutputModels>,
        residuals: Option<Col<f64>>,
        (limits, constraints): (Option<OutputModels>, Vec<Constraint>),
        coordinates: &NormalizedCoordinates,
    ) -> Option<Model> {
        let n = self.region.dimension;
        let (mut gradient, mut hessian) = match (&objective, &residuals) {
            (None, _) => (Col::zeros(n), Mat::zeros(n, n)),
            (Some(model), None) => {
                (model.gradients().col(0).to_owned(), model.hessian(&Col::ones(1)))
            }
            (Some(model), Some(residuals)) => sum_of_squares(model, residuals),
        };
        if let Some(given) = self.gradient.as_ref().filter(|it| it.iter().all(|x| x.is_finite())) {
            gradient = self.region.slope(given).unwrap_or_else(|| Col::zeros(n));
        }
        let jacobian = limits.as_ref().map_or(Mat::zeros(n, 0), |it| it.gradients().to_owned());
        let merit = &mut self.merit;
        merit.weights.fill(0.0);
        merit.ceilings.resize(merit.weights.len(), f64::INFINITY);
        for (constraint, slope) in
            constraints.iter().zip(jacobian.col_iter().map(|it| it.norm_l2()))
        {
            let is_moot = constraint.is_equality
                && constraint.value.abs() + slope < crate::evaluation::EQUALITY_TOLERANCE * 1e-3;
            let has_slope = slope.is_normal() && slope > ROUNDING * constraint.value.abs();
            if has_slope && !is_moot {
                merit.weights[constraint.index] = slope.recip();
                let ceiling = &mut merit.ceilings[constraint.index];
                *ceiling = if ceiling.is_finite() {
                    *ceiling
                } else {
                    CEILING * (constraint.value.abs() + slope)
                };
            }
        }
        let sizes = self.region.reaches().zip(&self.centre.position).filter(|it| it.0 > 0.0);
        merit.clearance = CLEARANCE * sizes.map(|(reach, x)| x.abs() / reach).fold(1.0, f64::max);
        let multipliers = Col::from_iter(constraints.iter().map(|it| merit.multipliers[it.index]));
        limits.iter().for_each(|limits| hessian += limits.hessian(&multipliers));

        // Only the curvature along the active boundaries matters, and the rest must not distort it.
        let (mut stiffened, mut stiffening) = (hessian.clone(), Col::zeros(n));
        if hessian.llt(Side::Lower).is_err() {
            let stiffness = STIFFENING * hessian.norm_l2();
            let mut stiffen = |normal: Col<f64>, offset: f64| {
                stiffened += &normal * normal.transpose() * stiffness;
                stiffening += normal * (stiffness * offset.clamp(-1.0, 1.0));
            };
            for (j, constraint) in
                constraints.iter().enumerate().filter(|it| multipliers[it.0] != 0.0)
            {
                let weight = merit.weights[constraint.index];
                stiffen(jacobian.col(j) * weight, constraint.value * weight);
            }
            let (normals, axes) = (self.region.to_variables(), coordinates.axes());
            for (i, &x) in self.centre.position.iter().enumerate().take(self.region.variables) {
                if (x - axes[i].lower).min(axes[i].upper - x) < 1e-12 {
                    stiffen(normals.row(i).transpose().to_owned(), 0.0);
                }
            }
        }
        let eigen = stiffened.self_adjoint_eigen(Side::Lower).ok()?;
        let (basis, inverse) = (eigen.U(), eigen.U().transpose());
        self.region.rotate(basis);
        Some(Model {
            objective,
            residuals,
            limits,
            constraints,
            gradient: inverse * gradient,
            jacobian: inverse * jacobian,
            hessian: inverse * hessian * basis,
            curvatures: eigen.S().column_vector().iter().copied().collect(),
            stiffening: inverse * stiffening,
            basis: basis.to_owned(),
        })
    }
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

impl Model {
    pub fn predict(&self, step: &Col<f64>) -> Prediction {
        let (point, mut gradient) = (&self.basis * step, Col::zeros(step.nrows()));
        let loss = match (&self.objective, &self.residuals) {
            (None, _) => 0.0,
            (Some(model), None) => self.gradient.transpose() * step + model.bends(&point)[0],
            (Some(model), Some(residuals)) => {
                let bends = model.bends(&point);
                gradient = self.basis.transpose() * (model.gradients() * &bends) * 2.0;
                let change = model.gradients().transpose() * &point + bends;
                change.transpose() * (residuals * 2.0 + &change)
            }
        };
        let bends = self.limits.as_ref().map_or(Col::zeros(0), |limits| limits.bends(&point));
        Prediction { loss, bends, gradient }
    }

    /// The standard deviation of each constraint's prediction at a step.
    pub fn doubts(&self, step: &Col<f64>) -> Col<f64> {
        let Some(limits) = &self.limits else { return Col::zeros(0) };
        let doubt = limits.doubt(&(&self.basis * step));
        Col::from_fn(self.constraints.len(), |j| doubt * limits.own_scale(j))
    }

    /// The weights by which the objective's outputs change the loss.
    fn sensitivities(&self) -> Col<f64> {
        self.residuals.as_ref().map_or(Col::ones(1), |residuals| residuals * 2.0)
    }

    /// The standard deviation of the loss's noise.
    pub fn noise(&self) -> f64 {
        self.objective.as_ref().map_or(0.0, |it| it.noise() * it.scale(&self.sensitivities()))
    }

    pub fn is_sum_of_squares(&self) -> bool {
        self.residuals.is_some()
    }

    /// The covariance of the gradient of the loss, and that of a weighted sum of the constraints.
    /// Each comes as a matrix that depends on the points alone, and the root of its factor.
    pub fn covariances(&self, sum: &Col<f64>) -> Vec<(Mat<f64>, f64)> {
        let both = [(&self.objective, &self.sensitivities()), (&self.limits, sum)];
        let turned = |model: &OutputModels| {
            self.basis.transpose() * model.gradient_covariance() * &self.basis
        };
        both.into_iter()
            .filter_map(|(model, sum)| model.as_ref().map(|it| (turned(it), it.scale(sum))))
            .collect()
    }

    /// How steep and how curved the residuals are along a local axis.
    pub fn residual_shape(&self, axis: usize) -> Option<(f64, f64)> {
        let model = self.objective.as_ref().filter(|_| self.is_sum_of_squares())?;
        let direction = self.basis.col(axis).to_owned();
        Some((
            (model.gradients().transpose() * &direction).norm_l2(),
            model.bends(&direction).norm_l2(),
        ))
    }
}
