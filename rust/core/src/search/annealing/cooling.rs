//! One anneal on a landscape: descend, measure the slopes, cool from hot to cold, descend again.

use std::sync::LazyLock;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::temperature::{TemperatureEstimator, Temperatures};
use crate::evaluation::deltas::{DeltaEvaluation, DeltaState, Incumbent};
use crate::numeric::random::{Draw, Rng};
use crate::search::SweepResult;
use crate::{Key, packed};

/// Variables that share one draw of the position in `NOISE`.
const RUN: usize = 512;
/// A descent that rounding keeps alive ends after this many sweeps.
const LONGEST_DESCENT: u64 = 64;

/// Shuffled quantiles of the exponential distribution: a table costs less than a draw. The small
/// shift rejects one tie in ten, without which sweeps would cycle on a plateau.
static NOISE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let mut noise: Vec<_> = (0..4096).map(|i| -((i as f32 + 0.5) / 4096.0).ln() - 0.1).collect();
    noise.shuffle(&mut Key::new(0).rng());
    noise.extend_from_within(..RUN);
    noise
});

/// The deltas in the next generation: few at first, so that small budgets see a fine history.
pub fn generation_length(spent: u64, variables: usize) -> usize {
    (spent as usize / 16).min(1 << 18).max(variables).max(16)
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
    walk: DeltaState,
    pub best: Incumbent,
    /// The merit of the best point that a trip has reported.
    reported: Option<f64>,
    /// Sweeps follow a random order, so nothing rests on how variables are numbered.
    #[serde(with = "packed")]
    order: Vec<u32>,
    pub temperatures: Option<Temperatures>,
    sweeps: u64,
    phase: Phase,
    sweep: u64,
    position: usize,
    moved: bool,
}

impl Cooling {
    /// With no sweeps, a plain descent.
    pub fn new(
        landscape: &dyn DeltaEvaluation,
        start: Vec<u64>,
        sweeps: u64,
        rng: &mut Rng,
    ) -> Self {
        let mut order: Vec<_> = (0..landscape.variables() as u32).collect();
        order.shuffle(rng);
        // Soft constraints are easiest to search across; a stiffer round comes now and then.
        let penalty_factor = 4_f64.powi((rng.exponential() as i32).min(12));
        let walk = landscape.start(start, penalty_factor);
        Self {
            best: walk.incumbent(),
            reported: None,
            walk,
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
        landscape: &dyn DeltaEvaluation,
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
            self.moved |= landscape.sweep(&mut self.walk, variables, noise, heat, &mut self.best);
            deltas += count;
            self.position += count;
            if self.position == self.order.len() {
                self.end_sweep(landscape);
                temperature = None;
            }
        }
        let improved = self.reported.replace(self.best.fitness) < Some(self.best.fitness);
        let finds = improved.then(|| self.best.clone()).into_iter().collect();
        SweepResult { deltas, finds, fitness: self.walk.fitness }
    }

    fn temperature(&self) -> f64 {
        let temperatures = self.temperatures.filter(|_| self.phase == Phase::Cooling);
        temperatures.map_or(0.0, |range| range.at((self.sweep as f64 + 0.5) / self.sweeps as f64))
    }

    fn end_sweep(&mut self, landscape: &dyn DeltaEvaluation) {
        (self.position, self.sweep) = (0, self.sweep + 1);
        let at_rest = !std::mem::take(&mut self.moved) || self.sweep >= LONGEST_DESCENT;
        let next = match self.phase {
            Phase::Probing if at_rest => {
                // The sweep that just ended has paid for these deltas.
                let losses = (0..self.order.len()).map(|i| -landscape.gain(&self.walk, i));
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
