//! The Metropolis-adjusted Langevin algorithm (MALA), whose steps drift up the gradient. It uses a
//! learned covariance (Atchade 2006) or the user's metric (Girolami and Calderhead's simplified
//! manifold form).

use serde::{Deserialize, Serialize};

use crate::callbacks::Function;
use crate::mcmc::adaptation::{ProposalAdaptation, Shape};
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn, Weight};
use crate::numeric::drift;
use crate::numeric::gaussian::{Draws, Gaussian};
use crate::numeric::matrix::{Matrix, add_scaled, dot};
use crate::{Error, Points, Result};

/// MALA's optimal acceptance rate on a Gaussian in many dimensions.
const ACCEPTANCE_RATE: f64 = 0.574;

#[derive(Clone, Serialize, Deserialize)]
pub struct Langevin {
    shape: Shape,
    is_truncated: bool,
    #[serde(default)]
    adaptation: Option<ProposalAdaptation>,
    /// The local geometry at each walker, and at each proposal.
    #[serde(default)]
    geometries: Vec<LocalGeometry>,
    #[serde(default)]
    proposed: Vec<LocalGeometry>,
    #[serde(default)]
    draws: Draws,
}

/// The gradient, and the Cholesky factor of any metric, in unconstrained coordinates.
#[derive(Clone, Default, Serialize, Deserialize)]
struct LocalGeometry {
    #[serde(with = "crate::packed")]
    gradient: Vec<f64>,
    factor: Option<Matrix>,
}

impl LocalGeometry {
    fn drift(&self, gaussian: &Gaussian, is_truncated: bool) -> Vec<f64> {
        let mut slope = self.gradient.clone();
        match &self.factor {
            Some(factor) => factor.solve(&mut slope),
            None => slope = gaussian.whiten_gradient(&slope),
        }
        drift(&mut slope, gaussian.sigma, is_truncated);
        slope
    }

    /// The proposal's log-density at the standard normal `noise`, up to a constant.
    fn log_density(&self, noise: &[f64]) -> f64 {
        let rows = self.factor.iter().flat_map(|factor| factor.rows().enumerate());
        rows.map(|(i, row)| row[i].ln()).sum::<f64>() - dot(noise, noise) / 2.0
    }
}

/// Calls the user's gradient and metric, and takes them through the transform by the chain rule.
fn geometries(positions: &Points<f64>, turn: Turn) -> Result<Vec<LocalGeometry>> {
    let (space, n) = (turn.context.space, turn.context.space.variables);
    let (points, _) = turn.transform.points(positions, space);
    let call = |function: &Option<Function<Points<f64>>>| {
        function.as_ref().filter(|_| !points.is_empty()).map(|f| f(&points)).transpose()
    };
    let gradients = call(&turn.context.callbacks.gradient)?.unwrap_or_default();
    let metrics = call(&turn.context.callbacks.metric)?;
    let geometry = |(row, gradient): (usize, &[f64])| {
        let slopes = turn.transform.slopes(positions.row(row), points.row(row), space);
        let gradient =
            slopes.iter().map(|&(i, slope, jacobian)| gradient[i] * slope + jacobian).collect();
        let Some(metric) = metrics.as_ref().map(|metrics| &metrics[row * n * n..]) else {
            return Ok(LocalGeometry { gradient, factor: None });
        };
        // Near a bound the transformed metric vanishes, so a term from the Jacobian is added.
        let mut matrix =
            Matrix::diagonal(slopes.iter().map(|&(_, _, jacobian)| jacobian * jacobian / 2.0));
        for (at, &(i, a, _)) in slopes.iter().enumerate() {
            for (entry, &(j, b, _)) in matrix.row_mut(at).iter_mut().zip(&slopes) {
                *entry += a * metric[i * n + j] * b;
            }
        }
        let refuse = || {
            Error::invalid(format!("the metric is not positive definite at {:?}", points.row(row)))
        };
        let factor = matrix.cholesky(turn.context.cpu.simd).ok_or_else(refuse)?;
        Ok(LocalGeometry { gradient, factor: Some(factor) })
    };
    gradients.chunks(n).enumerate().map(geometry).collect()
}

impl Kernel<f64> for Langevin {
    fn propose(&mut self, ensemble: &Ensemble<f64>, turn: Turn) -> Result<Proposal<f64>> {
        let (mut positions, level) = (ensemble.positions.clone(), turn.context.cpu.simd);
        if self.geometries.is_empty() {
            self.geometries = geometries(&positions, turn)?;
        }
        let adaptation = self.adaptation.get_or_insert_with(|| {
            ProposalAdaptation::new(
                self.shape,
                ACCEPTANCE_RATE,
                positions.genes(),
                positions.width(),
            )
        });
        let gaussian = &adaptation.gaussian;
        let Draws { mut normals, .. } =
            gaussian.draw(positions.len(), level, &mut turn.context.key.rng());
        let mut corrections = Vec::new();
        for (row, geometry) in self.geometries.iter().enumerate() {
            corrections.push(-geometry.log_density(normals.row(row)));
            let drift = geometry.drift(gaussian, self.is_truncated || turn.is_adapting);
            add_scaled(normals.row_mut(row), 1.0, &drift);
        }
        let mut steps = gaussian.colour(&normals, level);
        for (row, geometry) in self.geometries.iter().enumerate() {
            if let Some(factor) = &geometry.factor {
                steps.row_mut(row).copy_from_slice(normals.row(row));
                factor.solve_transposed(steps.row_mut(row));
            }
            add_scaled(positions.row_mut(row), gaussian.sigma, steps.row(row));
        }
        self.draws = Draws { normals, steps };
        Ok(Proposal { corrections, ..Proposal::symmetric(positions, 0) })
    }

    /// Adds the log-density of the reverse move, which has its own drift and metric.
    fn correct(
        &mut self,
        proposal: &mut Proposal<f64>,
        weights: &[Weight],
        turn: Turn,
    ) -> Result<()> {
        let Some(ProposalAdaptation { gaussian, .. }) = &self.adaptation else { return Ok(()) };
        let has_density = |row: &u32| {
            (weights[*row as usize].density + weights[*row as usize].jacobian).is_finite()
        };
        let rows: Vec<_> = (0..weights.len() as u32).filter(has_density).collect();
        let found = geometries(&proposal.positions.gather(&rows), turn)?;
        self.proposed = vec![LocalGeometry::default(); weights.len()];
        for (row, geometry) in rows.into_iter().map(|row| row as usize).zip(found) {
            let mut noise = match &geometry.factor {
                Some(factor) => {
                    factor.rows().map(|entries| dot(entries, self.draws.steps.row(row))).collect()
                }
                None => self.draws.normals.row(row).to_vec(),
            };
            let drift = geometry.drift(gaussian, self.is_truncated || turn.is_adapting);
            add_scaled(&mut noise, 1.0, &drift);
            proposal.corrections[row] += geometry.log_density(&noise);
            self.proposed[row] = geometry;
        }
        Ok(())
    }

    fn observe(&mut self, ensemble: &mut Ensemble<f64>, accepted: &[bool], turn: Turn) {
        for (row, proposed) in self.proposed.drain(..).enumerate() {
            if accepted[row] {
                self.geometries[row] = proposed;
            }
        }
        if let Some(adaptation) = self.adaptation.as_mut().filter(|_| turn.is_adapting) {
            adaptation.adapt(
                ensemble.positions.genes(),
                &self.draws,
                accepted,
                turn.context.cpu.simd,
            );
        }
    }
}
