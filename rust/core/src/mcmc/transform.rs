//! The coordinates that chains move in: all of space, mapped smoothly into the bounds.

use fearless_simd::{dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use crate::numeric::cpu::SIMD;
use crate::numeric::math;
use crate::space::{Axis, NormalizedCoordinates};
use crate::{Gene, Points, Space};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnconstrainingTransform {
    /// Without axes for bits, which need no chart.
    frame: NormalizedCoordinates,
}

/// A coordinate's image, with the map's slope, its logarithm, and that logarithm's derivative.
struct Image {
    position: f64,
    slope: f64,
    log_slope: f64,
    bend: f64,
}

/// For each coordinate z: e^-|z|, and the logarithm of one more than that.
fn tails(coordinates: &[f64]) -> [Vec<f64>; 2] {
    let mut odds = coordinates.to_vec();
    odds.resize(coordinates.len().next_multiple_of(8), 0.0);
    let mut lifts = odds.clone();
    dispatch!(SIMD.1, simd => for (odds, lifts) in odds.as_chunks_mut::<8>().0.iter_mut().zip(lifts.as_chunks_mut::<8>().0) {
        let small = math::exp(simd, -f64x8::load_array_ref(simd, odds).abs(), 14);
        // The second term restores what rounding the sum lost.
        let sum = small + 1.0;
        (*odds, *lifts) = (*small, *(math::ln(simd, sum) + (small - (sum - 1.0)) / sum));
    });
    [odds, lifts]
}

/// Whether each of an axis's ends is a bound.
fn ends(axis: &Axis) -> (bool, bool) {
    (axis.has_lower == 1, axis.has_upper == 1)
}

/// The logistic function between two bounds, and softplus beyond one, which leaves far regions
/// undistorted.
#[inline(always)]
fn image(axis: &Axis, z: f64, odds: f64, lift: f64) -> Image {
    let (near, far) = (odds / (1.0 + odds), 1.0 / (1.0 + odds));
    let (rising, falling) = std::hint::select_unpredictable(z < 0.0, (near, far), (far, near));
    let softplus = |z: f64| z.max(0.0) + lift;
    match ends(axis) {
        (false, false) => Image { position: z, slope: 1.0, log_slope: 0.0, bend: 0.0 },
        (true, false) => Image {
            position: axis.lower + softplus(z),
            slope: rising,
            log_slope: -softplus(-z),
            bend: falling,
        },
        (false, true) => Image {
            position: axis.upper - softplus(-z),
            slope: falling,
            log_slope: -softplus(z),
            bend: -rising,
        },
        (true, true) => Image {
            position: std::hint::select_unpredictable(
                z < 0.0,
                axis.lower + near,
                axis.upper - near,
            ),
            slope: near * far,
            log_slope: -z.abs() - 2.0 * lift,
            bend: falling - rising,
        },
    }
}

/// The inverse; a position on a bound is taken from just inside it.
fn preimage(axis: &Axis, position: f64) -> f64 {
    let (above, below) = ((position - axis.lower).max(1e-12), (axis.upper - position).max(1e-12));
    let unsoften = |gap: f64| gap + (-(-gap).exp_m1()).ln();
    match ends(axis) {
        (false, false) => position,
        (true, false) => unsoften(above),
        (false, true) => -unsoften(below),
        (true, true) => (above / below).ln(),
    }
}

impl UnconstrainingTransform {
    pub fn new(space: &Space) -> Self {
        Self {
            frame: if space.is_packed() {
                NormalizedCoordinates::default()
            } else {
                NormalizedCoordinates::new(space)
            },
        }
    }

    pub fn dimension(&self, space: &Space) -> usize {
        if space.is_packed() { space.variables } else { self.frame.dimension() }
    }

    fn images(&self, position: &[f64], mut visit: impl FnMut(usize, &Axis, Image)) {
        let axes = self.frame.axes().iter().zip(position).enumerate();
        if self.frame.axes().iter().all(|axis| ends(axis) == (false, false)) {
            return axes.for_each(|(i, (axis, &z))| visit(i, axis, image(axis, z, 0.0, 0.0)));
        }
        let [odds, lifts] = tails(position);
        axes.for_each(|(i, (axis, &z))| visit(i, axis, image(axis, z, odds[i], lifts[i])));
    }

    /// The points of the space at some positions, and the logarithm of each one's Jacobian.
    pub fn points<G: Gene>(&self, positions: &Points<G>, space: &Space) -> (Points<G>, Vec<f64>) {
        let mut jacobians = vec![0.0; positions.len()];
        if space.is_packed() {
            return (positions.clone(), jacobians);
        }
        let (mut points, mut inside) =
            (Points::<G>::zeros(positions.len(), space.variables), vec![0.0; positions.width()]);
        for ((point, position), jacobian) in
            points.rows_mut().zip(positions.rows()).zip(&mut jacobians)
        {
            let (point, position): (&mut [f64], &[f64]) =
                (bytemuck::cast_slice_mut(point), bytemuck::cast_slice(position));
            self.images(position, |i, axis, Image { position, log_slope, .. }| {
                // What rounds onto a bound, or lies past the horizon, is no part of the chart.
                let is_within = axis.lower < position && position < axis.upper;
                inside[i] = position;
                *jacobian += if is_within { log_slope } else { f64::NEG_INFINITY };
            });
            if *jacobian == f64::NEG_INFINITY {
                inside
                    .iter_mut()
                    .zip(self.frame.axes())
                    .for_each(|(x, axis)| *x = axis.clamp(axis.origin + 0.5));
            }
            self.frame.place(&inside, point);
            *jacobian += space.logs.iter().map(|&i| point[i as usize]).sum::<f64>();
        }
        space.decode(points.genes_mut());
        (points, jacobians)
    }

    pub fn positions<G: Gene>(&self, points: &Points<G>, space: &Space) -> Points<G> {
        if space.is_packed() {
            return points.clone();
        }
        let located = points
            .rows()
            .flat_map(|point| self.frame.locate_point(bytemuck::cast_slice(point), space));
        let genes =
            located.zip(self.frame.axes().iter().cycle()).map(|(x, axis)| preimage(axis, x));
        Points::from_genes(bytemuck::cast_vec(genes.collect()), self.frame.dimension())
    }

    /// For each coordinate: its variable, the derivative of that variable by it, and the
    /// derivative of the Jacobian's logarithm.
    pub fn slopes(&self, position: &[f64], point: &[f64], space: &Space) -> Vec<(usize, f64, f64)> {
        let mut slopes = Vec::with_capacity(position.len());
        self.images(position, |_, axis, Image { slope, bend, .. }| {
            let (variable, slope) = (axis.variable(), axis.unit * slope);
            slopes.push(match space.logs.binary_search(&(variable as u32)) {
                Ok(_) => (variable, slope * point[variable], bend + slope),
                Err(_) => (variable, slope, bend),
            });
        });
        slopes
    }
}
