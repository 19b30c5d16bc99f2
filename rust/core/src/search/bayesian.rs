//! Bayesian optimization: it proposes the candidates with the highest expected improvement under a
//! Gaussian process. Points that are out count as known, so that a batch spreads.
//!
//! The constants were tuned on the tuning tasks of `benches/model_tuning.py`.

use std::cmp::Reverse;

use faer::{Col, Mat};
use serde::{Deserialize, Serialize};

use super::scheduler::Sample;
use crate::evaluation::Population;
use crate::numeric::matrix::squared_distance;
use crate::numeric::random::{Draw, Rng};
use crate::space::{Axis, Kind, NormalizedCoordinates};
use crate::surrogates::{Kernel, losses};
use crate::{Points, Score};

/// Proposals are random until there are this many trials.
const MIN_TRIALS: usize = 8;
/// A fit takes cubic time, so it is limited to this many trials, and as many points that are out.
const MAX_TRIALS: usize = 128;
/// The process models `gap / (gap + knee)`, where the gap is a loss less the lowest, and the knee
/// is this quantile of the gaps. Outliers and failures then do no harm.
const KNEE_QUANTILE: f64 = 0.64;
/// Far from the trials, it expects this much more than their mean.
const PESSIMISM: f64 = 0.072;
/// The candidates for a proposal, and the further ones for each point of a batch.
const CANDIDATES: usize = 256;
const CANDIDATES_A_POINT: usize = 8;
/// This share of them is uniform. The others vary one of the best trials, or of the last proposal's
/// runners-up, so that the search for the highest expected improvement goes on between proposals.
const UNIFORM_SHARE: f64 = 0.13;
const PARENTS: usize = 3;
/// A variation changes about this many variables, by a step that is log-uniform within these
/// limits.
const CHANGES: f64 = 2.3;
const MIN_STEP: f64 = 0.017;
const MAX_STEP: f64 = 0.36;
/// Positions within this squared distance are one point.
const SAME: f64 = 1e-20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bayesian {
    /// Oldest first.
    trials: Population<f64>,
    /// The proposals that are out.
    pending: Vec<Vec<f64>>,
    runners_up: Vec<Vec<f64>>,
    kernel: Option<Kernel>,
    proposed: usize,
    /// Whether the user gave trials first. Half of the points that would be random then vary the
    /// best.
    is_warm: bool,
    /// The estimated seconds of its fits, until the policy takes them.
    pub cost: f64,
}

/// The logarithm of the expected gain of a normal variable. The logistic distribution stands in for
/// the normal, which makes it a softplus.
fn log_expected_gain(mean: f64, variance: f64) -> f64 {
    let width = 0.58 * variance.max(1e-30).sqrt();
    let z = mean / width;
    width.ln() + if z < -30.0 { z } else { (z.max(0.0) + (-z.abs()).exp().ln_1p()).ln() }
}

fn random(coordinates: &NormalizedCoordinates, rng: &mut Rng) -> Vec<f64> {
    coordinates.axes().iter().map(|axis| axis.snap(axis.origin + rng.uniform())).collect()
}

fn varied(parent: &[f64], axes: &[Axis], rng: &mut Rng) -> Vec<f64> {
    let step = MIN_STEP * (MAX_STEP / MIN_STEP).powf(rng.uniform());
    let (rate, sure) = ((CHANGES - 1.0) / axes.len() as f64, rng.below(axes.len()));
    let vary = |(i, (&x, axis)): (usize, (&f64, &Axis))| match axis.kind() {
        _ if i != sure && rng.uniform() >= rate => x,
        Kind::Real => axis.clamp(x + step * rng.normal()),
        Kind::Ordered => axis.snap(x + step.max(axis.unit.recip()) * rng.normal()),
        Kind::Categorical => axis.snap(axis.origin + rng.uniform()),
    };
    parent.iter().zip(axes).enumerate().map(vary).collect()
}

impl Bayesian {
    /// Adds a trial. Of two that lie within `separation`, only the better is kept.
    pub fn add(&mut self, position: &[f64], score: Score, separation: f64) {
        if self.trials.is_empty() {
            self.trials = Population::new(position.len());
        }
        let is_close = |row: &[f64]| squared_distance(row, position) < separation * separation;
        let dropped = match self.trials.points.rows().position(is_close) {
            Some(row) if self.trials.scores[row] >= score => return,
            None if self.trials.len() >= MAX_TRIALS => {
                self.ranking()[MAX_TRIALS / 2..].iter().copied().min()
            }
            close => close,
        };
        if let Some(dropped) = dropped {
            let kept = (0..self.trials.len() as u32).filter(|&row| row as usize != dropped);
            self.trials = self.trials.gather(&Vec::from_iter(kept));
        }
        self.trials.push(position, &[score]);
    }

    /// Takes back a sample that it proposed. It may have forgotten a point that the cache answered.
    pub fn withdraw(&mut self, sample: &Sample) {
        if self.pending.is_empty() {
            return;
        }
        self.pending.retain(|out| sample.0.points.rows().all(|row| row != out));
        sample.0.members().for_each(|(position, score)| self.add(position, score, SAME.sqrt()));
    }

    fn ranking(&self) -> Vec<usize> {
        let mut ranking = Vec::from_iter(0..self.trials.len());
        ranking.sort_by_key(|&row| Reverse(self.trials.scores[row]));
        ranking
    }

    /// About `count` points. A long run has a cheap objective, so it gets more points from each
    /// fit.
    pub fn propose(
        &mut self,
        count: usize,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Sample {
        let count = count.max(self.proposed / MAX_TRIALS).clamp(1, MAX_TRIALS);
        self.proposed += count;
        let has_room = self.pending.len() < MAX_TRIALS;
        let is_fitting = self.trials.len() >= MIN_TRIALS && has_room;
        let mut chosen =
            is_fitting.then(|| self.choose(count, coordinates, rng)).flatten().unwrap_or_default();
        if self.proposed == count {
            self.is_warm = !self.trials.is_empty();
        }
        chosen.resize_with(count, || match self.is_warm && rng.below(2) == 0 {
            true => varied(self.trials.points.row(self.ranking()[0]), coordinates.axes(), rng),
            false => random(coordinates, rng),
        });
        let sample = Sample::new(chosen.concat(), coordinates.dimension());
        self.pending.extend(chosen.into_iter().filter(|_| has_room));
        sample
    }

    /// The values that the process models, unless they are all equal.
    fn values(&self) -> Option<Col<f64>> {
        let losses = losses(&self.trials.scores);
        let lowest = losses.iter().copied().fold(f64::INFINITY, f64::min);
        let mut gaps =
            Vec::from_iter(losses.iter().map(|loss| loss - lowest).filter(|gap| gap.is_normal()));
        gaps.sort_by(f64::total_cmp);
        let knee = gaps.get((KNEE_QUANTILE * gaps.len() as f64) as usize).unwrap_or(&1.0);
        let values = Col::from_fn(losses.len(), |row| 1.0 - knee / (losses[row] - lowest + knee));
        let mean = values.sum() / losses.len() as f64;
        (mean > 0.0).then(|| Col::from_fn(losses.len(), |row| values[row] - mean - PESSIMISM))
    }

    /// The points that are out, and then `count` candidates.
    fn candidates(
        &self,
        count: usize,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Vec<Vec<f64>> {
        let best = self.ranking().into_iter().take(PARENTS).map(|row| self.trials.points.row(row));
        let parents = Vec::from_iter(best.chain(self.runners_up.iter().map(|row| &row[..])));
        let candidate = |_| match rng.uniform() < UNIFORM_SHARE {
            true => random(coordinates, rng),
            false => varied(parents[rng.below(parents.len())], coordinates.axes(), rng),
        };
        self.pending.iter().cloned().chain((0..count).map(candidate)).collect()
    }

    fn choose(
        &mut self,
        count: usize,
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Option<Vec<Vec<f64>>> {
        let (values, axes) = (self.values()?, coordinates.axes());
        let known = Mat::from_fn(self.trials.len(), axes.len(), |row, i| {
            axes[i].snap(self.trials.points.row(row)[i])
        });
        let new_kernel = || Kernel::new(coordinates.count_up_to(Kind::Ordered), axes.len());
        let process = self.kernel.get_or_insert_with(new_kernel).fit(known, &values)?;
        let candidates = self.candidates(CANDIDATES + CANDIDATES_A_POINT * count, coordinates, rng);
        let points =
            Mat::from_fn(candidates.len(), axes.len(), |row, i| axes[i].snap(candidates[row][i]));
        self.cost += process.cost(candidates.len());
        let mut posterior = process.posterior(points.as_ref());
        let (mut goal, mut open) =
            (values.min()?, Vec::from_iter(self.pending.len()..candidates.len()));
        let (mut pins, mut chosen) = (Points::new(axes.len()), Vec::new());
        let mut unpinned = Vec::from_iter(0..self.pending.len());
        while chosen.len() < count {
            for row in unpinned.drain(..) {
                posterior.pin(row);
                pins.push(&candidates[row]);
                goal = goal.min(posterior.means[row]);
            }
            let promise = |row: usize| {
                log_expected_gain(goal - posterior.means[row], posterior.variances[row])
            };
            open.sort_by_cached_key(|&row| Score::new(promise(row)));
            let is_new = |&row: &usize| {
                self.trials
                    .points
                    .rows()
                    .chain(pins.rows())
                    .all(|old| squared_distance(old, &candidates[row]) > SAME)
            };
            let Some(best) = std::iter::from_fn(|| open.pop()).find(is_new) else { break };
            chosen.push(candidates[best].clone());
            unpinned.push(best);
        }
        self.runners_up =
            open.iter().rev().take(PARENTS).map(|&row| candidates[row].clone()).collect();
        Some(chosen)
    }
}
