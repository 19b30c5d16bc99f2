//! The search of an objective with deltas: anneal again and again, and recombine each outcome with
//! the best point so far by partition crossover.
//!
//! The constants are rules of thumb, which the instance files in `benches/` check.

use serde::{Deserialize, Serialize};

use super::cooling::Cooling;
use super::temperature::Temperatures;
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::numeric::random::{Draw, Rng};
use crate::search::SweepResult;
use crate::search::allocator::Allocator;

/// Which length of anneal suits a problem is unknown, so three kinds share the deltas.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Round {
    /// From a random point, with no heat: it finds what annealing is lured away from.
    Descent,
    /// From the best point, briefly and not very hot: it mends small flaws.
    Reheat,
    /// From a random point, and longer each time.
    Anneal,
}

const ROUNDS: [Round; 3] = [Round::Descent, Round::Reheat, Round::Anneal];
const SHARES: [f64; 3] = [0.05, 0.3, 0.65];
/// A round that improves the best by more than rounding earns its kind this much credit, and leaves
/// this share of all earlier credit.
const ROUNDING: f64 = 1e-12;
const CREDIT: f64 = 0.3;
const CREDIT_MEMORY: f64 = 0.7;
/// An anneal takes this many sweeps, plus those of all earlier anneals over this number.
const FIRST_SWEEPS: u64 = 4;
const GROWTH_DIVISOR: u64 = 3;
/// A reheat takes an anneal's sweeps to a random power up to this one, and starts at a random
/// place up to this far down the schedule.
const MAX_REHEAT_POWER: f64 = 0.8;
const MAX_REHEAT_PROGRESS: f64 = 0.7;

#[derive(Clone, Serialize, Deserialize)]
pub struct Reheating {
    best: Option<DeltaState>,
    /// The round in progress, and its kind.
    cooling: Option<Cooling>,
    round: Round,
    allocator: Allocator,
    /// Those that the latest anneal measured.
    temperatures: Option<Temperatures>,
}

impl Default for Reheating {
    fn default() -> Self {
        let allocator = Allocator::new(&SHARES, CREDIT_MEMORY);
        Self { best: None, cooling: None, round: Round::Descent, allocator, temperatures: None }
    }
}

impl Reheating {
    pub fn deltas(&self) -> u64 {
        self.allocator.total()
    }

    /// Makes the first round a descent from `point`.
    pub fn starting_at(objective: &dyn DeltaEvaluation, point: Vec<u64>, rng: &mut Rng) -> Self {
        Self { cooling: Some(Cooling::new(objective, point, 0, rng)), ..Self::default() }
    }

    /// Spends `limit` deltas.
    pub fn advance(
        &mut self,
        objective: &dyn DeltaEvaluation,
        limit: usize,
        rng: &mut Rng,
    ) -> SweepResult {
        let mut total = SweepResult { deltas: 0, finds: Vec::new(), fitness: f64::NAN };
        while total.deltas < limit {
            let mut cooling =
                self.cooling.take().unwrap_or_else(|| self.next_round(objective, rng));
            let record = self.best.as_ref().map_or(f64::NEG_INFINITY, |best| best.fitness);
            let mut part = cooling.advance(objective, limit - total.deltas, rng);
            if cooling.is_finished() {
                self.temperatures = self.temperatures.or(cooling.temperatures);
                let room = limit - total.deltas - part.deltas;
                part.deltas += self.partition_crossover(objective, &cooling.best.point, room);
                let to_beat = record.max(cooling.best.fitness);
                let child = self.best.as_ref().filter(|best| best.fitness > to_beat);
                part.finds =
                    [cooling.best].into_iter().chain(child.map(DeltaState::incumbent)).collect();
                let is_better =
                    |best: &DeltaState| best.fitness > record + ROUNDING * best.fitness.abs();
                if self.best.as_ref().is_some_and(is_better) {
                    self.allocator.reward(self.round as usize, CREDIT);
                }
            } else {
                part.finds.retain(|find| find.fitness > record);
                self.cooling = Some(cooling);
            }
            self.allocator.charge(self.round as usize, part.deltas);
            self.allocator.fade(self.round as usize, part.deltas);
            total.finds.append(&mut part.finds);
            (total.deltas, total.fitness) = (total.deltas + part.deltas, part.fitness);
        }
        total
    }

    fn next_round(&mut self, objective: &dyn DeltaEvaluation, rng: &mut Rng) -> Cooling {
        let (variables, annealed) =
            (objective.variables(), self.allocator.spent(Round::Anneal as usize));
        self.round = ROUNDS[self.allocator.order()[0]];
        let sweeps = FIRST_SWEEPS + annealed / (GROWTH_DIVISOR * variables as u64);
        let mut start = vec![0; variables.div_ceil(64)];
        bits::randomize(&mut start, variables, rng);
        match (self.round, &self.best, self.temperatures) {
            (Round::Descent, ..) => Cooling::new(objective, start, 0, rng),
            (Round::Reheat, Some(best), Some(range)) => {
                let sweeps = (sweeps as f64).powf(MAX_REHEAT_POWER * rng.uniform()) as u64 + 2;
                let warm =
                    Temperatures { hot: range.at(MAX_REHEAT_PROGRESS * rng.uniform()), ..range };
                Cooling::new(objective, best.point.clone(), sweeps, rng).between(Some(warm))
            }
            _ => {
                self.temperatures = None;
                Cooling::new(objective, start, sweeps, rng)
            }
        }
    }

    /// The variables in which `other` differs from the best point fall into groups that share no
    /// term, so each group can come from whichever point is better on it.
    /// Returns the deltas spent, at most `limit`.
    fn partition_crossover(
        &mut self,
        objective: &dyn DeltaEvaluation,
        other: &[u64],
        limit: usize,
    ) -> usize {
        let mut fresh = objective.start(other.to_vec(), 1.0);
        let Some(best) = &mut self.best else {
            self.best = Some(fresh);
            return 0;
        };
        // Beginning from the fresh state keeps rounding from piling up in the best one.
        let mut differing: Vec<_> = best.point.iter().zip(other).map(|(a, b)| a ^ b).collect();
        let mut spent = 0;
        for seed in bits::ones(&differing.clone()) {
            if !bits::get(&differing, seed) {
                continue;
            }
            bits::flip(&mut differing, seed);
            let (mut group, mut done, mut is_local) = (vec![seed], 0, true);
            while is_local && done < group.len() {
                is_local = objective.neighbours(group[done], &mut |next| {
                    if bits::get(&differing, next) {
                        bits::flip(&mut differing, next);
                        group.push(next);
                    }
                });
                done += 1;
            }
            let is_everything = spent == 0 && differing.iter().all(|&word| word == 0);
            if !is_local || is_everything || spent + group.len() > limit {
                break;
            }
            spent += group.len();
            let before = fresh.fitness;
            group.iter().for_each(|&variable| objective.flip(&mut fresh, variable));
            if fresh.fitness <= before {
                group.iter().for_each(|&variable| objective.flip(&mut fresh, variable));
            }
        }
        if fresh.fitness >= best.fitness {
            *best = fresh;
        }
        spent
    }
}
