//! Simulated annealing, in rounds of doubling length that each start from the best point.

pub mod cooling;
pub mod reheating;
pub mod tabu;
mod temperature;

use serde::{Deserialize, Serialize};

use super::annealing::cooling::{Cooling, generation_length};
use super::annealing::temperature::{TemperatureEstimator, Temperatures};
use super::{Strategy, SweepResult};
use crate::evaluation::deltas::DeltaEvaluation;
use crate::evaluation::{Request, Trials};
use crate::models::Modelled;
use crate::numeric::drift;
use crate::numeric::points::{copy_row, fingerprint};
use crate::numeric::random::{Draw, Rng};
use crate::space::Mutation;
use crate::{Context, Points, Result, Score, Space, packed};

/// The share of accepted moves that the step on reals is steered to, which is near the 0.234 that
/// is best for a random walk, and how fast its logarithm follows.
const ACCEPTANCE: f64 = 0.25;
const STEP_GAIN: f64 = 0.3;
/// The step stays within e to this power of the first, which is 1e100.
const MAX_LOG_STRETCH: f64 = 230.0;
/// Under a cache, each this many known neighbours in a row add one more move to the next, and this
/// many make it a random point. They bound the time spent between two evaluations.
const REPEATS_A_MOVE: usize = 16;
const MAX_REPEATS: usize = 128;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Annealing<G: Modelled> {
    generation: usize,
    mutation: Mutation,
    /// The user's temperatures. Without them, the estimator's serve.
    temperatures: Option<Temperatures>,
    /// Multiplies the estimated starting temperature.
    heat: f64,
    /// The length of the current round, in evaluations.
    steps: u64,
    #[serde(default)]
    chain: Chain<G>,
    /// The round in progress when it runs on deltas, and the deltas spent so far.
    #[serde(default)]
    cooling: Option<Cooling>,
    #[serde(default)]
    deltas: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
struct Chain<G: Modelled> {
    /// In search coordinates. Both are empty until anything has been told.
    #[serde(with = "packed")]
    current: Vec<G>,
    #[serde(with = "packed")]
    best: Vec<G>,
    score: Score,
    best_score: Score,
    /// The steps taken in this round.
    step: u64,
    estimator: TemperatureEstimator,
    /// The logarithm of the factor on the mutation's step.
    log_stretch: f64,
    /// The gradient at the current point, in units of the spans; empty until it is known.
    #[serde(with = "packed")]
    gradient: Vec<f64>,
}

impl<G: Modelled> Annealing<G> {
    /// Metropolis's rule, given an exponential draw. Between points of unequal violation, only the
    /// order counts.
    #[inline]
    fn accepts(&mut self, score: Score, noise: f64) -> bool {
        let current = self.chain.score;
        let loss = current.value - score.value;
        if score >= current || score.violation != current.violation || !loss.is_finite() {
            return score >= current;
        }
        self.chain.estimator.observe(loss);
        // Most moves lose too much even for the hottest temperature, which is cheaper to know.
        let Temperatures { hot, cold } = self.range();
        loss < hot.max(cold) * noise && loss < self.temperature() * noise
    }

    /// Takes one step of the chain, and returns whether it moved to the point.
    #[inline]
    fn step(&mut self, point: &[G], score: Score, rng: &mut Rng) -> bool {
        let is_accepted = self.accepts(score, rng.exponential());
        let chain = &mut self.chain;
        if is_accepted {
            point.clone_into(&mut chain.current);
            chain.score = score;
            chain.gradient.clear();
        }
        if score > chain.best_score || chain.best.is_empty() {
            point.clone_into(&mut chain.best);
            chain.best_score = score;
        }
        chain.step += 1;
        if chain.step >= self.steps {
            chain.current.clone_from(&chain.best);
            (chain.score, chain.step, chain.log_stretch) = (chain.best_score, 0, 0.0);
            chain.gradient.clear();
            self.steps = self.steps.saturating_mul(2);
        }
        is_accepted
    }

    #[inline]
    fn range(&self) -> Temperatures {
        self.temperatures.unwrap_or_else(|| self.chain.estimator.temperatures(self.heat))
    }

    fn temperature(&self) -> f64 {
        self.range().at(self.chain.step as f64 / self.steps as f64)
    }

    /// Moves a copy of the current point up any gradient, as a Langevin step of `size` does.
    fn add_drift(&mut self, row: &mut [G], size: f64, context: Context) -> Result<()> {
        let Some(gradient_at) = &context.callbacks.gradient else { return Ok(()) };
        let (row, space): (&mut [f64], _) = (bytemuck::cast_slice_mut(row), context.space);
        if self.chain.gradient.is_empty() {
            let mut point = Points::from_genes(row.to_vec(), space.variables);
            space.decode(point.genes_mut());
            let mut gradient = gradient_at(&point)?;
            space.logs.iter().for_each(|&i| gradient[i as usize] *= point.genes()[i as usize]);
            for (i, (slope, x)) in gradient.iter_mut().zip(point.genes()).enumerate() {
                let is_blocked = *x == if *slope > 0.0 { space.upper[i] } else { space.lower[i] };
                *slope =
                    if is_blocked || !slope.is_finite() { 0.0 } else { *slope * space.span[i] };
            }
            self.chain.gradient = gradient;
        }
        let mut shift = self.chain.gradient.clone();
        drift(&mut shift, (size / self.temperature()).min(1e150), true);
        row.iter_mut()
            .zip(shift)
            .zip(&space.span)
            .for_each(|((x, shift), span)| *x += size * span * shift);
        Ok(())
    }

    /// Fills the request with new points of a discrete space. A known one costs nothing, so the
    /// chain takes that step at once.
    fn ask_unknown(&mut self, request: &mut Request<G>, space: &Space, rng: &mut Rng) {
        let (mut point, mut repeats) = (Vec::new(), 0);
        while request.room() > 0 {
            if self.chain.current.is_empty() || repeats > MAX_REPEATS {
                let Some(unseen) = request.cache().unseen(space, rng) else { return };
                point = unseen;
            } else {
                point.clone_from(&self.chain.current);
                for _ in 0..=repeats / REPEATS_A_MOVE {
                    self.mutation.nudge(&mut point, space, rng);
                    space.decode(&mut point);
                }
            }
            let room = request.room();
            if let Some(score) = request.look(&point, fingerprint(&point)) {
                self.step(&point, score, rng);
            }
            repeats = if request.room() < room { 0 } else { repeats + 1 };
        }
    }
}

impl<G: Modelled> Strategy<G> for Annealing<G> {
    fn generation(&self) -> usize {
        self.generation
    }

    /// Every point is a neighbour of the current one.
    fn ask(&mut self, request: &mut Request<G>, context: Context) -> Result<()> {
        let (space, mut rng) = (context.space, context.key.rng());
        if request.cache().is_on() {
            self.ask_unknown(request, space, &mut rng);
            return Ok(());
        }
        let (mut points, mut mutation) = (request.buffer(), self.mutation);
        if self.chain.current.is_empty() {
            points.rows_mut().for_each(|row| space.randomize(row, &mut rng));
        } else {
            mutation.rescale(self.chain.log_stretch.exp());
            let (first, others) = points.genes_mut().split_at_mut(self.chain.current.len());
            first.copy_from_slice(&self.chain.current);
            self.add_drift(first, mutation.step, context)?;
            others.chunks_exact_mut(first.len()).for_each(|row| copy_row(first, row));
            points.rows_mut().for_each(|row| mutation.nudge(row, space, &mut rng));
        }
        space.decode(points.genes_mut());
        request.extend(points);
        Ok(())
    }

    fn tell(&mut self, trials: &mut Trials<G>, context: Context) -> Result<()> {
        context.space.encode(trials.population.points.genes_mut());
        let (mut rng, before, mut successes) = (context.key.with(1).rng(), self.chain.score, 0.0);
        for (point, score) in trials.population.members() {
            successes += f64::from(self.step(point, score, &mut rng) || score >= before);
        }
        if context.space.is_real() {
            let count = trials.len() as f64;
            let change = STEP_GAIN * (successes - ACCEPTANCE * count) / count.sqrt();
            self.chain.log_stretch =
                (self.chain.log_stretch + change).clamp(-MAX_LOG_STRETCH, MAX_LOG_STRETCH);
        }
        Ok(())
    }

    fn sweep(
        &mut self,
        objective: &dyn DeltaEvaluation,
        limit: usize,
        context: Context,
    ) -> Option<SweepResult> {
        if !context.space.is_free_bits() {
            return None;
        }
        let (variables, mut rng) = (context.space.variables, context.key.rng());
        let mut start = self.cooling.is_none().then(|| match self.chain.best.is_empty() {
            true => context.space.random_points(1, &mut rng).genes().to_vec(),
            false => bytemuck::cast_vec(self.chain.best.clone()),
        });
        if let Some(finished) = self.cooling.take_if(|cooling| cooling.is_finished()) {
            self.steps = self.steps.saturating_mul(2);
            start = Some(finished.best.point);
        }
        if let Some(start) = start {
            let sweeps = (self.steps / variables as u64).max(1);
            let cooling = Cooling::new(objective, start, sweeps, &mut rng);
            self.cooling = Some(cooling.between(self.temperatures));
        }
        let length = generation_length(self.deltas, variables).min(limit);
        let swept = self.cooling.as_mut()?.advance(objective, length, &mut rng);
        self.deltas += swept.deltas as u64;
        Some(swept)
    }
}
