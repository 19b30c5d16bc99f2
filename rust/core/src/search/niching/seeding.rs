//! Seeding: each epoch samples the box twice as densely as the last, and its best samples are
//! screened by hill-valley tests, so that a hill is climbed only once.

use super::solvers::nearest;
use super::{Niching, Stage};
use crate::numeric::random::Draw;
use crate::search::scheduler::{PolicyContext, Sample};

/// The number of points in one sampling job.
pub const SAMPLE_SIZE: usize = 64;
/// The first epoch takes `FIRST_SAMPLES * (dimension + 2)` samples. Memory limits later ones.
const FIRST_SAMPLES: usize = 16;
const MAX_SAMPLES: usize = 1 << 15;
const MAX_ENTRIES: usize = 1 << 22;
/// In more dimensions the recurrence's neighbouring axes move together, so samples are random.
const MAX_RECURRENCE_DIMENSION: usize = 5;
/// The share of an epoch's samples that become seeds.
const SELECTED: f64 = 0.3;
/// The rest of the seeds are dropped after this many fruitless climbs and half an epoch's cost.
const MAX_FRUITLESS: usize = 12;
/// A seed is tested against its nearest better solutions: one more than the dimension, up to this.
const MAX_NEIGHBOURS: usize = 9;
/// A seed within this many spacings of a better solution is skipped, unless it ranks in the top `1
/// / ALWAYS_TESTED` of the seeds.
const MIN_SEPARATION: f64 = 0.9;
const ALWAYS_TESTED: usize = 20;
/// A climb's first step size is this share of the distance to a better solution, which counts as
/// `MAX_SPACINGS` at most.
const STEP_SHARE: f64 = 0.3;
const MAX_SPACINGS: f64 = 2.0;
const MAX_STEP: f64 = 0.2;

impl Niching {
    /// Screens the next seed, or samples more of the box.
    pub(super) fn seed(&mut self, context: &mut PolicyContext) -> Stage {
        let (state, dimension) = (&self.state, context.coordinates.dimension());
        if state.next_seed == state.seeds.len() && state.samples.len() >= self.epoch_size(dimension)
        {
            self.begin_epoch(dimension);
        }
        self.screen(context).unwrap_or_else(|| self.sample(context))
    }

    fn epoch_size(&self, dimension: usize) -> usize {
        let size = (FIRST_SAMPLES * (dimension + 2)) << self.state.epoch.min(16);
        size.min(MAX_SAMPLES).min(MAX_ENTRIES / dimension).max(SAMPLE_SIZE)
    }

    /// The next points of Roberts' additive recurrence, which leaves no large gaps.
    fn sample(&mut self, context: &mut PolicyContext) -> Stage {
        let (state, dimension) = (&mut self.state, context.coordinates.dimension());
        state.shift.resize_with(dimension, || context.rng.uniform());
        // Fixed-point iteration finds the root of x^(dimension + 1) = x + 1.
        let root = (0..60).fold(2.0_f64, |root, _| (1.0 + root).powf(1.0 / (dimension + 1) as f64));
        let mut positions = Vec::new();
        for index in state.drawn..state.drawn + SAMPLE_SIZE {
            let axes = context.coordinates.axes().iter().zip(&state.shift).zip(1..);
            positions.extend(axes.map(|((axis, shift), power)| {
                let share = match dimension > MAX_RECURRENCE_DIMENSION {
                    true => context.rng.uniform(),
                    false => shift + index as f64 * root.powi(-power),
                };
                axis.clamp(axis.origin + share.fract())
            }));
        }
        state.drawn += SAMPLE_SIZE;
        Stage::Sampling(Sample::new(positions, dimension))
    }

    fn begin_epoch(&mut self, dimension: usize) {
        let state = &mut self.state;
        let mut seeds = std::mem::take(&mut state.samples);
        seeds.sort_by_key(|seed| std::cmp::Reverse(seed.score));
        state.spacing = (seeds.len() as f64).powf(-1.0 / dimension as f64);
        seeds.retain(|seed| !seed.score.value.is_nan());
        state.median = seeds.get(seeds.len() / 2).map(|seed| seed.score.value).or(state.median);
        seeds.truncate((SELECTED * seeds.len() as f64).ceil() as usize);
        (state.seeds, state.next_seed, state.epoch) = (seeds, 0, state.epoch + 1);
        (state.fruitless_evaluations, state.fruitless_climbs) = (0, 0);
    }

    /// The hill-valley test of the next seed that has no better solution right beside it.
    fn screen(&mut self, context: &PolicyContext) -> Option<Stage> {
        let dimension = context.coordinates.dimension();
        // Ever worse seeds that find nothing new are a poorer bet than a finer sample.
        let (evaluations, climbs) = (self.state.fruitless_evaluations, self.state.fruitless_climbs);
        if climbs >= MAX_FRUITLESS && evaluations > self.epoch_size(dimension) / 2 {
            self.state.next_seed = self.state.seeds.len();
        }
        while let Some(seed) = self.state.seeds.get(self.state.next_seed) {
            let state = &self.state;
            let better = state.elites.at_least(seed.score).chain(&state.seeds[..state.next_seed]);
            let better = nearest(&seed.position, better, MAX_NEIGHBOURS.min(dimension + 1));
            let distance = better.first().map_or(1.0, |nearest| nearest.0);
            let radius = STEP_SHARE * distance.min(MAX_SPACINGS * state.spacing);
            let step = (radius / (dimension as f64).sqrt()).min(MAX_STEP);
            let is_skipped = distance < MIN_SEPARATION * state.spacing
                && ALWAYS_TESTED * state.next_seed > state.seeds.len();
            let test = (!is_skipped)
                .then(|| self.test(seed.clone(), better, None, context.incumbent.score));
            self.state.next_seed += 1;
            if let Some(test) = test {
                return Some(Stage::Screening(test, step));
            }
        }
        None
    }
}
