//! The default sampler's kernel: blocks of independence Metropolis-Hastings proposals from a fitted
//! model, between runs of local random-walk steps.
//!
//! An independence proposal ignores where its chain is, so a whole block is evaluated at once.

use serde::{Deserialize, Serialize};

use super::random_walk::RandomWalk;
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn};
use crate::{Points, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Independent {
    walk: RandomWalk,
    /// The number of steps in a block, and of local steps after it.
    block: u64,
    #[serde(default)]
    local_steps: usize,
    #[serde(default)]
    local_steps_left: usize,
    #[serde(default)]
    is_local: bool,
    /// A covariance from `retune` that the random walk has yet to take; otherwise empty.
    #[serde(default)]
    covariance: Vec<f64>,
}

impl Kernel<f64> for Independent {
    fn propose(&mut self, ensemble: &Ensemble<f64>, turn: Turn) -> Result<Proposal<f64>> {
        let (context, current) = (turn.context, &ensemble.positions);
        if !self.covariance.is_empty() {
            let adaptation = self.walk.adaptation(current.genes(), current.width());
            adaptation.fix(&std::mem::take(&mut self.covariance), context.cpu.simd);
        }
        let model = context.callbacks.model.as_ref().filter(|_| self.local_steps_left == 0);
        self.is_local = model.is_none();
        let Some(model) = model else { return self.walk.propose(ensemble, turn) };
        let count = ensemble.chains * self.block.min(turn.steps_left) as usize;
        let rows = bytemuck::cast_vec(model.sample(count, context.key)?);
        let mut positions = Points::from_genes(rows, current.width());
        positions.push(current.genes());
        let mut corrections = model.log_prob(bytemuck::cast_slice(positions.genes()))?;
        let departures = corrections.split_off(count);
        positions.truncate(count);
        corrections.iter_mut().for_each(|log| *log = -*log);
        let walkers = (0..ensemble.chains as u32).cycle().take(count).collect();
        let rows_a_step = ensemble.chains;
        Ok(Proposal { positions, walkers, corrections, departures, group: 1, rows_a_step })
    }

    fn observe(&mut self, ensemble: &mut Ensemble<f64>, accepted: &[bool], turn: Turn) {
        if self.is_local {
            self.walk.observe(ensemble, accepted, turn);
        }
        self.local_steps_left =
            if self.is_local { self.local_steps_left.saturating_sub(1) } else { self.local_steps };
    }

    fn retune(&mut self, covariance: &[f64], local_steps: usize) {
        (self.covariance, self.local_steps, self.local_steps_left) =
            (covariance.to_vec(), local_steps, 0);
    }
}
