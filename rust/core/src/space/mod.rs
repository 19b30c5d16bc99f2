//! The set of points that a run may evaluate.
//!
//! Models and strategies work in *search coordinates*: the user's own, except that a log-scaled
//! variable is replaced by its logarithm.

mod discrete;
mod mutation;
mod normalized;
mod polytope;

pub use discrete::Kind;
pub use mutation::Mutation;
pub use normalized::{Axis, NormalizedCoordinates};
pub use polytope::LinearConstraint;
use serde::{Deserialize, Serialize};

use crate::numeric::math::ROUNDER;
use crate::numeric::random::{Draw, Rng};
use crate::{Gene, Points, packed};

/// Reals count as equal within this share of their magnitude, which is taken to be at least
/// `MIN_MAGNITUDE` of the span. Both are rules of thumb.
const SAME_WITHIN: f64 = 1e-9;
const MIN_MAGNITUDE: f64 = 1e-3;

/// Stands in for an infinite bound. It is small enough that sums of squares stay finite.
pub const HORIZON: f64 = 1e100;

/// Bounds and kinds of variables. A space of packed bits leaves the arrays empty.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Space {
    pub variables: usize,
    #[serde(with = "packed")]
    pub lower: Vec<f64>,
    #[serde(with = "packed")]
    pub upper: Vec<f64>,
    /// The corner and the widths of the box where a search starts, in search coordinates. It equals
    /// the bounds where they are finite.
    #[serde(with = "packed")]
    pub origin: Vec<f64>,
    #[serde(with = "packed")]
    pub span: Vec<f64>,
    /// The log-scaled variables.
    #[serde(with = "packed")]
    pub logs: Vec<u32>,
    /// Each variable's `Kind` as an integer; empty if all are real.
    #[serde(with = "packed")]
    kinds: Vec<u8>,
    groups: Vec<discrete::Group>,
    /// They do not involve log-scaled variables.
    linear: Vec<LinearConstraint>,
    /// The number of points; `None` stands for 2^variables.
    size: Option<f64>,
}

impl Space {
    pub fn bits(variables: usize) -> Self {
        Self { variables, ..Self::default() }
    }

    pub fn is_packed(&self) -> bool {
        self.lower.is_empty()
    }

    /// Fills `row` uniformly from the starting box, in search coordinates.
    pub fn randomize<G: Gene>(&self, row: &mut [G], rng: &mut Rng) {
        if self.is_packed() {
            crate::numeric::bits::randomize(bytemuck::cast_slice_mut(row), self.variables, rng);
        }
        for (i, (origin, span)) in self.origin.iter().zip(&self.span).enumerate() {
            let x = origin + span * rng.uniform();
            G::set(row, i, if self.kind(i) == Kind::Real { x } else { x.round() });
        }
        self.groups.iter().for_each(|group| group.randomize(row, rng));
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
            if !self.linear.is_empty() {
                self.project(row, Kind::Ordered);
            }
            for (x, &kind) in row.iter_mut().zip(&self.kinds) {
                // Bounds keep whole numbers below 2^51, where this rounds, and never to -0.
                *x = if kind == 0 { *x } else { (*x + ROUNDER) - ROUNDER };
            }
            if !self.linear.is_empty() {
                self.project(row, Kind::Real);
            }
        }
        self.repair_all(rows);
    }

    fn clamp(&self, variable: usize, x: f64) -> f64 {
        x.clamp(-HORIZON, HORIZON).max(self.lower[variable]).min(self.upper[variable])
    }

    /// Turns points of the space into search coordinates.
    pub fn encode<G: Gene>(&self, rows: &mut [G]) {
        for row in self.float_rows(rows) {
            self.logs.iter().for_each(|&i| row[i as usize] = row[i as usize].ln());
        }
    }

    /// Whether two points are distinct, and not one optimum reached with different rounding.
    pub fn are_apart<G: Gene>(&self, a: &[G], b: &[G]) -> bool {
        if self.is_packed() {
            return a != b;
        }
        (0..self.variables).any(|i| {
            let (a, b) = (G::get(a, i), G::get(b, i));
            let tolerance = SAME_WITHIN * a.abs().max(MIN_MAGNITUDE * self.span[i]);
            a != b && (self.kind(i) != Kind::Real || (a - b).abs() > tolerance)
        })
    }

    /// How far a point lies out toward a missing bound, in units of the starting range or of 1.
    pub fn remoteness<G: Gene>(&self, point: &[G]) -> f64 {
        let along = |i: usize| {
            let x = G::get(point, i);
            let is_open = if x > 0.0 { self.upper[i] > HORIZON } else { self.lower[i] < -HORIZON };
            match is_open {
                true if x.abs() >= HORIZON => f64::INFINITY,
                true => x.abs() / self.span[i].max(1.0),
                false => 0.0,
            }
        };
        (0..self.lower.len()).map(along).fold(0.0, f64::max)
    }

    fn float_rows<'a, G: Gene>(&self, rows: &'a mut [G]) -> impl Iterator<Item = &'a mut [f64]> {
        let rows = if self.is_packed() { &mut [] } else { rows };
        bytemuck::cast_slice_mut(rows).chunks_exact_mut(self.variables)
    }
}
