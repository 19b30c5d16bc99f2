//! Sequential quadratic programming in a trust region, for trials with constraints or residuals.
//!
//! It fits a quadratic to each output of the nearest trials (`fitting.rs`). A round tries the
//! best point of those models within the region (`step.rs`) or, where they are poorly determined,
//! points that improve them (`geometry.rs`). A merit function weighs value against violation, and
//! decides where the centre goes and how the region changes (`acceptance.rs`). Integers move with
//! the reals until the region is too small for them, and options stay fixed.
//!
//! The radii, factors, variances and floors here and in the submodules were tuned on
//! `benches/constrained_tuning.py`. The limits and tolerances are rules of thumb.

mod acceptance;
mod fitting;
mod geometry;
mod merit;
mod model;
mod round;
mod step;

use faer::Col;
use fearless_simd::Level;
use merit::{Merit, Trial};
use serde::{Deserialize, Serialize};

use super::region::Region;
use super::{has_slowed, loss};
use crate::evaluation::{EQUALITY_TOLERANCE, SharedDetails};
use crate::numeric::random::Rng;
use crate::search::scheduler::{BatchSolver, Incumbent, PolicyContext};
use crate::space::{Kind, NormalizedCoordinates};
use crate::surrogates::Assumptions;
use crate::{Points, Score};

/// With more variables than this, a step takes too long.
pub const MAX_VARIABLES: usize = 300;
/// The first radius, as a share of a bounded axis, and of an unbounded one's starting range.
const BOUNDED_RADIUS: f64 = 0.69;
const UNBOUNDED_RADIUS: f64 = 0.45;
/// The first variances of `Assumptions`.
const FIRST_REMAINDER: f64 = 0.0085;
const FIRST_MISFIT: f64 = 0.001;
const FIRST_DIAGONAL: f64 = 130.0;
/// A step that ends within this share of the region's reach of a bound was meant to end on it.
const BOUND_ROUNDING: f64 = 1e-9;
/// A round has at most this many points.
const MAX_WIDTH: usize = 256;
/// The factors on the radius where the models see no gain, and after a failure or many poor steps.
const NULL_FACTOR: f64 = 0.1;
const FAILURE_FACTOR: f64 = 0.6;
/// The search has converged once the models have seen no gain this many times in a row.
const MAX_NULL_STEPS: usize = 4;
/// An integer is fixed once the region reaches less than this far along it.
const MIN_INTEGER_REACH: f64 = 0.46;
/// Each of these is a number of evaluations for each variable, plus two. The search gives up after
/// so many with no gain, so many failures, or so many in all. Gains count as recent for the last.
const IDLE_A_VARIABLE: f64 = 6.0;
const BLOCKED_A_VARIABLE: f64 = 4.0;
const MAX_A_VARIABLE: f64 = 300.0;
const RECENT_A_VARIABLE: f64 = 0.74;
/// Once the region has shrunk to this share, all of it is taken to lie in one basin.
const SAME_BASIN: f64 = 0.027;
/// A search that leaves this share of its violation's penalty to gain is stuck outside.
const STUCK_SHARE: f64 = 0.1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sqp {
    centre: Trial,
    /// The centre is among them.
    trials: Vec<Trial>,
    region: Region,
    /// The region's size, as a share of its first.
    scale: f64,
    /// The last Hessian of the Lagrangian, which is about diagonal in local coordinates.
    curvatures: Vec<f64>,
    /// What the models assume of the objective or its residuals, and of the constraints.
    assumed: [Assumptions; 2],
    merit: Merit,
    /// The user's gradient of the loss at the centre.
    gradient: Option<Vec<f64>>,
    round: Points<f64>,
    /// It is there if the round's first point is a step.
    forecast: Option<Forecast>,
    /// The last round's trials that lack a value because they break a constraint, and how often
    /// they have been repaired. Once there has been one, all points keep to the constraints.
    lacking: Vec<Trial>,
    repairs: usize,
    keeps_feasible: bool,
    width: usize,
    was_poor: bool,
    /// Whether repeats have shown noise. The models alone may take a poor fit for it.
    pub is_noisy: bool,
    counts: Counts,
    /// The losses and violations of the centres that no other beats in both. The merit changes from
    /// round to round, so only a new one of these is sure to be a gain.
    front: Vec<(f64, f64)>,
    /// A fading sum of the gains in merit.
    recent_gain: f64,
    /// The estimated seconds of its fits, until the policy takes them.
    pub cost: f64,
}

/// What the models expect of a step.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Forecast {
    gain: f64,
    length: f64,
    noise: f64,
}

/// Numbers of evaluations. Those of a wide round count for less, as they say less each.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Counts {
    spent: f64,
    since_gain: f64,
    since_step: usize,
    /// Those that failed, or broke a constraint that has no model.
    blocked: f64,
    /// The latest that were all outliers.
    outliers: usize,
    /// The rounds in a row in which the models saw no gain.
    null_steps: usize,
}

impl Sqp {
    /// `scales` multiply the usual first radii. A variable with a scale of 0 stays fixed.
    pub fn new(start: Vec<f64>, scales: &[f64], context: &PolicyContext) -> Self {
        let coordinates = context.coordinates;
        let axes = &coordinates.axes()[..coordinates.count_up_to(Kind::Ordered)];
        let radii = Vec::from_iter(axes.iter().zip(scales).map(|(axis, scale)| {
            let usual = if axis.is_bounded() { BOUNDED_RADIUS } else { UNBOUNDED_RADIUS };
            let least = if axis.kind() == Kind::Real { 0.0 } else { axis.unit.recip() };
            Some((usual * scale).max(least)).filter(|&radius| radius > 0.0).unwrap_or(1.0)
        }));
        let mut region = Region::new(&radii);
        (0..axes.len()).filter(|&i| scales[i] == 0.0).for_each(|i| region.fix(i));
        let start = context.allowed(start);
        region.flatten_to_fit(&start, coordinates);
        Self {
            round: Points::new(start.len()),
            centre: Trial { position: start, ..Trial::default() },
            trials: Vec::new(),
            curvatures: vec![0.0; region.dimension],
            region,
            scale: 1.0,
            assumed: [Assumptions::new(FIRST_REMAINDER, FIRST_MISFIT, FIRST_DIAGONAL); 2],
            merit: Merit::default(),
            gradient: None,
            forecast: None,
            lacking: Vec::new(),
            repairs: 0,
            keeps_feasible: false,
            width: context.width().min(MAX_WIDTH),
            was_poor: false,
            is_noisy: context.noise > 0.0,
            counts: Counts::default(),
            front: Vec::new(),
            recent_gain: 0.0,
            cost: 0.0,
        }
    }

    pub fn position(&self) -> &[f64] {
        &self.centre.position
    }

    pub fn score(&self) -> Score {
        self.centre.score
    }

    /// How much of the value a point could gain from the tolerance on equalities.
    pub fn leeway(&self) -> f64 {
        let inequalities = self.centre.details.as_ref().map_or(0, |it| it.inequalities.len());
        EQUALITY_TOLERANCE
            * self.merit.multipliers.iter().skip(inequalities).map(|it| it.abs()).sum::<f64>()
    }

    /// Whether the search has slowed too much to be expected to reach `incumbent`.
    pub fn cannot_reach(&self, incumbent: Score) -> bool {
        let (own, penalty) = (-self.merit.of(&self.centre).value, self.merit.penalty(&self.centre));
        let goal = loss(incumbent).min(own - STUCK_SHARE * penalty);
        let is_lost = incumbent.is_valid() && self.merit.of(&self.centre).violation > 0.0;
        self.has_spent(self.counts.spent, 1.0 + RECENT_A_VARIABLE)
            && (is_lost || has_slowed(self.recent_gain, own, Score::new(-goal)))
    }

    /// Whether it is closing in on a point that another search has found.
    pub fn is_near(&self, Incumbent { position, score, .. }: &Incumbent) -> bool {
        let reaches = self.region.reaches().chain(std::iter::repeat(0.0));
        let mut variables = position.iter().zip(&self.centre.position).zip(reaches);
        self.scale < SAME_BASIN
            && *score > self.centre.score
            && variables.all(|((a, b), reach)| (a - b).abs() <= reach)
    }

    /// Whether failures, or constraints that say only pass or fail, keep stopping its steps.
    pub fn is_blocked(&self) -> bool {
        self.has_spent(self.counts.blocked, BLOCKED_A_VARIABLE)
    }

    /// Whether its models have long failed to predict a gain, as at a kink.
    pub fn has_stalled(&self) -> bool {
        self.has_spent(self.counts.since_gain, IDLE_A_VARIABLE)
            || self.has_spent(self.counts.spent, MAX_A_VARIABLE)
    }

    fn has_spent(&self, evaluations: f64, a_variable: f64) -> bool {
        evaluations > a_variable * (self.region.dimension + 2) as f64
    }

    /// Adds the point at a step from the centre to the round.
    fn push(&mut self, step: &Col<f64>, coordinates: &NormalizedCoordinates) {
        let (mut position, offset) = (self.centre.position.clone(), self.region.offset(step));
        let moves = offset.iter().zip(self.region.reaches());
        for ((x, (offset, reach)), axis) in position.iter_mut().zip(moves).zip(coordinates.axes()) {
            let is_on = |bound: &f64| (*x + offset - bound).abs() < BOUND_ROUNDING * reach;
            *x = axis.snap([axis.lower, axis.upper].into_iter().find(is_on).unwrap_or(*x + offset));
        }
        self.round.push(&position);
    }

    /// The integers that the region still spans.
    fn free_integers(&self, coordinates: &NormalizedCoordinates) -> Vec<(usize, f64)> {
        let reals = coordinates.count_up_to(Kind::Real);
        self.region.reaches().enumerate().skip(reals).filter(|(_, reach)| *reach > 0.0).collect()
    }

    /// Scales the region, and fixes the integers that it no longer reaches.
    fn resize(&mut self, factor: f64, coordinates: &NormalizedCoordinates) {
        self.region.scale(factor);
        self.scale *= factor;
        self.assumed.iter_mut().for_each(|assumed| assumed.rescale(factor));
        for (i, reach) in self.free_integers(coordinates) {
            if reach * coordinates.axes()[i].unit < MIN_INTEGER_REACH {
                self.region.fix(i);
                self.trials.retain(|trial| trial.position[i] == self.centre.position[i]);
                self.curvatures = vec![0.0; self.region.dimension];
                (self.counts.since_step, self.counts.since_gain) = (0, 0.0);
            }
        }
    }
}

impl BatchSolver for Sqp {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, _: Level, rng: &mut Rng) -> usize {
        self.round.truncate(0);
        if self.trials.is_empty() {
            self.round.push(&self.centre.position);
            self.probe(coordinates, rng);
        }
        while self.round.is_empty()
            && self.region.dimension > 0
            && self.counts.null_steps < MAX_NULL_STEPS
            && !(self.has_stalled() || self.is_blocked())
            && self.fill_round(coordinates, rng).is_some()
        {
            if self.round.is_empty() {
                let has_integers = !self.free_integers(coordinates).is_empty();
                self.counts.null_steps += usize::from(!has_integers);
                self.resize(if has_integers { FAILURE_FACTOR } else { NULL_FACTOR }, coordinates);
            }
        }
        self.round.len()
    }

    fn position(&self, index: usize, _: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(self.round.row(index));
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        details: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        _: Level,
    ) {
        let spent = scores.len().div_ceil(self.width.isqrt()) as f64;
        let horizon = RECENT_A_VARIABLE * (self.region.dimension + 2) as f64;
        self.recent_gain *= 1.0 - (spent / horizon).min(0.5);
        self.counts.spent += spent;
        self.counts.since_gain += spent;
        let factor = self.review(scores, details);
        self.resize(factor, coordinates);
    }

    fn wants_gradient(&self) -> Option<&[f64]> {
        (self.gradient.is_none() && self.centre.loss().is_some()).then_some(&self.centre.position)
    }

    fn absorb_gradient(&mut self, gradient: &[f64], _: &NormalizedCoordinates) {
        self.gradient = Some(gradient.iter().map(|slope| -slope).collect());
    }
}
