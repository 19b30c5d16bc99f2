//! Steps along the difference of two other points: from the population (ter Braak 2006), or from
//! the past (ter Braak and Vrugt 2008).

use serde::{Deserialize, Serialize};

use super::random_walk::RandomWalk;
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn};
use crate::numeric::random::Draw;
use crate::{Points, Result};

/// The past holds at most this many numbers.
const MAX_ENTRIES: usize = 1 << 21;

#[derive(Clone, Serialize, Deserialize)]
pub struct Differential {
    uses_past: bool,
    /// Adds a little noise to each step. In warm-up it also takes one turn in three, which spreads
    /// walkers that start on one point and brings in stragglers.
    walk: RandomWalk,
    #[serde(default)]
    past: Points<f64>,
    #[serde(default)]
    turns: usize,
}

impl Differential {
    fn is_walking(&self, turn: Turn) -> bool {
        turn.is_adapting && self.turns.is_multiple_of(3)
    }
}

impl Kernel<f64> for Differential {
    fn propose(&mut self, ensemble: &Ensemble<f64>, turn: Turn) -> Result<Proposal<f64>> {
        let (all, dimension) = (&ensemble.positions, ensemble.positions.width());
        self.walk.tuner(all.genes(), dimension);
        if self.past.is_empty() {
            self.past = all.clone();
        }
        if self.is_walking(turn) {
            return self.walk.propose(ensemble, turn);
        }
        // Half of the population moves while the other half, its guide, stands still.
        let (count, is_first_half) = (all.len(), self.turns % 3 == 1);
        let (movers, guides) = match (self.uses_past, is_first_half) {
            (true, _) => (0..count, self.past.genes()),
            (false, true) => (0..count / 2, all.slice(count / 2..count)),
            (false, false) => (count / 2..count, all.slice(0..count / 2)),
        };
        let mut positions = Points::from_genes(all.slice(movers.clone()).to_vec(), dimension);
        self.walk.step(positions.genes_mut(), dimension, 1e-3, turn.context.with(0));
        let (mut rng, guide_count) = (turn.context.key.with(1).rng(), guides.len() / dimension);
        for position in positions.rows_mut() {
            let first = rng.below(guide_count);
            let second = (first + 1 + rng.below(guide_count - 1)) % guide_count;
            // One step in ten takes the whole difference, which can carry a walker between modes.
            let gamma =
                if rng.below(10) == 0 { 1.0 } else { 2.38 / (2.0 * dimension as f64).sqrt() };
            let ends = guides[first * dimension..].iter().zip(&guides[second * dimension..]);
            position.iter_mut().zip(ends).for_each(|(x, (a, b))| *x += gamma * (a - b));
        }
        let rows_a_step = if movers.end == count { movers.len() } else { 0 };
        Ok(Proposal { rows_a_step, ..Proposal::symmetric(positions, movers.start) })
    }

    fn observe(&mut self, ensemble: &mut Ensemble<f64>, accepted: &[bool], turn: Turn) {
        if self.is_walking(turn) {
            self.walk.observe(ensemble, accepted, turn);
        }
        self.turns += if !turn.is_adapting && self.turns % 3 == 2 { 2 } else { 1 };
        if self.uses_past && turn.is_adapting && self.turns.is_multiple_of(5) {
            self.past.push(ensemble.positions.genes());
            // The oldest part goes, and the way in from the start with it.
            let wanted = (ensemble.chains * (2 + self.turns / 10))
                .min(MAX_ENTRIES / self.past.width())
                .max(4);
            if self.past.len() > wanted + wanted / 4 {
                self.past.take_front(self.past.len() - wanted);
            }
        }
    }
}
