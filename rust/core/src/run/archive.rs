//! The elite archive: the distinct best points that `find_optima` has met in a discrete space.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::evaluation::Population;
use crate::numeric::points::fingerprint;
use crate::{Gene, Score};

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Archive<G: Gene> {
    /// How far below the best a value may lie.
    tolerance: Option<f64>,
    capacity: usize,
    #[serde(default)]
    kept: Population<G>,
    #[serde(default)]
    keys: HashSet<u64>,
    /// Nothing at or below this score can still get in.
    #[serde(default)]
    floor: Score,
}

impl<G: Gene> Archive<G> {
    pub fn is_near(&self, score: Score, best: Score) -> bool {
        // Sums that are equal may round differently, by a few units in the last place.
        let slack = self.tolerance.unwrap_or(0.0) + 8.0 * f64::EPSILON * best.value.abs();
        score.is_valid() && (score == best || score.value >= best.value - slack)
    }

    /// Returns whether any point was taken.
    pub fn offer(&mut self, offered: &Population<G>, best: Score) -> bool {
        let mut has_taken = false;
        for (point, score) in offered.members() {
            if !self.is_near(score, best)
                || score <= self.floor
                || !self.keys.insert(fingerprint(point))
            {
                continue;
            }
            if self.kept.is_empty() {
                self.kept = Population::new(offered.points.variables());
            }
            self.kept.push(point, &[score]);
            has_taken = true;
            if self.kept.len() >= 2 * self.capacity {
                self.kept = self.best_first(best);
                self.keys = self.kept.points.rows().map(fingerprint).collect();
                self.floor = self.kept.scores.get(self.capacity - 1).copied().unwrap_or(self.floor);
            }
        }
        has_taken
    }

    pub fn best_first(&self, best: Score) -> Population<G> {
        let score = |row: &u32| self.kept.scores[*row as usize];
        let mut rows: Vec<_> =
            (0..self.kept.len() as u32).filter(|row| self.is_near(score(row), best)).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(score(row)));
        self.kept.gather(&rows[..rows.len().min(self.capacity)])
    }
}
