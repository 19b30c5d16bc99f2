//! Brent-STEP (Baudis and Posik): a global search along every axis at once, for an objective that
//! is a sum over its variables, or an increasing function of one. The first two rounds test that it
//! is: undoing the probes from a point that has them all must reverse the order of their effects.
//!
//! Each axis tries the vertex of a parabola where that promises a gain (Brent), and otherwise
//! halves the interval that needs the least curvature to hide a better value (STEP).

use fearless_simd::Level;
use rand::seq::index::sample;
use serde::{Deserialize, Serialize};

use super::loss;
use crate::Score;
use crate::evaluation::SharedDetails;
use crate::numeric::random::{Draw, Rng};
use crate::search::scheduler::BatchSolver;
use crate::space::NormalizedCoordinates;

/// All of these constants are rules of thumb. The search ends after `MAX_ROUNDS`, or after
/// `MAX_IDLE_ROUNDS` in which no axis's best place moved further than `MIN_MOVE`.
const MAX_ROUNDS: usize = 400;
const MAX_IDLE_ROUNDS: usize = 60;
const MIN_MOVE: f64 = 1e-3;
/// One round in this many uses STEP alone, so that local refinement cannot starve it.
const STEP_PERIOD: usize = 4;
/// The shortest move that Brent makes, and the narrowest interval that STEP halves.
const MIN_BRENT_MOVE: f64 = 1e-11;
const MIN_INTERVAL: f64 = 1e-4;
/// A gain counts if it exceeds this share of an axis's mean change, and the rounding of the loss.
const MIN_GAIN: f64 = 1e-9;
const ROUNDING: f64 = 1e-14;
/// The test undoes this many probes at most, and ignores differences below so many times the noise.
const MAX_UNDONE: usize = 6;
const NOISE_MARGIN: f64 = 4.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BrentStep {
    /// The point that all probes start from, and its loss once known.
    base: Vec<f64>,
    base_loss: Option<f64>,
    /// For each axis, the places tried and their changes in loss, in order of place.
    profiles: Vec<Vec<(f64, f64)>>,
    /// The place that this round tries on each axis.
    probes: Vec<f64>,
    /// The round's last point, which has every axis at its best place.
    joint: Vec<f64>,
    rounds: usize,
    idle: usize,
    pub is_additive: bool,
    /// The axes whose first probes the test has yet to undo.
    untested: Vec<usize>,
    noise: f64,
}

impl BrentStep {
    pub fn new(base: Vec<f64>, noise: f64) -> Self {
        let profiles = base.iter().map(|&x| vec![(x, 0.0)]).collect();
        Self { base, profiles, is_additive: true, noise, ..Self::default() }
    }

    fn is_testing(&self) -> bool {
        self.rounds == 1 && !self.untested.is_empty()
    }

    /// The scores are of the point with all the first probes, and then of each undoing.
    fn test(&mut self, scores: &[Score]) {
        let effect = |&i: &usize| self.profiles[i].iter().map(|entry| entry.1).sum::<f64>();
        let effects = [0.0].into_iter().chain(self.untested.iter().map(effect));
        let pairs = Vec::from_iter(effects.zip(scores.iter().map(|&score| loss(score))));
        let margin = |size: f64| (NOISE_MARGIN * self.noise).max(ROUNDING * size.abs());
        let agree =
            |a: &(f64, f64), b: &(f64, f64)| a.0 - b.0 > margin(a.1) && a.1 - b.1 > margin(a.1);
        self.is_additive &= pairs.iter().any(|pair| pair.0 != 0.0)
            && pairs.iter().all(|a| pairs.iter().all(|b| !agree(a, b)));
        self.untested.clear();
    }
}

fn lowest(profile: &[(f64, f64)]) -> (f64, f64) {
    profile.iter().fold((0.0, f64::INFINITY), |low, &new| if new.1 < low.1 { new } else { low })
}

/// The next place on an axis; `precision` is the smallest gain that counts.
fn next_probe(profile: &[(f64, f64)], precision: f64, may_use_brent: bool) -> f64 {
    let goal = lowest(profile).1 - precision;
    let vertex = |three: &[(f64, f64)]| {
        let &[(a, fa), (b, fb), (c, fc)] = three else { return None };
        let (left, right) = ((fb - fa) / (b - a), (fc - fb) / (c - b));
        let curvature = (right - left) / (c - a);
        let place = (a + b) / 2.0 - left / (2.0 * curvature);
        let value = fb - curvature * (place - b).powi(2);
        (left <= 0.0 && right >= 0.0 && value < goal && (place - b).abs() > MIN_BRENT_MOVE)
            .then_some((place, value))
    };
    let refinement = profile.windows(3).filter_map(vertex).min_by(|a, b| a.1.total_cmp(&b.1));
    if let Some((place, _)) = refinement.filter(|_| may_use_brent) {
        return place;
    }
    let ease = |two: &&[(f64, f64)]| {
        (two[1].0 - two[0].0) / ((two[0].1 - goal).sqrt() + (two[1].1 - goal).sqrt())
    };
    let easiest = profile
        .windows(2)
        .filter(|two| two[1].0 - two[0].0 > MIN_INTERVAL)
        .max_by(|a, b| ease(a).total_cmp(&ease(b)));
    easiest.map_or(profile[0].0, |two| (two[0].0 + two[1].0) / 2.0)
}

impl BatchSolver for BrentStep {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, _level: Level, rng: &mut Rng) -> usize {
        let Some(base_loss) = self.base_loss else { return 1 };
        if !self.is_additive || self.rounds >= MAX_ROUNDS || self.idle >= MAX_IDLE_ROUNDS {
            return 0;
        }
        if self.is_testing() {
            return 1 + self.untested.len();
        }
        if self.rounds == 0 {
            self.untested =
                sample(rng, self.base.len(), self.base.len().min(MAX_UNDONE)).into_vec();
        }
        // Each axis tries a random place, then both ends of the starting box, and then searches.
        let place = |(profile, axis): (&Vec<_>, &crate::space::Axis)| match self.rounds {
            0 => axis.clamp(axis.origin + rng.uniform()),
            1 => axis.clamp(axis.origin),
            2 => axis.clamp(axis.origin + 1.0),
            _ => {
                let total: f64 = profile.iter().map(|entry: &(f64, f64)| entry.1.abs()).sum();
                let precision = MIN_GAIN * (profile.len() as f64).recip() * total;
                let precision = precision.max(ROUNDING * base_loss.abs()).max(f64::MIN_POSITIVE);
                next_probe(profile, precision, !self.rounds.is_multiple_of(STEP_PERIOD))
            }
        };
        self.probes = self.profiles.iter().zip(coordinates.axes()).map(place).collect();
        let joint = self.profiles.iter().map(|profile| lowest(profile).0).collect();
        let is_new = std::mem::replace(&mut self.joint, joint) != self.joint;
        self.probes.len() + usize::from(is_new)
    }

    fn position(&self, index: usize, _coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        if self.is_testing() {
            position.copy_from_slice(&self.probes);
            return self
                .untested
                .get(index.wrapping_sub(1))
                .into_iter()
                .for_each(|&i| position[i] = self.base[i]);
        }
        let is_joint = self.base_loss.is_some() && index == self.probes.len();
        position.copy_from_slice(if is_joint { &self.joint } else { &self.base });
        if let Some(&place) = self.probes.get(index) {
            position[index] = place;
        }
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        _: &[SharedDetails],
        _coordinates: &NormalizedCoordinates,
        _level: Level,
    ) {
        self.is_additive &= scores.iter().all(|&score| loss(score).is_finite());
        let Some(base_loss) = self.base_loss else {
            self.base_loss = Some(loss(scores[0]));
            return;
        };
        let changes = || scores.iter().map(|&score| loss(score) - base_loss);
        if self.is_testing() {
            return self.test(scores);
        }
        (self.rounds, self.idle) = (self.rounds + 1, self.idle + 1);
        for ((profile, &place), change) in self.profiles.iter_mut().zip(&self.probes).zip(changes())
        {
            let (best_place, best) = lowest(profile);
            if change < best && (place - best_place).abs() > MIN_MOVE {
                self.idle = 0;
            }
            if let Err(at) = profile.binary_search_by(|entry| entry.0.total_cmp(&place)) {
                profile.insert(at, (place, change));
            }
        }
    }
}
