//! The categorical variables of a mixed space: an independent distribution for each, updated from
//! the same ranking as the Gaussian, as in Hamano and others' CatCMA.

use serde::{Deserialize, Serialize};

use crate::numeric::random::{Draw, Rng};
use crate::space::Axis;

/// The learning rate grows with the elite and falls with the number of options and axes, so that a
/// few points cannot settle many options by chance. Both are rules of thumb.
const RATE_PER_POINT: f64 = 0.1;
const MAX_RATE: f64 = 0.5;
/// After convergence, about this share of points still tries another option. A rule of thumb.
const MARGIN: f64 = 0.25;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Categorical {
    /// For each axis, the probability of each option.
    probabilities: Vec<Vec<f64>>,
    /// This generation's options, by point and then by axis.
    drawn: Vec<u32>,
}

impl Categorical {
    /// Puts the share `bias` of the probability on the options at `position`, and spreads the rest.
    pub fn new(axes: &[Axis], position: &[f64], bias: f64) -> Self {
        let start = |(axis, x): (&Axis, &f64)| {
            let count = axis.unit as usize;
            let mut options = vec![(1.0 - bias) / axis.unit; count];
            options[(((x - axis.origin) * axis.unit) as usize).min(count - 1)] += bias;
            options
        };
        Self { probabilities: axes.iter().zip(position).map(start).collect(), drawn: Vec::new() }
    }

    pub fn draw(&mut self, count: usize, rng: &mut Rng) {
        let draw = |options: &Vec<f64>| {
            let mut left = rng.uniform();
            let is_drawn = |probability: &f64| {
                left -= probability;
                left < 0.0
            };
            options.iter().position(is_drawn).unwrap_or(options.len() - 1) as u32
        };
        let axes = self.probabilities.len();
        self.drawn = self.probabilities.iter().cycle().take(count * axes).map(draw).collect();
    }

    /// Writes the options drawn for point number `index` as normalized coordinates.
    pub fn write(&self, index: usize, axes: &[Axis], position: &mut [f64]) {
        let drawn = &self.drawn[index * axes.len()..];
        for ((x, axis), &option) in position.iter_mut().zip(axes).zip(drawn) {
            *x = axis.origin + (f64::from(option) + 0.5) / axis.unit;
        }
    }

    /// Moves toward the options of the better half of the rows, which come best first.
    pub fn update(&mut self, ranking: &[u32]) {
        let (axes, elite) = (self.probabilities.len(), &ranking[..ranking.len() / 2]);
        for (axis, options) in self.probabilities.iter_mut().enumerate() {
            let size = options.len() as f64 * (axes as f64).sqrt();
            let rate = (RATE_PER_POINT * elite.len() as f64 / size).min(MAX_RATE);
            let floor = MARGIN / (axes * options.len()) as f64;
            options.iter_mut().for_each(|p| *p *= 1.0 - rate);
            for &row in elite {
                let option = self.drawn[row as usize * axes + axis];
                options[option as usize] += rate / elite.len() as f64;
            }
            let total: f64 = options.iter().map(|p| p.max(floor)).sum();
            options.iter_mut().for_each(|p| *p = p.max(floor) / total);
        }
    }
}
