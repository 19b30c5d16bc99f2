//! The starts that summits suggest; `Start` says what each is for.

use super::elites::Leader;
use super::solvers::{Detour, Sample, nearest};
use super::{Niching, Stage, climb};
use crate::numeric::random::Draw;
use crate::search::scheduler::{PolicyContext, RestartPolicy};

impl Niching {
    pub(super) fn revisit(&mut self, context: &mut PolicyContext) -> Option<Stage> {
        let Leader { position, room } =
            self.state.summits.visit(self.bar(context.incumbent.score))?;
        let width =
            0.5 * room * 0.05_f64.powf(context.rng.uniform()) / (position.len() as f64).sqrt();
        Some(Stage::Climbing(
            climb(beside(&position, width, context), 0.3 * width, 1, context).into(),
        ))
    }

    pub(super) fn hop(&mut self, context: &mut PolicyContext) -> Option<Stage> {
        let (bar, dimension) = (self.bar(context.incumbent.score), context.coordinates.dimension());
        let count = self.state.summits.reaching(bar).count();
        let is_among_optima =
            count > 2 && context.rng.uniform() < count as f64 / (count as f64 + 20.0);
        let leader = (!is_among_optima).then(|| self.state.summits.visit(bar)).flatten();
        let summits = &self.state.summits;
        let (origin, guides): (_, Vec<_>) = match &leader {
            Some(leader) => {
                let near = nearest(&leader.position, summits.all(), 2 * dimension + 2);
                (&leader.position, near.into_iter().map(|near| near.1).collect())
            }
            None => (
                &summits.all().nth(context.rng.below(count))?.position,
                summits.reaching(bar).collect(),
            ),
        };
        let positions = summits.hops(origin, &guides, context.coordinates, context.rng);
        (!positions.is_empty()).then(|| Stage::Hopping(Sample::new(positions, dimension)))
    }

    pub(super) fn detour(&self, context: &mut PolicyContext) -> Option<Stage> {
        let known: Vec<_> = self
            .state
            .summits
            .reaching(self.bar(context.incumbent.score))
            .take(64)
            .cloned()
            .collect();
        let top = known
            .first()
            .filter(|top| top.score.is_valid() && top.score.value.is_finite())?
            .score
            .value;
        let room = |start: &Vec<f64>| nearest(start, known.iter(), 1)[0].0;
        let starts = Vec::from_iter((0..20).map(|_| context.coordinates.random(0.0, context.rng)));
        let start = starts.into_iter().max_by(|a, b| room(a).total_cmp(&room(b)))?;
        let step = 0.2 * 0.03_f64.powf(context.rng.uniform());
        let (climb, power) = (
            climb(start, step, (context.rng.uniform() * 2.5) as u32, context),
            1.0 + 0.5 * context.rng.uniform(),
        );
        Some(Stage::Detouring(Detour { climb, known, top, power }.into()))
    }

    /// A climb from beside an optimum, for hills that stand closer together than samples do.
    pub(super) fn look_around(&self, context: &mut PolicyContext) -> Option<Stage> {
        let optima = self.optima(context.incumbent.score);
        let (centre, _) = optima.get((context.rng.uniform() * optima.len() as f64) as usize)?;
        let width = self.state.spacing * 1e-3_f64.powf(context.rng.uniform());
        Some(Stage::Climbing(
            climb(beside(centre, 0.6 * width, context), 0.1 * width, 0, context).into(),
        ))
    }
}

fn beside(position: &[f64], width: f64, context: &mut PolicyContext) -> Vec<f64> {
    let axes = context.coordinates.axes().iter().zip(position);
    axes.map(|(axis, x)| axis.clamp(x + width * context.rng.normal())).collect()
}
