//! A trust-region method on a quadratic surrogate. Discrete variables stay fixed.
//!
//! It first probes each axis on both sides, moving whenever it gains. From then on, each round fits
//! the surrogate to the nearest trials and tries its least point within the region. The region
//! grows when the surrogate predicted well, and shrinks when it did not, but never until noise
//! hides the slopes. The constants here and in the submodules were tuned on
//! `benches/tuning_families.py`.

mod step;

use fearless_simd::Level;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use step::Forecast;

use super::region::{Region, random_direction};
use super::{has_slowed, loss};
use crate::evaluation::{Population, SharedDetails};
use crate::numeric::matrix::squared_distance;
use crate::numeric::random::{Draw, Rng};
use crate::search::scheduler::{BatchSolver, Incumbent, PolicyContext};
use crate::space::{Kind, NormalizedCoordinates};
use crate::surrogates::{Assumptions, losses};
use crate::{Points, Score};

/// The first radius, as a share of a bounded axis, and of an unbounded one's starting range.
const BOUNDED_RADIUS: f64 = 0.28;
const UNBOUNDED_RADIUS: f64 = 0.18;
/// A probe keeps this share of the radius away from the places that its axis has tried.
const PROBE_CLEARANCE: f64 = 0.3;
/// A round has at most this many points.
const MAX_WIDTH: usize = 256;
/// A step is good or poor by the share of its predicted gain that comes true.
const GOOD: f64 = 0.4;
const POOR: f64 = 0.03;
/// The next radius is the step's length times the first number of its kind. A short step counts as
/// being as long as the second.
const GOOD_FACTOR: f64 = 2.0;
const GOOD_LENGTH: f64 = 0.15;
const FAIR_FACTOR: f64 = 1.7;
const FAIR_LENGTH: f64 = 0.59;
const POOR_FACTOR: f64 = 0.85;
const POOR_LENGTH: f64 = 0.74;
/// Those factors hold for this many variables. With more, one poor step says less.
const USUAL_DIMENSION: f64 = 5.0;
const PACE_POWER: f64 = 0.56;
const MAX_PACE: f64 = 2.0;
/// The region grows by this factor while the surrogate varies by less than so many times the noise.
const NOISY_FACTOR: f64 = 1.05;
const MIN_SIGNAL: f64 = 8.0;
/// The search is over after this many evaluations for each variable, plus four, with no gain.
const IDLE_A_VARIABLE: usize = 5;
/// A search that converges at all seldom needs more rounds than this for each variable.
const ROUNDS_A_VARIABLE: usize = 150;
/// Gains count as recent for about this many evaluations for each variable, plus two.
const RECENT_A_VARIABLE: f64 = 3.0;
/// A point is another basin's if it lies this many times the longest reach away.
const NEAR: f64 = 5.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct TrustRegion {
    pub centre: Vec<f64>,
    /// The best score. Under noise the centre may be another point, which the surrogate prefers.
    pub score: Score,
    region: Region,
    /// The last Hessian, which is diagonal in local coordinates.
    curvatures: Vec<f64>,
    assumed: Assumptions,
    /// The surrogate sees gaps in this unit, so that their squares neither overflow nor vanish.
    unit: Option<f64>,
    trials: Population<f64>,
    /// The axes left to probe, last first, each with a side.
    probes: Vec<(usize, f64)>,
    round: Points<f64>,
    forecast: Forecast,
    /// The number of points in a round.
    width: usize,
    was_poor: bool,
    rounds: usize,
    /// The rounds since the last gain, and a fading sum of the gains.
    idle: usize,
    recent_gain: f64,
    /// The estimated seconds of its fits, until the policy takes them.
    pub cost: f64,
}

impl TrustRegion {
    /// `scales` multiply the usual first radii.
    pub fn new(centre: Vec<f64>, scales: &[f64], context: &mut PolicyContext) -> Self {
        let PolicyContext { coordinates, rng, .. } = context;
        let n = coordinates.count_up_to(Kind::Real).max(1);
        let usual = |i: usize| match coordinates.axes()[i].is_bounded() {
            true => BOUNDED_RADIUS,
            false => UNBOUNDED_RADIUS,
        };
        let radii = Vec::from_iter((0..n).map(|i| usual(i) * scales[i]));
        let mut first = Vec::from_iter((0..n).map(|i| (i, [-1.0, 1.0][rng.below(2)])));
        first.shuffle(rng);
        let second = first.iter().map(|&(i, side)| (i, -side));
        let mut solver = Self {
            probes: second.chain(first.iter().copied()).collect(),
            trials: Population::new(centre.len()),
            round: Points::new(centre.len()),
            centre,
            score: Score::default(),
            region: Region::new(&radii),
            curvatures: vec![1.0; n],
            assumed: Assumptions::default(),
            unit: None,
            forecast: Forecast::default(),
            width: 1,
            was_poor: false,
            rounds: 0,
            idle: 0,
            recent_gain: 0.0,
            cost: 0.0,
        };
        solver.update(context);
        solver
    }

    /// Takes what the policy knows now of the batches and the noise.
    pub fn update(&mut self, context: &PolicyContext) {
        (self.width, self.assumed.is_noisy) = (context.width().min(MAX_WIDTH), context.noise > 0.0);
    }

    /// How far the region reaches along the variable where it reaches furthest.
    fn reach(&self) -> f64 {
        self.region.reaches().fold(0.0, f64::max)
    }

    /// Moves to the incumbent if that is better. Returns false if it lies too far away for that.
    pub fn follow(&mut self, Incumbent { position, score, .. }: &Incumbent) -> bool {
        if *score <= self.score {
            return true;
        }
        let n = self.region.dimension;
        let is_near = position[n..] == self.centre[n..]
            && squared_distance(position, &self.centre).sqrt() <= NEAR * self.reach();
        is_near.then(|| self.offer(position, *score)).is_some()
    }

    /// Whether the search has slowed too much to be expected to reach `incumbent`.
    pub fn cannot_reach(&self, incumbent: Score) -> bool {
        self.rounds as f64 * self.fading() >= 1.0
            && has_slowed(self.recent_gain, loss(self.score), incumbent)
    }

    /// Whether it has long gained nothing, though the values around it still differ.
    pub fn has_stalled(&self) -> bool {
        self.idle * self.width.isqrt() > IDLE_A_VARIABLE * (self.region.dimension + 4)
    }

    /// Whether it has gone on for so long that it is probably crawling along a curved valley.
    pub fn is_crawling(&self) -> bool {
        self.rounds > ROUNDS_A_VARIABLE * self.region.dimension
    }

    /// The share of `recent_gain` that fades in a round.
    fn fading(&self) -> f64 {
        let horizon = RECENT_A_VARIABLE * (self.region.dimension + 2) as f64;
        ((self.width as f64) / horizon).min(0.25)
    }

    /// Adds a trial, which becomes the centre if it is the best.
    fn offer(&mut self, position: &[f64], score: Score) {
        self.trials.push(position, &[score]);
        if score > self.score {
            let gain = loss(self.score) - loss(score);
            if gain.is_finite() {
                self.assumed.warping = self.assumed.warping.after(gain / self.unit.unwrap_or(1.0));
                self.recent_gain += gain;
            }
            position.clone_into(&mut self.centre);
            (self.score, self.idle) = (score, 0);
        }
    }

    fn probe(&mut self, coordinates: &NormalizedCoordinates) {
        let radii = Vec::from_iter(self.region.reaches());
        while self.round.len() < self.width
            && let Some((i, side)) = self.probes.pop()
        {
            let (axis, mut position) = (&coordinates.axes()[i], self.centre.clone());
            let is_clear = |x: &f64| {
                let mut known = self.trials.points.rows().chain(self.round.rows());
                known.all(|row| (row[i] - x).abs() > PROBE_CLEARANCE * radii[i])
            };
            let places =
                [1.0, -1.0, 2.0, -2.0].map(|k| axis.clamp(position[i] + k * side * radii[i]));
            position[i] = places.into_iter().find(is_clear).unwrap_or(places[0]);
            self.round.push(&position);
        }
    }

    /// Resizes the region by how the best of the round's steps did. `before` was the best score.
    fn resize(&mut self, before: Score, scores: &[Score]) {
        let Forecast { steps, centre_gap, signal } = &self.forecast;
        let Some(best) = (0..steps.len()).max_by_key(|&k| scores[k]) else { return };
        let ((predicted, length), pair) = (steps[best], losses(&[before, scores[best]]));
        let gap = (pair[1] - pair[0]) / self.unit.unwrap_or(1.0);
        let gap = if gap > 0.0 { self.assumed.warping.apply(gap).0 } else { gap };
        let ratio = (centre_gap - gap) / predicted;
        let pace = (USUAL_DIMENSION / self.region.dimension as f64).powf(PACE_POWER);
        let pace = (pace * (self.width as f64).sqrt()).min(MAX_PACE);
        let factor = match ratio {
            _ if ratio > GOOD => GOOD_FACTOR * length.max(GOOD_LENGTH),
            _ if ratio > POOR => FAIR_FACTOR * length.max(FAIR_LENGTH),
            _ => (POOR_FACTOR * length.clamp(POOR_LENGTH, 1.0)).powf(pace),
        };
        self.was_poor = ratio <= POOR || ratio.is_nan();
        self.region.scale(if *signal < MIN_SIGNAL { factor.max(NOISY_FACTOR) } else { factor });
    }
}

impl BatchSolver for TrustRegion {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, _: Level, rng: &mut Rng) -> usize {
        self.round.truncate(0);
        if self.has_stalled() {
            return 0;
        }
        if self.probes.is_empty() {
            self.step(coordinates, rng);
            return self.round.len();
        }
        if self.trials.is_empty() {
            self.round.push(&self.centre.clone());
        }
        self.probe(coordinates);
        while self.round.len() < self.width {
            let direction = random_direction(self.region.dimension, rng);
            self.push(&direction, coordinates);
        }
        self.round.len()
    }

    fn position(&self, index: usize, _: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(self.round.row(index));
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        _: &[SharedDetails],
        _: &NormalizedCoordinates,
        _: Level,
    ) {
        self.resize(self.score, scores);
        self.recent_gain *= 1.0 - self.fading();
        (self.rounds, self.idle) = (self.rounds + 1, self.idle + 1);
        for (position, &score) in self.round.clone().rows().zip(scores) {
            self.offer(position, score);
        }
    }
}
