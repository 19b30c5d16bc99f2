//! The elite archive: the best solution on each hill that has been climbed. It also chooses the
//! elites that are worth another climb, and extrapolates from elites to further hills.

use serde::{Deserialize, Serialize};

use super::solvers::{Solution, nearest};
use crate::Score;
use crate::numeric::matrix::squared_distance;
use crate::numeric::random::{Draw, Rng};
use crate::space::NormalizedCoordinates;

/// A hop evaluates up to `HOPS` points, and has `HOP_ATTEMPTS` to find them.
const HOPS: usize = 16;
const HOP_ATTEMPTS: usize = 3 * HOPS;
/// The share of hops that add a difference of two donors. The others are uniform crossovers.
const DIFFERENCE_RATE: f64 = 0.7;
/// A hop is dropped if it lands within this share of its length from an elite.
const MIN_NOVELTY: f64 = 0.02;
/// An elite is revisited only if `to_better` exceeds this share of `to_optimum`.
const MIN_ISOLATION: f64 = 0.3;

#[derive(Clone, Serialize, Deserialize)]
struct Elite {
    solution: Solution,
    /// The number of searches that have started from it.
    visits: u32,
    /// The distances to the nearest better elite, and to the nearest optimum.
    to_better: f64,
    to_optimum: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EliteArchive {
    /// Best first.
    list: Vec<Elite>,
    /// The number of optima when `to_optimum` was last computed for all elites.
    optima: Option<usize>,
}

impl EliteArchive {
    pub fn all(&self) -> impl Iterator<Item = &Solution> + Clone {
        self.list.iter().map(|elite| &elite.solution)
    }

    pub fn at_least(&self, threshold: Score) -> impl Iterator<Item = &Solution> + Clone {
        self.all().take_while(move |solution| solution.score >= threshold)
    }

    pub fn index_of(&self, solution: Option<&Solution>) -> Option<usize> {
        solution.and_then(|solution| self.all().position(|old| old.position == solution.position))
    }

    /// Adds a solution, or replaces a worse `duplicate` on its hill. True if the hill is new.
    pub fn keep(&mut self, new: Solution, duplicate: Option<&Solution>, capacity: usize) -> bool {
        let duplicate = self.index_of(duplicate);
        let visits = match duplicate {
            Some(old) if self.list[old].solution.score >= new.score => return false,
            Some(old) => self.list.remove(old).visits,
            None => 0,
        };
        let place = self.list.partition_point(|other| other.solution.score >= new.score);
        let distance =
            |other: &Elite| squared_distance(&new.position, &other.solution.position).sqrt();
        let nearest = |others: &[Elite]| others.iter().map(distance).reduce(f64::min);
        let to_better = nearest(&self.list[..place]).unwrap_or(f64::MAX);
        let to_optimum = nearest(&self.list[..self.optima.unwrap_or(0).min(place)]).unwrap_or(1.0);
        self.list[place..]
            .iter_mut()
            .for_each(|lower| lower.to_better = lower.to_better.min(distance(lower)));
        self.list.insert(place, Elite { solution: new, visits, to_better, to_optimum });
        self.list.truncate(capacity);
        duplicate.is_none()
    }

    /// Chooses an elite below `threshold`, preferring the good, the remote and the seldom visited.
    /// Returns its position and its distance from the nearest optimum.
    pub fn visit(&mut self, threshold: Score) -> Option<(Vec<f64>, f64)> {
        let count = self.at_least(threshold).count();
        let (optima, suboptimal) = self.list.split_at_mut(count);
        if self.optima.replace(count) != Some(count) {
            for elite in &mut *suboptimal {
                let optima = optima.iter().map(|other| &other.solution);
                elite.to_optimum =
                    nearest(&elite.solution.position, optima, 1).first().map_or(1.0, |near| near.0);
            }
        }
        // A rugged hill has many elites, of which only the best is a candidate.
        let is_isolated = |elite: &&mut Elite| elite.to_better > MIN_ISOLATION * elite.to_optimum;
        let candidates = suboptimal.iter_mut().filter(is_isolated);
        let cost = |elite: &Elite| {
            // A small shortfall far from every known optimum suggests a hill of its own.
            let steepness =
                (threshold.value - elite.solution.score.value) / elite.to_optimum.powi(2);
            steepness * f64::from(1 + elite.visits).sqrt()
        };
        let (_, chosen) =
            candidates.map(|elite| (cost(elite), elite)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        chosen.visits += 1;
        Some((chosen.solution.position.clone(), chosen.to_optimum))
    }

    /// New positions, end to end: `origin` plus the difference of two donors, or crossed with one.
    /// Hills often repeat, as differential evolution also assumes.
    pub fn hops(
        &self,
        origin: &[f64],
        donors: &[&Solution],
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Vec<f64> {
        let mut positions = Vec::new();
        for _ in 0..if donors.len() < 2 { 0 } else { HOP_ATTEMPTS } {
            let [from, to] = [(); 2].map(|()| &donors[rng.below(donors.len())].position);
            let is_difference = rng.uniform() < DIFFERENCE_RATE;
            let hop = |(i, x): (usize, &f64)| match is_difference {
                true => x + to[i] - from[i],
                false => [*x, to[i]][rng.below(2)],
            };
            let position: Vec<_> = origin.iter().enumerate().map(hop).collect();
            let is_inside =
                coordinates.axes().iter().zip(&position).all(|(axis, &x)| axis.clamp(x) == x);
            let limit = MIN_NOVELTY * squared_distance(&position, origin).sqrt();
            let is_new = || nearest(&position, self.all(), 1).iter().all(|near| near.0 > limit);
            if is_inside && is_new() && positions.len() < HOPS * origin.len() {
                positions.extend(position);
            }
        }
        positions
    }
}
