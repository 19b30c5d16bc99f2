//! The opening, which is all that a small budget sees.
//!
//! On reals, a descent goes first. If it ends early, Bayesian optimization looks for a better
//! basin. Then Brent-STEP searches each axis globally, if the variables are separable; a long
//! descent pauses for it. In a mixed space, Bayesian optimization goes first, as it changes every
//! kind of variable. While all values are equal, the points are random.
//!
//! Once a trial has come with constraints or residuals, descents model those and move the integers
//! too. Bayesian optimization is then left only the spaces with options.

use serde::{Deserialize, Serialize};

use super::descent::{Descents, MAX_FOR_SURROGATES, Solver};
use super::{has_gained, scales};
use crate::Score;
use crate::numeric::random::Draw;
use crate::search::bayesian::Bayesian;
use crate::search::local::brent_step::BrentStep;
use crate::search::local::trust_region::TrustRegion;
use crate::search::scheduler::{PolicyContext, Sample};
use crate::space::Kind;

/// These are rules of thumb. Bayesian optimization gets this many points in a mixed space, and this
/// many for each variable of a real one.
const MIXED_PROPOSALS: usize = 300;
const PROPOSALS_A_REAL: usize = 10;
/// With constraints or residuals, it gets this many. Descents wait for so many for each variable.
const OPTION_PROPOSALS: usize = 100;
const DESCENT_WAIT: usize = 5;
/// On reals, the Gaussian process keeps only the best of trials that lie this close together.
const SEPARATION: f64 = 0.03;
/// A descent from a later find starts on this share of the usual scale.
const LATER_SCALE: f64 = 0.3;
/// Brent-STEP waits for the descent's end, or for this many evaluations for each variable.
const AXES_WAIT: usize = 25;
/// Where the scales are open, this many random points come just before it.
const SCALE_POINTS: usize = 32;
/// With constraints or residuals, one descent then starts on this share of each variable's size. A
/// variable with a large offset, such as a date, may matter on no larger scale.
const CLOSE_SCALE: f64 = 1e-7;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Opening {
    stage: Stage,
    bayesian: Bayesian,
    /// The points that Bayesian optimization may still propose, and how far apart its trials are.
    proposals_left: usize,
    separation: f64,
    /// The descent, while the lead runs Brent-STEP.
    paused: Option<Box<TrustRegion>>,
    /// The best score at the end of the last descent, and whether one is under way.
    descended: Option<Score>,
    is_descending: bool,
    has_details: bool,
    has_looked_closely: bool,
    has_tried_scales: bool,
    has_searched_axes: bool,
    evaluations: usize,
    first_score: Score,
    has_varied: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Waiting,
    Running,
    Over,
}

impl Opening {
    pub fn is_flat(&self) -> bool {
        !self.has_varied
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    #[inline]
    pub fn observe(&mut self, position: impl FnOnce() -> Vec<f64>, score: Score) {
        if self.stage == Stage::Over {
            return;
        }
        self.first_score = if self.evaluations == 0 { score } else { self.first_score };
        self.has_varied |= score != self.first_score;
        self.evaluations += 1;
        if self.stage == Stage::Waiting || self.proposals_left > 0 {
            let position = position();
            if position.len() <= MAX_FOR_SURROGATES {
                self.bayesian.add(&position, score, self.separation);
            }
        }
    }

    pub fn withdraw(&mut self, sample: &Sample) {
        self.bayesian.withdraw(sample);
    }

    /// The lead's first solver, unless it has begun.
    pub fn begin(
        &mut self,
        descents: &mut Descents,
        context: &mut PolicyContext,
    ) -> Option<Solver> {
        if self.stage != Stage::Waiting {
            return None;
        }
        self.stage = Stage::Running;
        let (dimension, is_mixed) =
            (context.coordinates.dimension(), context.coordinates.is_mixed());
        (self.proposals_left, self.separation) = match is_mixed {
            _ if dimension > MAX_FOR_SURROGATES || context.has_gradient => (0, 0.0),
            true => (MIXED_PROPOSALS, 0.0),
            false => (PROPOSALS_A_REAL * dimension, SEPARATION),
        };
        self.has_searched_axes = is_mixed;
        self.notice_details(context);
        if !is_mixed || self.has_details && self.proposals_left == 0 {
            return Some(self.descend(descents, context));
        }
        let proposals = self.propose(context.width(), descents, context);
        proposals.or_else(|| Some(Solver::coordinate_search(context.best_position(), context)))
    }

    /// Changes the plan at the first constraints or residuals, and returns whether it did.
    fn notice_details(&mut self, context: &PolicyContext) -> bool {
        if self.has_details || !context.has_details {
            return false;
        }
        let coordinates = context.coordinates;
        let has_options = coordinates.count_up_to(Kind::Ordered) < coordinates.dimension();
        self.proposals_left = self.proposals_left.min(usize::from(has_options) * OPTION_PROPOSALS);
        (self.has_details, self.has_searched_axes) = (true, true);
        (self.paused, self.descended) = (None, None);
        true
    }

    pub fn propose(
        &mut self,
        count: usize,
        descents: &mut Descents,
        context: &mut PolicyContext,
    ) -> Option<Solver> {
        if self.proposals_left == 0 || descents.allowance <= 0.0 {
            self.proposals_left = 0;
            return None;
        }
        let sample = self.bayesian.propose(count, context.coordinates, context.rng);
        self.proposals_left = self.proposals_left.saturating_sub(sample.0.points.len());
        descents.allowance -= std::mem::take(&mut self.bayesian.cost);
        Some(Solver::Sample(sample))
    }

    fn descend(&mut self, descents: &Descents, context: &mut PolicyContext) -> Solver {
        let (start, is_first) = (context.best_position(), self.descended.is_none());
        let scales = (!is_first).then(|| scales::at(&start, LATER_SCALE, context.coordinates));
        let is_given = self.has_details && context.has_start;
        let scales =
            scales.or_else(|| is_given.then(|| scales::of_start(&start, context.coordinates)));
        self.is_descending = true;
        descents.start(start, scales, context)
    }

    /// Looks at the lead after a round, and may give it another solver. Returns whether it goes on.
    pub fn review(
        &mut self,
        solver: &mut Solver,
        goes_on: bool,
        descents: &mut Descents,
        context: &mut PolicyContext,
    ) -> bool {
        if self.notice_details(context) && self.proposals_left == 0 {
            *solver = self.descend(descents, context);
            return true;
        }
        match solver {
            Solver::TrustRegion(region) if goes_on => {
                if !region.follow(context.incumbent) {
                    self.descended = Some(region.score);
                } else if !self.has_searched_axes && self.has_waited(context) {
                    self.paused = Some(region.clone());
                } else {
                    return true;
                }
            }
            _ if goes_on => {
                self.is_descending |= matches!(solver, Solver::Lbfgs(_));
                return true;
            }
            _ if self.is_descending => self.descended = Some(context.incumbent.score),
            _ => {}
        }
        self.is_descending = false;
        let next = self.next(descents, context);
        if next.is_none() {
            *self = Self { stage: Stage::Over, has_varied: true, ..Self::default() };
        }
        next.map(|next| *solver = next).is_some()
    }

    fn has_waited(&self, context: &PolicyContext) -> bool {
        self.evaluations >= AXES_WAIT * context.coordinates.dimension() * context.width().isqrt()
    }

    /// The lead's next solver, or `None` at the end of the opening.
    fn next(&mut self, descents: &mut Descents, context: &mut PolicyContext) -> Option<Solver> {
        if self.is_flat() {
            return Some(random_points(context.width(), context));
        }
        if let Some(mut region) = self.paused.take_if(|_| self.has_searched_axes) {
            if region.follow(context.incumbent) {
                self.is_descending = true;
                return Some(Solver::TrustRegion(region));
            }
            self.descended = self.descended.max(Some(region.score));
        }
        let is_descent_due =
            self.paused.is_none() && self.descended.is_none_or(|end| has_gained(end, context));
        let is_early = self.evaluations < DESCENT_WAIT * context.coordinates.dimension();
        let wants_proposals = match context.coordinates.is_mixed() {
            true => !self.has_details || is_early || !is_descent_due,
            false => !is_descent_due && !self.has_waited(context),
        };
        if wants_proposals && let Some(proposals) = self.propose(context.width(), descents, context)
        {
            return Some(proposals);
        }
        if is_descent_due {
            return Some(self.descend(descents, context));
        }
        let is_open = scales::are_open(&context.incumbent.position, context.coordinates);
        if is_open && self.has_details && !std::mem::replace(&mut self.has_looked_closely, true) {
            let start = context.best_position();
            let scales = scales::sizes(&start, context.coordinates)
                .iter()
                .map(|it| it * CLOSE_SCALE)
                .collect();
            return Some(descents.start(start, Some(scales), context));
        }
        if is_open && !std::mem::replace(&mut self.has_tried_scales, true) {
            return Some(random_points(SCALE_POINTS.next_multiple_of(context.width()), context));
        }
        let is_due = !std::mem::replace(&mut self.has_searched_axes, true);
        is_due.then(|| {
            Solver::BrentStep(BrentStep::new(context.best_position(), context.noise).into())
        })
    }
}

/// Uniform points. Where the box says little of the scales, half are on other scales.
fn random_points(count: usize, context: &mut PolicyContext) -> Solver {
    let (best, mut positions) = (context.best_position(), Vec::new());
    let is_open = scales::are_open(&best, context.coordinates);
    for _ in 0..count {
        positions.extend(match is_open && context.rng.below(2) == 0 {
            true => scales::rescaled(&best, context.coordinates, context.rng),
            false => context.coordinates.random(0.0, context.rng),
        });
    }
    Solver::Sample(Sample::new(positions, best.len()))
}
