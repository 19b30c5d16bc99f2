//! The trust region: an ellipsoid around the centre, which is the unit ball in *local* coordinates.
//! It is flat along any direction that the search may not take.

use faer::linalg::solvers::{Solve, SolveLstsq};
use faer::{Col, Mat, MatRef};
use serde::{Deserialize, Serialize};

use crate::numeric::random::{Draw, Rng};
use crate::numeric::subproblem::Subproblem;
use crate::space::{Axis, NormalizedCoordinates};

/// The region reaches at most this share of a bounded axis. Along an unbounded one it reaches as
/// far as the centre lies from zero, so the search can find any scale, but not by accident.
const MAX_REACH: f64 = 0.7;
/// No step is longer than this, so a bound that is further away can be left out.
const LONGEST_STEP: f64 = 4.0;
/// A length below this share of the one that it was computed from is a rounded zero.
const ROUNDING: f64 = 1e-10;
/// Walls that are closer than this, in local coordinates, leave no room between them.
const MIN_ROOM: f64 = 1e-8;

pub fn random_direction(dimension: usize, rng: &mut Rng) -> Col<f64> {
    let direction = Col::from_fn(dimension, |_| rng.normal());
    &direction / direction.norm_l2()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Region {
    /// The numbers of local axes, and of the leading variables that they span.
    pub dimension: usize,
    pub variables: usize,
    /// The semi-axes in normalized coordinates, one after the other.
    #[serde(with = "crate::packed")]
    axes: Vec<f64>,
}

impl Region {
    pub fn new(radii: &[f64]) -> Self {
        let dimension = radii.len();
        let mut axes = vec![0.0; dimension * dimension];
        axes.iter_mut().step_by(dimension + 1).zip(radii).for_each(|(to, radius)| *to = *radius);
        Self { dimension, variables: dimension, axes }
    }

    fn axes(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.axes, self.variables, self.dimension)
    }

    /// How far it reaches along each variable.
    pub fn reaches(&self) -> impl Iterator<Item = f64> {
        self.axes().row_iter().map(|row| row.norm_l2())
    }

    /// The map from local coordinates to the variables, each in units of its reach.
    pub fn to_variables(&self) -> Mat<f64> {
        Col::from_iter(self.reaches().map(|reach| reach.max(1e-300).recip())).as_diagonal()
            * self.axes()
    }

    /// Turns offsets from the centre, one a column, into local coordinates.
    pub fn localize(&self, offsets: &mut Mat<f64>) {
        match self.dimension == self.variables {
            true => self.axes().partial_piv_lu().solve_in_place(offsets),
            false => *offsets = self.axes().qr().solve_lstsq(&*offsets),
        }
    }

    /// A linear function's gradient in local coordinates, or `None` if it is constant here.
    pub fn slope(&self, gradient: &[f64]) -> Option<Col<f64>> {
        let gradient = faer::ColRef::from_slice(&gradient[..self.variables]);
        let slope = self.axes().transpose() * gradient;
        let terms: f64 = gradient.iter().zip(self.reaches()).map(|(a, b)| a.abs() * b).sum();
        (slope.norm_l2() > ROUNDING * terms).then_some(slope)
    }

    /// Cuts the region down to where a linear function keeps its value.
    pub fn flatten(&mut self, gradient: &[f64]) {
        self.slope(gradient).inspect(|slope| self.flatten_along(slope.as_ref()));
    }

    /// The same from the function's gradient in local coordinates.
    pub fn flatten_along(&mut self, slope: faer::ColRef<f64>) {
        let before = Vec::from_iter(self.reaches());
        self.rotate(slope.as_mat().qr().compute_Q().subcols(1, self.dimension - 1));
        let is_fixed = Vec::from_iter(self.reaches().zip(before).map(|(a, b)| a < ROUNDING * b));
        self.axes.iter_mut().zip(is_fixed.iter().cycle()).for_each(|(x, &is)| *x *= f64::from(!is));
    }

    /// Cuts the region down to the directions that the bounds and linear constraints leave room in.
    /// Some may leave none together, as when all of a supply is demanded.
    pub fn flatten_to_fit(&mut self, centre: &[f64], coordinates: &NormalizedCoordinates) {
        let equalities = coordinates.linear.iter().filter(|constraint| constraint.is_equality());
        equalities.for_each(|equality| self.flatten(&equality.coefficients));
        while self.dimension > 0 && !coordinates.linear.is_empty() {
            let mut walls = Subproblem::new(self.dimension);
            self.add_walls(centre, coordinates, &mut walls);
            walls.limits.iter_mut().for_each(|limit| *limit -= MIN_ROOM);
            let mut walls = walls.softened(0);
            let step = walls.solve(1.0);
            let (active, normals) = walls.active();
            let excess = |k: usize| normals.col(k).transpose() * &step - walls.limits[active[k]];
            let Some(tight) = (0..active.len()).find(|&k| excess(k) > MIN_ROOM / 10.0) else {
                break;
            };
            self.flatten_along(normals.col(tight));
        }
    }

    pub fn fix(&mut self, variable: usize) {
        self.flatten(&Vec::from_iter((0..self.variables).map(|i| f64::from(i == variable))));
    }

    /// The offset from the centre of a step in local coordinates.
    pub fn offset(&self, step: &Col<f64>) -> Col<f64> {
        self.axes() * step
    }

    pub fn scale(&mut self, factor: f64) {
        self.axes.iter_mut().for_each(|entry| *entry *= factor);
    }

    /// Makes the orthonormal `basis` the new local axes. A full one leaves the ellipsoid the same.
    pub fn rotate(&mut self, basis: MatRef<f64>) {
        let axes = self.axes() * basis;
        self.dimension = basis.ncols();
        self.axes = axes.col_iter().flat_map(|axis| axis.iter().copied()).collect();
    }

    /// Multiplies a local axis by `factor`, or by less if it would reach too far. Returns by what.
    pub fn stretch(&mut self, index: usize, factor: f64, centre: &[f64], axes: &[Axis]) -> f64 {
        let limit = |(axis, x): (&Axis, &f64)| match axis.is_bounded() {
            true => MAX_REACH,
            false => x.abs().max(1.0),
        };
        let own = &mut self.axes[index * self.variables..][..self.variables];
        let limits = axes.iter().zip(centre).map(limit);
        let factor = limits.zip(&*own).map(|(most, x)| most / x.abs()).fold(factor, f64::min);
        own.iter_mut().for_each(|entry| *entry *= factor);
        factor
    }

    /// Lets a variable rise and fall by no more than these amounts, with a half-space for each.
    pub fn confine(&self, variable: usize, rooms: [f64; 2], problem: &mut Subproblem) {
        for (side, room) in [1.0, -1.0].into_iter().zip(rooms).filter(|it| it.1.is_finite()) {
            problem.add(self.axes().row(variable).iter().map(|entry| side * entry), room.max(0.0));
        }
    }

    /// Adds the nearby bounds and linear constraints, as half-spaces in local coordinates.
    pub fn add_walls(
        &self,
        centre: &[f64],
        coordinates: &NormalizedCoordinates,
        problem: &mut Subproblem,
    ) {
        let if_near = |room: f64, reach: f64| match room.max(0.0) < LONGEST_STEP * reach {
            true => room.max(0.0),
            false => f64::INFINITY,
        };
        for (i, (reach, axis)) in self.reaches().zip(coordinates.axes()).enumerate() {
            let rooms = [axis.upper - centre[i], centre[i] - axis.lower];
            self.confine(i, rooms.map(|room| if_near(room, reach)), problem);
        }
        for constraint in &coordinates.linear {
            let Some(slope) = self.slope(&constraint.coefficients) else { continue };
            let rooms = constraint.room(centre).0.map(|room| if_near(room, slope.norm_l2()));
            for (side, room) in [1.0, -1.0].into_iter().zip(rooms).filter(|it| it.1.is_finite()) {
                problem.add(slope.iter().map(|entry| side * entry), room);
            }
        }
    }
}
