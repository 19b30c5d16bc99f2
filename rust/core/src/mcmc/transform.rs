//! The unconstraining transform: chains move in all of space, which is mapped smoothly into the
//! bounds. The logarithm of the map's Jacobian is added to the log-density.

use std::hint::select_unpredictable;

use fearless_simd::{dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use crate::numeric::cpu::SIMD;
use crate::numeric::math;
use crate::space::{Axis, NormalizedCoordinates};
use crate::{Gene, Points, Space};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnconstrainingTransform {
    /// Empty for bits, which need no transform.
    coordinates: NormalizedCoordinates,
}

/// The map at one coordinate: its value, and the derivatives that the Jacobian needs.
struct Image {
    position: f64,
    slope: f64,
    log_slope: f64,
    log_slope_derivative: f64,
}

/// For each coordinate z, e^-|z| and ln(1 + e^-|z|), from which `image` builds its functions.
fn exp_terms(position: &[f64]) -> [Vec<f64>; 2] {
    let mut exp = position.to_vec();
    exp.resize(position.len().next_multiple_of(8), 0.0);
    let mut log1p = exp.clone();
    dispatch!(SIMD.1, simd => for (exp, log1p) in exp.as_chunks_mut::<8>().0.iter_mut().zip(log1p.as_chunks_mut::<8>().0) {
        let small = math::exp(simd, -f64x8::load_array_ref(simd, exp).abs(), 14);
        // The second term restores what rounding the sum lost.
        let sum = small + 1.0;
        (*exp, *log1p) = (*small, *(math::ln(simd, sum) + (small - (sum - 1.0)) / sum));
    });
    [exp, log1p]
}

fn finite_bounds(axis: &Axis) -> (bool, bool) {
    (axis.has_lower == 1, axis.has_upper == 1)
}

/// The logistic function between two bounds. With one bound it is softplus, which unlike exp leaves
/// regions far from the bound undistorted. `exp` and `log1p` come from `exp_terms`.
#[inline(always)]
fn image(axis: &Axis, z: f64, exp: f64, log1p: f64) -> Image {
    let (near, far) = (exp / (1.0 + exp), 1.0 / (1.0 + exp));
    let (sigmoid, complement) = select_unpredictable(z < 0.0, (near, far), (far, near));
    let softplus = |z: f64| z.max(0.0) + log1p;
    let (position, slope, log_slope, log_slope_derivative) = match finite_bounds(axis) {
        (false, false) => (z, 1.0, 0.0, 0.0),
        (true, false) => (axis.lower + softplus(z), sigmoid, -softplus(-z), complement),
        (false, true) => (axis.upper - softplus(-z), complement, -softplus(z), -sigmoid),
        (true, true) => {
            let position = select_unpredictable(z < 0.0, axis.lower + near, axis.upper - near);
            (position, near * far, -z.abs() - 2.0 * log1p, complement - sigmoid)
        }
    };
    Image { position, slope, log_slope, log_slope_derivative }
}

/// The inverse of `image`. A position on a bound is first moved just inside it.
fn preimage(axis: &Axis, position: f64) -> f64 {
    let (above, below) = ((position - axis.lower).max(1e-12), (axis.upper - position).max(1e-12));
    let inverse_softplus = |gap: f64| gap + (-(-gap).exp_m1()).ln();
    match finite_bounds(axis) {
        (false, false) => position,
        (true, false) => inverse_softplus(above),
        (false, true) => -inverse_softplus(below),
        (true, true) => (above / below).ln(),
    }
}

impl UnconstrainingTransform {
    pub fn new(space: &Space) -> Self {
        if space.is_packed() {
            return Self::default();
        }
        Self { coordinates: NormalizedCoordinates::new(space) }
    }

    pub fn dimension(&self, space: &Space) -> usize {
        if space.is_packed() { space.variables } else { self.coordinates.dimension() }
    }

    fn images(&self, position: &[f64], mut visit: impl FnMut(usize, &Axis, Image)) {
        let axes = self.coordinates.axes().iter().zip(position).enumerate();
        if self.coordinates.axes().iter().all(|axis| finite_bounds(axis) == (false, false)) {
            return axes.for_each(|(i, (axis, &z))| visit(i, axis, image(axis, z, 0.0, 0.0)));
        }
        let [exp, log1p] = exp_terms(position);
        axes.for_each(|(i, (axis, &z))| visit(i, axis, image(axis, z, exp[i], log1p[i])));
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
                // A position that rounds onto a bound, or lies past `HORIZON`, gets zero density.
                let is_within = axis.lower < position && position < axis.upper;
                inside[i] = position;
                *jacobian += if is_within { log_slope } else { f64::NEG_INFINITY };
            });
            if *jacobian == f64::NEG_INFINITY {
                // The centre of the box stands in, so that every returned point is valid.
                for (x, axis) in inside.iter_mut().zip(self.coordinates.axes()) {
                    *x = axis.clamp(axis.origin + 0.5);
                }
            }
            self.coordinates.denormalize(&inside, point);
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
            .flat_map(|point| self.coordinates.normalize_point(bytemuck::cast_slice(point), space));
        let genes =
            located.zip(self.coordinates.axes().iter().cycle()).map(|(x, axis)| preimage(axis, x));
        Points::from_genes(bytemuck::cast_vec(genes.collect()), self.coordinates.dimension())
    }

    /// What the chain rule needs for each coordinate: its variable's index, that variable's
    /// derivative with respect to it, and the derivative of the log-Jacobian.
    pub fn slopes(&self, position: &[f64], point: &[f64], space: &Space) -> Vec<(usize, f64, f64)> {
        let mut slopes = Vec::with_capacity(position.len());
        self.images(position, |_, axis, Image { slope, log_slope_derivative, .. }| {
            let (variable, slope) = (axis.variable(), axis.unit * slope);
            slopes.push(match space.logs.binary_search(&(variable as u32)) {
                Ok(_) => (variable, slope * point[variable], log_slope_derivative + slope),
                Err(_) => (variable, slope, log_slope_derivative),
            });
        });
        slopes
    }
}
