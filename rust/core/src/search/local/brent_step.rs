//! Brent-STEP (Baudis and Posik): a global search along every axis at once, for an objective that
//! is a sum over its variables. The first round tests that it is.
//!
//! Each axis tries the vertex of a parabola where that promises a gain (Brent), and otherwise
//! halves the interval that needs the least curvature to hide a better value (STEP).

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::loss;
use crate::Score;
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
/// The relative error within which the axes' changes must add up to their joint change.
const ADDITIVITY_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BrentStep {
    /// The point that all probes start from, and its loss once known.
    base: Vec<f64>,
    base_loss: Option<f64>,
    /// For each axis, the places tried and their changes in loss, in order of place.
    profiles: Vec<Vec<(f64, f64)>>,
    /// The place that this round tries on each axis.
    probes: Vec<f64>,
    /// The round's last point: every axis at its best place or, in the first round, at its probe.
    joint: Vec<f64>,
    rounds: usize,
    idle: usize,
    pub is_additive: bool,
}

impl BrentStep {
    pub fn new(base: Vec<f64>) -> Self {
        let profiles = base.iter().map(|&x| vec![(x, 0.0)]).collect();
        Self { base, profiles, is_additive: true, ..Self::default() }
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
        let best = self.profiles.iter().map(|profile| lowest(profile).0).collect();
        let joint = if self.rounds == 0 { self.probes.clone() } else { best };
        let is_new = std::mem::replace(&mut self.joint, joint) != self.joint;
        self.probes.len() + usize::from(is_new)
    }

    fn position(&self, index: usize, _coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        let is_joint = self.base_loss.is_some() && index == self.probes.len();
        position.copy_from_slice(if is_joint { &self.joint } else { &self.base });
        if let Some(&place) = self.probes.get(index) {
            position[index] = place;
        }
    }

    fn absorb(&mut self, scores: &[Score], _coordinates: &NormalizedCoordinates, _level: Level) {
        self.is_additive &= scores.iter().all(|&score| loss(score).is_finite());
        let Some(base_loss) = self.base_loss else {
            self.base_loss = Some(loss(scores[0]));
            return;
        };
        let changes = || scores.iter().map(|&score| loss(score) - base_loss);
        if self.rounds == 0 {
            let (parts, whole) =
                (changes().take(self.probes.len()), loss(scores[self.probes.len()]) - base_loss);
            let (sum, size) =
                parts.fold((0.0, 0.0), |(sum, size), part| (sum + part, size + part.abs()));
            self.is_additive &= size > 0.0 && (sum - whole).abs() <= ADDITIVITY_TOLERANCE * size;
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
