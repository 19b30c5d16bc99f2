//! The loop itself (Algorithms 1 and 2): sample a model, weight the points, fit the model.

use std::mem::{replace, take};

use serde::{Deserialize, Serialize};

use super::{Weighting, replacement};
use crate::evaluation::{Population, Purpose, Request, Trials};
use crate::models::{Modelled, Weighted};
use crate::search::{Findings, Strategy};
use crate::{Context, Key, Result, Score};

/// Rechenberg's rule wants one mutation in five to succeed. For a whole generation, that rate is
/// compounded over at most this many points, and capped so that the step can still shrink.
const SUCCESS_RATE: f64 = 0.2;
const MAX_COMPOUNDED: usize = 8;
const MAX_GENERATION_SUCCESS: f64 = 0.6;
/// How far the step's logarithm moves for each unit of surplus success; a rule of thumb.
const STEP_GAIN: f64 = 0.5;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Em<G: Modelled> {
    model: G::AnyModel,
    update: Update,
    population: usize,
    /// The points told since the last fit. Like the two below, they are in search coordinates.
    #[serde(default)]
    fresh: Population<G>,
    /// The elites or, with niching, the lasting population.
    #[serde(default)]
    survivors: Population<G>,
    /// The last generation, which makes up the numbers when a run ends in the middle of one.
    #[serde(default)]
    previous: Population<G>,
    #[serde(default)]
    previous_best: Score,
    /// The random stream of the next fit. A fit that fails is tried again with the same one.
    #[serde(default)]
    fit_key: Key,
}

/// How a generation changes the model.
#[derive(Clone, Serialize, Deserialize)]
struct Update {
    weighting: Weighting,
    learning_rate: f64,
    /// How many of the best points are weighted again with the next generation.
    elites: usize,
    /// If positive, the window of niching replacement, which then stands in for elitism.
    niching: usize,
}

impl Update {
    /// Fits `model` to `generation` and the survivors, and returns the next survivors.
    fn apply<G: Modelled>(
        &self,
        model: &mut G::AnyModel,
        generation: &mut Population<G>,
        survivors: &Population<G>,
        context: Context,
    ) -> Result<Population<G>> {
        let mut rng = context.key.with(0).rng();
        let mut fit_to = |pool: &Population<G>, rng: &mut _| {
            let custom = context.callbacks.weighting.as_ref();
            let selection = self.weighting.select(&pool.scores, custom, context.cpu.simd, rng)?;
            if selection.rows.is_empty() {
                return Ok(());
            }
            let (rows, weights) = (&selection.rows[..], &selection.weights[..]);
            let data = Weighted { points: &pool.points, rows, weights, is_sampled: true };
            model.fit(data, self.learning_rate, context.with(1))
        };
        if self.niching > 0 {
            let pool =
                replacement::restricted_tournament(survivors, generation, self.niching, &mut rng);
            return fit_to(&pool, &mut rng).map(|()| pool);
        }
        let size = generation.len();
        generation.push(survivors.points.genes(), &survivors.scores);
        let survivors =
            fit_to(generation, &mut rng).map(|()| replacement::elites(generation, self.elites));
        generation.truncate(size);
        survivors
    }
}

impl<G: Modelled> Em<G> {
    /// Fits the model if a generation is complete, and returns memory that is now free.
    fn learn(&mut self, context: Context) -> Result<Option<Population<G>>> {
        if self.fresh.len() < self.population {
            return Ok(None);
        }
        let context = Context { key: self.fit_key, ..context };
        self.survivors =
            self.update.apply(&mut self.model, &mut self.fresh, &self.survivors, context)?;
        if !context.space.is_packed() {
            self.adapt_step();
        }
        Ok(Some(replace(&mut self.previous, take(&mut self.fresh))))
    }

    /// Rechenberg's success rule: the step grows when a generation's best matches the last one's.
    fn adapt_step(&mut self) {
        let best = self.fresh.scores.iter().copied().max().unwrap_or_default();
        let all_fail = (1.0 - SUCCESS_RATE).powi(self.population.min(MAX_COMPOUNDED) as i32);
        let target = (1.0 - all_fail).min(MAX_GENERATION_SUCCESS);
        let success = f64::from(best >= self.previous_best);
        self.model.rescale((STEP_GAIN * (success - target)).exp());
        self.previous_best = self.survivors.scores.iter().copied().fold(best, Score::max);
    }
}

impl<G: Modelled> Strategy<G> for Em<G> {
    fn generation(&self) -> usize {
        self.population
    }

    fn ask(&mut self, request: &mut Request<G>, context: Context) -> Result<()> {
        self.learn(context)?;
        let mut points = request.buffer();
        self.model.sample(&mut points, context)?;
        context.space.decode(points.genes_mut());
        request.extend(points);
        Ok(())
    }

    fn tell(&mut self, trials: &mut Trials<G>, context: Context) -> Result<()> {
        context.space.encode(trials.population.points.genes_mut());
        self.fresh.append(take(&mut trials.population));
        self.fit_key = context.key.with(0);
        // Recalled trials wait for the next ask, so that `findings` shows the fit that was saved.
        if trials.tags[0].purpose != Purpose::Recalled {
            trials.population = self.learn(context)?.unwrap_or_default();
        }
        Ok(())
    }

    fn findings(
        &mut self,
        unreleased: Option<&Population<G>>,
        context: Context,
    ) -> Result<Findings<G>> {
        let mut model = self.model.clone();
        if let Some(unreleased) = unreleased.filter(|more| more.len() + self.fresh.len() > 0) {
            let mut unfitted = unreleased.clone();
            context.space.encode(unfitted.points.genes_mut());
            let mut latest = self.fresh.clone();
            latest.append(unfitted);
            // The unfitted points overwrite the first rows of `previous`, which saves a copy of it.
            // A later call overwrites those same rows and more, so no trace is left.
            let generation = if latest.len() < self.previous.len() {
                let Population { points, scores } = &mut self.previous;
                points.genes_mut()[..latest.points.genes().len()]
                    .copy_from_slice(latest.points.genes());
                scores[..latest.len()].copy_from_slice(&latest.scores);
                &mut self.previous
            } else {
                &mut latest
            };
            self.update.apply(&mut model, generation, &self.survivors, context)?;
        }
        Ok(Findings { model: Some(model), ..Findings::default() })
    }
}
