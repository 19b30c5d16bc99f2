//! Parallel tempering with crossover, or evolutionary Monte Carlo (Liang and Wong 2001; on bits,
//! Strens 2003). Each chain has a walker at each temperature. Walkers mutate, cross over, and
//! exchange places with those at neighbouring temperatures.

use serde::{Deserialize, Serialize};

use super::random_walk::RandomWalk;
use crate::mcmc::adaptation::Shape;
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn, accepts};
use crate::numeric::bits;
use crate::numeric::random::{BernoulliTrials, Draw};
use crate::{Gene, Points, Result};

/// All of these constants are rules of thumb. Warm-up steers each gap to this rate of exchange,
/// with a gain of `GAIN / (turns + GAIN_DELAY)^GAIN_DECAY`.
const EXCHANGE_RATE: f64 = 0.35;
const GAIN: f64 = 2.0;
const GAIN_DELAY: f64 = 20.0;
const GAIN_DECAY: f64 = 0.7;
/// Neighbouring temperatures start at a ratio of 1.8, and stay between 1.0003 and 7.5.
const FIRST_GAP: f64 = -0.5;
const MIN_GAP: f64 = -8.0;
const MAX_GAP: f64 = 0.7;
/// A crossover swaps each variable with a probability that is drawn uniformly up to this.
const MAX_SWAP_RATE: f64 = 0.5;
/// A mutation flips one bit, and an exponential number more at this scale, to be aperiodic.
const EXTRA_FLIPS: f64 = 0.7;

#[derive(Clone, Serialize, Deserialize)]
pub struct ParallelTempering {
    temperatures: usize,
    /// The share of steps that are crossovers.
    crossover_rate: f64,
    shape: Shape,
    #[serde(default)]
    walks: Vec<RandomWalk>,
    /// ln(ln(ratio)) of each temperature to the one below, which keeps them in order as they adapt.
    #[serde(default)]
    gaps: Vec<f64>,
    #[serde(default)]
    turns: usize,
    #[serde(default)]
    is_crossing: bool,
}

impl ParallelTempering {
    /// The walkers at neighbouring temperatures, in pairs that alternate from turn to turn.
    fn pairs(&self, chains: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let first = self.turns % 2 * usize::from(self.temperatures > 2);
        (first..self.temperatures - 1).step_by(2).flat_map(move |temperature| {
            (temperature * chains..).take(chains).map(move |cold| [cold, cold + chains])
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
            let rate = MAX_SWAP_RATE * rng.uniform();
            BernoulliTrials::new(rate).run(variables, &mut rng, |i, _| {
                let value = G::get(first, i);
                G::set(first, i, G::get(second, i));
                G::set(second, i, value);
            });
        }
        Proposal { walkers, group: 2, ..Proposal::symmetric(positions, 0) }
    }

    /// Proposes that each pair trade places, and in warm-up adapts the temperatures.
    fn exchange<G: Gene>(&mut self, ensemble: &mut Ensemble<G>, turn: Turn) {
        let Ensemble { chains, positions, weights, betas } = ensemble;
        let (width, mut rng) = (positions.width(), turn.context.key.with(1).rng());
        let gain = GAIN / (self.turns as f64 + GAIN_DELAY).powf(GAIN_DECAY) / *chains as f64;
        for [cold, hot] in self.pairs(*chains) {
            let difference = weights[hot].density - weights[cold].density;
            let is_accepted = accepts((betas[cold] - betas[hot]) * difference, &mut rng);
            if is_accepted {
                let (colder, hotter) = positions.genes_mut().split_at_mut(hot * width);
                colder[cold * width..][..width].swap_with_slice(&mut hotter[..width]);
                weights.swap(cold, hot);
            }
            if turn.is_adapting {
                let gap = &mut self.gaps[cold / *chains];
                let error = f64::from(is_accepted) - EXCHANGE_RATE;
                *gap = (*gap + gain * error).clamp(MIN_GAP, MAX_GAP);
            }
        }
        let mut beta = 1.0;
        for (betas, gap) in betas[*chains..].chunks_mut(*chains).zip(&self.gaps) {
            beta /= gap.exp().exp();
            betas.fill(beta);
        }
    }
}

impl<G: Gene> Kernel<G> for ParallelTempering {
    fn propose(&mut self, ensemble: &Ensemble<G>, turn: Turn) -> Result<Proposal<G>> {
        self.gaps.resize(self.temperatures - 1, FIRST_GAP);
        let (mut rng, variables) = (turn.context.key.with(0).rng(), ensemble.positions.variables());
        self.is_crossing = variables > 1 && rng.uniform() < self.crossover_rate;
        if self.is_crossing {
            return Ok(self.cross(ensemble, turn));
        }
        let mut positions: Points<G> = ensemble.positions.clone();
        if turn.context.space.is_packed() {
            for row in positions.rows_mut() {
                let flips = 1 + (EXTRA_FLIPS * rng.exponential()) as usize;
                (0..flips)
                    .for_each(|_| bits::flip(bytemuck::cast_slice_mut(row), rng.below(variables)));
            }
        } else {
            self.walks.resize(self.temperatures, RandomWalk::new(self.shape));
            let groups = bytemuck::cast_slice_mut(positions.genes_mut())
                .chunks_mut(ensemble.chains * variables);
            for ((walk, walkers), index) in self.walks.iter_mut().zip(groups).zip(2..) {
                walk.step(walkers, variables, 1.0, turn.context.with(index));
            }
        }
        Ok(Proposal::symmetric(positions, 0))
    }

    fn observe(&mut self, ensemble: &mut Ensemble<G>, accepted: &[bool], turn: Turn) {
        if !self.is_crossing {
            let groups = bytemuck::cast_slice(ensemble.positions.genes())
                .chunks(ensemble.chains * ensemble.positions.width());
            for ((walk, walkers), accepted) in
                self.walks.iter_mut().zip(groups).zip(accepted.chunks(ensemble.chains))
            {
                walk.adapt(walkers, accepted, turn);
            }
        }
        self.exchange(ensemble, turn);
        self.turns += 1;
    }

    fn temperatures(&self) -> usize {
        self.temperatures
    }
}
