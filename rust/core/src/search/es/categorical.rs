//! The unordered variables of a mixed space: a categorical distribution beside the Gaussian,
//! moved by the same ranking, as in Hamano and others' CatCMA.

use serde::{Deserialize, Serialize};

use crate::numeric::random::{Draw, Rng};
use crate::space::Axis;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Categorical {
    /// For each axis, the probability of each option.
    odds: Vec<Vec<f64>>,
    /// This round's options, by point and then by axis.
    drawn: Vec<u32>,
}

impl Categorical {
    /// With the share `trust` of the probability on the options at `position`.
    pub fn new(axes: &[Axis], position: &[f64], trust: f64) -> Self {
        let odds = |(axis, x): (&Axis, &f64)| {
            let count = axis.unit as usize;
            let mut odds = vec![(1.0 - trust) / axis.unit; count];
            odds[(((x - axis.origin) * axis.unit) as usize).min(count - 1)] += trust;
            odds
        };
        Self { odds: axes.iter().zip(position).map(odds).collect(), drawn: Vec::new() }
    }

    pub fn draw(&mut self, count: usize, rng: &mut Rng) {
        let mut draw = |odds: &Vec<f64>| {
            let mut left = rng.uniform();
            odds.iter()
                .position(|odds| {
                    left -= odds;
                    left < 0.0
                })
                .unwrap_or(odds.len() - 1) as u32
        };
        self.drawn =
            self.odds.iter().cycle().take(count * self.odds.len()).map(&mut draw).collect();
    }

    pub fn write(&self, index: usize, axes: &[Axis], position: &mut [f64]) {
        for ((x, axis), &option) in
            position.iter_mut().zip(axes).zip(&self.drawn[index * axes.len()..])
        {
            *x = axis.origin + (f64::from(option) + 0.5) / axis.unit;
        }
    }

    /// Moves toward the better half of the rows, which come best first.
    pub fn update(&mut self, ranking: &[u32]) {
        let (axes, chosen) = (self.odds.len(), &ranking[..ranking.len() / 2]);
        for (axis, odds) in self.odds.iter_mut().enumerate() {
            // A few points a generation must not settle many options by chance.
            let rate =
                (0.1 * chosen.len() as f64 / (odds.len() as f64 * (axes as f64).sqrt())).min(0.5);
            // So much stays on the other options that three points in four have none of them.
            let floor = 0.25 / (axes * odds.len()) as f64;
            odds.iter_mut().for_each(|odds| *odds *= 1.0 - rate);
            chosen.iter().for_each(|&row| {
                odds[self.drawn[row as usize * axes + axis] as usize] += rate / chosen.len() as f64
            });
            let total: f64 = odds.iter().map(|odds| odds.max(floor)).sum();
            odds.iter_mut().for_each(|odds| *odds = odds.max(floor) / total);
        }
    }
}
