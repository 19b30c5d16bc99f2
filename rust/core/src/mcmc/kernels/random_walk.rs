//! Random-walk Metropolis, with a Gaussian proposal that adapts during warm-up.

use serde::{Deserialize, Serialize};

use crate::mcmc::adaptation::{ProposalAdaptation, Shape};
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn};
use crate::numeric::gaussian::Draws;
use crate::numeric::matrix::add_scaled;
use crate::numeric::random::Draw;
use crate::{Context, Points, Result};

/// The optimal acceptance rate in many dimensions (Roberts, Gelman and Gilks 1997). Adding the
/// excess over the dimension is a rule of thumb that comes near the optimum of 0.44 in one.
const ACCEPTANCE_RATE: f64 = 0.234;
const EXCESS_RATE: f64 = 0.2;

#[derive(Clone, Serialize, Deserialize)]
pub struct RandomWalk {
    shape: Shape,
    /// Step sizes are multiplied by e^(jitter z), z standard normal, for targets of many scales.
    jitter: f64,
    #[serde(default)]
    adaptation: Option<ProposalAdaptation>,
    #[serde(default)]
    draws: Draws,
}

impl RandomWalk {
    pub fn new(shape: Shape) -> Self {
        Self { shape, jitter: 0.0, adaptation: None, draws: Draws::default() }
    }

    pub fn adaptation(&mut self, positions: &[f64], dimension: usize) -> &mut ProposalAdaptation {
        let target = match self.shape {
            // Gaussian adaptation steers to 1/e.
            Shape::Accepted => (-1_f64).exp(),
            _ => ACCEPTANCE_RATE + EXCESS_RATE / dimension as f64,
        };
        self.adaptation.get_or_insert_with(|| {
            ProposalAdaptation::new(self.shape, target, positions, dimension)
        })
    }

    /// Steps from each of `positions`, at `share` of the tuned size.
    pub fn step(&mut self, positions: &mut [f64], dimension: usize, share: f64, context: Context) {
        let (jitter, mut rng) = (self.jitter, context.key.rng());
        let gaussian = &self.adaptation(positions, dimension).gaussian;
        let draws = gaussian.draw(positions.len() / dimension, context.cpu.simd, &mut rng);
        for (position, step) in positions.chunks_exact_mut(dimension).zip(draws.steps.rows()) {
            let stretch = if jitter > 0.0 { (jitter * rng.normal()).exp() } else { 1.0 };
            add_scaled(position, share * stretch * gaussian.sigma, step);
        }
        self.draws = draws;
    }

    /// Learns from the last `step`, after which the walkers are at `positions`.
    pub fn adapt(&mut self, positions: &[f64], accepted: &[bool], turn: Turn) {
        if let Some(adaptation) = self.adaptation.as_mut().filter(|_| turn.is_adapting) {
            adaptation.adapt(positions, &self.draws, accepted, turn.context.cpu.simd);
        }
    }
}

impl Kernel<f64> for RandomWalk {
    fn propose(&mut self, ensemble: &Ensemble<f64>, turn: Turn) -> Result<Proposal<f64>> {
        let mut positions: Points<f64> = ensemble.positions.clone();
        self.step(positions.genes_mut(), ensemble.positions.width(), 1.0, turn.context);
        Ok(Proposal::symmetric(positions, 0))
    }

    fn observe(&mut self, ensemble: &mut Ensemble<f64>, accepted: &[bool], turn: Turn) {
        self.adapt(ensemble.positions.genes(), accepted, turn);
    }
}
