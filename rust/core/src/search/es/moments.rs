//! An evolution strategy's Gaussian as the user sees it.

use serde::Serialize;

use crate::numeric::gaussian::Gaussian;
use crate::packed;
use crate::space::NormalizedCoordinates;

/// A Gaussian in search coordinates.
#[derive(Clone, Serialize)]
pub struct Moments {
    #[serde(with = "packed")]
    mean: Vec<f64>,
    /// The variances, or the whole matrix.
    #[serde(with = "packed")]
    covariance: Vec<f64>,
}

impl Moments {
    pub fn of(gaussian: &Gaussian, frame: &NormalizedCoordinates, variables: usize) -> Self {
        let (mut centre, mut mean) = (gaussian.mean.clone(), vec![0.0; variables]);
        frame.fold(&mut centre);
        frame.place(&centre, &mut mean);
        let stride = if gaussian.is_diagonal() { 0 } else { variables };
        let mut covariance = vec![0.0; variables * stride.max(1)];
        for (i, a) in frame.axes().iter().enumerate() {
            for (j, b) in frame.axes().iter().enumerate().skip(i).take(stride.max(1)) {
                let entry = gaussian.covariance(i, j)
                    * (gaussian.sigma * a.unit)
                    * (gaussian.sigma * b.unit);
                covariance[a.variable() * stride + b.variable()] = entry;
                covariance[b.variable() * stride + a.variable()] = entry;
            }
        }
        Self { mean, covariance }
    }
}
