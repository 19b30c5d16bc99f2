//! Simulated annealing, in rounds of doubling length that each start from the best point.

pub mod cooling;
pub mod reheating;
pub mod tabu;

use serde::{Deserialize, Serialize};

use super::annealing::cooling::{Cooling, Temperatures, trip_length};
use super::{Strategy, SweepResult};
use crate::evaluation::deltas::DeltaEvaluation;
use crate::evaluation::objective::Population;
use crate::mcmc::{Derivative, drift};
use crate::models::Modelled;
use crate::numeric::random::Draw;
use crate::space::Mutation;
use crate::{Context, Points, Result, Score, Space};

/// A round begins and ends at these multiples of these quantiles of the losses of moves.
const RELATIVE: [(f64, f64); 2] = [(0.6, 0.05), (0.15, 0.005)];
/// The share of accepted moves that the step on reals is steered to.
const ACCEPTANCE: f64 = 0.25;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Annealing<G: Modelled> {
    generation: usize,
    mutation: Mutation,
    /// Without these, the temperature follows the losses that the search meets.
    temperatures: Option<Temperatures>,
    /// A factor on the first of those that it follows.
    heat: f64,
    /// The length of the current round, in evaluations.
    steps: u64,
    #[serde(default)]
    chain: Chain<G>,
    /// The round in progress on a landscape.
    #[serde(default)]
    cooling: Option<Cooling>,
    #[serde(default)]
    deltas: u64,
    /// With a gradient, steps drift up it as Langevin's do.
    #[serde(skip)]
    gradient: Option<Derivative>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
struct Chain<G: Modelled> {
    /// One point each, in search coordinates, once anything has been told.
    current: Population<G>,
    best: Population<G>,
    step: u64,
    /// Running estimates of the quantiles of losses in `RELATIVE`.
    losses: Option<[f64; 2]>,
    /// The logarithm of the factor on the mutation's step.
    log_stretch: f64,
    /// The gradient at the current point, in units of the spans; empty until it is known.
    #[serde(with = "crate::packed")]
    slope: Vec<f64>,
}

impl<G: Modelled> Annealing<G> {
    /// Empty until anything has been told.
    pub fn best(&self) -> &[G] {
        self.chain.best.points.genes()
    }

    pub fn current(&self) -> &Population<G> {
        &self.chain.current
    }

    /// Metropolis's rule; between feasible and infeasible points, only the order counts.
    fn accepts(&mut self, score: Score, noise: f64) -> bool {
        let Some(&current) = self.chain.current.scores.first() else { return true };
        let loss = current.value - score.value;
        if score >= current || score.violation != current.violation || !loss.is_finite() {
            return score >= current;
        }
        for (estimate, (_, share)) in
            self.chain.losses.get_or_insert([loss; 2]).iter_mut().zip(RELATIVE)
        {
            // Equal steps in the logarithm, in the ratio that holds the quantile still.
            *estimate = if loss < *estimate {
                (0.6 * *estimate).max(loss)
            } else {
                (*estimate * (1.0 + 0.5 * share)).min(loss)
            };
        }
        // Most moves lose too much even for the hottest temperature, which is cheaper to know.
        let Temperatures { hot, cold } = self.range();
        loss < hot.max(cold) * noise && loss < self.temperature() * noise
    }

    fn range(&self) -> Temperatures {
        let [hot, cold] = self.chain.losses.unwrap_or([1e-100; 2]);
        let relative =
            Temperatures { hot: self.heat * RELATIVE[0].0 * hot, cold: RELATIVE[1].0 * cold };
        self.temperatures.unwrap_or(relative)
    }

    fn temperature(&self) -> f64 {
        self.range().at(self.chain.step as f64 / self.steps as f64)
    }

    /// The current point, moved by the drift for a step of `size`.
    fn drifted(&mut self, size: f64, space: &Space) -> Result<Vec<G>> {
        let mut genes = self.chain.current.points.genes().to_vec();
        let Some(gradient) = &self.gradient else { return Ok(genes) };
        let row: &mut [f64] = bytemuck::cast_slice_mut(&mut genes);
        if self.chain.slope.is_empty() {
            let mut point = Points::from_genes(row.to_vec(), space.variables);
            space.decode(point.genes_mut());
            let mut slope = gradient(&point)?;
            space.logs.iter().for_each(|&i| slope[i as usize] *= point.genes()[i as usize]);
            for (i, (slope, x)) in slope.iter_mut().zip(point.genes()).enumerate() {
                let is_blocked = *x == if *slope > 0.0 { space.upper[i] } else { space.lower[i] };
                *slope =
                    if is_blocked || !slope.is_finite() { 0.0 } else { *slope * space.span[i] };
            }
            self.chain.slope = slope;
        }
        let mut shift = self.chain.slope.clone();
        drift(&mut shift, (size / self.temperature()).min(1e150), true);
        row.iter_mut()
            .zip(shift)
            .zip(&space.span)
            .for_each(|((x, shift), span)| *x += size * span * shift);
        Ok(genes)
    }
}

impl<G: Modelled> Strategy<G> for Annealing<G> {
    fn generation(&self) -> usize {
        self.generation
    }

    /// Every point is a neighbour of the current one.
    fn ask(&mut self, count: usize, context: Context) -> Result<Points<G>> {
        let (space, mut rng) = (context.space, context.key.rng());
        let mut points = if self.chain.current.is_empty() {
            space.random_points(count, &mut rng)
        } else {
            let mut mutation = self.mutation;
            mutation.rescale(self.chain.log_stretch.exp());
            let mut genes = self.drifted(mutation.step, space)?;
            if count != 1 {
                genes = genes.repeat(count);
            }
            let mut points = Points::from_genes(genes, space.variables);
            points.rows_mut().for_each(|row| mutation.nudge(row, space, &mut rng));
            points
        };
        space.decode(points.genes_mut());
        Ok(points)
    }

    fn tell(&mut self, mut batch: Population<G>, context: Context) {
        context.space.encode(batch.points.genes_mut());
        let (mut rng, before) = (context.key.rng(), self.chain.current.scores.first().copied());
        let mut successes = 0.0;
        for (row, &score) in (0..).zip(&batch.scores) {
            let accepted = self.accepts(score, rng.exponential());
            successes += f64::from(accepted || Some(score) >= before);
            let chain = &mut self.chain;
            if accepted {
                chain.current.become_row(&batch, row);
                chain.slope.clear();
            }
            if Some(&score) > chain.best.scores.first() {
                chain.best.become_row(&batch, row);
            }
            chain.step += 1;
            if chain.step >= self.steps {
                (chain.current, chain.step, chain.log_stretch) = (chain.best.clone(), 0, 0.0);
                chain.slope.clear();
                self.steps = self.steps.saturating_mul(2);
            }
        }
        if context.space.is_real() {
            let surplus = successes - ACCEPTANCE * batch.len() as f64;
            let change = 0.3 * surplus / (batch.len() as f64).sqrt().max(1.0);
            self.chain.log_stretch = (self.chain.log_stretch + change).clamp(-230.0, 230.0);
        }
    }

    fn attach_gradient(&mut self, gradient: Derivative) {
        self.gradient = Some(gradient);
    }

    fn patience(&self, space: &Space) -> u64 {
        let floor = if self.cooling.is_some() { 2000 } else { 60 } * space.variables as u64;
        floor.max(self.steps / 2) + 500
    }

    fn walk(
        &mut self,
        landscape: &dyn DeltaEvaluation,
        limit: usize,
        context: Context,
    ) -> Option<SweepResult> {
        if !context.space.is_free_bits() {
            return None;
        }
        let (variables, mut rng) = (context.space.variables, context.key.rng());
        let start = match &self.cooling {
            None if self.chain.best.is_empty() => Some(context.space.random_points(1, &mut rng)),
            None => Some(self.chain.best.points.clone()),
            Some(_) => None,
        };
        let mut start = start.map(|start| bytemuck::cast_slice(start.genes()).to_vec());
        if let Some(finished) = self.cooling.take_if(|cooling| cooling.is_finished()) {
            self.steps = self.steps.saturating_mul(2);
            start = Some(finished.best.point);
        }
        if let Some(start) = start {
            let sweeps = (self.steps / variables as u64).max(1);
            let cooling = Cooling::new(landscape, start, sweeps, &mut rng);
            self.cooling = Some(cooling.between(self.temperatures));
        }
        let length = trip_length(self.deltas, variables).min(limit);
        let trip = self.cooling.as_mut()?.travel(landscape, length, &mut rng);
        self.deltas += trip.deltas as u64;
        Some(trip)
    }
}
