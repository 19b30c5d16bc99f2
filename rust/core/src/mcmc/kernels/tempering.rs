//! Evolutionary Monte Carlo (Liang and Wong 2001; on bits, Strens 2003): each chain heads a ladder
//! of ever hotter walkers, which mutate, cross over, and exchange places.

use serde::{Deserialize, Serialize};

use super::random_walk::RandomWalk;
use crate::mcmc::adaptation::Shape;
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn, accepts};
use crate::numeric::bits;
use crate::numeric::random::{BernoulliTrials, Draw};
use crate::{Gene, Points, Result};

/// The gaps between rungs are steered to this rate of exchange.
const EXCHANGE_RATE: f64 = 0.35;

#[derive(Clone, Serialize, Deserialize)]
pub struct ParallelTempering {
    temperatures: usize,
    /// The share of steps that are crossovers.
    crossover_rate: f64,
    shape: Shape,
    #[serde(default)]
    walks: Vec<RandomWalk>,
    /// ln(ln(ratio of powers)) between each rung and the next.
    #[serde(default)]
    gaps: Vec<f64>,
    #[serde(default)]
    turns: usize,
    #[serde(default)]
    is_crossing: bool,
}

impl ParallelTempering {
    /// The walkers on neighbouring rungs, in pairs that alternate from turn to turn.
    fn pairs(&self, chains: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let temperatures =
            (self.turns % 2 * usize::from(self.temperatures > 2)..self.temperatures - 1).step_by(2);
        temperatures.flat_map(move |rung| {
            (rung * chains..).take(chains).map(move |cold| [cold, cold + chains])
        })
    }

    /// Each pair swaps a random part of its variables. Swapping again undoes it: it is symmetric.
    fn cross<G: Gene>(&self, ensemble: &Ensemble<G>, turn: Turn) -> Proposal<G> {
        let walkers: Vec<_> =
            self.pairs(ensemble.chains).flatten().map(|walker| walker as u32).collect();
        let (mut positions, mut rng) =
            (ensemble.positions.gather(&walkers), turn.context.key.with(1).rng());
        let (variables, width) = (positions.variables(), positions.width());
        for pair in positions.genes_mut().chunks_exact_mut(2 * width) {
            let (first, second) = pair.split_at_mut(width);
            BernoulliTrials::new(0.5 * rng.uniform()).run(variables, &mut rng, |i, _| {
                let value = G::get(first, i);
                G::set(first, i, G::get(second, i));
                G::set(second, i, value);
            });
        }
        Proposal { walkers, group: 2, ..Proposal::symmetric(positions, 0) }
    }

    fn exchange<G: Gene>(&mut self, ensemble: &mut Ensemble<G>, turn: Turn) {
        let (Ensemble { chains, positions, weights, betas }, mut rng) =
            (ensemble, turn.context.key.with(1).rng());
        let (width, gain) =
            (positions.width(), 2.0 / (self.turns as f64 + 20.0).powf(0.7) / *chains as f64);
        for [cold, hot] in self.pairs(*chains) {
            let is_accepted = accepts(
                (betas[cold] - betas[hot]) * (weights[hot].density - weights[cold].density),
                &mut rng,
            );
            if is_accepted {
                let (colder, hotter) = positions.genes_mut().split_at_mut(hot * width);
                colder[cold * width..][..width].swap_with_slice(&mut hotter[..width]);
                weights.swap(cold, hot);
            }
            if turn.is_adapting {
                let gap = &mut self.gaps[cold / *chains];
                *gap = (*gap + gain * (f64::from(is_accepted) - EXCHANGE_RATE)).clamp(-8.0, 0.7);
            }
        }
        let mut power = 1.0;
        for (betas, gap) in betas[*chains..].chunks_mut(*chains).zip(&self.gaps) {
            power /= gap.exp().exp();
            betas.fill(power);
        }
    }
}

impl<G: Gene> Kernel<G> for ParallelTempering {
    fn propose(&mut self, ensemble: &Ensemble<G>, turn: Turn) -> Result<Proposal<G>> {
        self.gaps.resize(self.temperatures - 1, -0.5);
        let (mut rng, variables) = (turn.context.key.with(0).rng(), ensemble.positions.variables());
        self.is_crossing = variables > 1 && rng.uniform() < self.crossover_rate;
        if self.is_crossing {
            return Ok(self.cross(ensemble, turn));
        }
        let mut positions: Points<G> = ensemble.positions.clone();
        if turn.context.space.is_packed() {
            for row in positions.rows_mut() {
                // Mostly one flip; more now and then, so that the chain has no period.
                let flips = 1 + (0.7 * rng.exponential()) as usize;
                (0..flips)
                    .for_each(|_| bits::flip(bytemuck::cast_slice_mut(row), rng.below(variables)));
            }
        } else {
            self.walks.resize(self.temperatures, RandomWalk::new(self.shape));
            let temperatures = bytemuck::cast_slice_mut(positions.genes_mut())
                .chunks_mut(ensemble.chains * variables);
            for ((walk, rung), index) in self.walks.iter_mut().zip(temperatures).zip(2..) {
                walk.step(rung, variables, 1.0, turn.context.with(index));
            }
        }
        Ok(Proposal::symmetric(positions, 0))
    }

    fn observe(&mut self, ensemble: &mut Ensemble<G>, accepted: &[bool], turn: Turn) {
        if !self.is_crossing {
            let temperatures = bytemuck::cast_slice(ensemble.positions.genes())
                .chunks(ensemble.chains * ensemble.positions.width());
            for ((walk, rung), accepted) in
                self.walks.iter_mut().zip(temperatures).zip(accepted.chunks(ensemble.chains))
            {
                walk.adapt(rung, accepted, turn);
            }
        }
        self.exchange(ensemble, turn);
        self.turns += 1;
    }

    fn temperatures(&self) -> usize {
        self.temperatures
    }
}
