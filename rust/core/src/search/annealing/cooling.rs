//! One anneal on deltas: descend, measure the losses at that optimum, cool from hot to cold, and
//! descend again.

use std::sync::LazyLock;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::temperature::{TemperatureEstimator, Temperatures};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState, Incumbent};
use crate::numeric::random::{Draw, Rng};
use crate::search::SweepResult;
use crate::{Key, packed};

/// This many variables read consecutive entries of `NOISE`, so they need one random draw.
const RUN: usize = 512;
/// A descent that rounding keeps alive ends after this many sweeps.
const LONGEST_DESCENT: u64 = 64;
/// The table's length, and the shift that makes it reject one tie in ten. Without that, sweeps
/// would cycle on a plateau.
const NOISE_ENTRIES: usize = 4096;
const NOISE_SHIFT: f32 = 0.1;
/// A generation spends a sixteenth of the deltas so far, so that small budgets see a fine history,
/// and at most about a millisecond's worth.
const GENERATION_DIVISOR: usize = 16;
const MIN_GENERATION: usize = 16;
const MAX_GENERATION: usize = 1 << 18;
/// Each round multiplies the penalties on constraints by a random power of this factor. Most rounds
/// get 1, as soft constraints are the easiest to search across.
const PENALTY_GROWTH: f64 = 4.0;
const MAX_PENALTY_POWER: i32 = 12;

/// Shuffled quantiles of the exponential distribution. Reading one costs less than a draw.
static NOISE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let quantile = |i| -((i as f32 + 0.5) / NOISE_ENTRIES as f32).ln() - NOISE_SHIFT;
    let mut noise: Vec<_> = (0..NOISE_ENTRIES).map(quantile).collect();
    noise.shuffle(&mut Key::new(0).rng());
    noise.extend_from_within(..RUN);
    noise
});

/// The deltas in the next generation.
pub fn generation_length(spent: u64, variables: usize) -> usize {
    (spent as usize / GENERATION_DIVISOR).min(MAX_GENERATION).max(variables).max(MIN_GENERATION)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Phase {
    Probing,
    Cooling,
    Settling,
    Finished,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cooling {
    state: DeltaState,
    pub best: Incumbent,
    /// The fitness of the best point that has been reported so far.
    reported: Option<f64>,
    /// Sweeps follow a random order, so nothing rests on how variables are numbered.
    #[serde(with = "packed")]
    order: Vec<u32>,
    pub temperatures: Option<Temperatures>,
    /// The number of sweeps that cooling takes.
    sweeps: u64,
    phase: Phase,
    /// The sweeps done in this phase, the variables done in this sweep, and whether any flipped.
    sweep: u64,
    position: usize,
    moved: bool,
}

impl Cooling {
    /// With no sweeps, a plain descent.
    pub fn new(
        objective: &dyn DeltaEvaluation,
        start: Vec<u64>,
        sweeps: u64,
        rng: &mut Rng,
    ) -> Self {
        let mut order: Vec<_> = (0..objective.variables() as u32).collect();
        order.shuffle(rng);
        let penalty_factor = PENALTY_GROWTH.powi((rng.exponential() as i32).min(MAX_PENALTY_POWER));
        let state = objective.start(start, penalty_factor);
        Self {
            best: state.incumbent(),
            reported: None,
            state,
            order,
            temperatures: None,
            sweeps,
            phase: if sweeps == 0 { Phase::Settling } else { Phase::Probing },
            sweep: 0,
            position: 0,
            moved: false,
        }
    }

    /// Cools between these temperatures, if any are given, without measuring.
    pub fn between(self, temperatures: Option<Temperatures>) -> Self {
        match temperatures {
            Some(_) if self.sweeps > 0 => Self { temperatures, phase: Phase::Cooling, ..self },
            _ => self,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Finished
    }

    /// Goes on until it is finished or has spent `limit` deltas.
    pub fn advance(
        &mut self,
        objective: &dyn DeltaEvaluation,
        limit: usize,
        rng: &mut Rng,
    ) -> SweepResult {
        // The starting point was an evaluation too.
        let (mut deltas, mut temperature) = (usize::from(self.reported.is_none()), None);
        while deltas < limit && !self.is_finished() {
            let count = (self.order.len() - self.position).min(limit - deltas).min(RUN);
            let variables = &self.order[self.position..][..count];
            let noise = &NOISE[rng.below(NOISE.len() - RUN)..][..count];
            let heat = *temperature.get_or_insert_with(|| self.temperature());
            self.moved |= objective.sweep(&mut self.state, variables, noise, heat, &mut self.best);
            deltas += count;
            self.position += count;
            if self.position == self.order.len() {
                self.end_sweep(objective);
                temperature = None;
            }
        }
        let improved = self.reported.replace(self.best.fitness) < Some(self.best.fitness);
        let finds = improved.then(|| self.best.clone()).into_iter().collect();
        SweepResult { deltas, finds, fitness: self.state.fitness }
    }

    fn temperature(&self) -> f64 {
        let temperatures = self.temperatures.filter(|_| self.phase == Phase::Cooling);
        temperatures.map_or(0.0, |range| range.at((self.sweep as f64 + 0.5) / self.sweeps as f64))
    }

    fn end_sweep(&mut self, objective: &dyn DeltaEvaluation) {
        (self.position, self.sweep) = (0, self.sweep + 1);
        let at_rest = !std::mem::take(&mut self.moved) || self.sweep >= LONGEST_DESCENT;
        let next = match self.phase {
            Phase::Probing if at_rest => {
                // The sweep that just ended has paid for these deltas.
                let losses = (0..self.order.len()).map(|i| -objective.gain(&self.state, i));
                self.temperatures =
                    Some(TemperatureEstimator::at_an_optimum(losses.collect()).temperatures(1.0));
                Phase::Cooling
            }
            Phase::Cooling if self.sweep >= self.sweeps => Phase::Settling,
            Phase::Settling if at_rest => Phase::Finished,
            _ => return,
        };
        (self.phase, self.sweep) = (next, 0);
    }
}
