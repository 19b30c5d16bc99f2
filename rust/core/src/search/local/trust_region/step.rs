//! One round of the trust-region method: fit the surrogate, choose the points, reshape the region.

use faer::{Col, Mat, Side};
use serde::{Deserialize, Serialize};

use super::{TrustRegion, USUAL_DIMENSION};
use crate::numeric::random::Rng;
use crate::numeric::subproblem::Subproblem;
use crate::search::local::region::random_direction;
use crate::space::NormalizedCoordinates;
use crate::surrogates::{Design, Quadratic, losses};

/// A fit takes this many trials for each term of a full quadratic, and a few more, up to a limit
/// that keeps it fast.
const TRIALS_A_TERM: f64 = 1.6;
const SPARE_TRIALS: usize = 5;
const MAX_TRIALS: usize = 110;
/// Trials further than this in squared local distance would overflow the fit.
const MAX_DISTANCE: f64 = 1e30;
/// Values within this share of each other are equal.
const ROUNDING: f64 = 1e-15;
/// The centre moves to the trial within this local distance that is best once denoised.
const CENTRE_RANGE: f64 = 1.9;
/// The step takes a negative curvature as a positive one of this share of its size.
const CONCAVE_SHARE: f64 = 0.13;
/// After a poor step, or in place of a shorter one than this, a round measures the gradient where
/// it is least known, provided that its doubt exceeds this share of the predicted gain.
const SHORT_STEP: f64 = 0.31;
const MAX_DOUBT: f64 = 0.12;
/// The length of such a geometry step, and the least length over which the doubt is reckoned.
const GEOMETRY_STEP: f64 = 0.57;
const DOUBT_LENGTH: f64 = 0.41;
/// A wide round also tries a longer and a shorter step. Its other points lie this far from the
/// step.
const LONG_STEP: f64 = 3.0;
const SHORTER: f64 = 0.4;
const SCATTER: f64 = 0.35;
/// Each round moves the region's shape this share of the way, in logarithms, to that of the
/// surrogate's contours. The share falls with this power of the dimension.
const SHAPE_RATE: f64 = 0.18;
const SHAPE_POWER: f64 = 0.72;
/// A curvature counts as at least these shares of the largest, the gradient and the gradient's
/// doubt.
const CURVATURE_FLOOR: f64 = 0.0004;
const GRADIENT_FLOOR: f64 = 0.16;
const DOUBT_FLOOR: f64 = 0.082;

/// What the surrogate expects of a round.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Forecast {
    /// The predicted gain and the length of each step. They come first in the round.
    pub steps: Vec<(f64, f64)>,
    /// How much worse than the best trial the centre is believed to be.
    pub centre_gap: f64,
    /// How much the surrogate varies over the region, as a multiple of the noise.
    pub signal: f64,
}

impl TrustRegion {
    /// Adds the point at a step from the centre to the round.
    pub(super) fn push(&mut self, step: &Col<f64>, coordinates: &NormalizedCoordinates) {
        let mut position = self.centre.clone();
        position.iter_mut().zip(self.region.offset(step).iter()).for_each(|(x, d)| *x += d);
        coordinates.clamp(&mut position);
        self.round.push(&position);
    }

    /// The surrogate of the nearest trials, unless they are all equal. It may move the centre.
    fn fit(&mut self, rng: &mut Rng) -> Option<Quadratic> {
        let (n, losses) = (self.region.dimension, losses(&self.trials.scores));
        let offset = |i: usize, k: usize| self.trials.points.row(k)[i] - self.centre[i];
        let mut local = Mat::from_fn(n, losses.len(), offset);
        self.region.localize(&mut local);
        let distances = Vec::from_iter(local.col_iter().map(|offset| offset.squared_norm_l2()));
        let mut order = Vec::from_iter(0..losses.len() as u32);
        order.sort_unstable_by(|&a, &b| distances[a as usize].total_cmp(&distances[b as usize]));
        let full = (TRIALS_A_TERM * ((n + 1) * (n + 2) / 2) as f64) as usize + SPARE_TRIALS;
        let most = full.min(MAX_TRIALS).max(3 * n).max(self.width + 2 * n);
        let is_usable = |&k: &usize| distances[k] < MAX_DISTANCE && losses[k].is_finite();
        let rows = Vec::from_iter(order.iter().map(|&k| k as usize).filter(is_usable).take(most));
        let lowest = rows.iter().map(|&k| losses[k]).fold(f64::INFINITY, f64::min);
        let gaps = Vec::from_iter(rows.iter().map(|&k| losses[k] - lowest));
        if gaps.iter().take(2 * n + 1).all(|&gap| gap <= ROUNDING * lowest.abs()) {
            return None;
        }
        let unit = *self.unit.get_or_insert_with(|| {
            gaps.iter().copied().filter(|&gap| gap > 0.0).fold(f64::MAX, f64::min)
        });
        let gaps = Vec::from_iter(gaps.iter().map(|gap| gap / unit));
        let points = Mat::from_fn(rows.len(), n, |k, i| local[(i, rows[k])]);
        let design = Design::new(points, &self.curvatures, self.region.to_variables());
        self.cost += design.cost();
        let mut model = design.fit(&gaps, &mut self.assumed, rng)?;
        let near = (0..rows.len()).filter(|&k| distances[rows[k]] < CENTRE_RANGE.powi(2));
        let top = near.min_by(|&a, &b| model.denoised[a].total_cmp(&model.denoised[b]))?;
        model.gradient += &model.hessian * local.col(rows[top]);
        self.centre.copy_from_slice(self.trials.points.row(rows[top]));
        self.forecast.centre_gap = model.denoised[top];
        if order.len() > 3 * most {
            self.trials = self.trials.gather(&order[..2 * most]);
        }
        Some(model)
    }

    /// Fills the round, unless the search has converged.
    pub(super) fn step(
        &mut self,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Option<()> {
        let (n, model) = (self.region.dimension, self.fit(rng)?);
        let eigen = model.hessian.self_adjoint_eigen(Side::Lower).ok()?;
        let (basis, curvatures) =
            (eigen.U(), Vec::from_iter(eigen.S().column_vector().iter().copied()));
        self.region.rotate(basis);
        let gradient = basis.transpose() * &model.gradient;
        let covariance = basis.transpose() * &model.gradient_covariance * basis;
        let doubt = (covariance.diagonal().column_vector().sum().max(0.0) / n as f64).sqrt();
        let convex = Vec::from_iter(curvatures.iter().map(|&h| h.max(-CONCAVE_SHARE * h)));
        let mut problem = Subproblem::new(n);
        (problem.gradient, problem.curvatures) = (gradient.iter().copied().collect(), convex);
        self.region.add_walls(&self.centre, coordinates, &mut problem);
        let gain = |z: &Col<f64>| {
            -(0..n).map(|i| z[i] * (gradient[i] + curvatures[i] * z[i] / 2.0)).sum::<f64>()
        };

        let step = problem.solve(1.0);
        let (length, predicted) = (step.norm_l2(), gain(&step));
        let is_doubtful = doubt * length.max(DOUBT_LENGTH) > MAX_DOUBT * predicted;
        let has_stepped = !std::mem::take(&mut self.forecast.steps).is_empty();
        let is_geometry = self.width == 1
            && has_stepped
            && (predicted <= 0.0 || is_doubtful && (self.was_poor || length < SHORT_STEP));
        let others = [LONG_STEP, SHORTER * length].into_iter().take(self.width / 4);
        let steps = [step.clone()].into_iter().chain(others.map(|radius| problem.solve(radius)));
        for step in steps.filter(|_| !is_geometry) {
            self.push(&step, coordinates);
            self.forecast.steps.push((gain(&step), step.norm_l2()));
        }
        let (base, radius) =
            if is_geometry { (Col::zeros(n), GEOMETRY_STEP) } else { (step, SCATTER) };
        while self.round.len() < self.width {
            let mut direction = random_direction(n, rng);
            let least_known = &covariance * &direction;
            if is_geometry && least_known.norm_l2().is_normal() {
                direction = &least_known / least_known.norm_l2();
            }
            let sides = [radius, -radius].map(|length| &base + &direction * length);
            let [first, second] = sides.each_ref().map(|side| (-problem.excess(side), gain(side)));
            self.push(&sides[usize::from(second > first)], coordinates);
        }

        let bending = curvatures.iter().map(|h| h.abs()).sum::<f64>() / (2 * n) as f64;
        self.forecast.signal = (gradient.norm_l2() + bending) / model.noise;
        let floor = GRADIENT_FLOOR * gradient.norm_l2() + DOUBT_FLOOR * doubt;
        self.reshape(curvatures, floor, coordinates);
        Some(())
    }

    /// Lengthens the local axes that are flat, and shortens those that are steep.
    fn reshape(&mut self, curvatures: Vec<f64>, floor: f64, coordinates: &NormalizedCoordinates) {
        let n = curvatures.len() as f64;
        let largest = curvatures.iter().fold(0.0, |largest, h| h.abs().max(largest));
        let floor = (floor + CURVATURE_FLOOR * largest).max(f64::MIN_POSITIVE);
        let logs = Vec::from_iter(curvatures.iter().map(|h| (h.abs() + floor).ln()));
        let mean = logs.iter().sum::<f64>() / n;
        let rate = SHAPE_RATE * (USUAL_DIMENSION / n).powf(SHAPE_POWER);
        let rate = (rate * (self.width as f64).sqrt()).min(0.5);
        self.curvatures = curvatures;
        for (index, log) in logs.into_iter().enumerate() {
            let factor = (rate * (mean - log)).exp();
            let factor = self.region.stretch(index, factor, &self.centre, coordinates.axes());
            self.curvatures[index] *= factor * factor;
        }
    }
}
