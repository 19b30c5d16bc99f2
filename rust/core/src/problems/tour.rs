//! The length of a closed tour.

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::evaluation::objective::{Grain, Objective, score_in_blocks};
use crate::{Cpu, Points, Result, Score, packed};

#[derive(Deserialize)]
pub struct Tour {
    pub cities: usize,
    /// From each city to each.
    #[serde(with = "packed")]
    distances: Vec<f64>,
}

impl Objective<f64> for Arc<Tour> {
    fn grain(&self) -> Grain {
        Grain::Whole((20_000_000 / self.cities).max(1))
    }

    fn evaluate(
        &mut self,
        points: &Points<f64>,
        rows: Range<usize>,
        scores: &mut Vec<Score>,
        cpu: &Cpu,
    ) -> Result<()> {
        let cities = self.cities;
        score_in_blocks(points, rows, scores, cities, cpu, |tours, scores| {
            for (tour, score) in tours.chunks_exact(cities).zip(scores) {
                let leg = |(from, length): (usize, f64), &to: &f64| {
                    let to = to as u32 as usize;
                    (to, length + self.distances[from * cities + to])
                };
                *score = Score::new(tour.iter().fold((tour[cities - 1] as usize, 0.0), leg).1);
            }
        })
    }
}
