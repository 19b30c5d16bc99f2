//! Differential evolution MCMC: steps along the difference of two other points, taken from the
//! population (ter Braak 2006) or from an archive of past positions (ter Braak and Vrugt 2008).

use serde::{Deserialize, Serialize};

use super::random_walk::RandomWalk;
use crate::mcmc::{Ensemble, Kernel, Proposal, Turn};
use crate::numeric::random::Draw;
use crate::{Points, Result};

/// The difference is scaled by ter Braak's `SCALE / sqrt(2 dimension)`. The other constants are
/// rules of thumb. One step in `JUMP_EVERY` takes the whole difference, to jump between modes.
const SCALE: f64 = 2.38;
const JUMP_EVERY: usize = 10;
/// The noise on each step, as a share of the random walk's step size.
const NOISE: f64 = 1e-3;
/// Warm-up archives the walkers once in this many turns. It keeps the newer half, which forgets the
/// burn-in, within these limits on rows and numbers, and trims at an excess of 1 in `SLACK`.
const ARCHIVE_EVERY: usize = 5;
const MIN_ROWS: usize = 4;
const MAX_ENTRIES: usize = 1 << 21;
const SLACK: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct Differential {
    uses_past: bool,
    /// Adds a little noise to each step. In warm-up it also takes one turn in three, which spreads
    /// walkers that start on one point and brings in stragglers.
    walk: RandomWalk,
    #[serde(default)]
    archive: Points<f64>,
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
        self.walk.adaptation(all.genes(), dimension);
        if self.archive.is_empty() {
            self.archive = all.clone();
        }
        if self.is_walking(turn) {
            return self.walk.propose(ensemble, turn);
        }
        // Half of the population moves while the donors stand still, which keeps detailed balance.
        let (count, is_first_half) = (all.len(), self.turns % 3 == 1);
        let (movers, donors) = match (self.uses_past, is_first_half) {
            (true, _) => (0..count, self.archive.genes()),
            (false, true) => (0..count / 2, all.slice(count / 2..count)),
            (false, false) => (count / 2..count, all.slice(0..count / 2)),
        };
        let mut positions = Points::from_genes(all.slice(movers.clone()).to_vec(), dimension);
        self.walk.step(positions.genes_mut(), dimension, NOISE, turn.context.with(0));
        let (mut rng, donor_count) = (turn.context.key.with(1).rng(), donors.len() / dimension);
        for position in positions.rows_mut() {
            let first = rng.below(donor_count);
            let second = (first + 1 + rng.below(donor_count - 1)) % donor_count;
            let is_jump = rng.below(JUMP_EVERY) == 0;
            let gamma = if is_jump { 1.0 } else { SCALE / (2.0 * dimension as f64).sqrt() };
            let ends = donors[first * dimension..].iter().zip(&donors[second * dimension..]);
            position.iter_mut().zip(ends).for_each(|(x, (a, b))| *x += gamma * (a - b));
        }
        let rows_a_step = if movers.end == count { movers.len() } else { 0 };
        Ok(Proposal { rows_a_step, ..Proposal::symmetric(positions, movers.start) })
    }

    fn observe(&mut self, ensemble: &mut Ensemble<f64>, accepted: &[bool], turn: Turn) {
        if self.is_walking(turn) {
            self.walk.observe(ensemble, accepted, turn);
        }
        // Turns cycle through the random walk and the two halves; the walk ends with warm-up.
        self.turns += if !turn.is_adapting && self.turns % 3 == 2 { 2 } else { 1 };
        if self.uses_past && turn.is_adapting && self.turns.is_multiple_of(ARCHIVE_EVERY) {
            self.archive.push(ensemble.positions.genes());
            let half = ensemble.chains * (2 + self.turns / (2 * ARCHIVE_EVERY));
            let wanted = half.min(MAX_ENTRIES / self.archive.width()).max(MIN_ROWS);
            if self.archive.len() > wanted + wanted / SLACK {
                self.archive.take_front(self.archive.len() - wanted);
            }
        }
    }
}
