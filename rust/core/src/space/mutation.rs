//! The random local change that hill-climbing, annealing and the GA share.

use serde::{Deserialize, Serialize};

use super::{HORIZON, Kind};
use crate::numeric::bits;
use crate::numeric::random::{BernoulliTrials, Draw, Rng};
use crate::{Gene, Space};

/// Among discrete moves a real's step size cannot adapt, so `nudge` draws it log-uniformly: up to
/// `MAX_NUDGE` times the step, and down to `NUDGE_RANGE` of that. Both are rules of thumb.
const MAX_NUDGE: f64 = 3.0;
const NUDGE_RANGE: f64 = 1e-5;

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
                    .run(space.variables, rng, |i, rng| mutate_discrete(row, i, space, rng));
            }
        }
    }

    /// Makes the smallest move: changes one variable or, if all are real, takes one Gaussian step.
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
            let size = self.step * space.span[variable] * NUDGE_RANGE.powf(rng.uniform());
            row[variable] += size * MAX_NUDGE * rng.normal();
        }
        mutate_discrete(row, variable, space, rng);
    }

    /// Multiplies the step, which stays positive and finite.
    pub fn rescale(&mut self, factor: f64) {
        self.step = (self.step * factor).clamp(1.0 / HORIZON, HORIZON);
    }
}

/// Changes a variable if it is discrete and not fixed. An integer jumps a log-uniform distance.
fn mutate_discrete(row: &mut [f64], variable: usize, space: &Space, rng: &mut Rng) {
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
