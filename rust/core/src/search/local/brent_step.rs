//! A global search along every axis at once, for an objective that is a sum over its variables.
//!
//! Each axis takes the vertex of a parabola where that promises a gain, and otherwise halves the
//! interval in which the least curvature would hide a better value (Baudis and Posik's Brent-STEP).

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::loss;
use crate::Score;
use crate::numeric::random::{Draw, Rng};
use crate::search::scheduler::BatchSolver;
use crate::space::NormalizedCoordinates;

/// It ends after this many rounds, or this many without a real gain.
const MAX_ROUNDS: usize = 400;
const IDLE_ROUNDS: usize = 60;

#[derive(Clone, Serialize, Deserialize)]
pub struct BrentStep {
    /// The point that all probes start from, and its loss once known.
    base: Vec<f64>,
    base_loss: Option<f64>,
    /// For each axis, the places tried and their changes in loss, in order of place.
    profiles: Vec<Vec<(f64, f64)>>,
    /// The place that this round tries on each axis.
    probes: Vec<f64>,
    /// The round's last point, which tries the best place, or at first the probe, on all axes.
    joint: Vec<f64>,
    rounds: usize,
    idle: usize,
    pub is_additive: bool,
}

impl BrentStep {
    pub fn new(base: Vec<f64>) -> Self {
        let profiles = base.iter().map(|&x| vec![(x, 0.0)]).collect();
        let (probes, joint) = Default::default();
        Self {
            base,
            base_loss: None,
            profiles,
            probes,
            joint,
            rounds: 0,
            idle: 0,
            is_additive: true,
        }
    }
}

fn lowest(profile: &[(f64, f64)]) -> (f64, f64) {
    profile
        .iter()
        .copied()
        .fold((0.0, f64::INFINITY), |low, entry| if entry.1 < low.1 { entry } else { low })
}

/// The next place on an axis; `precision` is the smallest gain that counts.
fn next_place(profile: &[(f64, f64)], precision: f64, may_refine: bool) -> f64 {
    let goal = lowest(profile).1 - precision;
    let vertex = |three: &[(f64, f64)]| {
        let &[(a, fa), (b, fb), (c, fc)] = three else { return None };
        let (left, right) = ((fb - fa) / (b - a), (fc - fb) / (c - b));
        let bend = (right - left) / (c - a);
        let place = (a + b) / 2.0 - left / (2.0 * bend);
        let value = fb - bend * (place - b).powi(2);
        (left <= 0.0 && right >= 0.0 && value < goal && (place - b).abs() > 1e-11)
            .then_some((place, value))
    };
    let refinement = profile.windows(3).filter_map(vertex).min_by(|a, b| a.1.total_cmp(&b.1));
    if let Some((place, _)) = refinement.filter(|_| may_refine) {
        return place;
    }
    let ease = |two: &&[(f64, f64)]| {
        (two[1].0 - two[0].0) / ((two[0].1 - goal).sqrt() + (two[1].1 - goal).sqrt())
    };
    let easiest = profile
        .windows(2)
        .filter(|two| two[1].0 - two[0].0 > 1e-4)
        .max_by(|a, b| ease(a).total_cmp(&ease(b)));
    easiest.map_or(profile[0].0, |two| (two[0].0 + two[1].0) / 2.0)
}

impl BatchSolver for BrentStep {
    fn plan(&mut self, frame: &NormalizedCoordinates, _level: Level, rng: &mut Rng) -> usize {
        let Some(base_loss) = self.base_loss else { return 1 };
        if !self.is_additive || self.rounds >= MAX_ROUNDS || self.idle >= IDLE_ROUNDS {
            return 0;
        }
        let place = |(profile, axis): (&Vec<_>, &crate::space::Axis)| match self.rounds {
            0 => axis.clamp(axis.origin + rng.uniform()),
            1 => axis.clamp(axis.origin),
            2 => axis.clamp(axis.origin + 1.0),
            _ => {
                let precision = 1e-9
                    * (profile.len() as f64).recip()
                    * profile.iter().map(|entry: &(f64, f64)| entry.1.abs()).sum::<f64>();
                next_place(
                    profile,
                    precision.max(1e-14 * base_loss.abs()).max(f64::MIN_POSITIVE),
                    !self.rounds.is_multiple_of(4),
                )
            }
        };
        self.probes = self.profiles.iter().zip(frame.axes()).map(place).collect();
        let best = self.profiles.iter().map(|profile| lowest(profile).0).collect();
        let joint = if self.rounds == 0 { self.probes.clone() } else { best };
        let is_new = std::mem::replace(&mut self.joint, joint) != self.joint;
        self.probes.len() + usize::from(is_new)
    }

    fn position(&self, index: usize, _frame: &NormalizedCoordinates, position: &mut [f64]) {
        let is_joint = self.base_loss.is_some() && index == self.probes.len();
        position.copy_from_slice(if is_joint { &self.joint } else { &self.base });
        if let Some(&place) = self.probes.get(index) {
            position[index] = place;
        }
    }

    fn absorb(&mut self, scores: &[Score], _frame: &NormalizedCoordinates, _level: Level) {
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
            self.is_additive &= size > 0.0 && (sum - whole).abs() <= 1e-6 * size;
        }
        (self.rounds, self.idle) = (self.rounds + 1, self.idle + 1);
        for ((profile, &place), change) in self.profiles.iter_mut().zip(&self.probes).zip(changes())
        {
            let (best_place, best) = lowest(profile);
            if change < best && (place - best_place).abs() > 1e-3 {
                self.idle = 0;
            }
            if let Err(at) = profile.binary_search_by(|entry| entry.0.total_cmp(&place)) {
                profile.insert(at, (place, change));
            }
        }
    }
}
