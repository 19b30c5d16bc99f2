//! What a round evaluates: a step, points that improve the models, or repairs.

use faer::{Col, Mat};

use super::step::{Step, Stepper};
use super::{Forecast, Sqp};
use crate::numeric::random::Rng;
use crate::numeric::subproblem::Subproblem;
use crate::space::NormalizedCoordinates;

/// After a poor step, the models are improved first if the mean variance of a slope is above the
/// first number. Where they see no gain, it takes the second. The unit is that of a curvature.
const POOR_VARIANCE: f64 = 21000.0;
const NULL_VARIANCE: f64 = 21.0;
/// Above this, some slope has not been measured at all.
const UNMEASURED: f64 = 1e7;
/// A round that improves the models has a point for this many variables, as a fit takes long.
const VARIABLES_A_POINT: usize = 8;
/// Between two steps, there is at most this share of a point for each variable.
const MAX_GEOMETRY: f64 = 0.24;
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

impl Sqp {
    /// The half-spaces that a point has to lie in. The first are two for each free integer.
    pub(super) fn walls(&self, coordinates: &NormalizedCoordinates) -> Subproblem {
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

    /// Fills the round, or leaves it empty if the models see no gain. `None` ends the search.
    pub(super) fn fill_round(
        &mut self,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Option<()> {
        let fits = self.fit(rng)?;
        let model =
            self.model(fits, coordinates).filter(|_| self.merit.clearance < MAX_CLEARANCE)?;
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
            let errors = Col::from_iter(model.fits.constraints.iter().zip(changes.iter()).map(
                |(it, change)| {
                    let value = details.constraint(it.index);
                    value - it.value - change
                        + if it.is_equality { 0.0 } else { OVERSHOOT * value.max(0.0) }
                },
            ));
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
        let (n, first) = (self.region.dimension, stepper.first()?);
        let mut step = self.whole_step(first, stepper, coordinates, rng)?;
        for radius in SMALLER_RADII {
            if stepper.gain(&step) <= 0.0
                && step.offset.norm_l2() > radius
                && self.free_integers(coordinates).is_empty()
            {
                step = stepper.within(radius)?;
            }
        }
        let (gain, length) = (stepper.gain(&step), step.offset.norm_l2());
        let size =
            self.centre.loss().filter(|_| self.centre.score.is_valid()).map_or(0.0, f64::abs);
        let is_null = gain <= ROUNDING * size || length < stepper.merit.clearance / 10.0;

        let is_in_doubt = is_null || self.was_poor || self.keeps_feasible || self.trials.len() <= n;
        let covariance =
            if is_in_doubt || self.width > 1 { self.covariance(stepper) } else { Mat::new() };
        let variance = covariance.diagonal().column_vector().sum() / n as f64;
        let most = if is_null {
            NULL_VARIANCE
        } else if self.was_poor {
            POOR_VARIANCE
        } else {
            UNMEASURED
        };
        let since_step = self.counts.since_step as f64 / n as f64;
        let is_geometry =
            variance > most && since_step < if variance > UNMEASURED { 2.0 } else { MAX_GEOMETRY };
        let count = self.width.max(if is_geometry { n / VARIABLES_A_POINT } else { 0 });
        let mut base = Col::zeros(n);
        if !is_null && (!is_geometry || self.width > 1) {
            self.push(&step.offset, coordinates);
            let noise = if self.is_noisy { stepper.model.noise() } else { 0.0 };
            self.forecast = Some(Forecast { gain, length, noise });
            (self.counts.since_step, self.counts.null_steps) = (0, 0);
            base = if self.was_poor { base } else { step.offset };
        } else if is_geometry {
            self.counts.since_step += count;
        } else {
            return Some(());
        }
        self.scatter(count, (base, covariance), stepper, coordinates, rng);
        Some(())
    }

    /// Where values are known only on the equalities, no slope across them can be measured.
    fn covariance(&self, Stepper { model, tangent, .. }: &Stepper) -> Mat<f64> {
        match self.keeps_feasible && model.fits.constraints.iter().any(|it| it.is_equality) {
            true => tangent * model.gradient_covariance() * tangent,
            false => model.gradient_covariance(),
        }
    }
}
