//! The step: the best point of the models within the region.
//!
//! A first move lowers the violation, and a second the Lagrangian without losing that (Byrd and
//! Omojokun). Both are then solved again with each constraint's curvature along the step taken as
//! known, so that the step follows a curved boundary.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use super::merit::Merit;
use super::model::{Model, Prediction};
use crate::numeric::subproblem::Subproblem;

/// The move that lowers the violation takes this share of the radius at most.
const NORMAL_SHARE: f64 = 0.95;
/// A constraint that is further than this many radii inside its boundary is left out.
const MAX_DISTANCE: f64 = 6.0;
/// The step takes a negative curvature as a positive one of this share of its size.
const CONCAVE_SHARE: f64 = 0.072;
/// It keeps this many standard deviations of the models' error inside each inequality, so that
/// it is often feasible. That may cost this share of the change in the loss.
const MARGIN: f64 = 1.9;
const MARGIN_SHARE: f64 = 0.064;
/// The merit's rate is at least these multiples of the multipliers' norm, of the gradient's, and
/// of the loss that the step pays for each unit of violation that it removes.
const MULTIPLIER_RATE: f64 = 1.1;
const GRADIENT_RATE: f64 = 0.11;
const PRICE_RATE: f64 = 2.0;
/// A projection onto curved constraints is linearized this many times.
const PROJECTIONS: usize = 4;
/// It may make a step this many times as long.
const MAX_STRETCH: f64 = 1.5;
/// Rounding an integer may make a step this long.
const MAX_LENGTH: f64 = 3.0;

/// A step, with the change in the loss and the violation that the models predict there.
#[derive(Clone)]
pub struct Step {
    pub offset: Col<f64>,
    loss: f64,
    violation: f64,
}

pub struct Stepper<'a> {
    pub model: &'a Model,
    pub merit: &'a mut Merit,
    problem: Subproblem,
    restoration: Subproblem,
    /// The limits of the half-spaces that always hold, which come first.
    pub walls: Vec<f64>,
    /// Each of the others is one side of a constraint of the model.
    sides: Vec<(usize, f64)>,
    /// The projection onto the directions that leave the first step's active constraints alone.
    pub tangent: Mat<f64>,
}

impl<'a> Stepper<'a> {
    pub fn new(model: &'a Model, merit: &'a mut Merit, mut problem: Subproblem) -> Self {
        let (walls, mut sides) = (problem.limits.clone(), Vec::new());
        for (j, constraint) in model.fits.constraints.iter().enumerate() {
            let weight = merit.weights[constraint.index];
            if weight > 0.0 && (constraint.is_equality || weight * constraint.value > -MAX_DISTANCE)
            {
                for &side in &[1.0, -1.0][..1 + usize::from(constraint.is_equality)] {
                    problem.add(model.jacobian.col(j).iter().map(|entry| side * entry), 0.0);
                    sides.push((j, side));
                }
            }
        }
        problem.curvatures = model.curvatures.iter().map(|&h| h.max(-CONCAVE_SHARE * h)).collect();
        let (restoration, tangent) = (problem.softened(walls.len()), Mat::new());
        Self { model, merit, problem, restoration, walls, sides, tangent }
    }

    /// The half-spaces' limits once each constraint is raised by `shifts`.
    fn limits(&self, shifts: &Col<f64>) -> Vec<f64> {
        let limit = |&(j, side): &(usize, f64)| {
            let constraint = self.model.fits.constraints[j];
            let clearance = if constraint.is_equality { 0.0 } else { self.merit.clearance };
            -side * (constraint.value + shifts[j]) * self.merit.weights[constraint.index]
                - clearance
        };
        self.walls.iter().copied().chain(self.sides.iter().map(limit)).collect()
    }

    /// The violation once each constraint has changed by `changes`.
    fn violation(&self, changes: &Col<f64>) -> f64 {
        let both = self.model.fits.constraints.iter().zip(changes.iter());
        let modelled = both.filter(|(it, _)| self.merit.weights[it.index] > 0.0);
        let distances = modelled
            .map(|(it, change)| self.merit.distance(it.index, it.value + change, it.is_equality));
        distances.map(|distance| distance * distance).sum::<f64>().sqrt()
    }

    /// Both moves, for linear constraints.
    fn solve(&mut self, shifts: &Col<f64>, mut radius: f64) -> Col<f64> {
        let gradient = &self.model.gradient + &self.model.stiffening;
        self.problem.gradient = gradient.iter().copied().collect();
        self.problem.limits = self.limits(shifts);
        if self.problem.limits.iter().any(|&limit| limit < 0.0) {
            self.restoration.limits.clone_from(&self.problem.limits);
            let normal = self.restoration.solve(NORMAL_SHARE * radius);
            self.problem.admit(&normal);
            radius = radius.max(normal.norm_l2() / NORMAL_SHARE.sqrt());
        }
        self.problem.solve(radius)
    }

    /// Estimates the multipliers by least squares, on the constraints that a step has made active.
    fn estimate_multipliers(&mut self, step: &Col<f64>) {
        let (active, normals) = self.problem.active();
        let mut products = normals.transpose() * &normals;
        (0..active.len()).for_each(|k| products[(k, k)] += 1e-10);
        self.merit.multipliers.fill(0.0);
        self.tangent = Mat::identity(step.nrows(), step.nrows());
        let Ok(factor) = products.llt(Side::Lower) else { return };
        let inverse = factor.solve(normals.transpose());
        let forces = &inverse * (&self.model.gradient + &self.model.hessian * step);
        self.tangent -= &normals * inverse;
        for (&k, force) in active.iter().zip(forces.iter()) {
            if let Some(&(j, side)) = k.checked_sub(self.walls.len()).map(|k| &self.sides[k]) {
                let constraint = self.model.fits.constraints[j];
                let force = if constraint.is_equality { -force } else { (-force).max(0.0) };
                self.merit.multipliers[constraint.index] +=
                    side * force * self.merit.weights[constraint.index];
            }
        }
    }

    /// How far inside each inequality a step should stay, if it changes the loss by `change`.
    fn margins(&self, step: &Col<f64>, change: f64) -> Col<f64> {
        let (mut margins, mut cost) = (self.model.doubts(step), 0.0);
        for (margin, constraint) in margins.iter_mut().zip(&self.model.fits.constraints) {
            *margin *= if constraint.is_equality { 0.0 } else { MARGIN };
            cost += *margin * self.merit.multipliers[constraint.index];
        }
        margins * (MARGIN_SHARE * change.abs() / cost).min(1.0)
    }

    /// The step for linear constraints and, if there are any, its correction.
    fn candidates(&mut self, radius: f64) -> Vec<Step> {
        let offset = self.solve(&Col::zeros(self.model.jacobian.ncols()), radius);
        if self.tangent.nrows() == 0 {
            self.estimate_multipliers(&offset);
        }
        let Prediction { loss, bends } = self.model.predict(&offset);
        if self.sides.is_empty() {
            return vec![self.step(offset, loss, &bends)];
        }
        let margins = self.margins(&offset, loss);
        let shifts = bends + &margins;
        let (first, offset) = (self.step(offset, loss, &shifts), self.solve(&shifts, radius));
        let Prediction { loss, bends } = self.model.predict(&offset);
        vec![first, self.step(offset, loss, &(bends + margins))]
    }

    fn step(&self, offset: Col<f64>, loss: f64, shifts: &Col<f64>) -> Step {
        let violation = self.violation(&(self.model.jacobian.transpose() * &offset + shifts));
        Step { offset, loss, violation }
    }

    /// The predicted gain in merit.
    pub fn gain(&self, step: &Step) -> f64 {
        let now = self.violation(&Col::zeros(self.model.fits.constraints.len()));
        let gain = self.merit.rate * (now - step.violation) - step.loss;
        if step.offset.norm_l2() <= MAX_LENGTH && !gain.is_nan() { gain } else { f64::NEG_INFINITY }
    }

    fn best(&self, steps: Vec<Step>) -> Option<Step> {
        steps.into_iter().max_by(|a, b| self.gain(a).total_cmp(&self.gain(b)))
    }

    /// The first step of a round, which also sets the merit's multipliers and its rate.
    pub fn first(&mut self) -> Option<Step> {
        let steps = self.candidates(1.0);
        let Merit { multipliers, weights, .. } = &*self.merit;
        let forces = multipliers.iter().zip(weights).filter(|it| *it.1 > 0.0).map(|(a, b)| a / b);
        let (force, slope) = (Col::from_iter(forces).norm_l2(), self.model.gradient.norm_l2());
        let now = self.violation(&Col::zeros(self.model.fits.constraints.len()));
        let least = steps.iter().min_by(|a, b| a.violation.total_cmp(&b.violation))?;
        let removed = Some(now - least.violation).filter(|&removed| removed > 0.01 * now.min(1.0));
        let price = removed.map_or(0.0, |removed| least.loss / removed);
        let rate = (MULTIPLIER_RATE * force).max(GRADIENT_RATE * slope).max(PRICE_RATE * price);
        self.merit.rate = if rate.is_normal() { rate } else { 1.0 };
        self.merit.variation = slope + self.model.hessian.norm_l2() + rate;
        self.best(steps)
    }

    pub fn within(&mut self, radius: f64) -> Option<Step> {
        let steps = self.candidates(radius);
        self.best(steps)
    }

    fn only_walls(&self) -> Subproblem {
        let mut problem = self.problem.first(self.walls.len());
        problem.limits.clone_from(&self.walls);
        problem
    }

    /// The point within the walls that is nearest to `target`.
    pub fn confine(&self, target: &Col<f64>) -> Col<f64> {
        self.only_walls().project(target)
    }

    /// The same within the constraints too, once each is raised by `errors`, by Newton's method.
    pub fn project(&self, target: &Col<f64>, errors: &Col<f64>) -> Col<f64> {
        let (mut point, errors) = (target.clone(), errors + self.margins(target, f64::INFINITY));
        for _ in 0..PROJECTIONS {
            let (changes, gradients) = self.model.constraints_at(&point);
            let mut problem = self.only_walls();
            for &(j, side) in &self.sides {
                let value = self.model.fits.constraints[j].value + changes[j] + errors[j];
                let limit = gradients.col(j).transpose() * &point - value;
                problem.add(gradients.col(j).iter().map(|slope| side * slope), side * limit);
            }
            point = problem.project(&point);
        }
        // Far from the centre, the models are not to be trusted.
        &point * (MAX_STRETCH * target.norm_l2() / point.norm_l2()).min(1.0)
    }
}
