//! Niching: finds every global optimum on reals, by one CMA-ES run (a climb) on each hill.
//!
//! Each epoch samples the box more finely. A good sample that shares a hill with no better one
//! nearby seeds a climb (hill-valley clustering, after Maree and others). The climb's result enters
//! the elite archive, unless its hill already has a better elite. Further climbs start from the
//! elites, and each kind of start gets more evaluations as it finds optima. Under constraints, a
//! descent on their models finishes each climb.
//!
//! Here and in the submodules, distances are in normalized coordinates. Apart from limits on memory
//! and rounding, the constants come from tuning `find_optima` on the CEC 2013 niching suite.

mod elites;
mod seeding;
mod solvers;
mod starts;

use elites::EliteArchive;
use serde::{Deserialize, Serialize};
use solvers::{Deflation, HillValleyTest, Solution, nearest, solutions};

use super::es::EvolutionStrategy;
use super::local::sqp::{self, Sqp};
use super::scheduler::{BatchSolver, PolicyContext, RestartPolicy, Sample};
use crate::search::allocator::Allocator;
use crate::{Score, packed};

/// The archive has room for this many elites beyond the optima that were asked for.
const MAX_SUBOPTIMAL: usize = 2000;
/// The default tolerance, as a share of the value range, which is at most so many valley depths.
const TOLERANCE: f64 = 1e-6;
const MAX_VALLEY_DEPTHS: f64 = 100.0;
/// Relative rounding errors that are forgiven in an optimum's value, and in a hill-valley test.
const OPTIMUM_ROUNDING: f64 = 1e-13;
const VALLEY_ROUNDING: f64 = 1e-14;
/// A dip is a valley if it is deeper than this share of the value range, or than so many spreads.
const VALLEY_SHARE: f64 = 1e-9;
const VALLEY_SPREADS: f64 = 1e3;
/// A climb's result is tested against this many nearest elites. A test takes one point for each
/// sample spacing, plus 1 for a seed or `RESULT_POINTS` for a result, up to `MAX_POINTS`.
const NEIGHBOURS: usize = 2;
const RESULT_POINTS: usize = 4;
const MAX_POINTS: usize = 8;
/// Closer solutions count as one: between two climbs to one cusp, rounding would pass for a valley.
const MIN_DISTANCE: f64 = 1e-11;
/// A climb may be stopped as a duplicate once its radius is this share of the capped spacing.
const DUPLICATE_RADIUS: f64 = 0.03;
const MAX_SPACING: f64 = 0.3;
/// A climb has converged below this spread, as a share of the value range, and this radius.
const FINAL_SPREAD: f64 = 1e-10;
const FINAL_RADIUS: f64 = 1e-7;
/// A climb that stalls below this radius has met roughness, of this many times its spread.
const ROUGH_RADIUS: f64 = 1e-2;
const ROUGH_SPREADS: f64 = 4.0;
/// The first step size of a climb: from the user's point, after a hop (as a share of the distance
/// to the nearest elite), and its limits after deflation.
const USER_STEP: f64 = 0.01;
const HOP_STEP: f64 = 0.03;
const MIN_STEP: f64 = 1e-9;
const MAX_STEP: f64 = 0.1;
/// These are rules of thumb. A descent after a climb starts on this share of its usual scale.
/// Optima count as equal within this many times what the tolerance on equalities is worth.
const POLISH_SCALE: f64 = 0.01;
const LEEWAYS: f64 = 2.5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Niching {
    /// How far below the best value an optimum may lie.
    tolerance: Option<f64>,
    capacity: usize,
    #[serde(default = "allocator")]
    allocator: Allocator,
    #[serde(default)]
    state: State,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    epoch: u32,
    /// The shift of the low-discrepancy sequence, and how many of its points have been handed out.
    #[serde(with = "packed")]
    shift: Vec<f64>,
    drawn: usize,
    /// The evaluated samples from which the next epoch selects its seeds.
    samples: Vec<Solution>,
    /// This epoch's seeds, best first, and the index of the next one to screen.
    seeds: Vec<Solution>,
    next_seed: usize,
    /// The typical distance between neighbouring samples, and their median value.
    spacing: f64,
    median: Option<f64>,
    /// Evaluations and climbs on this epoch's seeds since one last led to a new optimum.
    fruitless_evaluations: usize,
    fruitless_climbs: usize,
    elites: EliteArchive,
    /// The lowest value at which a hill-valley test has met a valley.
    valley: Option<f64>,
    /// How much values differ for no reason, as with jitter, if a climb has stalled on that.
    roughness: f64,
    /// The same for the tolerance on equalities.
    leeway: f64,
    /// The lowest value among the optima that a checkpoint's record gave.
    recalled: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Start {
    /// From a good sample.
    Seed,
    /// From beside a suboptimal elite, since a rugged hill hides its top.
    Revisit,
    /// From one elite, shifted by the difference between two others.
    Hop,
    /// From afar, with the known optima repelling: their hills may cover nearly all of the box.
    Deflation,
}

const STARTS: [Start; 4] = [Start::Seed, Start::Revisit, Start::Hop, Start::Deflation];
/// Each kind of start's share of the evaluations. A new optimum raises the share of the kind that
/// found it by `CREDIT` times its first value, for good.
const SHARES: [f64; 4] = [1.0, 3.0, 2.0, 1.0];
const CREDIT: f64 = 0.25;

fn allocator() -> Allocator {
    Allocator::new(&SHARES, 1.0)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    stage: Stage,
    start: Start,
}

#[derive(Clone, Serialize, Deserialize)]
enum Stage {
    Sampling(Sample),
    /// Tests whether a seed is the best on its hill; if so, a climb starts with this step size.
    Screening(HillValleyTest, f64),
    Hopping(Sample),
    Deflating(Box<Deflation>),
    Climbing(Box<EvolutionStrategy>),
    /// Descends from a climb's result, whose values had this spread.
    Polishing(Box<Sqp>, Solution, f64),
    /// Tests whether a climb's result is on a new hill. It lists the elites tested so far.
    Comparing(HillValleyTest, Vec<Solution>),
}

impl Niching {
    /// The scale of values: from the best down to the median sample. In a box far wider than its
    /// hills that is too large, so the depth of the valleys caps it.
    fn value_range(&self, best: Score) -> f64 {
        let range = self.state.median.map_or(0.0, |median| best.value - median);
        let capped = |floor: f64| range.min(MAX_VALLEY_DEPTHS * (best.value - floor));
        let range = self.state.valley.map_or(range, capped);
        if range.is_finite() { range.max(0.0) } else { 0.0 }
    }

    /// The lowest score that counts as an optimum.
    fn threshold(&self, best: Score) -> Score {
        let tolerance = self
            .tolerance
            .unwrap_or((TOLERANCE * self.value_range(best)).max(self.state.roughness));
        let tolerance = tolerance + self.state.leeway;
        let value = best.value - tolerance - OPTIMUM_ROUNDING * best.value.abs().min(f64::MAX);
        // Recalled optima count until the samples have given a scale to judge them by.
        let recalled = self.state.recalled.filter(|_| self.state.median.is_none());
        Score { value: recalled.map_or(value, |recalled| recalled.min(value)), ..best }
    }

    /// `spread` is how much values vary around the solution, if a climb ended there.
    fn test(
        &self,
        solution: Solution,
        others: Vec<(f64, &Solution)>,
        spread: Option<f64>,
        best: Score,
    ) -> HillValleyTest {
        let least = if spread.is_some() { RESULT_POINTS } else { 1 };
        let local = VALLEY_SPREADS * spread.unwrap_or(f64::INFINITY);
        let slack = (VALLEY_SHARE * self.value_range(best)).min(local).max(self.state.roughness);
        let rounding = VALLEY_ROUNDING * best.value.abs().min(f64::MAX);
        HillValleyTest::new(solution, self.segments(others, least), slack + rounding)
    }

    fn comparing(&self, result: Solution, spread: f64, best: Score) -> Stage {
        Stage::Comparing(self.test(result, Vec::new(), Some(spread), best), Vec::new())
    }

    /// Gives each neighbour the number of test points that its distance calls for.
    fn segments(&self, others: Vec<(f64, &Solution)>, least: usize) -> Vec<(Solution, usize)> {
        let points = |distance: f64| match distance < MIN_DISTANCE {
            true => 0,
            false => ((distance / self.state.spacing) as usize + least).min(MAX_POINTS),
        };
        others.into_iter().map(|(distance, other)| (other.clone(), points(distance))).collect()
    }

    /// Whether a climb has converged, will fall short, or is about to find a known optimum again.
    fn is_over(&self, climb: &EvolutionStrategy, context: &PolicyContext) -> bool {
        let (best, radius) = (context.incumbent.score, radius(climb));
        let (threshold, spread) = (self.threshold(best), climb.spread);
        let is_duplicate = radius < DUPLICATE_RADIUS * self.state.spacing.min(MAX_SPACING) && {
            let near = nearest(&climb.best_position, self.state.elites.at_least(threshold), 1);
            near.iter().any(|(distance, elite)| *distance < radius && elite.score > climb.best)
        };
        // In a box far wider than its hills the value range is vast, so the radius must shrink too.
        let is_level = spread > 0.0 && spread < FINAL_SPREAD * self.value_range(best);
        let is_narrow = || radius < FINAL_RADIUS * context.coordinates.telling_share();
        is_duplicate || (is_level && is_narrow()) || climb.cannot_reach(threshold)
    }

    /// Archives a tested result, and rewards its kind of start if it is a new optimum.
    fn keep(&mut self, test: &HillValleyTest, start: Start, context: &mut PolicyContext) {
        let best = context.incumbent.score;
        self.state.valley = self.state.valley.into_iter().chain(test.floor).reduce(f64::min);
        let (is_optimum, state) = (test.solution.score >= self.threshold(best), &mut self.state);
        let capacity = self.capacity + MAX_SUBOPTIMAL;
        let is_new = state.elites.keep(test.solution.clone(), test.neighbour(), capacity);
        if is_new && is_optimum {
            context.has_progressed = true;
            (state.fruitless_evaluations, state.fruitless_climbs) = (0, 0);
            self.allocator.reward(start as usize, CREDIT * SHARES[start as usize]);
        }
    }
}

fn radius(climb: &EvolutionStrategy) -> f64 {
    climb.gaussian.scales().map(|scale| scale * scale).sum::<f64>().sqrt()
}

/// A CMA-ES run whose population is the usual one, doubled `doublings` times.
fn climb(from: Vec<f64>, step: f64, doublings: u32, context: &PolicyContext) -> EvolutionStrategy {
    let population = EvolutionStrategy::usual_population(from.len()) << doublings;
    EvolutionStrategy::cma(from, step, population, context.coordinates)
}

fn climbing(from: Vec<f64>, step: f64, doublings: u32, context: &PolicyContext) -> Stage {
    Stage::Climbing(climb(from, step, doublings, context).into())
}

impl RestartPolicy for Niching {
    type Job = Job;

    fn start(&mut self, context: &mut PolicyContext) -> Option<Job> {
        if context.incumbent.is_unexplored {
            let stage = climbing(context.incumbent.position.clone(), USER_STEP, 0, context);
            return Some(Job { stage, start: Start::Seed });
        }
        let (order, epoch) = (self.allocator.order().into_iter(), self.state.epoch);
        for start in
            order.map(|arm| STARTS[arm]).take_while(|&start| epoch > 1 && start != Start::Seed)
        {
            let stage = match start {
                Start::Hop => self.hop(context),
                Start::Deflation => self.deflation(context),
                _ => self.revisit(context).or_else(|| self.near_optimum(context)),
            };
            match stage {
                Some(stage) => return Some(Job { stage, start }),
                // A failed attempt is charged too, or its kind would always come first.
                None => self.allocator.charge(start as usize, seeding::SAMPLE_SIZE),
            }
        }
        Some(Job { stage: self.seed(context), start: Start::Seed })
    }

    fn solver(job: &mut Job) -> &mut dyn BatchSolver {
        match &mut job.stage {
            Stage::Sampling(sample) | Stage::Hopping(sample) => sample,
            Stage::Deflating(deflation) => deflation.as_mut(),
            Stage::Screening(test, _) | Stage::Comparing(test, _) => test,
            Stage::Climbing(climb) => climb.as_mut(),
            Stage::Polishing(descent, ..) => descent.as_mut(),
        }
    }

    fn review(&mut self, job: &mut Job, spent: usize, context: &mut PolicyContext) -> bool {
        let (best, dimension) = (context.incumbent.score, context.coordinates.dimension());
        self.allocator.charge(job.start as usize, spent);
        self.state.fruitless_evaluations += if job.start == Start::Seed { spent } else { 0 };
        job.stage = match &job.stage {
            Stage::Climbing(climb) if spent == 0 || self.is_over(climb, context) => {
                if climb.best.value.is_nan() {
                    return false;
                }
                let spread = ROUGH_SPREADS * climb.spread;
                if spent == 0
                    && radius(climb) < ROUGH_RADIUS
                    && best.value - climb.best.value < spread
                {
                    self.state.roughness = spread;
                }
                let result = Solution { position: climb.best_position.clone(), score: climb.best };
                if context.is_constrained() && dimension <= sqp::MAX_VARIABLES {
                    let descent =
                        Sqp::new(result.position.clone(), &vec![POLISH_SCALE; dimension], context);
                    Stage::Polishing(descent.into(), result, climb.spread)
                } else {
                    self.comparing(result, climb.spread, best)
                }
            }
            Stage::Polishing(descent, result, spread)
                if spent == 0 || descent.cannot_reach(self.threshold(best)) =>
            {
                let (score, leeway) = (descent.score(), LEEWAYS * descent.leeway());
                let raised = Score { value: score.value + leeway, ..score };
                if raised >= best && spent == 0 && leeway.is_finite() {
                    self.state.leeway = leeway;
                }
                let polished = Solution { position: descent.position().to_vec(), score };
                self.comparing(
                    if raised >= result.score { polished } else { result.clone() },
                    *spread,
                    best,
                )
            }
            Stage::Deflating(deflation) if spent == 0 || deflation.is_over() => {
                let (position, run) = (deflation.climb.best_position.clone(), &deflation.climb);
                let value = deflation.top + run.best.value / deflation.weight(&position);
                let others = nearest(&position, deflation.known.iter(), NEIGHBOURS);
                let step = run.gaussian.scales().fold(MIN_STEP, f64::max).min(MAX_STEP);
                let solution = Solution { position, score: Score { value, ..run.best } };
                Stage::Screening(self.test(solution, others, Some(run.spread), best), step)
            }
            _ if spent > 0 => return true,
            Stage::Hopping(sample) => {
                let Some(hop) = solutions(sample).max_by_key(|s| s.score) else {
                    return false;
                };
                let distance = nearest(&hop.position, self.state.elites.all(), 1)[0].0;
                let step = HOP_STEP * distance / (dimension as f64).sqrt();
                climbing(hop.position, step, 0, context)
            }
            Stage::Screening(test, step) if test.neighbour().is_none() => {
                self.state.fruitless_climbs += usize::from(job.start == Start::Seed);
                climbing(test.solution.position.clone(), *step, 0, context)
            }
            Stage::Sampling(sample) => {
                self.state.samples.extend(solutions(sample));
                return false;
            }
            Stage::Comparing(test, seen) => {
                // Other jobs may have added or replaced elites during the test.
                let elites = &self.state.elites;
                let mut others = nearest(&test.solution.position, elites.all(), NEIGHBOURS);
                others.retain(|(_, other)| seen.iter().all(|old| old.position != other.position));
                if others.is_empty() || elites.index_of(test.neighbour()).is_some() {
                    self.keep(test, job.start, context);
                    return false;
                }
                let seen = seen.iter().chain(others.iter().map(|other| other.1)).cloned().collect();
                Stage::Comparing(test.against(self.segments(others, RESULT_POINTS)), seen)
            }
            _ => return false,
        };
        true
    }

    fn recall(&mut self, position: Vec<f64>, score: Score) {
        self.state.recalled = Some(score.value.min(self.state.recalled.unwrap_or(f64::INFINITY)));
        self.state.elites.keep(Solution { position, score }, None, self.capacity + MAX_SUBOPTIMAL);
    }

    fn optima(&self, best: Score) -> Vec<(&[f64], Score)> {
        let optima = self.state.elites.at_least(self.threshold(best));
        let optima = optima.take_while(|elite| elite.score.is_valid()).take(self.capacity);
        optima.map(|elite| (&elite.position[..], elite.score)).collect()
    }
}
