//! What a round evaluates: a step, points that improve the models, or repairs. It also shapes the
//! region.

use faer::{Col, Mat};

use super::model::Model;
use super::step::{Step, Stepper};
use super::{Forecast, Sqp};
use crate::numeric::random::{Draw, Rng};
use crate::numeric::subproblem::Subproblem;
use crate::search::local::region::random_direction;
use crate::space::NormalizedCoordinates;

/// The lengths of the first probes, and of later points that improve the models.
const PROBE: f64 = 0.056;
const GEOMETRY_STEP: f64 = 0.32;
/// After a poor step, or in place of a shorter one than this, the models are improved if their
/// doubt exceeds this share of the predicted gain. After any other step it takes the last share.
const SHORT_STEP: f64 = 0.058;
const MAX_DOUBT: f64 = 9.7;
const MAX_USUAL_DOUBT: f64 = 63.0;
/// The doubt is that along the step, and over this length along the active boundaries.
const DOUBT_LENGTH: f64 = 0.029;
/// A step that promises this share of a sum of squares is always tried.
const PROMISING: f64 = 0.28;
/// A relative variance above this means that no trial has measured the slope.
const UNMEASURED: f64 = 1e7;
/// A round that improves the models has a point for this many variables, as a fit takes long.
const VARIABLES_A_POINT: usize = 8;
/// Between two steps, there is at most this share of a point for each variable.
const MAX_GEOMETRY: f64 = 0.6;
/// A gain below this share of the loss is rounding, and so is a region that needs this clearance.
const ROUNDING: f64 = 1e-14;
const MAX_CLEARANCE: f64 = 0.3;
/// A step with no predicted gain is tried again within each of these radii.
const SMALLER_RADII: [f64; 2] = [0.4, 0.15];
/// A repair aims inside an inequality by this share of its violation.
const OVERSHOOT: f64 = 0.2;
/// A wall stands this share of the way to each failed trial that lies within this distance.
const FAILURE_SHARE: f64 = 0.5;
const FAILURE_RANGE: f64 = 4.0;
/// Each round moves the region's shape this share of the way, in logarithms, to one in which the
/// outputs bend equally along all axes. There is a rate for a loss, and one for residuals.
const SHAPE_RATE: f64 = 0.064;
const RESIDUAL_SHAPE_RATE: f64 = 0.18;
/// A curvature counts as at least this share of the largest, and this share of the gradient.
const CURVATURE_FLOOR: f64 = 0.0012;
const GRADIENT_FLOOR: f64 = 0.16;
/// The residuals' bend counts as at least these shares of their slope, and of their mean slope.
const SLOPE_FLOOR: f64 = 0.064;
const MEAN_SLOPE_FLOOR: f64 = 0.0088;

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

fn trace(matrix: &Mat<f64>) -> f64 {
    matrix.diagonal().column_vector().sum().max(0.0)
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
    if reach(&first) > 0.9 {
        return first;
    }
    let second = allow(&(base - offset));
    if reach(&second) > reach(&first) { second } else { first }
}

impl Sqp {
    /// The half-spaces that a point has to lie in. The first are two for each free integer.
    fn walls(&self, coordinates: &NormalizedCoordinates) -> Subproblem {
        let mut walls = Subproblem::new(self.region.dimension);
        for (i, _) in self.free_integers(coordinates) {
            let (axis, x) = (&coordinates.axes()[i], self.centre.position[i]);
            self.region.confine(
                i,
                [axis.snap(axis.upper) - x, x - axis.snap(axis.lower)],
                &mut walls,
            );
        }
        self.region.add_walls(&self.centre.position, coordinates, &mut walls);
        let own = self.merit.of(&self.centre).violation;
        let has_failed =
            |trial: &&_| self.merit.of(trial).violation > own && !self.merit.can_repair(trial);
        let failures = Vec::from_iter(self.trials.iter().filter(has_failed).cloned());
        if !failures.is_empty() {
            for offset in
                self.localized(&failures).col_iter().filter(|it| it.norm_l2() < FAILURE_RANGE)
            {
                walls.add(offset.iter().copied(), FAILURE_SHARE * offset.squared_norm_l2());
            }
        }
        walls
    }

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

    /// Fills the round, or leaves it empty if the models see no gain. `None` ends the search.
    pub(super) fn fill_round(
        &mut self,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Option<()> {
        let model = self.fit(coordinates, rng).filter(|_| self.merit.clearance < MAX_CLEARANCE)?;
        let (walls, mut merit) = (self.walls(coordinates), std::mem::take(&mut self.merit));
        let mut stepper = Stepper::new(&model, &mut merit, walls);
        let outcome = match self.lacking.is_empty() {
            true => self.advance(&mut stepper, coordinates, rng),
            false => self.repair(&mut stepper, coordinates),
        };
        self.merit = merit;
        self.reshape(&model, coordinates);
        outcome
    }

    /// Moves each trial that lacks a value into the constraints, whose values there are now known.
    fn repair(&mut self, stepper: &mut Stepper, coordinates: &NormalizedCoordinates) -> Option<()> {
        let (model, lacking) = (stepper.model, std::mem::take(&mut self.lacking));
        for (trial, offset) in lacking.iter().zip(self.localized(&lacking).col_iter()) {
            let (offset, own) = (offset.to_owned(), self.centre.details.as_ref()?);
            let details = trial.details.as_ref().filter(|details| details.is_like(own))?;
            let changes = model.jacobian.transpose() * &offset + model.predict(&offset).bends;
            let errors =
                Col::from_iter(model.constraints.iter().zip(changes.iter()).map(|(it, change)| {
                    let value = details.constraint(it.index);
                    value - it.value - change
                        + if it.is_equality { 0.0 } else { OVERSHOOT * value.max(0.0) }
                }));
            self.push(&stepper.project(&offset, &errors), coordinates);
        }
        Some(())
    }

    /// Rounds the integers one at a time, each to the side where the rest of the step does better.
    fn whole_step(
        &self,
        mut step: Step,
        stepper: &mut Stepper,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Option<Step> {
        let mut integers = Vec::from_iter(self.free_integers(coordinates).into_iter().enumerate());
        rand::seq::SliceRandom::shuffle(&mut integers[..], rng);
        let walls = stepper.walls.clone();
        for (place, (i, reach)) in integers {
            let unit = coordinates.axes()[i].unit;
            let moved = self.region.offset(&step.offset)[i] * unit;
            let hold = |stepper: &mut Stepper, by: f64| {
                stepper.walls[2 * place..][..2]
                    .copy_from_slice(&[by / unit / reach, -by / unit / reach]);
            };
            let mut chosen = moved.round();
            if (moved - chosen).abs() > 1e-6 {
                let [down, up] = [moved.floor(), moved.ceil()].map(|by| {
                    hold(stepper, by);
                    stepper.within(1.0).map(|step| (by, step))
                });
                let (down, up) = (down?, up?);
                (chosen, step) =
                    if stepper.gain(&up.1) > stepper.gain(&down.1) { up } else { down };
            }
            hold(stepper, chosen);
        }
        stepper.walls = walls;
        Some(step)
    }

    fn advance(
        &mut self,
        stepper: &mut Stepper,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Option<()> {
        let (n, model, first) = (self.region.dimension, stepper.model, stepper.first()?);
        let mut step = self.whole_step(first, stepper, coordinates, rng)?;
        for radius in
            SMALLER_RADII.into_iter().filter(|_| self.free_integers(coordinates).is_empty())
        {
            if stepper.gain(&step) <= 0.0 && step.offset.norm_l2() > radius {
                step = stepper.within(radius)?;
            }
        }
        let (gain, length, loss) = (stepper.gain(&step), step.offset.norm_l2(), self.centre.loss());
        let size = loss.filter(|_| self.centre.score.is_valid()).map_or(0.0, f64::abs);
        let is_null = gain <= ROUNDING * size || length < stepper.merit.clearance / 10.0;

        let (mut covariance, doubt) = self.doubt(stepper, &step.offset);
        let is_promising = model.is_sum_of_squares() && gain > PROMISING * loss.unwrap_or(0.0);
        let limit = match self.was_poor || length < SHORT_STEP && !is_promising {
            true => MAX_DOUBT,
            false => MAX_USUAL_DOUBT,
        };
        let since_step = self.counts.since_step as f64 / n as f64;
        let is_geometry = trace(&covariance) > UNMEASURED && since_step < 2.0
            || doubt > limit * gain.max(ROUNDING * size) && since_step < MAX_GEOMETRY;
        let mut base = Col::zeros(n);
        let count = self.width.max(if is_geometry { n / VARIABLES_A_POINT } else { 0 });
        if !is_null && (!is_geometry || self.width > 1) {
            self.push(&step.offset, coordinates);
            self.forecast = Some(Forecast { gain, length, noise: model.noise() });
            (self.counts.since_step, self.counts.null_steps) = (0, 0);
            base = if self.was_poor { base } else { step.offset };
        } else if is_geometry {
            self.counts.since_step += count;
        } else {
            return Some(());
        }
        let errors = Col::zeros(model.constraints.len());
        while self.round.len() < count {
            let mut direction = least_known(&mut covariance, rng);
            if model.gradient.transpose() * &direction > 0.0 && self.round.len() < n {
                direction = -direction;
            }
            let offset = &direction * self.length_along(&direction, GEOMETRY_STEP, coordinates);
            let point = either_side(&base, &offset, |target| match self.keeps_feasible {
                true => stepper.project(target, &errors),
                false => stepper.confine(target),
            });
            self.push(&point, coordinates);
        }
        Some(())
    }

    /// The covariance of the gradients, as far as it depends on the points, and the standard
    /// deviation of the merit that comes of it.
    fn doubt(&self, stepper: &Stepper, step: &Col<f64>) -> (Mat<f64>, f64) {
        let (n, Stepper { model, merit, tangent, .. }) = (self.region.dimension, stepper);
        let sum = Col::from_iter(model.constraints.iter().map(|it| {
            let is_broken = merit.distance(it.index, it.value, it.is_equality) > 0.01;
            let penalty = f64::from(is_broken) * merit.rate * merit.weights[it.index];
            merit.multipliers[it.index]
                .abs()
                .max(penalty)
                .copysign(it.value + f64::from(!it.is_equality) * f64::MAX)
        }));
        // Where values are known only on the equalities, no slope across them can be measured.
        let is_confined = self.keeps_feasible && model.constraints.iter().any(|it| it.is_equality);
        let (mut all, mut doubt) = (Mat::zeros(n, n), 0.0_f64);
        for (covariance, scale) in model.covariances(&sum) {
            let along = tangent * &covariance * tangent;
            let covariance = if is_confined { along.clone() } else { covariance };
            let variance = (step.transpose() * &covariance * step).max(0.0);
            doubt = doubt.hypot(
                scale * (variance.sqrt() + DOUBT_LENGTH * (trace(&along) / n as f64).sqrt()),
            );
            all += covariance;
        }
        (all, doubt)
    }

    /// Lengthens the local axes along which the outputs are straight, and shortens the others.
    fn reshape(&mut self, model: &Model, coordinates: &NormalizedCoordinates) {
        let n = self.region.dimension;
        let shapes: Option<Vec<_>> = (0..n).map(|axis| model.residual_shape(axis)).collect();
        let (bends, rate): (Vec<f64>, _) = if let Some(shapes) = shapes {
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
