//! The search of a known landscape: anneal again and again, and keep the better half of every
//! independent difference between each outcome and the best so far (partition crossover).

use serde::{Deserialize, Serialize};

use super::cooling::Cooling;
use super::temperature::Temperatures;
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState};
use crate::numeric::bits;
use crate::numeric::random::{Draw, Rng};
use crate::search::SweepResult;

/// Which length of anneal suits a landscape is unknown, so three kinds share the work.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Round {
    /// From a random point, with no heat: it finds what annealing is lured away from.
    #[default]
    Descent,
    /// From the best point, briefly and not very hot: it mends small flaws.
    Reheat,
    /// From a random point, and longer each time.
    Anneal,
}

const ROUNDS: [Round; 3] = [Round::Descent, Round::Reheat, Round::Anneal];
const SHARES: [f64; 3] = [0.05, 0.3, 0.65];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reheating {
    best: Option<DeltaState>,
    cooling: Option<Cooling>,
    round: Round,
    /// Deltas spent on each kind of round.
    spent: [u64; 3],
    /// The same, discounted by each kind's share and by its part in recent improvements.
    charged: [f64; 3],
    luck: [f64; 3],
    temperatures: Option<Temperatures>,
}

impl Reheating {
    pub fn deltas(&self) -> u64 {
        self.spent.iter().sum()
    }

    /// Makes the first round a descent from `point`.
    pub fn starting_at(landscape: &dyn DeltaEvaluation, point: Vec<u64>, rng: &mut Rng) -> Self {
        Self { cooling: Some(Cooling::new(landscape, point, 0, rng)), ..Self::default() }
    }

    pub fn advance(
        &mut self,
        landscape: &dyn DeltaEvaluation,
        limit: usize,
        rng: &mut Rng,
    ) -> SweepResult {
        let mut trip = SweepResult { deltas: 0, finds: Vec::new(), fitness: f64::NAN };
        while trip.deltas < limit {
            let mut cooling =
                self.cooling.take().unwrap_or_else(|| self.next_round(landscape, rng));
            let record = self.best.as_ref().map_or(f64::NEG_INFINITY, |best| best.fitness);
            let mut leg = cooling.advance(landscape, limit - trip.deltas, rng);
            if cooling.is_finished() {
                self.temperatures = self.temperatures.or(cooling.temperatures);
                leg.finds = vec![cooling.best.clone()];
                leg.deltas +=
                    self.cross(landscape, &cooling.best.point, limit - trip.deltas - leg.deltas);
                let best = self
                    .best
                    .as_ref()
                    .filter(|best| best.fitness > record.max(cooling.best.fitness));
                leg.finds.extend(best.map(DeltaState::incumbent));
                if self
                    .best
                    .as_ref()
                    .is_some_and(|best| best.fitness > record + 1e-12 * best.fitness.abs())
                {
                    self.luck = self.luck.map(|luck| 0.7 * luck);
                    self.luck[self.round as usize] += 0.3;
                }
            } else {
                leg.finds.retain(|find| find.fitness > record);
                self.cooling = Some(cooling);
            }
            let round = self.round as usize;
            self.spent[round] += leg.deltas as u64;
            self.charged[round] += leg.deltas as f64 / (SHARES[round] + self.luck[round]);
            // Luck fades as the work since it grows to match the work before it.
            self.luck[round] *= 1.0 - leg.deltas as f64 / self.deltas() as f64;
            trip.finds.append(&mut leg.finds);
            (trip.deltas, trip.fitness) = (trip.deltas + leg.deltas, leg.fitness);
        }
        trip
    }

    fn next_round(&mut self, landscape: &dyn DeltaEvaluation, rng: &mut Rng) -> Cooling {
        let variables = landscape.variables();
        let charged = |round: &Round| self.charged[*round as usize];
        self.round =
            ROUNDS.into_iter().min_by(|a, b| charged(a).total_cmp(&charged(b))).unwrap_or_default();
        let sweeps = 4 + self.spent[Round::Anneal as usize] / (3 * variables as u64);
        let mut start = vec![0; variables.div_ceil(64)];
        bits::randomize(&mut start, variables, rng);
        match (self.round, &self.best, self.temperatures) {
            (Round::Descent, ..) => Cooling::new(landscape, start, 0, rng),
            (Round::Reheat, Some(best), Some(range)) => {
                let sweeps = (sweeps as f64).powf(0.8 * rng.uniform()) as u64 + 2;
                let warm = Temperatures { hot: range.at(0.7 * rng.uniform()), ..range };
                Cooling::new(landscape, best.point.clone(), sweeps, rng).between(Some(warm))
            }
            _ => {
                self.temperatures = None;
                Cooling::new(landscape, start, sweeps, rng)
            }
        }
    }

    /// Gives the best point each group of differing variables that does it no harm, a group being
    /// closed under sharing a term. Returns the deltas spent, at most `limit`.
    fn cross(&mut self, landscape: &dyn DeltaEvaluation, other: &[u64], limit: usize) -> usize {
        let mut fresh = landscape.start(other.to_vec(), 1.0);
        let Some(best) = &mut self.best else {
            self.best = Some(fresh);
            return 0;
        };
        // Beginning from the fresh walk keeps rounding from piling up in the best one.
        let mut differing: Vec<_> = best.point.iter().zip(other).map(|(a, b)| a ^ b).collect();
        let mut spent = 0;
        for seed in bits::ones(&differing.clone()) {
            if !bits::get(&differing, seed) {
                continue;
            }
            bits::flip(&mut differing, seed);
            let (mut group, mut done, mut is_local) = (vec![seed], 0, true);
            while is_local && done < group.len() {
                is_local = landscape.neighbours(group[done], &mut |next| {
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
            group.iter().for_each(|&variable| landscape.flip(&mut fresh, variable));
            if fresh.fitness <= before {
                group.iter().for_each(|&variable| landscape.flip(&mut fresh, variable));
            }
        }
        if fresh.fitness >= best.fitness {
            *best = fresh;
        }
        spent
    }
}
