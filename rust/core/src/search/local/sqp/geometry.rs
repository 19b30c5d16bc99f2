//! The points that keep the models well determined, and the shape of the region.

use faer::{Col, Mat};

use super::Sqp;
use super::model::Model;
use super::step::Stepper;
use crate::numeric::random::{Draw, Rng};
use crate::search::local::region::random_direction;
use crate::space::NormalizedCoordinates;

/// The lengths of the first probes, and of later points that improve the models.
const PROBE: f64 = 0.053;
const GEOMETRY_STEP: f64 = 0.71;
/// An offset that is cut to less than this share of its length is tried on the other side too.
const CUT_SHORT: f64 = 0.9;
/// Each round moves the region's shape this share of the way, in logarithms, to one in which the
/// outputs bend equally along all axes. There is a rate for a loss, and one for residuals.
const SHAPE_RATE: f64 = 0.12;
const RESIDUAL_SHAPE_RATE: f64 = 0.44;
/// A curvature counts as at least this share of the largest, and this share of the gradient.
const CURVATURE_FLOOR: f64 = 0.00026;
const GRADIENT_FLOOR: f64 = 0.08;
/// The residuals' bend counts as at least these shares of their slope, and of their mean slope.
const SLOPE_FLOOR: f64 = 0.087;
const MEAN_SLOPE_FLOOR: f64 = 0.032;

/// The direction of the largest variance, roughly, which is then taken out of the covariance.
fn least_known(covariance: &mut Mat<f64>, rng: &mut Rng) -> Col<f64> {
    let mut direction = random_direction(covariance.nrows(), rng);
    for _ in 0..2 {
        let image = &*covariance * &direction;
        if image.norm_l2().is_normal() {
            direction = &image / image.norm_l2();
        }
    }
    let image = &*covariance * &direction;
    let variance = direction.transpose() * &image;
    if variance.is_normal() {
        *covariance -= &image * (image.transpose() / variance);
    }
    direction
}

/// Of the places that `allow` gives on both sides of `base`, the one further along `offset`.
fn either_side(
    base: &Col<f64>,
    offset: &Col<f64>,
    mut allow: impl FnMut(&Col<f64>) -> Col<f64>,
) -> Col<f64> {
    let reach =
        |point: &Col<f64>| ((point - base).transpose() * offset).abs() / offset.squared_norm_l2();
    let first = allow(&(base + offset));
    if reach(&first) > CUT_SHORT {
        return first;
    }
    let second = allow(&(base - offset));
    if reach(&second) > reach(&first) { second } else { first }
}

impl Sqp {
    /// The length at which a direction changes some integer, if it is mostly along integers.
    fn length_along(
        &self,
        direction: &Col<f64>,
        usual: f64,
        coordinates: &NormalizedCoordinates,
    ) -> f64 {
        let offset = self.region.offset(direction);
        let is_along = |&(i, reach): &(usize, f64)| offset[i].abs() > 0.5 * reach;
        let integers = self.free_integers(coordinates).into_iter().filter(is_along);
        integers
            .map(|(i, _)| 0.6 / (offset[i] * coordinates.axes()[i].unit).abs())
            .fold(usual, f64::max)
    }

    /// Adds a point along each axis of the region.
    pub(super) fn probe(&mut self, coordinates: &NormalizedCoordinates, rng: &mut Rng) {
        let (n, mut walls) = (self.region.dimension, self.walls(coordinates));
        for axis in 0..n {
            let side = [-1.0, 1.0][rng.below(2)];
            let direction = Col::from_fn(n, |i| side * f64::from(i == axis));
            let offset = &direction * self.length_along(&direction, PROBE, coordinates);
            self.push(&either_side(&Col::zeros(n), &offset, |it| walls.project(it)), coordinates);
        }
    }

    /// Fills the round up to `count` with points around `base`, along the least known directions.
    pub(super) fn scatter(
        &mut self,
        count: usize,
        (base, mut covariance): (Col<f64>, Mat<f64>),
        stepper: &Stepper,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) {
        let errors = Col::zeros(stepper.model.fits.constraints.len());
        while self.round.len() < count {
            let mut direction = least_known(&mut covariance, rng);
            if stepper.model.gradient.transpose() * &direction > 0.0
                && self.round.len() < base.nrows()
            {
                direction = -direction;
            }
            let offset = &direction * self.length_along(&direction, GEOMETRY_STEP, coordinates);
            let point = either_side(&base, &offset, |target| match self.keeps_feasible {
                true => stepper.project(target, &errors),
                false => stepper.confine(target),
            });
            self.push(&point, coordinates);
        }
    }

    /// Lengthens the local axes along which the outputs are straight, and shortens the others.
    pub(super) fn reshape(&mut self, model: &Model, coordinates: &NormalizedCoordinates) {
        let n = self.region.dimension;
        let (bends, rate): (Vec<f64>, _) = if let Some(shapes) = model.residual_shapes() {
            let floor = MEAN_SLOPE_FLOOR * shapes.iter().map(|it| it.0).sum::<f64>() / n as f64;
            self.curvatures = shapes.iter().map(|it| it.1).collect();
            (
                shapes.iter().map(|(slope, bend)| bend + SLOPE_FLOOR * slope + floor).collect(),
                RESIDUAL_SHAPE_RATE,
            )
        } else {
            self.curvatures = model.hessian.diagonal().column_vector().iter().copied().collect();
            let floor = CURVATURE_FLOOR * model.hessian.norm_max()
                + GRADIENT_FLOOR * model.gradient.norm_l2();
            (self.curvatures.iter().map(|h| h.abs() + floor).collect(), SHAPE_RATE)
        };
        let logs = Col::from_fn(n, |axis| bends[axis].clamp(f64::MIN_POSITIVE, f64::MAX).ln());
        for axis in 0..n {
            let factor = (rate * (logs.sum() / n as f64 - logs[axis])).exp();
            let factor =
                self.region.stretch(axis, factor, &self.centre.position, coordinates.axes());
            self.curvatures[axis] *= factor * factor;
        }
    }
}
