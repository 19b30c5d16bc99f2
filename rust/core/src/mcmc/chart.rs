//! The coordinates that chains move in: all of space, mapped smoothly into the bounds.

use serde::{Deserialize, Serialize};

use crate::space::{Axis, Frame};
use crate::{Gene, Points, Space};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Chart {
    /// Without axes for bits, which need no chart.
    frame: Frame,
}

/// A coordinate's image, with the logarithm of the map's slope and that logarithm's derivative.
struct Image {
    position: f64,
    log_slope: f64,
    bend: f64,
}

fn softplus(z: f64) -> f64 {
    z.max(0.0) + (-z.abs()).exp().ln_1p()
}

/// Whether each of an axis's ends is a bound.
fn ends(axis: &Axis) -> (bool, bool) {
    (axis.has_lower == 1, axis.has_upper == 1)
}

/// The logistic function between two bounds, and softplus beyond one, which leaves far regions
/// undistorted.
#[inline]
fn image(axis: &Axis, z: f64) -> Image {
    let logistic = |z: f64| (-softplus(-z)).exp();
    match ends(axis) {
        (false, false) => Image { position: z, log_slope: 0.0, bend: 0.0 },
        (true, false) => Image {
            position: axis.lower + softplus(z),
            log_slope: -softplus(-z),
            bend: logistic(-z),
        },
        (false, true) => Image {
            position: axis.upper - softplus(-z),
            log_slope: -softplus(z),
            bend: -logistic(z),
        },
        (true, true) => {
            let odds = (-z.abs()).exp();
            let near = odds / (1.0 + odds);
            let position = if z < 0.0 { axis.lower + near } else { axis.upper - near };
            Image {
                position,
                log_slope: -z.abs() - 2.0 * odds.ln_1p(),
                bend: (2.0 * near - 1.0) * z.signum(),
            }
        }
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

impl Chart {
    pub fn new(space: &Space) -> Self {
        Self { frame: if space.is_packed() { Frame::default() } else { Frame::new(space) } }
    }

    pub fn dimension(&self, space: &Space) -> usize {
        if space.is_packed() { space.variables } else { self.frame.dimension() }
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
            for ((inside, axis), &z) in inside.iter_mut().zip(self.frame.axes()).zip(position) {
                let Image { position, log_slope, .. } = image(axis, z);
                // What rounds onto a bound, or lies past the horizon, is no part of the chart.
                let is_within = axis.lower < position && position < axis.upper;
                (*inside, *jacobian) =
                    (position, if is_within { *jacobian + log_slope } else { f64::NEG_INFINITY });
            }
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
        let slope = |(axis, &z): (&Axis, &f64)| {
            let (Image { log_slope, bend, .. }, variable) = (image(axis, z), axis.variable());
            let slope = axis.unit * log_slope.exp();
            match space.logs.binary_search(&(variable as u32)) {
                Ok(_) => (variable, slope * point[variable], bend + slope),
                Err(_) => (variable, slope, bend),
            }
        };
        self.frame.axes().iter().zip(position).map(slope).collect()
    }
}
