//! The random walk: Metropolis, and its adaptive forms.

use serde::{Deserialize, Serialize};

use crate::mcmc::adaptation::{ProposalAdaptation, Shape};
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn};
use crate::numeric::gaussian::Draws;
use crate::numeric::matrix::add_scaled;
use crate::numeric::random::Draw;
use crate::{Context, Points, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct RandomWalk {
    shape: Shape,
    /// Each step's size is the tuned one times e^(jitter z), which suits targets of many scales.
    jitter: f64,
    #[serde(default)]
    tuner: Option<ProposalAdaptation>,
    #[serde(default)]
    draws: Draws,
}

impl RandomWalk {
    pub fn new(shape: Shape) -> Self {
        Self { shape, jitter: 0.0, tuner: None, draws: Draws::default() }
    }

    pub fn tuner(&mut self, positions: &[f64], dimension: usize) -> &mut ProposalAdaptation {
        let target = if self.shape == Shape::Accepted {
            (-1_f64).exp()
        } else {
            0.234 + 0.2 / dimension as f64
        };
        self.tuner.get_or_insert_with(|| {
            ProposalAdaptation::new(self.shape, target, positions, dimension)
        })
    }

    /// Steps from each of `positions`, at `share` of the tuned size.
    pub fn step(&mut self, positions: &mut [f64], dimension: usize, share: f64, context: Context) {
        let (jitter, mut rng) = (self.jitter, context.key.rng());
        let gaussian = &self.tuner(positions, dimension).gaussian;
        let draws = gaussian.draw(positions.len() / dimension, context.cpu.simd, &mut rng);
        for (position, step) in positions.chunks_exact_mut(dimension).zip(draws.steps.rows()) {
            let stretch = if jitter > 0.0 { (jitter * rng.normal()).exp() } else { 1.0 };
            add_scaled(position, share * stretch * gaussian.sigma, step);
        }
        self.draws = draws;
    }

    /// Learns from the last `step`, after which the walkers are at `positions`.
    pub fn adapt(&mut self, positions: &[f64], accepted: &[bool], turn: Turn) {
        if let Some(tuner) = self.tuner.as_mut().filter(|_| turn.is_adapting) {
            tuner.adapt(positions, &self.draws, accepted, turn.context.cpu.simd);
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
