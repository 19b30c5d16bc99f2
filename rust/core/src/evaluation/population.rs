//! Points with their scores, which is all that most strategies need of a trial.

use serde::{Deserialize, Serialize};

use crate::{Gene, Points, Score};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Population<G: Gene> {
    pub points: Points<G>,
    #[serde(with = "crate::packed")]
    pub scores: Vec<Score>,
}

impl<G: Gene> Population<G> {
    pub fn new(variables: usize) -> Self {
        Self { points: Points::new(variables), scores: Vec::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.scores.len()
    }

    pub fn is_empty(&self) -> bool {
        self.scores.is_empty()
    }

    pub fn members(&self) -> impl Iterator<Item = (&[G], Score)> {
        self.points.rows().zip(self.scores.iter().copied())
    }

    #[inline]
    pub fn push(&mut self, rows: &[G], scores: &[Score]) {
        self.points.push(rows);
        self.scores.extend_from_slice(scores);
    }

    /// Appends `other`, without copying when this is empty.
    pub fn append(&mut self, other: Self) {
        if self.is_empty() { *self = other } else { self.push(other.points.genes(), &other.scores) }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.points.truncate(rows);
        self.scores.truncate(rows);
    }

    pub fn gather(&self, rows: &[u32]) -> Self {
        let scores = rows.iter().map(|&row| self.scores[row as usize]).collect();
        Self { points: self.points.gather(rows), scores }
    }
}
