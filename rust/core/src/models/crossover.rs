//! Mutated crosses of two different parents (Eq. 27), the model of the genetic algorithm.

use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::{Kernel, Model, Weighted};
use crate::numeric::bits;
use crate::numeric::random::{AliasTable, Draw, Rng};
use crate::{Context, Gene, Key, Points, Result};

/// Draws of a second parent before the first is used twice. It only has to end the loop.
const MAX_REDRAWS: usize = 64;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cut {
    OnePoint,
    Uniform,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Crossover<G: Gene> {
    pub parents: Kernel<G>,
    pub cut: Cut,
}

impl<G: Gene> Crossover<G> {
    /// Two different parents, unless one has nearly all of the weight.
    #[inline(always)]
    fn select_parents(&self, alias_table: &AliasTable, rng: &mut Rng) -> [&[u64]; 2] {
        let first = alias_table.draw(rng);
        let second = (0..MAX_REDRAWS).map(|_| alias_table.draw(rng)).find(|&other| other != first);
        let genes = |parent| bytemuck::cast_slice(self.parents.centres.row(parent));
        [genes(first), genes(second.unwrap_or(first))]
    }

    /// Fills `masks`, row by row, with ones wherever a child follows its first parent.
    fn draw_masks(&self, masks: &mut [u64], context: Context, rng: &mut Rng) {
        match self.cut {
            Cut::Uniform => {
                bits::fill_uniform(context.cpu.simd, masks, Key::new(rng.next_u64()));
                if G::VARIABLES == 1 {
                    masks.iter_mut().for_each(|mask| *mask = (*mask >> 63).wrapping_neg());
                }
            }
            Cut::OnePoint => {
                for row in masks.chunks_exact_mut(self.parents.centres.width()) {
                    let cut = (1 + rng.below(context.space.variables - 1)) * (64 / G::VARIABLES);
                    for (word, mask) in row.iter_mut().enumerate() {
                        let kept = cut.saturating_sub(64 * word).min(64) as u32;
                        *mask = !u64::MAX.unbounded_shl(kept);
                    }
                }
            }
        }
    }
}

impl<G: Gene> Model<G> for Crossover<G> {
    fn sample(&self, points: &mut Points<G>, context: Context) -> Result<()> {
        self.parents.breed(points, context, |rows, alias_table, rng| {
            let words: &mut [u64] = bytemuck::cast_slice_mut(rows);
            self.draw_masks(words, context, rng);
            for child in words.chunks_exact_mut(self.parents.centres.width()) {
                let [first, second] = self.select_parents(alias_table, rng);
                for ((mask, first), second) in child.iter_mut().zip(first).zip(second) {
                    *mask = first & *mask | second & !*mask;
                }
                if G::VARIABLES == 1 {
                    let [first, second] = [first, second].map(bytemuck::cast_slice);
                    let child = bytemuck::cast_slice_mut(child);
                    context.space.cross_permutations(child, first, second, rng);
                }
            }
        })
    }

    /// The weighted points become the parents (Eq. 28).
    fn fit(&mut self, data: Weighted<G>, rate: f64, context: Context) -> Result<()> {
        self.parents.fit(data, rate, context)
    }

    fn rescale(&mut self, factor: f64) {
        self.parents.rescale(factor);
    }
}
