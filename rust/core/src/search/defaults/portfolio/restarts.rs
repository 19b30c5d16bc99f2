//! The restarts that follow the opening. The kinds share the evaluations, and whichever has lately
//! improved on the best gets more. The shares and the constants of CMA-ES were chosen on other
//! instances of BBOB than the benchmarks use. Those of kicks under constraints were tuned on
//! `benches/constrained_tuning.py`. The rest are rules of thumb.

use serde::{Deserialize, Serialize};

use super::descent::{Descents, Solver};
use super::scales;
use crate::numeric::random::Draw;
use crate::search::allocator::Allocator;
use crate::search::differential::DifferentialEvolution;
use crate::search::es::EvolutionStrategy;
use crate::search::scheduler::PolicyContext;
use crate::space::Kind;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Restart {
    /// A descent from a point on other scales, where the bounds leave those open.
    Rescale,
    /// CMA-ES with a growing population, for global structure.
    Wide,
    /// Differential evolution, for basins that no one Gaussian covers.
    Evolution,
    /// CMA-ES with a small step, for local structure (Hansen's BIPOP).
    Narrow,
    /// A descent from a random point, for many smooth basins.
    Descent,
    /// A descent from the best point with one variable drawn afresh, for loosely coupled variables.
    Kick,
}

use Restart::{Descent, Evolution, Kick, Narrow, Rescale, Wide};

const RESTARTS: [Restart; 6] = [Rescale, Wide, Evolution, Narrow, Descent, Kick];
/// Each kind's share of the evaluations. The first is divided by the number of variables, as the
/// chance of hitting all their scales falls fast.
const RESCALE_SHARE: f64 = 4.0;
const WIDE_SHARE: f64 = 0.6;
const NARROW_SHARE: f64 = 0.1;
const DESCENT_SHARE: f64 = 0.2;
const KICK_SHARE: f64 = 0.05;
const EVOLUTION_SHARE: f64 = 0.25;
/// With constraints or residuals, a descent is so short that its kinds get these shares, and
/// CMA-ES first has to save this many evaluations for each variable.
const OUTPUT_RESCALE_SHARE: f64 = 12.0;
const OUTPUT_DESCENT_SHARE: f64 = 1.5;
const OUTPUT_KICK_SHARE: f64 = 0.72;
const CMA_SAVINGS: usize = 60;
/// There, this share of the kicks in a mixed space hold a discrete variable at a nearby value, and
/// descend on this share of the usual scale.
const HOLD_RATE: f64 = 0.76;
const HOLD_SCALE: f64 = 0.36;
/// A restart that really improves on the best halves all credit, and earns this much.
const CREDIT_MEMORY: f64 = 0.5;
const CREDIT: f64 = 0.25;
/// The first wide run has this many times the usual population, and each later one this many times
/// the last one's, until a generation would take this many numbers. Noise counts as one more run.
const FIRST_POPULATION: f64 = 2.5;
const GROWTH: f64 = 2.3;
const MAX_ENTRIES: usize = 1 << 19;
/// First steps, as shares of the range. A narrow run's is log-uniform over two decades.
const WIDE_STEP: f64 = 0.12;
const MAX_NARROW_STEP: f64 = 0.2;
const NARROW_STEP_RANGE: f64 = 0.01;
/// Starts keep this share of the range away from each bound.
const MARGIN: f64 = 0.1;
/// Differential evolution first runs for this many evaluations a variable. Each run doubles that.
const EVOLUTION_LENGTH: usize = 300;
/// Where the scales are open, "converged" takes this many rescaled descents in a row with no gain.
const FRUITLESS_RESCALES: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Restarts {
    allocator: Option<Allocator>,
    /// The restarts of each kind that are under way.
    running: [usize; RESTARTS.len()],
    wide_runs: i32,
    are_scales_open: bool,
    fruitless_rescales: usize,
}

impl Restarts {
    /// Whether enough has been tried for a lack of progress to mean convergence.
    pub fn is_settled(&self) -> bool {
        self.allocator.is_some()
            && (!self.are_scales_open || self.fruitless_rescales >= FRUITLESS_RESCALES)
    }

    pub fn charge(&mut self, restart: Restart, spent: usize) {
        self.allocator.iter_mut().for_each(|allocator| allocator.charge(restart as usize, spent));
    }

    pub fn end(&mut self, restart: Restart, has_gained: bool) {
        self.running[restart as usize] -= 1;
        self.fruitless_rescales += usize::from(restart == Rescale);
        if let Some(allocator) = self.allocator.as_mut().filter(|_| has_gained) {
            allocator.reward(restart as usize, CREDIT);
            self.fruitless_rescales = 0;
        }
    }

    pub fn start(
        &mut self,
        descents: &Descents,
        context: &mut PolicyContext,
    ) -> Option<(Restart, Solver)> {
        let (best, coordinates) = (context.best_position(), context.coordinates);
        let (rescale, descent, kick) = match context.has_details {
            true => (OUTPUT_RESCALE_SHARE, OUTPUT_DESCENT_SHARE, OUTPUT_KICK_SHARE),
            false => (RESCALE_SHARE, DESCENT_SHARE, KICK_SHARE),
        };
        let shares =
            [rescale / best.len() as f64, WIDE_SHARE, EVOLUTION_SHARE, NARROW_SHARE, descent, kick];
        let allocator = self.allocator.get_or_insert_with(|| {
            // Differential evolution gives little until its end, so it has to save up for a run.
            let mut allocator = Allocator::new(&shares, CREDIT_MEMORY);
            allocator.charge(Evolution as usize, EVOLUTION_LENGTH * best.len());
            for kind in [Wide, Narrow].into_iter().filter(|_| context.has_details) {
                allocator.charge(kind as usize, CMA_SAVINGS * best.len());
            }
            allocator
        });
        self.are_scales_open = scales::are_open(&best, coordinates);
        let arms = allocator
            .order()
            .into_iter()
            .filter(|&arm| RESTARTS[arm] != Rescale || self.are_scales_open);
        // Jobs that run side by side are of different kinds, as far as possible.
        let arm = arms.min_by_key(|&arm| self.running[arm])?;
        self.running[arm] += 1;
        let solver = match RESTARTS[arm] {
            Rescale => {
                let start = scales::rescaled(&best, coordinates, context.rng);
                let scales = scales::sizes(&start, coordinates);
                descents.start(start, Some(scales), context)
            }
            Descent => descents.start(coordinates.random(MARGIN, context.rng), None, context),
            Kick if context.has_details
                && coordinates.is_mixed()
                && context.rng.uniform() < HOLD_RATE =>
            {
                hold(best, descents, context)
            }
            Kick => {
                let (mut start, axis) = (best, context.rng.below(coordinates.dimension()));
                start[axis] = coordinates.random(0.0, context.rng)[axis];
                descents.start(start, None, context)
            }
            Evolution => {
                let length = allocator.spent(arm) as usize;
                Solver::Evolution(
                    DifferentialEvolution::new(length, None, coordinates, context.rng).into(),
                )
            }
            kind @ (Wide | Narrow) => self.cma(kind == Wide, best, context),
        };
        Some((RESTARTS[arm], solver))
    }

    fn cma(&mut self, is_wide: bool, best: Vec<f64>, context: &mut PolicyContext) -> Solver {
        let PolicyContext { coordinates, rng, batch_size, noise, .. } = context;
        let growths = self.wide_runs + i32::from(*noise > 0.0);
        let usual = EvolutionStrategy::usual_population(coordinates.dimension());
        let widest = ((FIRST_POPULATION * usual as f64 * GROWTH.powi(growths)) as usize)
            .min(MAX_ENTRIES / coordinates.dimension())
            .max(usual);
        let anywhere = coordinates.random(MARGIN, rng);
        let (mean, sigma, population) = if is_wide {
            self.wide_runs += 1;
            (if self.wide_runs == 1 { best } else { anywhere }, WIDE_STEP, widest as f64)
        } else {
            // As in BIPOP, it lies between the usual one and half of the widest.
            let population = usual as f64
                * (0.5 * widest as f64 / usual as f64).max(1.0).powf(rng.uniform().powi(2));
            let mean = if rng.below(2) == 0 { best } else { anywhere };
            (mean, MAX_NARROW_STEP * NARROW_STEP_RANGE.powf(rng.uniform()), population)
        };
        // A population of whole batches leaves no part of a batch to a less promising job.
        let population = (population as usize).next_multiple_of(*batch_size);
        let population = population.min((MAX_ENTRIES / coordinates.dimension()).max(usual));
        Solver::Cma(EvolutionStrategy::cma(mean, sigma, population, coordinates).into())
    }
}

/// A descent with one discrete variable held at another value. Under constraints such a change
/// seldom pays until the other variables have followed it.
fn hold(mut start: Vec<f64>, descents: &Descents, context: &mut PolicyContext) -> Solver {
    let (reals, rng) = (context.coordinates.count_up_to(Kind::Real), &mut *context.rng);
    let held = reals + rng.below(start.len() - reals);
    let axis = &context.coordinates.axes()[held];
    let jump = [-1.0, 1.0][rng.below(2)] / axis.unit;
    let values = match axis.kind() {
        Kind::Categorical => [0; 2].map(|_| axis.origin + rng.uniform()),
        _ => [start[held] + jump, start[held] - jump],
    };
    let now = axis.snap(start[held]);
    start[held] = values.map(|x| axis.snap(x)).into_iter().find(|&x| x != now).unwrap_or(now);
    let scales = (0..start.len()).map(|i| if i == held { 0.0 } else { HOLD_SCALE }).collect();
    descents.start(start, Some(scales), context)
}
