//! The trust region: an ellipsoid around the centre, which is the unit ball in *local* coordinates.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, MatRef};
use serde::{Deserialize, Serialize};

use crate::space::{Axis, NormalizedCoordinates};

/// The region reaches at most this share of a bounded axis. Along an unbounded one it reaches as
/// far as the centre lies from zero, so the search can find any scale, but not by accident.
const MAX_REACH: f64 = 0.7;
/// No step is longer than this, so a bound that is further away can be left out.
const LONGEST_STEP: f64 = 4.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct Region {
    pub dimension: usize,
    /// The semi-axes in normalized coordinates, one after the other.
    #[serde(with = "crate::packed")]
    axes: Vec<f64>,
}

impl Region {
    pub fn new(radii: &[f64]) -> Self {
        let dimension = radii.len();
        let mut axes = vec![0.0; dimension * dimension];
        axes.iter_mut().step_by(dimension + 1).zip(radii).for_each(|(to, radius)| *to = *radius);
        Self { dimension, axes }
    }

    fn axes(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.axes, self.dimension, self.dimension)
    }

    /// How far it reaches along each variable.
    pub fn reaches(&self) -> impl Iterator<Item = f64> {
        self.axes().row_iter().map(|row| row.norm_l2())
    }

    /// The map from local coordinates to the variables, each in units of its reach.
    pub fn to_variables(&self) -> Mat<f64> {
        Col::from_iter(self.reaches().map(f64::recip)).as_diagonal() * self.axes()
    }

    /// Turns offsets from the centre, one a column, into local coordinates.
    pub fn localize(&self, offsets: &mut Mat<f64>) {
        self.axes().partial_piv_lu().solve_in_place(offsets);
    }

    /// The offset from the centre of a step in local coordinates.
    pub fn offset(&self, step: &Col<f64>) -> Col<f64> {
        self.axes() * step
    }

    pub fn scale(&mut self, factor: f64) {
        self.axes.iter_mut().for_each(|entry| *entry *= factor);
    }

    /// Makes the orthonormal `basis` the new local axes. The ellipsoid stays the same.
    pub fn rotate(&mut self, basis: MatRef<f64>) {
        let axes = self.axes() * basis;
        self.axes = axes.col_iter().flat_map(|axis| axis.iter().copied()).collect();
    }

    /// Multiplies a local axis by `factor`, or by less if it would reach too far. Returns by what.
    pub fn stretch(&mut self, index: usize, factor: f64, centre: &[f64], axes: &[Axis]) -> f64 {
        let limit = |(axis, x): (&Axis, &f64)| match axis.is_bounded() {
            true => MAX_REACH,
            false => x.abs().max(1.0),
        };
        let own = &mut self.axes[index * self.dimension..][..self.dimension];
        let limits = axes.iter().zip(centre).map(limit);
        let factor = limits.zip(&*own).map(|(most, x)| most / x.abs()).fold(factor, f64::min);
        own.iter_mut().for_each(|entry| *entry *= factor);
        factor
    }

    /// The nearby bounds in local coordinates, as the half-spaces `normals z <= limits`.
    pub fn walls(
        &self,
        centre: &[f64],
        coordinates: &NormalizedCoordinates,
    ) -> (Mat<f64>, Col<f64>) {
        let mut walls = Vec::new();
        for (i, (reach, axis)) in self.reaches().zip(coordinates.axes()).enumerate() {
            for (side, room) in [(1.0, axis.upper - centre[i]), (-1.0, centre[i] - axis.lower)] {
                if room < LONGEST_STEP * reach {
                    walls.push((i, side / reach, room.max(0.0) / reach));
                }
            }
        }
        let normal = |k: usize, j: usize| walls[k].1 * self.axes()[(walls[k].0, j)];
        (
            Mat::from_fn(walls.len(), self.dimension, normal),
            Col::from_fn(walls.len(), |k| walls[k].2),
        )
    }
}
