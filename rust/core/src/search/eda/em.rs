//! The loop itself (Algorithms 1 and 2): sample a model, weight the points, fit the model.

use std::mem::{replace, take};

use serde::{Deserialize, Serialize};

use super::{Weighting, replacement};
use crate::evaluation::objective::Population;
use crate::models::{Modelled, Weighted};
use crate::search::Strategy;
use crate::{Context, Points, Result, Score, Space};

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Em<G: Modelled> {
    pub model: G::AnyModel,
    pub weighting: Weighting,
    population: usize,
    learning_rate: f64,
    /// How many of the best points are weighted again with the next generation.
    elites: usize,
    /// If positive, the window of niching replacement, which then stands in for elitism.
    niching: usize,
    /// Told since the last fit, in search coordinates like the other batches.
    #[serde(default)]
    fresh: Population<G>,
    #[serde(default)]
    survivors: Population<G>,
    /// The last generation, which makes up the numbers when a run ends in the middle of one.
    #[serde(default)]
    previous: Population<G>,
    #[serde(default)]
    previous_best: Score,
    /// Memory for the next batch.
    #[serde(skip)]
    spare: Points<G>,
}

impl<G: Modelled> Em<G> {
    /// Fits `model` to `generation` and the survivors, and returns the next survivors.
    fn fit(
        &self,
        model: &mut G::AnyModel,
        generation: &mut Population<G>,
        context: Context,
    ) -> Result<Population<G>> {
        let mut rng = context.key.with(0).rng();
        let mut fit_to = |pool: &Population<G>, rng: &mut _| {
            let selection = self.weighting.select(&pool.scores, context.cpu.simd, rng)?;
            if selection.rows.is_empty() {
                return Ok(());
            }
            let (rows, weights) = (&selection.rows[..], &selection.weights[..]);
            let data = Weighted { points: &pool.points, rows, weights, is_sampled: true };
            model.fit(data, self.learning_rate, context.with(1))
        };
        if self.niching > 0 {
            let pool = replacement::challenge(&self.survivors, generation, self.niching, &mut rng);
            return fit_to(&pool, &mut rng).map(|()| pool);
        }
        let size = generation.len();
        generation.push(self.survivors.points.genes(), &self.survivors.scores);
        let survivors =
            fit_to(generation, &mut rng).map(|()| replacement::elites(generation, self.elites));
        generation.truncate(size);
        survivors
    }

    /// Rechenberg's success rule, for a generation: the step grows when its best matches the last
    /// one's, and settles where that is as likely as if one point in five succeeded.
    fn adapt_step(&mut self, generation: &Population<G>) {
        let best = generation.scores.iter().copied().max().unwrap_or_default();
        let target = (1.0 - 0.8_f64.powi(self.population.min(8) as i32)).min(0.6);
        let success = f64::from(best >= self.previous_best);
        self.model.rescale((0.5 * (success - target)).exp());
        self.previous_best = self.survivors.scores.iter().copied().fold(best, Score::max);
    }
}

impl<G: Modelled> Strategy<G> for Em<G> {
    fn generation(&self) -> usize {
        self.population
    }

    fn ask(&mut self, count: usize, context: Context) -> Result<Points<G>> {
        let mut points = take(&mut self.spare).reuse(count, context.space.variables);
        self.model.sample(&mut points, context)?;
        context.space.decode(points.genes_mut());
        Ok(points)
    }

    fn tell(&mut self, mut batch: Population<G>, context: Context) {
        context.space.encode(batch.points.genes_mut());
        self.fresh.append(batch);
    }

    fn learn(&mut self, context: Context) -> Result<()> {
        if self.fresh.len() < self.population {
            return Ok(());
        }
        let placeholder = crate::models::Foreign { model: None }.into();
        let (mut model, mut fresh) = (replace(&mut self.model, placeholder), take(&mut self.fresh));
        let survivors = self.fit(&mut model, &mut fresh, context);
        self.model = model;
        match survivors {
            Ok(survivors) => self.survivors = survivors,
            Err(error) => {
                self.fresh = fresh;
                return Err(error);
            }
        }
        if !context.space.is_packed() {
            self.adapt_step(&fresh);
        }
        self.spare = replace(&mut self.previous, fresh).points;
        Ok(())
    }

    fn patience(&self, space: &Space) -> u64 {
        let generations = (30.0 + 5.0 / self.learning_rate) as u64;
        generations.saturating_mul(self.population as u64).max(40 * space.variables as u64 + 200)
    }

    fn model(&mut self, partial: &Population<G>, context: Context) -> Result<Option<G::AnyModel>> {
        let mut model = self.model.clone();
        let mut unfitted = partial.points.slice(0..partial.scores.len()).to_vec();
        context.space.encode(&mut unfitted);
        unfitted.splice(0..0, self.fresh.points.genes().iter().copied());
        let scores = [&self.fresh.scores[..], &partial.scores].concat();
        if scores.is_empty() {
            return Ok(Some(model));
        }
        // The unfitted points overwrite the first of `previous`. A later call overwrites those
        // same rows and more, so no trace is left.
        let mut latest = take(&mut self.previous);
        let outcome = if scores.len() < latest.len() {
            latest.points.genes_mut()[..unfitted.len()].copy_from_slice(&unfitted);
            latest.scores[..scores.len()].copy_from_slice(&scores);
            self.fit(&mut model, &mut latest, context)
        } else {
            let points = Points::from_genes(unfitted, context.space.variables);
            self.fit(&mut model, &mut Population { points, scores }, context)
        };
        self.previous = latest;
        outcome.map(|_| Some(model))
    }

    fn em(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}
