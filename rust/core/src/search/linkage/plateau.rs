//! Crossing a plateau by changing many neutral variables at once.
//!
//! Changes that are harmless alone may not be together, and each improvement can make more
//! variables matter. So each variable has a *risk*, the probability that changing it lowers the
//! fitness, which Bayes' rule updates. A trial changes as many as leave it about an even chance of
//! doing no harm.

use std::cmp::Ordering;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::numeric::random::{Draw, Rng};
use crate::packed;

/// All of these constants are rules of thumb. A trial stays harmless with at least this
/// probability.
const MIN_HARMLESS: f32 = 0.45;
/// A harmless trial multiplies its variables' risks by `RISK_DECAY`, down to `MIN_RISK`. At
/// `MAX_RISK` a variable no longer counts as neutral.
const RISK_DECAY: f32 = 0.1;
const MIN_RISK: f32 = 1e-4;
const MAX_RISK: f32 = 0.9;
/// After an improvement, the weight of no variable now mattering, where each candidate's is 1.
const NONE_WEIGHT: f32 = 0.2;
/// Trials without improvement before giving up, in units of log2(neutral variables): `PATIENCE`,
/// plus `BONUS` for each of up to `MAX_BONUSES` improvements.
const PATIENCE: usize = 3;
const BONUS: usize = 2;
const MAX_BONUSES: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plateau {
    #[serde(with = "packed")]
    neutral: Vec<u32>,
    /// Indexed by variable.
    #[serde(with = "packed")]
    risks: Vec<f32>,
    pub improvements: usize,
    /// Trials since the last improvement.
    idle: usize,
}

impl Plateau {
    pub fn new(neutral: Vec<u32>, variables: usize) -> Self {
        let risks = vec![1.0 / neutral.len() as f32; variables];
        Self { neutral, risks, improvements: 0, idle: 0 }
    }

    /// The variables to change next, or `None` to give up. Up to `depth` trials may be pending.
    pub fn choose(&mut self, depth: usize, rng: &mut Rng) -> Option<Vec<u32>> {
        self.neutral.retain(|&variable| self.risks[variable as usize] < MAX_RISK);
        let bisections = (self.neutral.len() + 1).ilog2() as usize;
        let patience = bisections * (PATIENCE + BONUS * self.improvements.min(MAX_BONUSES));
        if self.neutral.is_empty() || self.idle > depth + patience {
            return None;
        }
        self.idle += 1;
        self.neutral.shuffle(rng);
        let mut p_harmless = 1.0;
        let is_chosen = |variable: &u32| {
            let after = p_harmless * (1.0 - self.risks[*variable as usize]);
            let is_chosen = (after > MIN_HARMLESS || p_harmless == 1.0) && rng.below(2) == 0;
            p_harmless = if is_chosen { after } else { p_harmless };
            is_chosen
        };
        Some(self.neutral.iter().copied().filter(is_chosen).collect())
    }

    /// Updates the risks from how a trial's score compared with its parent's.
    pub fn observe(&mut self, changed: &[u32], outcome: Ordering) {
        let p_harmless: f32 = changed.iter().map(|&i| 1.0 - self.risks[i as usize]).product();
        for &variable in changed {
            let risk = &mut self.risks[variable as usize];
            *risk = match outcome {
                Ordering::Less => (*risk / (1.0 - p_harmless).max(1e-6)).min(1.0),
                _ => RISK_DECAY * *risk,
            }
            .max(MIN_RISK);
        }
    }

    /// Raises the risks after an improvement: a changed variable now matters, and perhaps another.
    pub fn improved_by(&mut self, changed: &[u32]) {
        (self.improvements, self.idle) = (self.improvements + 1, 0);
        for candidates in [changed, &self.neutral] {
            for &variable in candidates {
                let risk = &mut self.risks[variable as usize];
                *risk += (1.0 - *risk) / (candidates.len() as f32 + NONE_WEIGHT);
            }
        }
    }
}
