//! The kinds of start that build on the elite archive; `Start` says what each is for.

use super::solvers::{Deflation, nearest};
use super::{Niching, Stage, climb, climbing};
use crate::numeric::random::Draw;
use crate::search::scheduler::{PolicyContext, RestartPolicy, Sample};

/// A pair is the top of a log-uniform range, and its bottom over its top. A revisit's offset is
/// relative to the distance to the nearest optimum, and its step size to that offset.
const REVISIT_WIDTH: [f64; 2] = [0.5, 0.05];
const REVISIT_STEP: f64 = 0.3;
/// The width of a search near an optimum, in sample spacings; its offset and step size, in widths.
const NEAR_WIDTH: [f64; 2] = [1.0, 1e-3];
const NEAR_OFFSET: f64 = 0.6;
const NEAR_STEP: f64 = 0.1;
/// With this many optima known, half of the hops start from one of them.
const HALF_HOP_OPTIMA: f64 = 20.0;
/// Deflation repels from this many optima at most, and starts at the remotest of so many points.
const MAX_DEFLATED: usize = 64;
const DEFLATION_STARTS: usize = 20;
/// Its step size, and the uniform ranges of its population's doublings and of its power above 1.
const DEFLATION_STEP: [f64; 2] = [0.2, 0.03];
const MAX_DOUBLINGS: f64 = 2.5;
const MAX_EXTRA_POWER: f64 = 0.5;

impl Niching {
    pub(super) fn revisit(&mut self, context: &mut PolicyContext) -> Option<Stage> {
        let (position, distance) =
            self.state.elites.visit(self.threshold(context.incumbent.score))?;
        let width = log_uniform(REVISIT_WIDTH, distance, context) / (position.len() as f64).sqrt();
        Some(climbing(beside(&position, width, context), REVISIT_STEP * width, 1, context))
    }

    pub(super) fn hop(&mut self, context: &mut PolicyContext) -> Option<Stage> {
        let (threshold, dimension) =
            (self.threshold(context.incumbent.score), context.coordinates.dimension());
        let count = self.state.elites.at_least(threshold).count();
        let is_among_optima =
            count > 2 && context.rng.uniform() < count as f64 / (count as f64 + HALF_HOP_OPTIMA);
        let suboptimal = (!is_among_optima).then(|| self.state.elites.visit(threshold)).flatten();
        let elites = &self.state.elites;
        let (origin, donors): (_, Vec<_>) = match &suboptimal {
            Some((position, _)) => {
                let near = nearest(position, elites.all(), 2 * dimension + 2);
                (position, near.into_iter().map(|near| near.1).collect())
            }
            None => (
                &elites.all().nth(context.rng.below(count))?.position,
                elites.at_least(threshold).collect(),
            ),
        };
        let positions = elites.hops(origin, &donors, context.coordinates, context.rng);
        (!positions.is_empty()).then(|| Stage::Hopping(Sample::new(positions, dimension)))
    }

    pub(super) fn deflation(&self, context: &mut PolicyContext) -> Option<Stage> {
        let optima = self.state.elites.at_least(self.threshold(context.incumbent.score));
        let known: Vec<_> = optima.take(MAX_DEFLATED).cloned().collect();
        let best = known.first()?.score;
        let top = Some(best.value).filter(|top| best.is_valid() && top.is_finite())?;
        let distance = |start: &Vec<f64>| nearest(start, known.iter(), 1)[0].0;
        let starts = (0..DEFLATION_STARTS).map(|_| context.coordinates.random(0.0, context.rng));
        let start = starts.max_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        let step = log_uniform(DEFLATION_STEP, 1.0, context);
        let climb = climb(start, step, (context.rng.uniform() * MAX_DOUBLINGS) as u32, context);
        let power = 1.0 + MAX_EXTRA_POWER * context.rng.uniform();
        Some(Stage::Deflating(Deflation { climb, known, top, power }.into()))
    }

    /// A climb from beside an optimum, for hills that stand closer together than samples do.
    pub(super) fn near_optimum(&self, context: &mut PolicyContext) -> Option<Stage> {
        let optima = self.optima(context.incumbent.score);
        let (centre, _) = optima.get((context.rng.uniform() * optima.len() as f64) as usize)?;
        // In an over-wide box, half of the searches are on the scale that may be all that matters.
        let share = context.coordinates.telling_share();
        let unit =
            if share < 1.0 && context.rng.below(2) == 0 { share } else { self.state.spacing };
        let width = log_uniform(NEAR_WIDTH, unit, context);
        Some(climbing(beside(centre, NEAR_OFFSET * width, context), NEAR_STEP * width, 0, context))
    }
}

fn log_uniform([top, ratio]: [f64; 2], unit: f64, context: &mut PolicyContext) -> f64 {
    top * unit * ratio.powf(context.rng.uniform())
}

fn beside(position: &[f64], width: f64, context: &mut PolicyContext) -> Vec<f64> {
    let axes = context.coordinates.axes().iter().zip(position);
    axes.map(|(axis, x)| axis.clamp(x + width * context.rng.normal())).collect()
}
