//! One run of an evolution strategy: a Gaussian, a rule that adapts it, and when to give up.

mod categorical;
mod cma;
mod elitist;
pub mod ipop;
pub mod moments;
mod xnes;

use std::cmp::Reverse;

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::es::categorical::Categorical;
use super::es::cma::Cma;
use super::es::elitist::{GaussianAdaptation, OnePlusOne};
use super::es::xnes::Xnes;
use super::scheduler::BatchSolver;
use crate::numeric::gaussian::{Draws, Gaussian};
use crate::numeric::random::Rng;
use crate::registry::registry;
use crate::space::{Kind, NormalizedCoordinates};
use crate::{Score, packed};

/// A full covariance takes too long to learn and to factor beyond this many variables.
const MAX_FOR_FULL: usize = 500;

registry! {
    #[derive(Serialize)]
    AnyRule: dyn Rule {
        Cma(Cma),
        Xnes(Xnes),
        OnePlusOne(OnePlusOne),
        GaussianAdaptation(GaussianAdaptation),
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
    pub level: Level,
}

impl Generation<'_> {
    /// `None` for a row that the Gaussian drew.
    #[inline]
    pub fn shortening(&self, row: usize) -> Option<f64> {
        let at = self.injected.binary_search_by_key(&row, |entry| entry.0).ok()?;
        Some(self.injected[at].1)
    }
}

pub trait Rule: Send + Sync {
    fn update(&mut self, gaussian: &mut Gaussian, generation: Generation);

    fn least_population(&self) -> usize {
        2
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub gaussian: Gaussian,
    rule: AnyRule,
    pub best: Score,
    best_median: Score,
    /// Generations since the best or the median last improved, and since values last differed.
    stagnant: usize,
    flat: usize,
    /// A running mean of how far the median falls short of the best ever.
    pub spread: f64,
    /// Whether it has no more to gain, and whether it cannot even go on.
    pub is_done: bool,
    pub is_broken: bool,
}

impl Run {
    pub fn new(gaussian: Gaussian, rule: AnyRule) -> Self {
        let (best, best_median) = Default::default();
        Self {
            gaussian,
            rule,
            best,
            best_median,
            stagnant: 0,
            flat: 0,
            spread: 0.0,
            is_done: false,
            is_broken: false,
        }
    }

    /// Returns the rows, best first.
    pub fn update(
        &mut self,
        draws: &Draws,
        scores: &[Score],
        injected: &[(usize, f64)],
        level: Level,
    ) -> Vec<u32> {
        let mut ranked: Vec<_> =
            scores.iter().map(|score| Reverse(score.rank())).zip(0..).collect();
        ranked.sort_unstable();
        let ranking: Vec<u32> = ranked.into_iter().map(|(_, row)| row).collect();
        self.rule.update(
            &mut self.gaussian,
            Generation { draws, scores, ranking: &ranking, injected, level },
        );
        let is_due = self.gaussian.is_due();
        self.is_broken |= is_due && !self.gaussian.refactor(level);

        let at = |rank: usize| scores[ranking[rank] as usize];
        let (top, median) = (at(0), at(scores.len() / 2));
        let has_improved = top > self.best || median > self.best_median;
        (self.best, self.best_median) = (self.best.max(top), self.best_median.max(median));
        self.stagnant = if has_improved { 0 } else { self.stagnant + 1 };
        let gap = (self.best.value - median.value).abs() + (median.violation - self.best.violation);
        let gap = if median == self.best { 0.0 } else { gap.min(f64::MAX) };
        self.spread = if self.spread == 0.0 { gap } else { 0.7 * self.spread + 0.3 * gap };
        let is_flat = median == self.best || gap <= 1e-14 * self.best.value.abs();
        self.flat = if is_flat { self.flat + 1 } else { 0 };

        let (n, count) = (self.gaussian.dimension() as f64, scores.len() as f64);
        self.is_broken |= (is_due || self.stagnant % 8 == 7) && self.has_collapsed();
        self.is_done |= self.is_broken
            || self.flat as f64 > 5.0 + 10.0 * n.min(30.0) / count
            || self.stagnant as f64 > 40.0 + (100.0 + 20.0 * n.min(100.0).powf(1.5)) / count;
        ranking
    }

    /// Whether the Gaussian has shrunk to the rounding of its mean, or grown past all use.
    fn has_collapsed(&self) -> bool {
        let scales = || self.gaussian.scales().zip(&self.gaussian.mean);
        scales().all(|(scale, mean)| scale < 4e-16 * mean.abs().max(1e-6))
            || !(1e-150..1e101).contains(&self.gaussian.sigma)
            || !self.gaussian.mean.iter().all(|mean| mean.abs() < 1e150)
    }
}

/// A run of CMA-ES that a plan can start.
#[derive(Clone, Serialize, Deserialize)]
pub struct CmaRounds {
    pub run: Run,
    population: usize,
    draws: Draws,
    labels: Categorical,
    #[serde(with = "packed")]
    pub best: Vec<f64>,
}

impl CmaRounds {
    pub fn usual_population(dimension: usize) -> usize {
        4 + (3.0 * (dimension as f64).ln()) as usize
    }

    pub fn new(
        mut mean: Vec<f64>,
        sigma: f64,
        population: usize,
        frame: &NormalizedCoordinates,
    ) -> Self {
        // With nothing but labels, the first axis carries an idle Gaussian.
        let (best, ordered) = (mean.clone(), frame.count_up_to(Kind::Ordered));
        let labels = Categorical::new(
            &frame.axes()[ordered..],
            &best[ordered..],
            (1.0 - 5.0 * sigma).max(0.0),
        );
        mean.truncate(ordered.max(1));
        frame.unfold(&mut mean);
        let scales = vec![sigma; mean.len()];
        let gaussian = Gaussian::new(mean, &scales, scales.len() > MAX_FOR_FULL);
        Self {
            run: Run::new(gaussian, Cma::default().into()),
            population,
            draws: Draws::default(),
            labels,
            best,
        }
    }

    /// Whether the values vary so little that the run cannot be expected to reach `record`.
    pub fn trails(&self, record: Score) -> bool {
        let (spread, gap) = (self.run.spread, record.value - self.run.best.value);
        self.run.best.is_valid() && record.is_valid() && spread > 0.0 && spread < 0.04 * gap
    }
}

impl BatchSolver for CmaRounds {
    fn plan(&mut self, frame: &NormalizedCoordinates, level: Level, rng: &mut Rng) -> usize {
        if self.run.is_done {
            return 0;
        }
        // A large population is for choosing a basin; within one it only costs more.
        let least = 2 * Self::usual_population(self.best.len());
        if self.population >= 2 * least && self.run.gaussian.scales().all(|scale| scale < 1e-5) {
            self.population = self.population * 3 / 4;
        }
        // An integer keeps enough spread to try its neighbours now and then (CMA-ES with margin).
        let integers = frame.count_up_to(Kind::Real)..frame.count_up_to(Kind::Ordered);
        let least = 0.5 / (2.0 * (4.0 * integers.len() as f64).ln()).sqrt();
        self.run.gaussian.widen(integers.map(|i| (i, least / frame.axes()[i].unit)), level);
        self.labels.draw(self.population, rng);
        self.draws = self.run.gaussian.draw(self.population, level, rng);
        self.population
    }

    fn position(&self, index: usize, frame: &NormalizedCoordinates, position: &mut [f64]) {
        let (ordered, numbers) =
            (frame.count_up_to(Kind::Ordered), &mut position[..self.run.gaussian.dimension()]);
        self.run.gaussian.position(self.draws.steps.row(index), numbers);
        frame.fold(numbers);
        self.labels.write(index, &frame.axes()[ordered..], &mut position[ordered..]);
    }

    fn absorb(&mut self, scores: &[Score], frame: &NormalizedCoordinates, level: Level) {
        if let Some(top) = (0..scores.len())
            .max_by_key(|&row| scores[row])
            .filter(|&top| scores[top] > self.run.best)
        {
            let mut best = std::mem::take(&mut self.best);
            self.position(top, frame, &mut best);
            self.best = best;
        }
        self.labels.update(&self.run.update(&self.draws, scores, &[], level));
    }
}
