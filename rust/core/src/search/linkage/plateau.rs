//! Crossing a plateau by changing many neutral variables at once.
//!
//! Changes that are harmless alone may not be together, and each improvement can make some
//! variables matter. So each has a suspicion, the chance that changing it harms, which Bayes' rule
//! updates; a trial changes as many as leave it an even chance of doing no harm.

use std::cmp::Ordering;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::numeric::random::{Draw, Rng};
use crate::packed;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plateau {
    #[serde(with = "packed")]
    neutral: Vec<u32>,
    /// By variable.
    #[serde(with = "packed")]
    suspicions: Vec<f32>,
    pub improvements: usize,
    /// Trials since the last improvement.
    idle: usize,
}

impl Plateau {
    pub fn new(neutral: Vec<u32>, variables: usize) -> Self {
        let suspicions = vec![1.0 / neutral.len() as f32; variables];
        Self { neutral, suspicions, improvements: 0, idle: 0 }
    }

    /// The variables to change next; none once the plateau has been given up.
    pub fn choose(&mut self, depth: usize, rng: &mut Rng) -> Option<Vec<u32>> {
        self.neutral.retain(|&variable| self.suspicions[variable as usize] < 0.9);
        let search = (self.neutral.len() + 1).ilog2() as usize;
        if self.neutral.is_empty()
            || self.idle > depth + search * (3 + 2 * self.improvements.min(8))
        {
            return None;
        }
        self.idle += 1;
        self.neutral.shuffle(rng);
        let mut safety = 1.0;
        let is_chosen = |variable: &u32| {
            let after = safety * (1.0 - self.suspicions[*variable as usize]);
            let is_chosen = (after > 0.45 || safety == 1.0) && rng.below(2) == 0;
            safety = if is_chosen { after } else { safety };
            is_chosen
        };
        Some(self.neutral.iter().copied().filter(is_chosen).collect())
    }

    /// Learns from how a trial compared with the point that it changed.
    pub fn observe(&mut self, changed: &[u32], outcome: Ordering) {
        let safety: f32 = changed.iter().map(|&i| 1.0 - self.suspicions[i as usize]).product();
        for &variable in changed {
            let suspicion = &mut self.suspicions[variable as usize];
            *suspicion = match outcome {
                Ordering::Less => (*suspicion / (1.0 - safety).max(1e-6)).min(1.0),
                _ => 0.1 * *suspicion,
            }
            .max(1e-4);
        }
    }

    /// One of the changed variables now matters, and perhaps another.
    pub fn improved_by(&mut self, changed: &[u32]) {
        (self.improvements, self.idle) = (self.improvements + 1, 0);
        for suspects in [changed, &self.neutral] {
            for &variable in suspects {
                let suspicion = &mut self.suspicions[variable as usize];
                *suspicion += (1.0 - *suspicion) / (suspects.len() as f32 + 0.2);
            }
        }
    }
}
