//! The default search for reals: three searches that fail on different problems.
//!
//! L-BFGS goes first, as nothing is faster where the objective is smooth. If the objective is a sum
//! over its variables, Brent-STEP then searches each axis globally. From there on, restarts share
//! the evaluations: CMA-ES with a growing population for global structure, CMA-ES with a small
//! step for local structure (Hansen's BIPOP), descents for many smooth basins, and descents from
//! the best point with one variable drawn afresh, for variables that are only loosely coupled.
//!
//! The constants were tuned on BBOB, on other instances than those of `benches/test_reals.py`.

use serde::{Deserialize, Serialize};

use crate::Score;
use crate::numeric::random::Draw;
use crate::search::allocator::Allocator;
use crate::search::es::EvolutionStrategy;
use crate::search::local::brent_step::BrentStep;
use crate::search::local::coordinate_search::CoordinateSearch;
use crate::search::local::lbfgs::Lbfgs;
use crate::search::scheduler::{BatchSolver, PolicyContext, RestartPolicy};
use crate::space::{Kind, NormalizedCoordinates};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Restart {
    /// CMA-ES with a growing population.
    Wide,
    /// CMA-ES with a small step.
    Narrow,
    /// L-BFGS from a random point.
    Descent,
    /// L-BFGS from the best point, with one variable drawn afresh.
    Kick,
}

const RESTARTS: [Restart; 4] = [Restart::Wide, Restart::Narrow, Restart::Descent, Restart::Kick];
/// Each kind's share of the evaluations.
const SHARES: [f64; 4] = [0.7, 0.12, 0.12, 0.06];
/// A restart that improves the best by this share of it halves all credit, and earns this much.
const REAL_GAIN: f64 = 1e-6;
const CREDIT_MEMORY: f64 = 0.5;
const CREDIT: f64 = 0.25;
/// The first wide run has this many times the usual population, and each later one this many times
/// the last one's, until a generation would take this many numbers.
const FIRST_POPULATION: f64 = 2.5;
const GROWTH: f64 = 2.3;
const MAX_ENTRIES: usize = 1 << 19;
/// First steps, as shares of the range. A narrow run's is log-uniform over two decades.
const WIDE_STEP: f64 = 0.12;
const MAX_NARROW_STEP: f64 = 0.2;
const NARROW_STEP_RANGE: f64 = 0.01;
/// Starts keep these shares of the range away from each bound. The first lies near the centre but
/// not on it, as the centre is often a saddle or a singular point.
const RESTART_MARGIN: f64 = 0.1;
const FIRST_MARGIN: f64 = 0.45;

#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Portfolio {
    jobs_started: usize,
    allocator: Allocator,
    /// The restarts of each kind that are under way.
    running: [usize; 4],
    wide_runs: i32,
}

impl Default for Portfolio {
    fn default() -> Self {
        let allocator = Allocator::new(&SHARES, CREDIT_MEMORY);
        Self { jobs_started: 0, allocator, running: [0; 4], wide_runs: 0 }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// `None` for the opening jobs, which are charged to no share.
    restart: Option<Restart>,
    solver: Solver,
    /// The best score when it began.
    to_beat: Score,
}

#[derive(Clone, Serialize, Deserialize)]
enum Solver {
    Lbfgs(Box<Lbfgs>),
    BrentStep(Box<BrentStep>),
    Cma(Box<EvolutionStrategy>),
    CoordinateSearch(Box<CoordinateSearch>),
}

fn is_mixed(coordinates: &NormalizedCoordinates) -> bool {
    coordinates.count_up_to(Kind::Real) < coordinates.dimension()
}

fn descent(start: Vec<f64>, context: &PolicyContext) -> Solver {
    Solver::Lbfgs(Lbfgs::new(start, context.batch_size).into())
}

fn coordinate_search(start: Vec<f64>, context: &mut PolicyContext) -> Solver {
    Solver::CoordinateSearch(CoordinateSearch::new(start, context.coordinates, context.rng).into())
}

impl Portfolio {
    fn end(&mut self, job: &Job, best: Score) {
        let has_gained = best.value - job.to_beat.value > REAL_GAIN * job.to_beat.value.abs();
        let arm = job.restart.map(|restart| restart as usize);
        arm.inspect(|&arm| self.running[arm] -= 1);
        if has_gained {
            // An opening job earns nothing, but its gain still makes older credit count for less.
            self.allocator.reward(arm.unwrap_or(0), arm.map_or(0.0, |_| CREDIT));
        }
    }

    fn restart(&mut self, restart: Restart, best: Vec<f64>, context: &mut PolicyContext) -> Solver {
        let PolicyContext { coordinates, rng, batch_size, .. } = context;
        let usual = EvolutionStrategy::usual_population(coordinates.dimension());
        let widest = ((FIRST_POPULATION * usual as f64 * GROWTH.powi(self.wide_runs)) as usize)
            .min(MAX_ENTRIES / coordinates.dimension())
            .max(usual);
        let anywhere = coordinates.random(RESTART_MARGIN, rng);
        let (mean, sigma, population) = match restart {
            Restart::Wide => {
                self.wide_runs += 1;
                (if self.wide_runs == 1 { best } else { anywhere }, WIDE_STEP, widest as f64)
            }
            Restart::Narrow => {
                // As in BIPOP, it lies between the usual one and half of the widest.
                let population = usual as f64
                    * (0.5 * widest as f64 / usual as f64).max(1.0).powf(rng.uniform().powi(2));
                let mean = if rng.below(2) == 0 { best } else { anywhere };
                (mean, MAX_NARROW_STEP * NARROW_STEP_RANGE.powf(rng.uniform()), population)
            }
            Restart::Kick => {
                let (mut start, axis) = (best, rng.below(coordinates.dimension()));
                start[axis] = coordinates.random(0.0, rng)[axis];
                return descent(start, context);
            }
            Restart::Descent => return descent(anywhere, context),
        };
        // A population of whole batches leaves no part of a batch to a less promising job.
        let population =
            (population as usize).next_multiple_of(*batch_size).min(widest.max(4 * usual));
        Solver::Cma(EvolutionStrategy::cma(mean, sigma, population, coordinates).into())
    }
}

impl RestartPolicy for Portfolio {
    type Job = Job;

    fn start(&mut self, context: &mut PolicyContext) -> Option<Job> {
        let best = Some(context.incumbent.position.clone()).filter(|best| !best.is_empty());
        let best = best.unwrap_or_else(|| context.coordinates.random(FIRST_MARGIN, context.rng));
        let is_unexplored = context.incumbent.is_unexplored;
        let (restart, solver) = if self.jobs_started == 0 || is_unexplored {
            (None, descent(best, context))
        } else if self.jobs_started == 1 && !is_mixed(context.coordinates) {
            (None, Solver::BrentStep(BrentStep::new(best).into()))
        } else {
            // Jobs that run side by side are of different kinds, as far as possible.
            let arm = self.allocator.order().into_iter().min_by_key(|&arm| self.running[arm])?;
            self.running[arm] += 1;
            (Some(RESTARTS[arm]), self.restart(RESTARTS[arm], best, context))
        };
        self.jobs_started += usize::from(self.jobs_started == 0 || !is_unexplored);
        Some(Job { restart, solver, to_beat: context.incumbent.score })
    }

    fn solver(job: &mut Job) -> &mut dyn BatchSolver {
        match &mut job.solver {
            Solver::Lbfgs(solver) => solver.as_mut(),
            Solver::BrentStep(solver) => solver.as_mut(),
            Solver::Cma(solver) => solver.as_mut(),
            Solver::CoordinateSearch(solver) => solver.as_mut(),
        }
    }

    fn review(&mut self, job: &mut Job, spent: usize, context: &mut PolicyContext) -> bool {
        let (best, is_opening, is_done) =
            (context.incumbent.score, job.restart.is_none(), spent == 0);
        let is_mixed = is_mixed(context.coordinates);
        let trails = match &job.solver {
            Solver::Lbfgs(solver) => solver.cannot_reach(best) && (is_mixed || !is_opening),
            Solver::Cma(solver) => solver.cannot_reach(best),
            Solver::BrentStep(_) | Solver::CoordinateSearch(_) => false,
        };
        job.restart.inspect(|&restart| self.allocator.charge(restart as usize, spent));
        if !(is_done || trails) {
            return true;
        }
        let incumbent = context.incumbent.position.clone();
        // In a mixed space, a descent takes turns between the reals and the whole numbers.
        job.solver = match &job.solver {
            Solver::BrentStep(solver) if solver.is_additive => descent(incumbent, context),
            Solver::Lbfgs(_) if is_mixed && is_opening => coordinate_search(incumbent, context),
            Solver::Lbfgs(solver) if is_mixed => {
                coordinate_search(solver.position.clone(), context)
            }
            Solver::Cma(solver) if is_mixed => {
                coordinate_search(solver.best_position.clone(), context)
            }
            Solver::CoordinateSearch(solver) if solver.has_improved => {
                descent(solver.position.clone(), context)
            }
            _ => {
                self.end(job, best);
                return false;
            }
        };
        true
    }
}
