//! An evolution strategy's Gaussian as the user sees it.

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use crate::numeric::gaussian::Gaussian;
use crate::space::{Axis, NormalizedCoordinates};
use crate::{Space, packed};

/// A Gaussian in search coordinates.
#[derive(Clone, Serialize, Deserialize)]
pub struct Moments {
    #[serde(with = "packed")]
    mean: Vec<f64>,
    /// The variances, or the whole matrix.
    #[serde(with = "packed")]
    covariance: Vec<f64>,
}

impl Moments {
    pub fn of(gaussian: &Gaussian, coordinates: &NormalizedCoordinates, space: &Space) -> Self {
        let variables = space.variables;
        let (mut centre, mut mean) = (gaussian.mean.clone(), vec![0.0; variables]);
        coordinates.fold(&mut centre);
        coordinates.write_point(&centre, space, &mut mean);
        space.encode(&mut mean);
        let stride = if gaussian.is_diagonal() { 0 } else { variables };
        let mut covariance = vec![0.0; variables * stride.max(1)];
        for (i, a) in coordinates.axes().iter().enumerate() {
            for (j, b) in coordinates.axes().iter().enumerate().skip(i).take(stride.max(1)) {
                let entry = gaussian.covariance(i, j)
                    * (gaussian.sigma * a.unit)
                    * (gaussian.sigma * b.unit);
                covariance[a.variable() * stride + b.variable()] = entry;
                covariance[b.variable() * stride + a.variable()] = entry;
            }
        }
        Self { mean, covariance }
    }

    /// The inverse of `of`. If rounding has spoiled the correlations, only the variances are used.
    pub fn gaussian(
        &self,
        coordinates: &NormalizedCoordinates,
        is_diagonal: bool,
        level: Level,
    ) -> Gaussian {
        let stride = if self.covariance.len() > self.mean.len() { self.mean.len() } else { 0 };
        let entry = |a: &Axis, b: &Axis| {
            self.covariance[a.variable() * stride + b.variable()] / a.unit / b.unit
        };
        let (mut mean, axes) = (coordinates.normalize(&self.mean), coordinates.axes());
        coordinates.unfold(&mut mean);
        let scales: Vec<_> = axes.iter().map(|axis| entry(axis, axis).sqrt()).collect();
        let mut gaussian = Gaussian::new(mean, &scales, is_diagonal);
        if stride > 0 && !is_diagonal {
            let entries = axes.iter().flat_map(|a| axes.iter().map(|b| entry(a, b)));
            gaussian.set_covariance(&entries.collect::<Vec<_>>(), level);
        }
        gaussian
    }
}
