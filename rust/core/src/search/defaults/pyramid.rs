//! The default search for discrete variables: a population pyramid (Goldman and Punch's P3).
//!
//! A climber takes a random point to a local optimum, and then mixes it with each level of earlier
//! optima, a cluster of linked variables at a time; whatever improves joins the next level.
//!
//! Where the objective's terms are known, annealing them finds optima far sooner than climbing
//! does. A built-in problem lends its terms. For any other, the surveyor tries to measure them.

use serde::{Deserialize, Serialize};

use crate::evaluation::cache::{Memory, Oracle};
use crate::evaluation::deltas::DeltaEvaluation;
use crate::evaluation::objective::Population;
use crate::models::Modelled;
use crate::numeric::random::Rng;
use crate::search::annealing::cooling::trip_length;
use crate::search::annealing::reheating::Reheating;
use crate::search::annealing::tabu::Annealer;
use crate::search::group_testing::WalshSurrogate;
use crate::search::linkage::{Climber, Levels};
use crate::search::{Strategy, SweepResult};
use crate::{Context, Points, Result, Score, Space, packed};

/// A built-in problem this small is searched point by point, which can exhaust it.
const ENUMERABLE_BITS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Pyramid<G: Modelled> {
    generation: usize,
    /// It begins after the first climb.
    annealer: Option<Annealer<G>>,
    #[serde(default)]
    memory: Memory,
    #[serde(default)]
    levels: Levels<G>,
    /// Oldest first. There are as many as it has taken to fill the batches.
    #[serde(default)]
    climbers: Vec<Climber<G>>,
    #[serde(default)]
    surveyor: WalshSurrogate,
    /// The best point that came from elsewhere and is yet to be climbed from; empty if none.
    #[serde(default, with = "packed")]
    lead: Vec<G>,
    #[serde(default)]
    best: Score,
    #[serde(default)]
    reheating: Option<Reheating>,
}

impl<G: Modelled> Pyramid<G> {
    /// Has the climbers fill the batch, starting new ones where they cannot.
    fn climb(&mut self, oracle: &mut Oracle<G>, context: Context, rng: &mut Rng) {
        // Looking ahead wastes evaluations and so do more climbers; this balances the two.
        // The first optimum, which the survey waits for, gets the whole batch.
        let climbers = if self.levels.is_empty() { 1 } else { 4 };
        let depth = (oracle.memory.pending() + oracle.room()).div_ceil(climbers);
        if !self.lead.is_empty()
            && self.climbers.first().is_none_or(|first| first.score < self.best)
        {
            self.climbers.insert(0, Climber::new(std::mem::take(&mut self.lead)));
        }
        self.lead.clear();
        let mut index = 0;
        while oracle.room() > 0 {
            if index == self.climbers.len() {
                let Some(start) = oracle.memory.unseen(context.space, rng) else { break };
                self.climbers.push(Climber::new(start));
            }
            let climber = &mut self.climbers[index];
            let is_done = climber.advance(oracle, &mut self.levels, depth, context, rng);
            if is_done {
                self.climbers.remove(index);
            } else {
                index += 1;
            }
            if self.surveyor.wants_a_base()
                && context.space.is_free_bits()
                && !self.levels.is_empty()
            {
                self.surveyor.start_at(bytemuck::cast_slice(self.levels.first()), context.space);
                self.surveyor.advance(oracle, rng);
            }
        }
    }
}

impl<G: Modelled> Strategy<G> for Pyramid<G> {
    fn generation(&self) -> usize {
        self.generation
    }

    fn ask(&mut self, count: usize, context: Context) -> Result<Points<G>> {
        let (mut memory, mut rng) = (std::mem::take(&mut self.memory), context.key.rng());
        let mut oracle = Oracle::new(&mut memory, count, context.space.variables);
        if let Some((point, _)) =
            self.surveyor.advance(&mut oracle, &mut rng).filter(|lead| lead.1 >= self.best)
        {
            self.lead = bytemuck::cast_vec(point);
        }
        if let Some(annealer) = self.annealer.as_mut().filter(|_| !self.levels.is_empty())
            && let Some(best) =
                annealer.advance(self.levels.first(), self.best, &mut oracle, context, &mut rng)
        {
            self.lead = best;
        }
        self.climb(&mut oracle, context, &mut rng);
        let points = oracle.into_points();
        self.memory = memory;
        Ok(points)
    }

    fn expect(&mut self, points: &Points<G>, _space: &Space) {
        points.rows().for_each(|point| self.memory.expect_from_outside(point));
    }

    fn tell(&mut self, batch: Population<G>, _context: Context) {
        for (point, &score) in batch.points.rows().zip(&batch.scores) {
            let was_asked = self.memory.insert(point, score);
            if score > self.best {
                self.best = score;
                if !was_asked {
                    point.clone_into(&mut self.lead);
                }
            }
        }
    }

    fn patience(&self, space: &Space) -> u64 {
        let each = if self.reheating.is_some() { 30_000 } else { 100 };
        (each * space.variables as u64 + 200)
            .max(self.annealer.as_ref().map_or(0, |annealer| annealer.steps))
    }

    fn is_exhausted(&self, space: &Space) -> bool {
        self.memory.covers(space)
    }

    fn walk(
        &mut self,
        landscape: &dyn DeltaEvaluation,
        limit: usize,
        context: Context,
    ) -> Option<SweepResult> {
        let space = context.space;
        if !landscape.is_incremental()
            || space.variables <= ENUMERABLE_BITS
            || !space.is_free_bits()
        {
            return None;
        }
        let mut rng = context.key.rng();
        let reheating = self.reheating.get_or_insert_with(|| match self.lead.is_empty() {
            true => Reheating::default(),
            false => {
                Reheating::starting_at(landscape, bytemuck::cast_vec(self.lead.clone()), &mut rng)
            }
        });
        let length = trip_length(reheating.deltas(), space.variables).min(limit);
        Some(reheating.travel(landscape, length, &mut rng))
    }
}
