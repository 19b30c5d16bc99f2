//! Every optimum on reals: a mixture with one Gaussian for each hill, each climbing on its own.
//!
//! Each epoch samples more of the box. A good point that shares a hill with no better one nearby
//! seeds a Gaussian (hill-valley clustering, after Maree and others), which CMA-ES takes to the
//! top. A summit that shares a hill with none found before is a new optimum. Other climbs start
//! from what the summits suggest, and each kind of start gets evaluations as it finds optima.

mod elites;
mod seeding;
mod solvers;
mod starts;

use elites::EliteArchive;
use serde::{Deserialize, Serialize};
use solvers::{Detour, HillTest, Sample, Spot, nearest};

use super::es::EvolutionStrategy;
use super::scheduler::{BatchSolver, PolicyContext, RestartPolicy};
use crate::search::allocator::Allocator;
use crate::{Score, packed};

/// Summits that fall short are remembered up to this number.
const MAX_LESSER: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Niching {
    /// How far below the best an optimum may lie; by default a millionth of the relief.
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
    /// Points that arrived for the next epoch, and the number that have been asked for it.
    samples: Vec<Spot>,
    sampling: usize,
    /// This epoch's selection, best first, and the next to be considered.
    seeds: Vec<Spot>,
    next_seed: usize,
    /// The typical distance between neighbouring samples, and their median value.
    spacing: f64,
    median: Option<f64>,
    /// Evaluations and climbs on this epoch's seeds since one last led to a new optimum.
    fruitless_evaluations: usize,
    fruitless_climbs: usize,
    summits: EliteArchive,
    /// The lowest value met between two summits.
    valley: Option<f64>,
    /// The lowest value among the optima that a checkpoint's record gave.
    recalled: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Start {
    Seed,
    /// From beside a summit that falls short, since a rugged hill hides its top.
    Revisit,
    /// From one summit, by the difference between two others.
    Hop,
    /// From afar, with the known optima repelling: their hills may cover nearly all of the box.
    Detour,
}

const STARTS: [Start; 4] = [Start::Seed, Start::Revisit, Start::Hop, Start::Detour];
/// Their shares of the evaluations, tuned on CEC 2013. Each new optimum adds this part of its own
/// share to the kind of start that found it, for good.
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
    /// Whether a seed is the best on its hill; if so, it is climbed with this step.
    Screening(HillTest, f64),
    Hopping(Sample),
    Detouring(Box<Detour>),
    Climbing(Box<EvolutionStrategy>),
    /// Whether a summit is new, and the others that it has been compared with.
    Comparing(HillTest, Vec<Spot>),
}

impl Niching {
    /// The scale of values: from the best down to the median of the box or, in a box far wider
    /// than its hills, to a hundred times the depth of the valleys between them.
    fn relief(&self, best: Score) -> f64 {
        let relief = self.state.median.map_or(0.0, |median| best.value - median);
        let relief =
            self.state.valley.map_or(relief, |floor| relief.min(100.0 * (best.value - floor)));
        if relief.is_finite() { relief.max(0.0) } else { 0.0 }
    }

    /// The lowest score that counts as an optimum.
    fn bar(&self, best: Score) -> Score {
        let tolerance = self.tolerance.unwrap_or(1e-6 * self.relief(best));
        let value = best.value - tolerance - 1e-13 * best.value.abs().min(f64::MAX);
        // Recalled optima count until the samples have given a scale to judge them by.
        let recalled = self.state.recalled.filter(|_| self.state.median.is_none());
        Score { value: recalled.map_or(value, |recalled| recalled.min(value)), ..best }
    }

    /// `spread` is how much values vary right around the spot, where that is known.
    fn test(
        &self,
        spot: Spot,
        others: Vec<(f64, &Spot)>,
        spread: Option<f64>,
        best: Score,
    ) -> HillTest {
        let least = if spread.is_some() { 4 } else { 1 };
        let slack = (1e-9 * self.relief(best)).min(1e3 * spread.unwrap_or(f64::INFINITY));
        HillTest::new(
            spot,
            self.ways(others, least),
            slack + 1e-14 * best.value.abs().min(f64::MAX),
        )
    }

    /// Each of some spots at a distance, with the number of points to try on the way there.
    fn ways(&self, others: Vec<(f64, &Spot)>, least: usize) -> Vec<(Spot, usize)> {
        // Between the ends of two climbs to one cusp, rounding would pass for a valley.
        let points = |distance: f64| match distance < 1e-11 {
            true => 0,
            false => ((distance / self.state.spacing) as usize + least).min(8),
        };
        others.into_iter().map(|(distance, other)| (other.clone(), points(distance))).collect()
    }

    /// Whether a climb has arrived, will fall short, or is about to find a known optimum again.
    fn is_over(&self, climb: &EvolutionStrategy, best: Score) -> bool {
        let (bar, run) = (self.bar(best), climb);
        let reach = run.gaussian.scales().map(|scale| scale * scale).sum::<f64>().sqrt();

        let is_known = reach < 0.03 * self.state.spacing.min(0.3) && {
            let near = nearest(&climb.best_position, self.state.summits.reaching(bar), 1);
            near.first().is_some_and(|(distance, spot)| *distance < reach && spot.score > run.best)
        };
        // In a box far wider than its hills the relief is vast, so the position must settle too.
        let has_arrived =
            run.spread > 0.0 && run.spread < 1e-10 * self.relief(best) && reach < 1e-7;
        is_known || has_arrived || climb.cannot_reach(bar)
    }

    fn keep(&mut self, test: &HillTest, start: Start, context: &mut PolicyContext) {
        let best = context.incumbent.score;
        self.state.valley = self.state.valley.into_iter().chain(test.floor).reduce(f64::min);
        let (is_optimum, state) = (test.spot.score >= self.bar(best), &mut self.state);
        let is_new =
            state.summits.keep(test.spot.clone(), test.neighbour(), self.capacity + MAX_LESSER);
        if is_new && is_optimum {
            context.has_progressed = true;
            (state.fruitless_evaluations, state.fruitless_climbs) = (0, 0);
            self.allocator.reward(start as usize, CREDIT * SHARES[start as usize]);
        }
    }
}

/// With the usual population, doubled so many times.
fn climb(from: Vec<f64>, step: f64, doublings: u32, context: &PolicyContext) -> EvolutionStrategy {
    let population = EvolutionStrategy::usual_population(from.len()) << doublings;
    EvolutionStrategy::cma(from, step, population, context.coordinates)
}

impl RestartPolicy for Niching {
    type Job = Job;

    fn start(&mut self, context: &mut PolicyContext) -> Option<Job> {
        if context.incumbent.is_unexplored {
            let climb = climb(context.incumbent.position.clone(), 0.01, 0, context);
            return Some(Job { stage: Stage::Climbing(climb.into()), start: Start::Seed });
        }
        let (order, epoch) = (self.allocator.order().into_iter(), self.state.epoch);
        for start in
            order.map(|arm| STARTS[arm]).take_while(|&start| epoch > 1 && start != Start::Seed)
        {
            let stage = match start {
                Start::Hop => self.hop(context),
                Start::Detour => self.detour(context),
                _ => self.revisit(context).or_else(|| self.look_around(context)),
            };
            match stage {
                Some(stage) => return Some(Job { stage, start }),
                // An attempt that came to nothing has its price, or it would be made every time.
                None => self.allocator.charge(start as usize, seeding::SAMPLE),
            }
        }
        Some(Job { stage: self.seed(context), start: Start::Seed })
    }

    fn solver(job: &mut Job) -> &mut dyn BatchSolver {
        match &mut job.stage {
            Stage::Sampling(sample) | Stage::Hopping(sample) => sample,
            Stage::Detouring(detour) => detour.as_mut(),
            Stage::Screening(test, _) | Stage::Comparing(test, _) => test,
            Stage::Climbing(climb) => climb.as_mut(),
        }
    }

    fn review(&mut self, job: &mut Job, spent: usize, context: &mut PolicyContext) -> bool {
        let (best, dimension) = (context.incumbent.score, context.coordinates.dimension());
        self.allocator.charge(job.start as usize, spent);
        self.state.fruitless_evaluations += if job.start == Start::Seed { spent } else { 0 };
        job.stage = match &job.stage {
            Stage::Climbing(climb) if spent == 0 || self.is_over(climb, best) => {
                let spot = Spot { position: climb.best_position.clone(), score: climb.best };
                if spot.score.value.is_nan() {
                    return false;
                }
                Stage::Comparing(self.test(spot, Vec::new(), Some(climb.spread), best), Vec::new())
            }
            Stage::Detouring(detour) if spent == 0 || detour.is_over() => {
                let (position, run) = (detour.climb.best_position.clone(), &detour.climb);
                let score = Score {
                    value: detour.top + run.best.value / detour.weight(&position),
                    ..run.best
                };
                let others = nearest(&position, detour.known.iter(), 2);
                let step = run.gaussian.scales().fold(1e-9, f64::max).min(0.1);
                Stage::Screening(
                    self.test(Spot { position, score }, others, Some(run.spread), best),
                    step,
                )
            }
            _ if spent > 0 => return true,
            Stage::Hopping(sample) => {
                let Some(spot) = sample.spots().max_by_key(|spot| spot.score) else { return false };
                let room = nearest(&spot.position, self.state.summits.all(), 1)[0].0;
                Stage::Climbing(
                    climb(spot.position, 0.03 * room / (dimension as f64).sqrt(), 0, context)
                        .into(),
                )
            }
            Stage::Screening(test, step) if test.neighbour().is_none() => {
                self.state.fruitless_climbs += usize::from(job.start == Start::Seed);
                Stage::Climbing(climb(test.spot.position.clone(), *step, 0, context).into())
            }
            Stage::Sampling(sample) => {
                self.state.samples.extend(sample.spots());
                return false;
            }
            Stage::Comparing(test, seen) => {
                // Other lanes may have brought summits, or replaced the twin, during the test.
                let summits = &self.state.summits;
                let mut others = nearest(&test.spot.position, summits.all(), 2);
                others.retain(|(_, other)| seen.iter().all(|old| old.position != other.position));
                if others.is_empty() || summits.index_of(test.neighbour()).is_some() {
                    self.keep(test, job.start, context);
                    return false;
                }
                let seen = seen.iter().chain(others.iter().map(|other| other.1)).cloned().collect();
                Stage::Comparing(test.against(self.ways(others, 4)), seen)
            }
            _ => return false,
        };
        true
    }

    fn recall(&mut self, position: Vec<f64>, score: Score) {
        self.state.recalled = Some(score.value.min(self.state.recalled.unwrap_or(f64::INFINITY)));
        self.state.summits.keep(Spot { position, score }, None, self.capacity + MAX_LESSER);
    }

    fn optima(&self, best: Score) -> Vec<(&[f64], Score)> {
        let optima = self
            .state
            .summits
            .reaching(self.bar(best))
            .take_while(|spot| spot.score.is_valid())
            .take(self.capacity);
        optima.map(|spot| (&spot.position[..], spot.score)).collect()
    }
}
