//! Steps that drift up the gradient: MALA, with a learned covariance (Atchade 2006) or with the
//! user's metric (Girolami and Calderhead's simplified manifold form).

use serde::{Deserialize, Serialize};

use crate::callbacks::Function;
use crate::mcmc::adaptation::{ProposalAdaptation, Shape};
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn, Weight};
use crate::numeric::drift;
use crate::numeric::gaussian::{Draws, Gaussian};
use crate::numeric::matrix::{Matrix, add_scaled, dot};
use crate::{Error, Points, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Langevin {
    shape: Shape,
    is_truncated: bool,
    #[serde(default)]
    tuner: Option<ProposalAdaptation>,
    /// At each walker, and at each proposal.
    #[serde(default)]
    terrains: Vec<Terrain>,
    #[serde(default)]
    proposed: Vec<Terrain>,
    #[serde(default)]
    draws: Draws,
}

/// The gradient, and the Cholesky factor of the metric if there is one, in the chart's coordinates.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Terrain {
    #[serde(with = "crate::packed")]
    gradient: Vec<f64>,
    factor: Option<Matrix>,
}

impl Terrain {
    fn drift(&self, gaussian: &Gaussian, is_truncated: bool) -> Vec<f64> {
        let mut slope = self.gradient.clone();
        match &self.factor {
            Some(factor) => factor.solve(&mut slope),
            None => slope = gaussian.whiten_gradient(&slope),
        }
        drift(&mut slope, gaussian.sigma, is_truncated);
        slope
    }

    /// ln of the proposal's density at the standard normal `noise`, less a constant.
    fn log_density(&self, noise: &[f64]) -> f64 {
        let rows = self.factor.iter().flat_map(|factor| factor.rows().enumerate());
        rows.map(|(i, row)| row[i].ln()).sum::<f64>() - dot(noise, noise) / 2.0
    }
}

fn terrains(positions: &Points<f64>, turn: Turn) -> Result<Vec<Terrain>> {
    let (space, n) = (turn.context.space, turn.context.space.variables);
    let (points, _) = turn.transform.points(positions, space);
    let call = |function: &Option<Function<Points<f64>>>| {
        function.as_ref().filter(|_| !points.is_empty()).map(|f| f(&points)).transpose()
    };
    let (gradients, metrics) = (
        call(&turn.context.callbacks.gradient)?.unwrap_or_default(),
        call(&turn.context.callbacks.metric)?,
    );
    let terrain = |(row, gradient): (usize, &[f64])| {
        let slopes = turn.transform.slopes(positions.row(row), points.row(row), space);
        let gradient = slopes.iter().map(|&(i, slope, bend)| gradient[i] * slope + bend).collect();
        let Some(metric) = metrics.as_ref().map(|metrics| &metrics[row * n * n..]) else {
            return Ok(Terrain { gradient, factor: None });
        };
        // Near a bound the user's metric vanishes in the chart, and the Jacobian's stands in.
        let mut matrix = Matrix::diagonal(slopes.iter().map(|&(_, _, bend)| bend * bend / 2.0));
        for (at, &(i, a, _)) in slopes.iter().enumerate() {
            matrix
                .row_mut(at)
                .iter_mut()
                .zip(&slopes)
                .for_each(|(entry, &(j, b, _))| *entry += a * metric[i * n + j] * b);
        }
        let refuse = || {
            Error::invalid(format!("the metric is not positive definite at {:?}", points.row(row)))
        };
        Ok(Terrain {
            gradient,
            factor: Some(matrix.cholesky(turn.context.cpu.simd).ok_or_else(refuse)?),
        })
    };
    gradients.chunks(n).enumerate().map(terrain).collect()
}

impl Kernel<f64> for Langevin {
    fn propose(&mut self, ensemble: &Ensemble<f64>, turn: Turn) -> Result<Proposal<f64>> {
        let (mut positions, level) = (ensemble.positions.clone(), turn.context.cpu.simd);
        if self.terrains.is_empty() {
            self.terrains = terrains(&positions, turn)?;
        }
        let tuner = self.tuner.get_or_insert_with(|| {
            ProposalAdaptation::new(self.shape, 0.574, positions.genes(), positions.width())
        });
        let gaussian = &tuner.gaussian;
        let Draws { mut normals, .. } =
            gaussian.draw(positions.len(), level, &mut turn.context.key.rng());
        let mut corrections = Vec::new();
        for (row, terrain) in self.terrains.iter().enumerate() {
            corrections.push(-terrain.log_density(normals.row(row)));
            add_scaled(
                normals.row_mut(row),
                1.0,
                &terrain.drift(gaussian, self.is_truncated || turn.is_adapting),
            );
        }
        let mut steps = gaussian.colour(&normals, level);
        for (row, terrain) in self.terrains.iter().enumerate() {
            if let Some(factor) = &terrain.factor {
                steps.row_mut(row).copy_from_slice(normals.row(row));
                factor.solve_transposed(steps.row_mut(row));
            }
            add_scaled(positions.row_mut(row), gaussian.sigma, steps.row(row));
        }
        self.draws = Draws { normals, steps };
        Ok(Proposal { corrections, ..Proposal::symmetric(positions, 0) })
    }

    /// Adds the density of the way back, which has its own drift and metric.
    fn correct(
        &mut self,
        proposal: &mut Proposal<f64>,
        weights: &[Weight],
        turn: Turn,
    ) -> Result<()> {
        let Some(ProposalAdaptation { gaussian, .. }) = &self.tuner else { return Ok(()) };
        let has_density = |row: &u32| {
            (weights[*row as usize].density + weights[*row as usize].jacobian).is_finite()
        };
        let rows: Vec<_> = (0..weights.len() as u32).filter(has_density).collect();
        let found = terrains(&proposal.positions.gather(&rows), turn)?;
        self.proposed = vec![Terrain::default(); weights.len()];
        for (row, terrain) in rows.into_iter().map(|row| row as usize).zip(found) {
            let mut noise = match &terrain.factor {
                Some(factor) => {
                    factor.rows().map(|entries| dot(entries, self.draws.steps.row(row))).collect()
                }
                None => self.draws.normals.row(row).to_vec(),
            };
            add_scaled(
                &mut noise,
                1.0,
                &terrain.drift(gaussian, self.is_truncated || turn.is_adapting),
            );
            proposal.corrections[row] += terrain.log_density(&noise);
            self.proposed[row] = terrain;
        }
        Ok(())
    }

    fn observe(&mut self, ensemble: &mut Ensemble<f64>, accepted: &[bool], turn: Turn) {
        for ((terrain, proposed), _) in self
            .terrains
            .iter_mut()
            .zip(self.proposed.drain(..))
            .zip(accepted)
            .filter(|(_, accepted)| **accepted)
        {
            *terrain = proposed;
        }
        if let Some(tuner) = self.tuner.as_mut().filter(|_| turn.is_adapting) {
            tuner.adapt(ensemble.positions.genes(), &self.draws, accepted, turn.context.cpu.simd);
        }
    }
}
