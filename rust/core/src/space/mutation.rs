//! The random local change that hill-climbing, annealing and the GA share.

use serde::{Deserialize, Serialize};

use super::{HORIZON, Kind};
use crate::numeric::bits;
use crate::numeric::random::{BernoulliTrials, Draw, Rng};
use crate::{Gene, Space};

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
            let count = words.len() / width;
            let flip =
                |at, _: &mut Rng| bits::flip(&mut words[at / variables * width..], at % variables);
            return BernoulliTrials::new(self.rate).run(count * variables, rng, flip);
        }
        for row in bytemuck::cast_slice_mut(rows).chunks_exact_mut(space.variables) {
            for (i, span) in
                space.span.iter().enumerate().filter(|(i, _)| space.kind(*i) == Kind::Real)
            {
                row[i] += self.step * span * rng.normal();
            }
            if !space.is_real() {
                BernoulliTrials::new(self.rate)
                    .run(space.variables, rng, |i, rng| change_whole(row, i, space, rng));
            }
        }
    }

    /// The smallest change: one discrete variable, or one Gaussian step.
    pub fn nudge<G: Gene>(self, row: &mut [G], space: &Space, rng: &mut Rng) {
        if space.is_real() {
            return self.apply(row, space, rng);
        }
        let variable = rng.below(space.variables);
        if space.is_packed() {
            bits::flip(bytemuck::cast_slice_mut(row), variable);
            return space.repair(row, &[variable as u32], rng);
        }
        let row: &mut [f64] = bytemuck::cast_slice_mut(row);
        if space.kind(variable) == Kind::Real {
            // Among discrete moves a step cannot learn its size, so it tries many.
            row[variable] += self.step
                * space.span[variable]
                * 1e-5_f64.powf(rng.uniform())
                * 3.0
                * rng.normal();
        }
        change_whole(row, variable, space, rng);
    }

    /// Multiplies the step, which stays positive and finite.
    pub fn rescale(&mut self, factor: f64) {
        self.step = (self.step * factor).clamp(1.0 / HORIZON, HORIZON);
    }
}

/// Changes a variable if it is a whole number with any choice. An ordered one moves by any
/// distance, each power of ten being as likely.
fn change_whole(row: &mut [f64], variable: usize, space: &Space, rng: &mut Rng) {
    if space.kind(variable) == Kind::Real || space.options(variable) < 2 {
        return;
    }
    let options = space.options(variable);
    if let Some(group) = space.permutation_of(variable) {
        group.rearrange(row, variable, rng);
    } else if space.kind(variable) == Kind::Categorical {
        space.change(row, variable, rng.below(options - 1));
    } else {
        let (x, jump) = (row[variable], (options as f64 / 2.0).powf(rng.uniform()).floor());
        let is_up = x <= space.lower[variable] || (x < space.upper[variable] && rng.below(2) == 0);
        row[variable] = if is_up { x + jump } else { x - jump };
    }
}
