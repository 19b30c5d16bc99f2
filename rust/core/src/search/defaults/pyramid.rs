//! The default search for discrete variables: a population pyramid (Goldman and Punch's P3).
//!
//! A climber takes a random point to a local optimum, and then mixes it with each level of earlier
//! optima, a cluster of linked variables at a time; whatever improves joins the next level.
//!
//! Where the objective's terms are known, annealing them finds optima far sooner than climbing
//! does. A built-in problem gives its deltas. For any other, group testing tries to fit a Walsh
//! surrogate.

use serde::{Deserialize, Serialize};

use crate::evaluation::deltas::DeltaEvaluation;
use crate::evaluation::{Purpose, Request, Trials};
use crate::models::Modelled;
use crate::numeric::random::Rng;
use crate::search::annealing::cooling::generation_length;
use crate::search::annealing::reheating::Reheating;
use crate::search::annealing::tabu::Annealer;
use crate::search::group_testing::WalshSurrogate;
use crate::search::linkage::{Climber, Levels};
use crate::search::{Strategy, SweepResult};
use crate::{Context, Result, Score, packed};

/// A built-in problem this small is searched point by point, which can exhaust it.
const ENUMERABLE_BITS: usize = 16;
/// The points that are out are shared among this many climbers. Looking far ahead wastes
/// evaluations, and so do more climbers; this is a rule of thumb between the two.
const CLIMBERS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Pyramid<G: Modelled> {
    generation: usize,
    /// Present for variables with more than two options. It begins after the first climb.
    annealer: Option<Annealer<G>>,
    #[serde(default)]
    levels: Levels<G>,
    /// Oldest first. There are as many as it has taken to fill the batches.
    #[serde(default)]
    climbers: Vec<Climber<G>>,
    #[serde(default)]
    surrogate: WalshSurrogate,
    /// A best point that no climber found, and that none has started from yet; empty if none.
    #[serde(default, with = "packed")]
    unexplored: Vec<G>,
    #[serde(default)]
    best: Score,
    /// The whole search, where the objective has deltas.
    #[serde(default)]
    reheating: Option<Reheating>,
}

impl<G: Modelled> Pyramid<G> {
    /// Has the climbers fill the batch, starting new ones where they cannot.
    fn climb(&mut self, request: &mut Request<G>, context: Context, rng: &mut Rng) {
        // The first optimum, which the surrogate waits for, gets the whole batch.
        let climbers = if self.levels.is_empty() { 1 } else { CLIMBERS };
        let depth = (request.cache().pending() + request.room()).div_ceil(climbers);
        let start = std::mem::take(&mut self.unexplored);
        if !start.is_empty() && self.climbers.first().is_none_or(|first| first.score < self.best) {
            self.climbers.insert(0, Climber::new(start));
        }
        let mut index = 0;
        while request.room() > 0 {
            if index == self.climbers.len() {
                let Some(start) = request.cache().unseen(context.space, rng) else { break };
                self.climbers.push(Climber::new(start));
            }
            if self.climbers[index].advance(request, &mut self.levels, depth, context, rng) {
                self.climbers.remove(index);
            } else {
                index += 1;
            }
            if self.surrogate.wants_a_base()
                && context.space.is_free_bits()
                && !self.levels.is_empty()
            {
                self.surrogate.start_at(bytemuck::cast_slice(self.levels.first()), context.space);
                self.surrogate.advance(request, rng);
            }
        }
    }
}

impl<G: Modelled> Strategy<G> for Pyramid<G> {
    fn generation(&self) -> usize {
        self.generation
    }

    fn ask(&mut self, request: &mut Request<G>, context: Context) -> Result<()> {
        let mut rng = context.key.rng();
        if let Some((point, score)) = self.surrogate.advance(request, &mut rng)
            && score >= self.best
        {
            self.unexplored = bytemuck::cast_vec(point);
        }
        if let Some(annealer) = self.annealer.as_mut().filter(|_| !self.levels.is_empty())
            && let Some(best) =
                annealer.advance(self.levels.first(), self.best, request, context, &mut rng)
        {
            self.unexplored = best;
        }
        self.climb(request, context, &mut rng);
        Ok(())
    }

    fn tell(&mut self, trials: &mut Trials<G>, _: Context) -> Result<()> {
        for ((point, score), tag) in trials.population.members().zip(&trials.tags) {
            if score > self.best {
                self.best = score;
                if tag.purpose != Purpose::Proposed {
                    point.clone_into(&mut self.unexplored);
                }
            }
        }
        Ok(())
    }

    fn sweep(
        &mut self,
        objective: &dyn DeltaEvaluation,
        limit: usize,
        context: Context,
    ) -> Option<SweepResult> {
        let (space, start) = (context.space, &self.unexplored);
        if !objective.is_incremental()
            || space.variables <= ENUMERABLE_BITS
            || !space.is_free_bits()
        {
            return None;
        }
        let mut rng = context.key.rng();
        let reheating = self.reheating.get_or_insert_with(|| match start.is_empty() {
            true => Reheating::default(),
            false => Reheating::starting_at(objective, bytemuck::cast_vec(start.clone()), &mut rng),
        });
        let length = generation_length(reheating.deltas(), space.variables).min(limit);
        Some(reheating.advance(objective, length, &mut rng))
    }
}
