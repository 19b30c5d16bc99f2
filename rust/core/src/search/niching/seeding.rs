//! Epochs of ever finer samples, whose good points seed climbs.

use super::solvers::{Sample, nearest};
use super::{Niching, Stage};
use crate::numeric::random::Draw;
use crate::search::scheduler::PolicyContext;

/// Points a sampling job, and the most that an epoch holds.
pub const SAMPLE: usize = 64;
const MAX_SAMPLES: usize = 1 << 15;
/// The share of an epoch's points that may seed a climb.
const SELECTED: f64 = 0.3;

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
        ((16 * (dimension + 2)) << self.state.epoch.min(16))
            .min(MAX_SAMPLES)
            .min((1 << 22) / dimension)
            .max(SAMPLE)
    }

    /// The next points of Roberts' additive recurrence, which leaves no large gaps.
    fn sample(&mut self, context: &mut PolicyContext) -> Stage {
        let (state, dimension) = (&mut self.state, context.coordinates.dimension());
        state.shift.resize_with(dimension, || context.rng.uniform());
        let root = (0..60).fold(2.0_f64, |root, _| (1.0 + root).powf(1.0 / (dimension + 1) as f64));
        let mut positions = Vec::new();
        for index in state.drawn..state.drawn + SAMPLE {
            let axes = context.coordinates.axes().iter().zip(&state.shift).zip(1..);
            positions.extend(axes.map(|((axis, shift), power)| {
                // In many dimensions the recurrence's neighbouring axes move together.
                let share = if dimension > 5 {
                    context.rng.uniform()
                } else {
                    shift + index as f64 * root.powi(-power)
                };
                axis.clamp(axis.origin + share.fract())
            }));
        }
        (state.drawn, state.sampling) = (state.drawn + SAMPLE, state.sampling + SAMPLE);
        Stage::Sampling(Sample::new(positions, dimension))
    }

    fn begin_epoch(&mut self, dimension: usize) {
        let state = &mut self.state;
        let mut seeds = std::mem::take(&mut state.samples);
        seeds.sort_by_key(|spot| std::cmp::Reverse(spot.score));
        state.spacing = (seeds.len() as f64).powf(-1.0 / dimension as f64);
        state.sampling -= seeds.len();
        seeds.retain(|spot| !spot.score.value.is_nan());
        state.median = seeds.get(seeds.len() / 2).map(|spot| spot.score.value).or(state.median);
        seeds.truncate((SELECTED * seeds.len() as f64).ceil() as usize);
        (state.seeds, state.next_seed, state.epoch) = (seeds, 0, state.epoch + 1);
        (state.fruitless_evaluations, state.fruitless_climbs) = (0, 0);
    }

    /// The test of the next seed that has no better point right beside it.
    fn screen(&mut self, context: &PolicyContext) -> Option<Stage> {
        let dimension = context.coordinates.dimension();
        // Ever worse seeds that find nothing new are a poorer bet than a finer sample.
        let (evaluations, climbs) = (self.state.fruitless_evaluations, self.state.fruitless_climbs);
        if climbs >= 12 && evaluations > self.epoch_size(dimension) / 2 {
            self.state.next_seed = self.state.seeds.len();
        }
        while let Some(seed) = self.state.seeds.get(self.state.next_seed) {
            let state = &self.state;
            let summits = state.summits.reaching(seed.score);
            let better = nearest(
                &seed.position,
                summits.chain(&state.seeds[..state.next_seed]),
                dimension.min(8) + 1,
            );
            let distance = better.first().map_or(1.0, |nearest| nearest.0);
            let step =
                (0.3 * distance.min(2.0 * state.spacing) / (dimension as f64).sqrt()).min(0.2);
            let is_shadowed =
                distance < 0.9 * state.spacing && 20 * state.next_seed > state.seeds.len();
            let test = (!is_shadowed)
                .then(|| self.test(seed.clone(), better, None, context.incumbent.score));
            self.state.next_seed += 1;
            if let Some(test) = test {
                return Some(Stage::Screening(test, step));
            }
        }
        None
    }
}
