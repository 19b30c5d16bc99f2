//! The one host of evolution strategies: a Gaussian, a rule that adapts it, and when to give up.
//!
//! The restart scheduler runs it as a `BatchSolver`. `Ipop` runs it as a method of its own.

mod categorical;
mod cma;
mod elitist;
pub mod ipop;
pub mod moments;
mod xnes;

use std::cmp::Reverse;

use categorical::Categorical;
use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::es::cma::Cma;
use super::es::elitist::{GaussianAdaptation, OnePlusOne};
use super::es::xnes::Xnes;
use super::penalty::penalized;
use super::scheduler::BatchSolver;
use crate::evaluation::SharedDetails;
use crate::numeric::gaussian::{Draws, Gaussian};
use crate::numeric::matrix::Kernels;
use crate::numeric::random::Rng;
use crate::registry::registry;
use crate::space::{Kind, NormalizedCoordinates};
use crate::{Score, packed};

/// A full covariance takes too long to learn and to factor beyond this many variables.
const MAX_FOR_FULL: usize = 500;
/// The weight of the latest generation in the running spread of values. This and the next three
/// were tuned on BBOB.
const SPREAD_RATE: f64 = 0.3;
/// A run whose spread is below this share of its gap to the best is not expected to close it.
const HOPELESS_SPREAD: f64 = 0.04;
/// Below this step a run has chosen its basin, and a large population shrinks by a quarter a round.
const SETTLED_STEP: f64 = 1e-5;
/// A run that has lost the feasible region goes back to its best point with this share of its step.
const RETREAT_FACTOR: f64 = 0.7;
/// The first options keep all of the probability but this many times the first step.
const OPTION_DOUBT: f64 = 5.0;
/// Values within this share of each other, and steps below this share of the mean, are rounding.
const VALUE_PRECISION: f64 = 1e-14;
const POSITION_PRECISION: f64 = 4e-16;

registry! {
    #[derive(Serialize)]
    AnyRule: dyn Rule {
        Cma(Cma),
        Xnes(Xnes),
        OnePlusOne(OnePlusOne),
        GaussianAdaptation(GaussianAdaptation),
    }
}

/// How a Gaussian learns from a generation.
pub trait Rule: Send + Sync {
    fn update(&mut self, gaussian: &mut Gaussian, generation: Generation);

    fn least_population(&self) -> usize {
        2
    }

    /// The most operations in an update of a full covariance, over n^3. Cholesky takes a third.
    fn cubic_cost(&self) -> f64 {
        1.0 / 3.0
    }
}

#[derive(Clone, Copy)]
pub struct Generation<'a> {
    pub draws: &'a Draws,
    pub scores: &'a [Score],
    /// The rows, best first.
    pub ranking: &'a [u32],
    /// The rows that the Gaussian as it is now did not draw, in order, each with the factor by
    /// which its step was shortened.
    pub injected: &'a [(usize, f64)],
    pub kernels: Kernels<'a>,
}

impl Generation<'_> {
    /// `None` for a row that the Gaussian drew.
    #[inline]
    pub fn shortening(&self, row: usize) -> Option<f64> {
        let at = self.injected.binary_search_by_key(&row, |entry| entry.0).ok()?;
        Some(self.injected[at].1)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EvolutionStrategy {
    pub gaussian: Gaussian,
    /// The distribution of the unordered variables, which come last among the axes.
    categorical: Categorical,
    rule: AnyRule,
    population: usize,
    /// The generation that the next scores belong to, and which of its rows were injected.
    draws: Draws,
    injected: Vec<(usize, f64)>,
    pub best: Score,
    #[serde(with = "packed")]
    pub best_position: Vec<f64>,
    /// A running mean of how far the median falls short of the best ever.
    pub spread: f64,
    best_median: Score,
    /// Generations since the best or the median last improved, and since values last differed.
    stagnant: usize,
    flat: usize,
    /// Whether it has no more to gain, and whether it cannot even go on.
    is_done: bool,
    is_broken: bool,
}

/// The rows, best first.
fn ranking(scores: &[Score]) -> Vec<u32> {
    let mut ranked: Vec<_> = scores.iter().map(|score| Reverse(score.rank())).zip(0..).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, row)| row).collect()
}

impl EvolutionStrategy {
    /// Hansen's default.
    pub fn usual_population(dimension: usize) -> usize {
        4 + (3.0 * (dimension as f64).ln()) as usize
    }

    /// Starts at a position, with `scales` as the first steps along the ordered axes.
    fn new(
        rule: AnyRule,
        mut mean: Vec<f64>,
        (scales, is_diagonal): (&[f64], bool),
        population: usize,
        coordinates: &NormalizedCoordinates,
    ) -> Self {
        let (best_position, ordered) = (mean.clone(), coordinates.count_up_to(Kind::Ordered));
        let trust = (1.0 - OPTION_DOUBT * scales[0]).max(0.0);
        let categorical = Categorical::new(&coordinates.axes()[ordered..], &mean[ordered..], trust);
        mean.truncate(scales.len());
        coordinates.unfold(&mut mean);
        Self {
            gaussian: Gaussian::new(mean, scales, is_diagonal),
            categorical,
            rule,
            population,
            draws: Draws::new(scales.len()),
            injected: Vec::new(),
            best: Score::default(),
            best_position,
            spread: 0.0,
            best_median: Score::default(),
            stagnant: 0,
            flat: 0,
            is_done: false,
            is_broken: false,
        }
    }

    pub fn cma(
        mean: Vec<f64>,
        sigma: f64,
        population: usize,
        coordinates: &NormalizedCoordinates,
    ) -> Self {
        // With nothing but unordered variables, the first axis carries an idle Gaussian.
        let scales = vec![sigma; coordinates.count_up_to(Kind::Ordered).max(1)];
        let shape = (&scales[..], scales.len() > MAX_FOR_FULL);
        Self::new(Cma::default().into(), mean, shape, population, coordinates)
    }

    /// Whether the values vary so little that the run cannot be expected to reach `goal`.
    pub fn cannot_reach(&self, goal: Score) -> bool {
        let is_measured = self.best.is_valid() && goal.is_valid() && self.spread > 0.0;
        is_measured && self.spread < HOPELESS_SPREAD * (goal.value - self.best.value)
    }

    /// The position of one of the Gaussian's steps, folded into the bounds.
    #[inline]
    fn fold_step(&self, step: &[f64], coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        let numbers = &mut position[..step.len()];
        self.gaussian.position(step, numbers);
        coordinates.fold(numbers);
    }

    /// Learns from the scores of `draws`.
    fn update(&mut self, scores: &[Score], details: &[SharedDetails], kernels: Kernels) {
        let plain = ranking(scores);
        let penalized = penalized(scores, details).map(|scores| ranking(&scores));
        let ranking = penalized.as_ref().unwrap_or(&plain);
        let Self { draws, injected, .. } = self;
        let generation = Generation { draws, scores, ranking, injected, kernels };
        self.rule.update(&mut self.gaussian, generation);
        if kernels.is_interrupted() {
            return;
        }
        self.categorical.update(ranking);
        let is_due = self.gaussian.is_due();
        self.is_broken |= is_due && !self.gaussian.refactor(kernels);
        let at = |rank: usize| scores[plain[rank] as usize];
        self.track(at(0), at(scores.len() / 2));
        // The test for collapse reads every scale, so it is made only now and then.
        self.is_broken |= (is_due || self.stagnant % 8 == 7) && self.has_collapsed();
        self.is_done |= self.is_broken || self.has_stalled(scores.len() as f64);
    }

    fn track(&mut self, top: Score, median: Score) {
        let has_improved = top > self.best || median > self.best_median;
        (self.best, self.best_median) = (self.best.max(top), self.best_median.max(median));
        self.stagnant = if has_improved { 0 } else { self.stagnant + 1 };
        // Points that `keep_feasible` refuses all have one infinite value.
        let size = if self.best.value.is_finite() { self.best.value.abs() } else { 0.0 };
        let gap = if self.best.value == median.value {
            0.0
        } else {
            (self.best.value - median.value).abs()
        };
        let gap = gap + (median.violation - self.best.violation);
        let gap = if median == self.best { 0.0 } else { gap.min(f64::MAX) };
        let blended = (1.0 - SPREAD_RATE) * self.spread + SPREAD_RATE * gap;
        self.spread = if self.spread == 0.0 { gap } else { blended };
        let is_flat = median == self.best || gap <= VALUE_PRECISION * size;
        self.flat = if is_flat { self.flat + 1 } else { 0 };
    }

    /// Tests for equal values and for stagnation in the manner of Hansen's restart criteria, with
    /// waits that were tuned on BBOB.
    fn has_stalled(&self, population: f64) -> bool {
        let n = self.gaussian.dimension() as f64;
        self.flat as f64 > 5.0 + 10.0 * n.min(30.0) / population
            || self.stagnant as f64 > 40.0 + (100.0 + 20.0 * n.min(100.0).powf(1.5)) / population
    }

    /// Whether the Gaussian has shrunk to the rounding of its mean, or left the range of numbers
    /// whose squares are finite.
    fn has_collapsed(&self) -> bool {
        let mut scales = self.gaussian.scales().zip(&self.gaussian.mean);
        scales.all(|(scale, mean)| scale < POSITION_PRECISION * mean.abs().max(1e-6))
            || !(1e-150..1e101).contains(&self.gaussian.sigma)
            || !self.gaussian.mean.iter().all(|mean| mean.abs() < 1e150)
    }
}

impl BatchSolver for EvolutionStrategy {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, level: Level, rng: &mut Rng) -> usize {
        if self.is_done {
            return 0;
        }
        let is_large = self.population >= 4 * Self::usual_population(self.best_position.len());
        if is_large && self.gaussian.scales().all(|scale| scale < SETTLED_STEP) {
            self.population = self.population * 3 / 4;
        }
        // An integer keeps enough spread to try its neighbours now and then (CMA-ES with margin).
        let integers = coordinates.count_up_to(Kind::Real)..coordinates.count_up_to(Kind::Ordered);
        let least = 0.5 / (2.0 * (4.0 * integers.len() as f64).ln()).sqrt();
        self.gaussian.widen(integers.map(|i| (i, least / coordinates.axes()[i].unit)), level);
        self.categorical.draw(self.population, rng);
        self.draws = self.gaussian.draw(self.population, level, rng);
        self.population
    }

    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        let ordered = coordinates.count_up_to(Kind::Ordered);
        self.fold_step(self.draws.steps.row(index), coordinates, position);
        self.categorical.write(index, &coordinates.axes()[ordered..], &mut position[ordered..]);
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        details: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        level: Level,
    ) {
        let top = (0..scores.len()).max_by_key(|&row| scores[row]);
        if let Some(top) = top.filter(|&top| scores[top] > self.best) {
            let mut position = std::mem::take(&mut self.best_position);
            self.position(top, coordinates, &mut position);
            self.best_position = position;
        }
        self.update(scores, details, level.into());
        // Outside a constraint that only passes or fails, nothing leads back.
        let violation = scores[0].violation;
        if self.best.is_valid()
            && violation > 0.0
            && scores.iter().all(|it| it.violation == violation)
        {
            self.gaussian.mean = self.best_position[..self.gaussian.dimension()].to_vec();
            coordinates.unfold(&mut self.gaussian.mean);
            self.gaussian.sigma *= RETREAT_FACTOR;
        }
    }
}
