//! The default search for reals: three searches that fail on different problems.
//!
//! Newton descent goes first, as nothing is faster where the objective is smooth. If the objective
//! is a sum over its variables, each axis is then searched globally. From there on, restarts share
//! the evaluations: CMA-ES with a growing population for global structure, CMA-ES with a small
//! step for local structure (Hansen's BIPOP), descents for many smooth basins, and descents from
//! the best point with one variable drawn afresh, for variables that are only loosely coupled.

use serde::{Deserialize, Serialize};

use crate::Score;
use crate::numeric::random::Draw;
use crate::search::es::CmaRounds;
use crate::search::local::brent_step::BrentStep;
use crate::search::local::coordinate_search::CoordinateSearch;
use crate::search::local::lbfgs::Lbfgs;
use crate::search::scheduler::{BatchSolver, PolicyContext, RestartPolicy};
use crate::space::{self, NormalizedCoordinates};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    Wide,
    Narrow,
    Descent,
    /// A descent from the best point, with one variable drawn afresh.
    Kick,
    /// Runs once, and is charged to no share.
    Opening,
}

const SHARES: [(Kind, f64); 4] =
    [(Kind::Wide, 0.7), (Kind::Narrow, 0.12), (Kind::Descent, 0.12), (Kind::Kick, 0.06)];
/// Each wide run has this many times the last one's population,
const GROWTH: f64 = 2.3;
/// until it would take this many numbers.
const MAX_ENTRIES: usize = 1 << 19;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Portfolio {
    jobs: usize,
    /// Evaluations by kind, and the jobs of each that are under way.
    spent: [f64; 5],
    running: [usize; 5],
    /// Each kind's part in the latest real improvements, which adds to its share.
    luck: [f64; 5],
    wide_runs: i32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    kind: Kind,
    search: Search,
    /// The record when it began.
    to_beat: Score,
}

#[derive(Clone, Serialize, Deserialize)]
enum Search {
    Newton(Box<Lbfgs>),
    Coordinates(Box<BrentStep>),
    Cma(Box<CmaRounds>),
    Sweep(Box<CoordinateSearch>),
}

fn is_mixed(frame: &NormalizedCoordinates) -> bool {
    frame.count_up_to(space::Kind::Real) < frame.dimension()
}

impl Portfolio {
    fn restart(&mut self, kind: Kind, best: Vec<f64>, scene: &mut PolicyContext) -> Search {
        let PolicyContext { frame, rng, batch_size, .. } = scene;
        let usual = CmaRounds::usual_population(frame.dimension());
        let widest = ((2.5 * usual as f64 * GROWTH.powi(self.wide_runs)) as usize)
            .min(MAX_ENTRIES / frame.dimension())
            .max(usual);
        let anywhere = frame.random(0.1, rng);
        let (mean, sigma, population) = match kind {
            Kind::Wide => {
                self.wide_runs += 1;
                (if self.wide_runs == 1 { best } else { anywhere }, 0.12, widest as f64)
            }
            Kind::Narrow => {
                let population = usual as f64
                    * (0.5 * widest as f64 / usual as f64).max(1.0).powf(rng.uniform().powi(2));
                let mean = if rng.below(2) == 0 { best } else { anywhere };
                (mean, 0.2 * 0.01_f64.powf(rng.uniform()), population)
            }
            Kind::Kick => {
                let (mut start, axis) = (best, rng.below(frame.dimension()));
                start[axis] = frame.random(0.0, rng)[axis];
                return Search::Newton(Lbfgs::new(start, *batch_size).into());
            }
            _ => return Search::Newton(Lbfgs::new(anywhere, *batch_size).into()),
        };
        // A population of whole batches leaves none of a batch to a less promising search.
        let population =
            (population as usize).next_multiple_of(*batch_size).min(widest.max(4 * usual));
        Search::Cma(CmaRounds::new(mean, sigma, population, frame).into())
    }
}

impl RestartPolicy for Portfolio {
    type Job = Job;

    fn start(&mut self, scene: &mut PolicyContext) -> Option<Job> {
        let best = Some(scene.record.position.clone()).filter(|best| !best.is_empty());
        let best = best.unwrap_or_else(|| {
            // Near the centre, which is often a saddle or a singular point, but not on it.
            scene.frame.random(0.45, scene.rng)
        });
        let (kind, search) = if self.jobs == 0 || scene.record.is_lead {
            (Kind::Opening, Search::Newton(Lbfgs::new(best, scene.batch_size).into()))
        } else if self.jobs == 1 && !is_mixed(scene.frame) {
            (Kind::Opening, Search::Coordinates(BrentStep::new(best).into()))
        } else {
            let lag = |&(kind, share): &(Kind, f64)| {
                (
                    self.running[kind as usize],
                    self.spent[kind as usize] / (share + self.luck[kind as usize]),
                )
            };
            let behind = SHARES
                .iter()
                .min_by(|a, b| lag(a).partial_cmp(&lag(b)).unwrap_or(std::cmp::Ordering::Equal));
            let kind = behind.map_or(Kind::Wide, |&(kind, _)| kind);
            (kind, self.restart(kind, best, scene))
        };
        self.jobs += usize::from(self.jobs == 0 || !scene.record.is_lead);
        self.running[kind as usize] += 1;
        Some(Job { kind, search, to_beat: scene.record.score })
    }

    fn rounds(job: &mut Job) -> &mut dyn BatchSolver {
        match &mut job.search {
            Search::Newton(search) => search.as_mut(),
            Search::Coordinates(search) => search.as_mut(),
            Search::Cma(search) => search.as_mut(),
            Search::Sweep(search) => search.as_mut(),
        }
    }

    fn review(&mut self, job: &mut Job, spent: usize, scene: &mut PolicyContext) -> bool {
        self.spent[job.kind as usize] += spent as f64;
        let goes_on = match &job.search {
            Search::Coordinates(search) if spent == 0 && search.is_additive => {
                job.search = Search::Newton(
                    Lbfgs::new(scene.record.position.clone(), scene.batch_size).into(),
                );
                true
            }
            // Among whole numbers, descent takes turns between them and the reals.
            Search::Newton(search)
                if is_mixed(scene.frame) && (spent == 0 || search.trails(scene.record.score)) =>
            {
                let is_opening = job.kind == Kind::Opening;
                let start = if is_opening { &scene.record.position } else { &search.position };
                job.search = Search::Sweep(
                    CoordinateSearch::new(start.clone(), scene.frame, scene.rng).into(),
                );
                true
            }
            Search::Sweep(search) if spent == 0 && search.has_improved => {
                job.search =
                    Search::Newton(Lbfgs::new(search.position.clone(), scene.batch_size).into());
                true
            }
            Search::Cma(search)
                if is_mixed(scene.frame) && (spent == 0 || search.trails(scene.record.score)) =>
            {
                job.search = Search::Sweep(
                    CoordinateSearch::new(search.best.clone(), scene.frame, scene.rng).into(),
                );
                true
            }
            _ if spent == 0 => false,
            Search::Newton(search) => {
                job.kind == Kind::Opening || !search.trails(scene.record.score)
            }
            Search::Cma(search) => !search.trails(scene.record.score),
            Search::Coordinates(_) | Search::Sweep(_) => true,
        };
        if !goes_on {
            self.running[job.kind as usize] -= 1;
            let (before, now) = (job.to_beat.value, scene.record.score.value);
            if now - before > 1e-6 * before.abs() {
                self.luck = self.luck.map(|luck| luck / 2.0);
                self.luck[job.kind as usize] += 0.25;
            }
        }
        goes_on
    }

    fn patience(&self, dimension: u64) -> u64 {
        1000 + 20 * dimension * dimension.min(50)
    }
}
