//! The set of points that a run may evaluate.
//!
//! Models and strategies work in *search coordinates*: the user's own, except that a log-scaled
//! variable is replaced by its logarithm.

mod frame;
mod mutation;

pub use frame::{Axis, Frame};
pub use mutation::Mutation;
use serde::{Deserialize, Serialize};

use crate::random::{Draw, Rng};
use crate::{Gene, Points, packed};

/// Stands in for a missing bound, low enough that squares and their sums stay finite.
pub const HORIZON: f64 = 1e100;

/// A space of packed bits leaves the arrays empty.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Space {
    pub variables: usize,
    #[serde(with = "packed")]
    pub lower: Vec<f64>,
    #[serde(with = "packed")]
    pub upper: Vec<f64>,
    /// The box where a search starts, in search coordinates: the bounds, where there are any.
    #[serde(with = "packed")]
    pub origin: Vec<f64>,
    #[serde(with = "packed")]
    pub span: Vec<f64>,
    /// The log-scaled variables.
    #[serde(with = "packed")]
    pub logs: Vec<u32>,
}

impl Space {
    pub fn bits(variables: usize) -> Self {
        Self { variables, ..Self::default() }
    }

    pub fn is_packed(&self) -> bool {
        self.lower.is_empty()
    }

    /// Whether every string of bits is a point.
    pub fn is_free_bits(&self) -> bool {
        self.is_packed()
    }

    /// The number of points, which may round or be infinite.
    pub fn size(&self) -> f64 {
        match self.is_packed() {
            true => (self.variables as f64).exp2(),
            false if self.lower == self.upper => 1.0,
            false => f64::INFINITY,
        }
    }

    /// The number of values of a discrete variable.
    pub fn options(&self, _variable: usize) -> usize {
        2
    }

    /// Every argument pair that `change` takes.
    pub fn single_changes(&self) -> Vec<[u32; 2]> {
        let changes = |i| (0..self.options(i) as u32 - 1).map(move |other| [i as u32, other]);
        (0..self.variables).flat_map(changes).collect()
    }

    /// Gives a discrete variable the one of its other values with this index.
    pub fn change<G: Gene>(&self, row: &mut [G], variable: usize, other: usize) {
        let value = (G::get(row, variable) as usize + 1 + other) % self.options(variable);
        G::set(row, variable, value as f64);
    }

    pub fn repair<G: Gene>(&self, _row: &mut [G], _changed: &[u32], _rng: &mut Rng) {}

    /// Fills `row` uniformly from the starting box, in search coordinates.
    pub fn randomize<G: Gene>(&self, row: &mut [G], rng: &mut Rng) {
        if self.is_packed() {
            return crate::bits::randomize(bytemuck::cast_slice_mut(row), self.variables, rng);
        }
        for (i, (origin, span)) in self.origin.iter().zip(&self.span).enumerate() {
            G::set(row, i, origin + span * rng.uniform());
        }
    }

    pub fn random_points<G: Gene>(&self, count: usize, rng: &mut Rng) -> Points<G> {
        let mut points = Points::zeros(count, self.variables);
        points.rows_mut().for_each(|row| self.randomize(row, rng));
        points
    }

    /// Turns rows of search coordinates into the nearest points of the space.
    pub fn decode<G: Gene>(&self, rows: &mut [G]) {
        for row in self.float_rows(rows) {
            self.logs.iter().for_each(|&i| row[i as usize] = row[i as usize].exp());
            for ((x, lower), upper) in row.iter_mut().zip(&self.lower).zip(&self.upper) {
                *x = x.clamp(-HORIZON, HORIZON).max(*lower).min(*upper);
            }
        }
    }

    /// Turns points of the space into search coordinates.
    pub fn encode<G: Gene>(&self, rows: &mut [G]) {
        for row in self.float_rows(rows) {
            self.logs.iter().for_each(|&i| row[i as usize] = row[i as usize].ln());
        }
    }

    /// Whether two points differ by more than the rounding of a finished search.
    pub fn are_apart<G: Gene>(&self, a: &[G], b: &[G]) -> bool {
        if self.is_packed() {
            return a != b;
        }
        (0..self.variables).any(|i| {
            let (a, b) = (G::get(a, i), G::get(b, i));
            (a - b).abs() > 1e-9 * a.abs().max(1e-3 * self.span[i])
        })
    }

    fn float_rows<'a, G: Gene>(&self, rows: &'a mut [G]) -> impl Iterator<Item = &'a mut [f64]> {
        let rows = if self.is_packed() { &mut [] } else { rows };
        bytemuck::cast_slice_mut(rows).chunks_exact_mut(self.variables)
    }
}
