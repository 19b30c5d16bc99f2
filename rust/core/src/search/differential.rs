//! Adaptive differential evolution: Tanabe and Fukunaga's L-SHADE, with the weights of Viktorin and
//! others' DISH, which depend on no value but through its rank.
//!
//! A trial moves its parent toward one of the best members and along the difference of two others.
//! The scale of that move and the rate of crossover are drawn around those that lately succeeded.
//! The population shrinks over a run of a planned length. Under constraints, parents and trials
//! are compared by an adaptive penalty.

use std::cmp::Reverse;
use std::f64::consts::PI;

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::penalty::penalized;
use super::scheduler::BatchSolver;
use crate::evaluation::{Population, SharedDetails};
use crate::numeric::matrix::squared_distance;
use crate::numeric::random::{Draw, Rng};
use crate::space::{Axis, Kind, NormalizedCoordinates};
use crate::{Points, Score};

/// The first population has a member for this many planned evaluations, within the limits.
const EVALUATIONS_A_MEMBER: f64 = 130.0;
const MIN_MEMBERS: usize = 5;
const MAX_ENTRIES: usize = 1 << 20;
/// Half of the members begin only this share of the way from the user's start to a random point.
const NEAR_START: f64 = 0.3;
/// The population follows this power of the share of the run that is left.
const SHRINK_POWER: f64 = 2.2;
/// The memory of successes, what it holds at first, and how widely settings are drawn around it.
const MEMORY: usize = 5;
const FIRST_SCALE: f64 = 0.5;
const FIRST_CROSSOVER: f64 = 0.8;
const SPREAD: f64 = 0.1;
/// The share of the members that count as the best.
const ELITE_SHARE: f64 = 0.15;
/// A run whose better half spans less than this share of its gap to the best will not close it.
const HOPELESS_SPREAD: f64 = 0.01;
/// The run has converged once the values of its better half differ by less than this share.
const ROUNDING: f64 = 1e-14;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Settings {
    scale: f64,
    crossover: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DifferentialEvolution {
    /// Best first.
    pub members: Population<f64>,
    /// Their constraints, if there are any.
    details: Vec<SharedDetails>,
    /// Parents that were replaced. They keep the differences varied.
    archive: Points<f64>,
    trials: Points<f64>,
    settings: Vec<Settings>,
    memory: Vec<Settings>,
    first_size: usize,
    /// The planned and the spent evaluations.
    length: usize,
    pub spent: usize,
}

impl DifferentialEvolution {
    /// A run of about `length` evaluations from random points and any `start`.
    pub fn new(
        length: usize,
        start: Option<&[f64]>,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Self {
        let dimension = coordinates.dimension();
        let size = ((length as f64 / EVALUATIONS_A_MEMBER) as usize).min(MAX_ENTRIES / dimension);
        let mut trials = Points::new(dimension);
        start.inspect(|start| trials.push(start));
        while trials.len() < size.max(2 * MIN_MEMBERS) {
            let mut member = coordinates.random(0.0, rng);
            if let Some(start) = start.filter(|_| rng.below(2) == 0) {
                member
                    .iter_mut()
                    .zip(start)
                    .for_each(|(x, near)| *x = near + NEAR_START * (*x - near));
            }
            trials.push(&member);
        }
        Self {
            members: Population::new(dimension),
            archive: Points::new(dimension),
            first_size: trials.len(),
            details: Vec::new(),
            trials,
            settings: Vec::new(),
            memory: vec![Settings { scale: FIRST_SCALE, crossover: FIRST_CROSSOVER }; MEMORY],
            length,
            spent: 0,
        }
    }

    /// Whether the members differ so little that the run cannot be expected to reach `goal`.
    pub fn cannot_reach(&self, goal: Score) -> bool {
        let (best, median) = (self.members.scores[0], self.members.scores[self.members.len() / 2]);
        median.is_valid()
            && best.is_valid()
            && (best.value - median.value).abs() < HOPELESS_SPREAD * (goal.value - best.value)
    }

    fn has_converged(&self) -> bool {
        let (best, median) = (self.members.scores[0], self.members.scores[self.members.len() / 2]);
        best.violation == median.violation
            && (best.value - median.value).abs() <= ROUNDING * best.value.abs()
    }

    fn draw_settings(&self, rng: &mut Rng) -> Settings {
        let mean = self.memory[rng.below(MEMORY)];
        let mut cauchy =
            std::iter::repeat_with(|| mean.scale + SPREAD * (PI * rng.uniform()).tan());
        let scale = cauchy.find(|&scale| scale > 0.0).unwrap_or(1.0).min(1.0);
        Settings { scale, crossover: (mean.crossover + SPREAD * rng.normal()).clamp(0.0, 1.0) }
    }

    fn breed(
        &mut self,
        index: usize,
        Settings { scale, crossover }: Settings,
        axes: &[Axis],
        rng: &mut Rng,
    ) {
        let (members, size) = (&self.members.points, self.members.len());
        let elite = members.row(rng.below(((ELITE_SHARE * size as f64) as usize).max(2)));
        let to = members.row((index + 1 + rng.below(size - 1)) % size);
        let from = match rng.below(size + self.archive.len()) {
            row if row < size => members.row(row),
            row => self.archive.row(row - size),
        };
        let (trial, sure) = (self.trials.row_mut(index), rng.below(axes.len()));
        for (i, (x, axis)) in trial.iter_mut().zip(axes).enumerate() {
            if rng.uniform() >= crossover && i != sure {
                continue;
            }
            let moved = match axis.kind() {
                // Options have no differences, so donors that disagree cause a random one.
                Kind::Categorical
                    if axis.snap(to[i]) != axis.snap(from[i]) && rng.uniform() < scale =>
                {
                    axis.origin + rng.uniform()
                }
                Kind::Categorical => [*x, elite[i]][usize::from(rng.uniform() < scale)],
                _ => *x + scale * (elite[i] - *x + to[i] - from[i]),
            };
            *x = if axis.clamp(moved) == moved { moved } else { (*x + axis.clamp(moved)) / 2.0 };
        }
    }

    /// Replaces each parent that its trial matches or beats, and remembers the settings of the
    /// wins.
    fn select(&mut self, scores: &[Score], details: &[SharedDetails]) {
        let both = [&self.members.scores, scores].concat();
        let both = penalized(&both, &[&self.details, details].concat()).unwrap_or(both);
        let mut wins = Vec::new();
        for (row, &score) in scores.iter().enumerate() {
            let (parent, trial) = (self.members.points.row_mut(row), self.trials.row(row));
            let order = both[scores.len() + row].cmp(&both[row]);
            if order.is_gt() {
                wins.push((squared_distance(parent, trial).sqrt(), self.settings[row]));
                self.archive.push(parent);
            }
            if order.is_ge() {
                parent.copy_from_slice(trial);
                self.members.scores[row] = score;
                self.details[row] = details[row].clone();
            }
        }
        let lehmer_mean = |of: fn(&Settings) -> f64| {
            let moment =
                |power| wins.iter().map(|(weight, won)| weight * of(won).powi(power)).sum::<f64>();
            moment(2) / moment(1).max(f64::MIN_POSITIVE)
        };
        let learned = Settings {
            scale: lehmer_mean(|won| won.scale),
            crossover: lehmer_mean(|won| won.crossover),
        };
        if learned.scale > 0.0 {
            self.memory.rotate_left(1);
            let old = &mut self.memory[0];
            (old.scale, old.crossover) =
                (old.scale.midpoint(learned.scale), old.crossover.midpoint(learned.crossover));
        }
    }
}

impl BatchSolver for DifferentialEvolution {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, _: Level, rng: &mut Rng) -> usize {
        if !self.members.is_empty() {
            if self.spent >= self.length || self.has_converged() {
                return 0;
            }
            self.trials.clone_from(&self.members.points);
            self.settings = (0..self.members.len()).map(|_| self.draw_settings(rng)).collect();
            (0..self.members.len())
                .for_each(|row| self.breed(row, self.settings[row], coordinates.axes(), rng));
        }
        self.trials.len()
    }

    fn position(&self, index: usize, _: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(self.trials.row(index));
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        details: &[SharedDetails],
        _: &NormalizedCoordinates,
        _: Level,
    ) {
        let own =
            |row: usize| details.get(row).cloned().flatten().filter(|it| it.constraints() > 0);
        let details = Vec::from_iter((0..scores.len()).map(own));
        if self.members.is_empty() {
            self.members.push(self.trials.genes(), scores);
            self.details = details;
        } else {
            self.select(scores, &details);
        }
        self.spent += scores.len();
        let left = (1.0 - self.spent as f64 / self.length as f64).max(0.0).powf(SHRINK_POWER);
        let scores = penalized(&self.members.scores, &self.details);
        let scores = scores.as_ref().unwrap_or(&self.members.scores);
        let mut ranking = Vec::from_iter(0..self.members.len() as u32);
        ranking.sort_by_key(|&row| Reverse(scores[row as usize].rank()));
        ranking.truncate(
            MIN_MEMBERS + (left * (self.first_size - MIN_MEMBERS) as f64).ceil() as usize,
        );
        self.members = self.members.gather(&ranking);
        self.details = ranking.iter().map(|&row| self.details[row as usize].take()).collect();
        self.archive.take_front(self.archive.len().saturating_sub(ranking.len()));
    }
}
