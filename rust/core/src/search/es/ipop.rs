//! An evolution strategy as a method of its own, restarted whenever a run ends.

use serde::{Deserialize, Serialize};

use super::moments::Moments;
use super::{AnyRule, Run};
use crate::evaluation::objective::Population;
use crate::numeric::gaussian::{Draws, Gaussian};
use crate::search::Strategy;
use crate::space::NormalizedCoordinates;
use crate::{Context, Points, Result, Score, Space, packed};

/// Restarts stop doubling the population where it would take this many numbers.
const MAX_ENTRIES: usize = 1 << 21;
/// Batches that were asked and never told are forgotten after this many more.
const MAX_OUT: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct Evolution {
    rule: AnyRule,
    population: usize,
    /// What a generation must count at least, for rules with a population of one.
    generation: usize,
    /// The factor on the population at each restart (IPOP). With 0, as under noise, a run goes on
    /// for as long as it can.
    growth: usize,
    is_diagonal: bool,
    /// The first run's mean and standard deviations, in search coordinates.
    #[serde(with = "packed")]
    mean: Vec<f64>,
    #[serde(with = "packed")]
    scales: Vec<f64>,
    #[serde(default)]
    state: Option<State>,
}

#[derive(Clone, Serialize, Deserialize)]
struct State {
    frame: NormalizedCoordinates,
    run: Run,
    updates: u64,
    out: Vec<Asked>,
    /// Told since the last update.
    fresh: Draws,
    #[serde(with = "packed")]
    scores: Vec<Score>,
    injected: Vec<(usize, f64)>,
    /// The last Gaussian of the best run that has ended.
    champion: Option<(Score, Gaussian)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Asked {
    points: Points<f64>,
    draws: Draws,
    /// The number of updates at the time, and the mean and step size then.
    updates: u64,
    #[serde(with = "packed")]
    mean: Vec<f64>,
    sigma: f64,
    is_told: Vec<bool>,
}

impl Evolution {
    fn state(&mut self, space: &Space) -> &mut State {
        self.state.get_or_insert_with(|| {
            let frame = NormalizedCoordinates::new(space);
            let mut mean = frame.locate(&self.mean);
            frame.unfold(&mut mean);
            let gaussian = Gaussian::new(mean, &frame.locate(&self.scales), self.is_diagonal);
            let (run, fresh) =
                (Run::new(gaussian, self.rule.clone()), Draws::new(frame.dimension()));
            let (out, scores, injected) = Default::default();
            State { frame, run, updates: 0, out, fresh, scores, injected, champion: None }
        })
    }
}

impl State {
    /// Finds the draw behind a told point, or makes one up.
    fn receive(&mut self, point: &[f64], space: &Space) {
        let found = self.out.iter_mut().find_map(|asked| {
            let row = asked
                .points
                .rows()
                .zip(&asked.is_told)
                .position(|(row, &is_told)| !is_told && row == point)?;
            asked.is_told[row] = true;
            Some((asked, row))
        });

        let position = match found {
            Some((asked, row)) if asked.updates == self.updates => {
                self.fresh.normals.push().copy_from_slice(asked.draws.normals.row(row));
                return self.fresh.steps.push().copy_from_slice(asked.draws.steps.row(row));
            }
            Some((asked, row)) => asked
                .mean
                .iter()
                .zip(asked.draws.steps.row(row))
                .map(|(x, y)| x + asked.sigma * y)
                .collect(),
            None => {
                let mut position = self.frame.locate_point(point, space);
                self.frame.unfold(&mut position);
                position
            }
        };
        let row = self.fresh.steps.len();
        self.injected.push((row, self.run.gaussian.inject(&position, &mut self.fresh)));
    }
}

impl Strategy<f64> for Evolution {
    fn generation(&self) -> usize {
        self.population.max(self.generation)
    }

    fn ask(&mut self, count: usize, context: Context) -> Result<Points<f64>> {
        let State { frame, run: Run { gaussian, .. }, out, updates, .. } =
            self.state(context.space);
        let draws = gaussian.draw(count, context.cpu.simd, &mut context.key.rng());
        let (mut points, mut position) =
            (Points::zeros(count, context.space.variables), gaussian.mean.clone());
        for (row, step) in points.rows_mut().zip(draws.steps.rows()) {
            gaussian.position(step, &mut position);
            frame.fold(&mut position);
            frame.place(&position, row);
        }
        context.space.decode(points.genes_mut());
        position.copy_from_slice(&gaussian.mean);
        if out.len() >= MAX_OUT {
            out.remove(0);
        }
        let (sigma, is_told) = (gaussian.sigma, vec![false; count]);
        out.push(Asked {
            points: points.clone(),
            draws,
            updates: *updates,
            mean: position,
            sigma,
            is_told,
        });
        Ok(points)
    }

    fn tell(&mut self, batch: Population<f64>, context: Context) {
        let population = self.population.max(self.rule.least_population());
        let state = self.state(context.space);
        let is_batch = |asked: &mut Asked| {
            asked.updates == state.updates
                && !asked.is_told.contains(&true)
                && asked.points == batch.points
        };
        // The usual case, a generation told as it was asked, needs no search and no copy.
        if let Some(asked) = state.out.pop_if(|asked| state.scores.is_empty() && is_batch(asked)) {
            state.fresh = asked.draws;
        } else {
            batch.points.rows().for_each(|point| state.receive(point, context.space));
            state.out.retain(|asked| asked.is_told.contains(&false));
        }
        state.scores.extend(batch.scores);
        if state.scores.len() < population {
            return;
        }
        state.run.update(&state.fresh, &state.scores, &state.injected, context.cpu.simd);
        state.updates += 1;
        state.fresh.normals.clear();
        state.fresh.steps.clear();
        state.scores.clear();
        state.injected.clear();

        let Some(state) = self
            .state
            .as_mut()
            .filter(|state| if self.growth == 0 { state.run.is_broken } else { state.run.is_done })
        else {
            return;
        };
        let mean = state.frame.random(0.1, &mut context.key.rng());
        let gaussian = Gaussian::new(mean, &state.frame.locate(&self.scales), self.is_diagonal);
        let ended = std::mem::replace(&mut state.run, Run::new(gaussian, self.rule.clone()));
        if state.champion.as_ref().is_none_or(|champion| ended.best > champion.0) {
            state.champion = Some((ended.best, ended.gaussian));
        }
        if self.population * self.growth * context.space.variables.max(16) <= MAX_ENTRIES {
            self.population *= self.growth.max(1);
        }
    }

    fn patience(&self, space: &Space) -> u64 {
        let n = space.variables as u64;
        (500 + 10 * n * n.min(30)).max(60 * self.population.min(100) as u64)
    }

    fn gaussian(&mut self, space: &Space) -> Option<Moments> {
        let State { run, champion, frame, .. } = self.state(space);
        let champion = champion.as_ref().filter(|champion| champion.0 >= run.best);
        Some(Moments::of(
            champion.map_or(&run.gaussian, |champion| &champion.1),
            frame,
            space.variables,
        ))
    }
}
