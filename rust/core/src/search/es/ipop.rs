//! An evolution strategy as a method of its own, restarted with a larger population whenever it
//! ends (Auger and Hansen's IPOP).
//!
//! It does not wait for a round. Any number of points may be drawn at any time, and the next
//! update takes the first that come back. A point that an earlier Gaussian drew, or the user, is
//! injected.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::moments::Moments;
use super::{AnyRule, EvolutionStrategy};
use crate::evaluation::{Population, Request, SharedDetails, Trials};
use crate::numeric::gaussian::{Draws, Gaussian};
use crate::numeric::matrix::Kernels;
use crate::search::{Findings, Strategy};
use crate::space::NormalizedCoordinates;
use crate::{Context, Key, Result, Score, Space, packed};

/// Restarts stop growing the population where a generation would take this many numbers.
const MAX_ENTRIES: usize = 1 << 21;
/// The draws behind this many batches are remembered. A trial from an older one is injected.
const MAX_OUT: usize = 1024;
/// A restart keeps this share of the range away from each bound, so that few of its first points
/// are folded.
const RESTART_MARGIN: f64 = 0.1;
/// Work of this many floating-point operations, about a tenth of a second, can be interrupted.
const MIN_INTERRUPTIBLE: f64 = 2e9;
/// An update costs about this many products of a point with a full covariance, for each point.
const PRODUCTS_A_POINT: f64 = 3.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct Ipop {
    rule: AnyRule,
    population: usize,
    /// The least that a generation counts, for rules with a population of one.
    generation: usize,
    /// The factor on the population at each restart. With 0, as under noise, a run goes on for as
    /// long as it can.
    growth: usize,
    is_diagonal: bool,
    /// The first run's mean, and every run's standard deviations, in search coordinates.
    #[serde(with = "packed")]
    mean: Vec<f64>,
    #[serde(with = "packed")]
    scales: Vec<f64>,
    /// The Gaussian that a checkpoint's record holds, which replaces the first run's.
    saved: Option<Moments>,
    #[serde(default)]
    state: Option<State>,
}

#[derive(Clone, Serialize, Deserialize)]
struct State {
    coordinates: NormalizedCoordinates,
    run: EvolutionStrategy,
    updates: u64,
    out: VecDeque<Asked>,
    /// The scores of the run's draws so far.
    #[serde(with = "packed")]
    scores: Vec<Score>,
    details: Vec<SharedDetails>,
    /// The key of the tell that completed a generation, until the run has learned from it.
    due: Option<Key>,
    /// The last Gaussian of the best run that has ended, with that run's best score.
    champion: Option<(Score, Gaussian)>,
}

/// The draws behind trials whose ids count up from `first_id`.
#[derive(Clone, Serialize, Deserialize)]
struct Asked {
    first_id: u64,
    draws: Draws,
    untold: usize,
    /// The number of updates at the time, and the mean and the step size then.
    updates: u64,
    #[serde(with = "packed")]
    mean: Vec<f64>,
    sigma: f64,
}

impl Ipop {
    fn new_run(&self, mean: Vec<f64>, coordinates: &NormalizedCoordinates) -> EvolutionStrategy {
        let shape = (&coordinates.normalize(&self.scales)[..], self.is_diagonal);
        EvolutionStrategy::new(self.rule.clone(), mean, shape, self.population, coordinates)
    }

    fn state(&mut self, context: Context) -> &mut State {
        if self.state.is_none() {
            let coordinates = NormalizedCoordinates::new(context.space);
            let mut run = self.new_run(coordinates.normalize(&self.mean), &coordinates);
            if let Some(saved) = self.saved.take() {
                run.gaussian = saved.gaussian(&coordinates, self.is_diagonal, context.cpu.simd);
            }
            let (out, scores, details, due, champion) = Default::default();
            self.state =
                Some(State { coordinates, run, updates: 0, out, scores, details, due, champion });
        }
        self.state.as_mut().expect("it has just been made")
    }

    /// Learns from a complete generation, if there is one. An interrupt leaves it for the next
    /// call.
    fn update(&mut self, context: Context) -> Result<()> {
        let Some(state @ &mut State { due: Some(key), .. }) = self.state.as_mut() else {
            return Ok(());
        };
        let run = &mut state.run;
        let cubic = self.rule.cubic_cost() * run.gaussian.dimension() as f64;
        if is_slow(&run.gaussian, cubic + PRODUCTS_A_POINT * state.scores.len() as f64) {
            let mut next = run.clone();
            Kernels::interruptible(context.cpu, |kernels| {
                next.update(&state.scores, &state.details, kernels)
            })?;
            *run = next;
        } else {
            run.update(&state.scores, &state.details, context.cpu.simd.into());
        }
        run.draws.normals.clear();
        run.draws.steps.clear();
        run.injected.clear();
        state.scores.clear();
        state.details.clear();
        (state.updates, state.due) = (state.updates + 1, None);
        if run.is_broken || self.growth > 0 && run.is_done {
            self.restart(Context { key, ..context });
        }
        Ok(())
    }

    fn restart(&mut self, context: Context) {
        let Some(mut state) = self.state.take() else { return };
        if self.population * self.growth * context.space.variables.max(16) <= MAX_ENTRIES {
            self.population *= self.growth.max(1);
        }
        let mean = state.coordinates.random(RESTART_MARGIN, &mut context.key.with(1).rng());
        let ended = std::mem::replace(&mut state.run, self.new_run(mean, &state.coordinates));
        if state.champion.as_ref().is_none_or(|champion| ended.best > champion.0) {
            state.champion = Some((ended.best, ended.gaussian));
        }
        self.state = Some(state);
    }
}

/// Whether so many products of a point with the covariance take long.
fn is_slow(gaussian: &Gaussian, products: f64) -> bool {
    !gaussian.is_diagonal() && products * (gaussian.dimension() as f64).powi(2) >= MIN_INTERRUPTIBLE
}

impl State {
    /// Adds the draw behind a trial to the run's generation, or makes one up.
    fn receive(&mut self, id: u64, point: &[f64], space: &Space) {
        let index = self.out.partition_point(|asked| asked.first_id <= id).wrapping_sub(1);
        let found = self.out.get_mut(index).map(|asked| ((id - asked.first_id) as usize, asked));
        let EvolutionStrategy { gaussian, draws, injected, .. } = &mut self.run;
        let position = match found.filter(|(row, asked)| *row < asked.draws.steps.len()) {
            Some((row, asked)) => {
                asked.untold -= 1;
                let step = asked.draws.steps.row(row);
                if asked.updates == self.updates {
                    draws.normals.push().copy_from_slice(asked.draws.normals.row(row));
                    return draws.steps.push().copy_from_slice(step);
                }
                asked.mean.iter().zip(step).map(|(x, y)| x + asked.sigma * y).collect()
            }
            None => {
                let mut position = self.coordinates.normalize_point(point, space);
                self.coordinates.unfold(&mut position);
                position
            }
        };
        injected.push((draws.steps.len(), gaussian.inject(&position, draws)));
    }
}

impl Strategy<f64> for Ipop {
    fn generation(&self) -> usize {
        self.population.max(self.generation)
    }

    fn ask(&mut self, request: &mut Request<f64>, context: Context) -> Result<()> {
        self.update(context)?;
        let State { coordinates, run, out, updates, .. } = self.state(context);
        let (untold, first_id) = (request.room(), request.next_id());
        let draw = |kernels: Kernels| run.gaussian.draw(untold, kernels, &mut context.key.rng());
        let draws = match is_slow(&run.gaussian, untold as f64) {
            true => Kernels::interruptible(context.cpu, draw)?,
            false => draw(context.cpu.simd.into()),
        };
        let (mut points, mut position) = (request.buffer(), run.gaussian.mean.clone());
        for (point, step) in points.rows_mut().zip(draws.steps.rows()) {
            run.fold_step(step, coordinates, &mut position);
            coordinates.denormalize(&position, point);
        }
        context.space.decode(points.genes_mut());
        request.extend(points);
        if out.len() >= MAX_OUT {
            out.pop_front();
        }
        position.copy_from_slice(&run.gaussian.mean);
        let (mean, sigma) = (position, run.gaussian.sigma);
        out.push_back(Asked { first_id, draws, untold, updates: *updates, mean, sigma });
        Ok(())
    }

    fn tell(&mut self, trials: &mut Trials<f64>, context: Context) -> Result<()> {
        let population = self.population.max(self.rule.least_population());
        let state = self.state(context);
        // The usual case, a generation that is told as it was asked, needs no search and no copy.
        let is_as_asked = |asked: &Asked| {
            (asked.first_id, asked.updates) == (trials.first_id, state.updates)
                && asked.draws.steps.len() == trials.len()
                && trials.listed_ids.is_empty()
                && state.scores.is_empty()
        };
        if state.out.back().is_some_and(is_as_asked) {
            state.run.draws = state.out.pop_back().map(|asked| asked.draws).unwrap_or_default();
        } else {
            (0..trials.len())
                .for_each(|row| state.receive(trials.id(row), trials.point(row), context.space));
            state.out.retain(|asked| asked.untold > 0);
        }
        if !trials.details.is_empty() {
            state.details.resize(state.scores.len(), None);
            state.details.extend_from_slice(&trials.details);
        }
        state.scores.extend(&trials.population.scores);
        state.due = (state.scores.len() >= population).then_some(context.key);
        self.update(context)
    }

    fn findings(
        &mut self,
        unreleased: Option<&Population<f64>>,
        context: Context,
    ) -> Result<Findings<f64>> {
        if unreleased.is_some() {
            self.update(context)?;
        }
        let State { run, champion, coordinates, .. } = self.state(context);
        let champion = champion.as_ref().filter(|champion| champion.0 >= run.best);
        let gaussian = champion.map_or(&run.gaussian, |champion| &champion.1);
        let gaussian = Some(Moments::of(gaussian, coordinates, context.space));
        Ok(Findings { gaussian, ..Findings::default() })
    }
}
