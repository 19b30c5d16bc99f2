//! The random local change that hill-climbing, annealing and the GA share.

use serde::{Deserialize, Serialize};

use super::{HORIZON, Space};
use crate::random::{Draw, Rng, Trials};
use crate::{Gene, bits};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mutation {
    /// The probability that a discrete variable changes (Eq. 33's rho).
    pub rate: f64,
    /// The standard deviation added to a real variable, as a share of its span.
    pub step: f64,
}

impl Mutation {
    /// Mutates whole rows of search coordinates.
    pub fn apply<G: Gene>(self, rows: &mut [G], space: &Space, rng: &mut Rng) {
        if space.is_packed() {
            let (words, variables) = (bytemuck::cast_slice_mut::<G, u64>(rows), space.variables);
            let width = variables.div_ceil(64);
            // Trials cover the unused bits too, which costs less than a division for each flip.
            Trials::new(self.rate).run(64 * words.len(), rng, |at, _| bits::flip(words, at));
            let tail = bits::tail_mask(variables);
            return words.chunks_exact_mut(width).for_each(|row| row[width - 1] &= tail);
        }
        for row in rows.chunks_exact_mut(space.variables) {
            for (i, span) in space.span.iter().enumerate() {
                G::set(row, i, G::get(row, i) + self.step * span * rng.normal());
            }
        }
    }

    /// The smallest change: one bit, or one Gaussian step.
    pub fn nudge<G: Gene>(self, row: &mut [G], space: &Space, rng: &mut Rng) {
        if space.is_packed() {
            bits::flip(bytemuck::cast_slice_mut(row), rng.below(space.variables));
        } else {
            self.apply(row, space, rng);
        }
    }

    /// Multiplies the step, which stays positive and finite.
    pub fn rescale(&mut self, factor: f64) {
        self.step = (self.step * factor).clamp(1.0 / HORIZON, HORIZON);
    }
}
