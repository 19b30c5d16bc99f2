//! The length of a closed tour.

use std::sync::Arc;

use serde::Deserialize;

use crate::evaluation::{Grain, Objective, Outputs, score_in_blocks};
use crate::{Cpu, Result, Score, packed};

#[derive(Deserialize)]
pub struct Tour {
    pub cities: usize,
    /// A square matrix, with a row for the city that a leg starts from.
    #[serde(with = "packed")]
    distances: Vec<f64>,
}

impl Objective<f64> for Arc<Tour> {
    fn grain(&self) -> Grain {
        Grain::Whole((super::CALL_NANOS / self.cities).max(1))
    }

    fn evaluate(&mut self, rows: &[f64], outputs: &mut Outputs, cpu: &Cpu) -> Result<()> {
        let cities = self.cities;
        score_in_blocks(rows, outputs, cities, cpu, |tours, scores| {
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
