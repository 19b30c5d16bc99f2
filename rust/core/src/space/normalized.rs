//! The coordinates of the searches on reals, in which the starting box is one unit wide.
//!
//! A *position* has an entry for each *axis*, which is a variable that its bounds do not fix,
//! divided by its span. Discrete variables are axes too, and the space rounds them.

use serde::{Deserialize, Serialize};

use super::{HORIZON, Kind, LinearConstraint};
use crate::numeric::random::{Draw, Rng};
use crate::{Space, packed};

/// `fold` is quadratic within this distance of a bound, and linear elsewhere. A rule of thumb.
const MARGIN: f64 = 0.05;
/// The quadratic's vertex lies this far outside, so that a whole interval maps onto the bound.
const OVERSHOOT: f64 = 1e-9;
/// A range of more than this many usual sizes may have been given only to be safe. A rule of thumb.
const OVER_WIDE: f64 = 100.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NormalizedCoordinates {
    #[serde(with = "packed")]
    axes: Vec<Axis>,
    /// Search coordinates with every fixed variable in place.
    #[serde(with = "packed")]
    template: Vec<f64>,
    /// The space's linear constraints, on positions.
    pub linear: Vec<LinearConstraint>,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Axis {
    variable: u32,
    /// 1 if the bound is finite, and 0 if `HORIZON` stands in for it.
    pub has_lower: u8,
    pub has_upper: u8,
    kind: u16,
    /// The length of one normalized unit in search coordinates.
    pub unit: f64,
    pub lower: f64,
    pub upper: f64,
    /// Where the starting box, one unit wide, begins.
    pub origin: f64,
}

impl NormalizedCoordinates {
    pub fn new(space: &Space) -> Self {
        let [mut lower, mut upper] = [space.lower.clone(), space.upper.clone()];
        space.encode(&mut lower);
        space.encode(&mut upper);
        let axis = |variable: usize| {
            let unit = if space.span[variable] > 0.0 { space.span[variable] } else { 1.0 };
            let is_log = space.logs.binary_search(&(variable as u32)).is_ok();
            let limit = if is_log { HORIZON.ln() } else { HORIZON };
            // A discrete axis reaches half a value past its ends, so all values are equally wide.
            let half = 0.5 * f64::from(space.kind(variable) != Kind::Real);
            let lower = (lower[variable].max(-HORIZON) - half) / unit;
            let upper = (upper[variable].min(limit) + half) / unit;
            let [has_lower, has_upper] = [space.lower[variable], space.upper[variable]]
                .map(|end| u8::from(end.abs() <= HORIZON));
            let origin = space.origin[variable] / unit;
            let (kind, variable) = (space.kind(variable) as u16, variable as u32);
            Axis { variable, has_lower, has_upper, kind, unit, lower, upper, origin }
        };
        let mut axes: Vec<_> =
            (0..space.variables).filter(|&i| space.lower[i] < space.upper[i]).map(axis).collect();
        axes.sort_by_key(|axis| axis.kind);
        if axes.is_empty() {
            axes.push(axis(0));
        }
        let centre = space.origin.iter().zip(&space.span).map(|(origin, span)| origin + span / 2.0);
        let on_positions = |LinearConstraint { coefficients, lower, upper }: &LinearConstraint| {
            let fixed =
                (0..space.variables).filter(|&i| axes.iter().all(|axis| axis.variable() != i));
            let constant: f64 = fixed.map(|i| coefficients[i] * space.lower[i]).sum();
            let scaled = axes.iter().map(|axis| coefficients[axis.variable()] * axis.unit);
            let (lower, upper) = (lower - constant, upper - constant);
            LinearConstraint { coefficients: scaled.collect(), lower, upper }
        };
        let linear = space.linear.iter().map(on_positions).collect();
        Self { axes, template: centre.collect(), linear }
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// The number of axes up to and including those of a kind; they come in the order of `Kind`.
    pub fn count_up_to(&self, kind: Kind) -> usize {
        self.axes.partition_point(|axis| axis.kind <= kind as u16)
    }

    /// The least `Axis::telling_share`.
    pub fn telling_share(&self) -> f64 {
        self.axes.iter().map(Axis::telling_share).fold(1.0, f64::min)
    }

    /// Whether any axis is discrete.
    pub fn is_mixed(&self) -> bool {
        self.count_up_to(Kind::Real) < self.dimension()
    }

    pub fn dimension(&self) -> usize {
        self.axes.len()
    }

    /// Uniform in the starting box, less a `margin` on each side.
    pub fn random(&self, margin: f64, rng: &mut Rng) -> Vec<f64> {
        let place =
            |axis: &Axis| axis.clamp(axis.origin + margin + (1.0 - 2.0 * margin) * rng.uniform());
        self.axes.iter().map(place).collect()
    }

    pub fn clamp(&self, position: &mut [f64]) {
        position.iter_mut().zip(&self.axes).for_each(|(x, axis)| *x = axis.clamp(*x));
    }

    /// Maps all of space into the bounds: the identity inside, and a smoothed reflection at each
    /// bound. A Gaussian can then ignore the bounds, and an optimum on one looks like any other.
    #[inline]
    pub fn fold(&self, position: &mut [f64]) {
        for (x, axis) in position.iter_mut().zip(&self.axes) {
            if !(axis.lower + MARGIN..=axis.upper - MARGIN).contains(x) {
                *x = axis.fold(*x);
            }
        }
    }

    /// The inverse of `fold` that lies nearest to the box.
    pub fn unfold(&self, position: &mut [f64]) {
        for (x, axis) in position.iter_mut().zip(&self.axes) {
            let (low, high) = (axis.lower - OVERSHOOT, axis.upper + OVERSHOOT);
            if *x < low + MARGIN {
                *x = low - MARGIN + 2.0 * (MARGIN * (*x - low)).max(0.0).sqrt();
            } else if *x > high - MARGIN {
                *x = high + MARGIN - 2.0 * (MARGIN * (high - *x)).max(0.0).sqrt();
            }
        }
    }

    /// Writes a position's search coordinates. One on a bound is put just beyond it, so that
    /// `Space::decode` clamps it to the exact bound whatever the rounding.
    #[inline]
    pub fn denormalize(&self, position: &[f64], row: &mut [f64]) {
        if self.axes.len() < row.len() {
            row.copy_from_slice(&self.template);
        }
        for (&x, axis) in position.iter().zip(&self.axes) {
            let beyond = f64::from(x >= axis.upper) - f64::from(x <= axis.lower);
            row[axis.variable as usize] = (x + beyond * 1e-12 * (1.0 + x.abs())) * axis.unit;
        }
    }

    /// Writes the point of the space at a position.
    #[inline]
    pub fn write_point(&self, position: &[f64], space: &Space, point: &mut [f64]) {
        self.denormalize(position, point);
        space.decode(point);
    }

    /// The gradient in these coordinates, from the one at a point in the user's.
    pub fn normalize_gradient(
        &self,
        mut gradient: Vec<f64>,
        point: &[f64],
        space: &Space,
    ) -> Vec<f64> {
        space.logs.iter().for_each(|&i| gradient[i as usize] *= point[i as usize]);
        self.axes.iter().map(|axis| gradient[axis.variable()] * axis.unit).collect()
    }

    /// The position of search coordinates.
    pub fn normalize(&self, row: &[f64]) -> Vec<f64> {
        self.axes.iter().map(|axis| row[axis.variable as usize] / axis.unit).collect()
    }

    /// The position of a point of the space.
    pub fn normalize_point(&self, point: &[f64], space: &Space) -> Vec<f64> {
        let mut row = point.to_vec();
        space.encode(&mut row);
        self.normalize(&row)
    }
}

impl Axis {
    pub fn variable(&self) -> usize {
        self.variable as usize
    }

    pub fn kind(&self) -> Kind {
        [Kind::Real, Kind::Ordered, Kind::Categorical][usize::from(self.kind)]
    }

    pub fn clamp(&self, x: f64) -> f64 {
        x.max(self.lower).min(self.upper)
    }

    pub fn is_bounded(&self) -> bool {
        self.has_lower + self.has_upper == 2
    }

    /// The size to expect of a variable, knowing nothing: 1 in the user's units, unless the space
    /// suggests another.
    pub fn usual_size(&self) -> f64 {
        let size = self.unit.recip().max(self.clamp(0.0).abs());
        if self.is_bounded() { size.min(0.5) } else { 0.5 }
    }

    /// The share of the range that may be all that matters. It is below 1 for an over-wide range.
    pub fn telling_share(&self) -> f64 {
        (OVER_WIDE * self.usual_size()).min(1.0)
    }

    /// The nearest position that stands exactly for a value of the variable.
    pub fn snap(&self, x: f64) -> f64 {
        if self.kind() == Kind::Real {
            return self.clamp(x);
        }
        let [low, high] = [self.lower * self.unit + 0.5, self.upper * self.unit - 0.5];
        (x * self.unit).max(low).min(high).round() / self.unit
    }

    fn fold(&self, x: f64) -> f64 {
        let (low, high) = (self.lower - OVERSHOOT, self.upper + OVERSHOOT);
        let (floor, ceiling) = (low - MARGIN, high + MARGIN);
        let mut x = x;
        if !(floor..=ceiling).contains(&x) {
            let (edge, inward) = if x < floor { (floor, 1.0) } else { (ceiling, -1.0) };
            let (width, past) = (ceiling - floor, (x - edge).abs() % (2.0 * (ceiling - floor)));
            x = edge + inward * past.min(2.0 * width - past);
        }
        self.clamp(match x {
            _ if x < low + MARGIN => low + (x - floor).powi(2) / (4.0 * MARGIN),
            _ if x > high - MARGIN => high - (ceiling - x).powi(2) / (4.0 * MARGIN),
            _ => x,
        })
    }
}
