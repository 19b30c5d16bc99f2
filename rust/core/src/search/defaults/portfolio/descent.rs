//! Descents, which take a point to the bottom of its basin by the best solver that can be afforded,
//! and the rules for when any solver is given up.

use serde::{Deserialize, Serialize};

use super::{has_gained, scales};
use crate::Score;
use crate::search::differential::DifferentialEvolution;
use crate::search::es::EvolutionStrategy;
use crate::search::local::brent_step::BrentStep;
use crate::search::local::coordinate_search::CoordinateSearch;
use crate::search::local::lbfgs::Lbfgs;
use crate::search::local::sqp::{self, Sqp};
use crate::search::local::subspace::SubspaceDescent;
use crate::search::local::trust_region::TrustRegion;
use crate::search::scheduler::{BatchSolver, PolicyContext, Sample};
use crate::space::Kind;

/// With more variables than this, a surrogate takes too long to fit and too many trials to learn.
pub const MAX_FOR_SURROGATES: usize = 40;
/// These are rules of thumb. Constraints and residuals say so much more that their models are worth
/// this many times the time.
const OUTPUT_WORTH: f64 = 15.0;
/// The first step of a CMA-ES run that stands in for a descent, as a share of the range.
const LOCAL_STEP: f64 = 0.03;

#[derive(Clone, Serialize, Deserialize)]
pub enum Solver {
    Sample(Sample),
    TrustRegion(Box<TrustRegion>),
    Sqp(Box<Sqp>),
    Lbfgs(Box<Lbfgs>),
    Subspace(Box<SubspaceDescent>),
    BrentStep(Box<BrentStep>),
    CoordinateSearch(Box<CoordinateSearch>),
    Cma(Box<EvolutionStrategy>),
    Evolution(Box<DifferentialEvolution>),
}

impl Solver {
    pub fn as_dyn(&mut self) -> &mut dyn BatchSolver {
        match self {
            Self::Sample(solver) => solver,
            Self::TrustRegion(solver) => solver.as_mut(),
            Self::Sqp(solver) => solver.as_mut(),
            Self::Lbfgs(solver) => solver.as_mut(),
            Self::Subspace(solver) => solver.as_mut(),
            Self::BrentStep(solver) => solver.as_mut(),
            Self::CoordinateSearch(solver) => solver.as_mut(),
            Self::Cma(solver) => solver.as_mut(),
            Self::Evolution(solver) => solver.as_mut(),
        }
    }

    pub fn coordinate_search(start: Vec<f64>, context: &mut PolicyContext) -> Self {
        Self::CoordinateSearch(
            CoordinateSearch::new(start, context.coordinates, context.rng).into(),
        )
    }

    fn local_cma(start: Vec<f64>, score: Score, context: &PolicyContext) -> Self {
        let population = EvolutionStrategy::usual_population(start.len());
        let population = population.next_multiple_of(context.batch_size);
        let mut run = EvolutionStrategy::cma(start, LOCAL_STEP, population, context.coordinates);
        run.best = score;
        Self::Cma(run.into())
    }

    fn lbfgs(start: Vec<f64>, scales: Vec<f64>, context: &PolicyContext) -> Self {
        Self::Lbfgs(Lbfgs::new(start, scales, context.batch_size, context.has_gradient).into())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Descents {
    /// The seconds left for fitting surrogates. They are estimated from sizes, and never measured,
    /// so that a seed gives one result.
    pub allowance: f64,
}

impl Descents {
    /// `scales` are the sizes of the variables, if they are not those of the starting box.
    pub fn start(
        &self,
        start: Vec<f64>,
        scales: Option<Vec<f64>>,
        context: &mut PolicyContext,
    ) -> Solver {
        let reals = context.coordinates.count_up_to(Kind::Real);
        let is_plain = scales.is_none();
        let scales = scales.unwrap_or_else(|| vec![1.0; start.len()]);
        let ordered = context.coordinates.count_up_to(Kind::Ordered);
        match reals {
            _ if context.has_details
                && (1..=sqp::MAX_VARIABLES).contains(&ordered)
                && self.allowance > 0.0 =>
            {
                Solver::Sqp(Sqp::new(start, &scales, context).into())
            }
            0 => Solver::coordinate_search(start, context),
            _ if context.is_constrained() => Solver::local_cma(start, Score::default(), context),
            _ if context.has_gradient => Solver::lbfgs(start, scales, context),
            ..=MAX_FOR_SURROGATES if self.allowance > 0.0 => {
                Solver::TrustRegion(TrustRegion::new(start, &scales, context).into())
            }
            _ if reals > MAX_FOR_SURROGATES && is_plain => {
                Solver::Subspace(SubspaceDescent::new(start, context.batch_size).into())
            }
            _ => Solver::lbfgs(start, scales, context),
        }
    }

    /// Looks at a solver after a round, and puts any that follows it in its place. Returns whether
    /// the job goes on. A patient job is not given up for trailing the incumbent, and
    /// `to_beat` was the best score when it began.
    pub fn review(
        &mut self,
        solver: &mut Solver,
        spent: usize,
        (is_patient, to_beat): (bool, Score),
        context: &mut PolicyContext,
    ) -> bool {
        let best = context.incumbent.score;
        let trails = match solver {
            Solver::TrustRegion(own) => {
                self.allowance -= std::mem::take(&mut own.cost);
                own.update(context);
                let is_stuck = is_patient && context.noise == 0.0 && own.has_stalled();
                if (self.allowance <= 0.0 || own.is_crawling()) && spent > 0 || is_stuck {
                    let scales = scales::at(&own.centre, 1.0, context.coordinates);
                    *solver = Solver::lbfgs(own.centre.clone(), scales, context);
                    return true;
                }
                own.cannot_reach(best)
            }
            Solver::Sqp(own) => {
                self.allowance -= std::mem::take(&mut own.cost) / OUTPUT_WORTH;
                own.is_noisy = context.noise > 0.0;
                own.cannot_reach(best)
                    || own.is_near(context.incumbent) && !has_gained(to_beat, context)
            }
            Solver::Subspace(own) => {
                own.noise = context.noise;
                false
            }
            Solver::Sample(_) => return false,
            Solver::Lbfgs(own) => own.cannot_reach(best),
            Solver::Cma(own) => own.cannot_reach(best),
            Solver::Evolution(own) => own.cannot_reach(best),
            Solver::BrentStep(_) | Solver::CoordinateSearch(_) => false,
        };
        if spent > 0 && (is_patient && best.is_valid() || !trails) {
            return true;
        }
        if let Solver::Sqp(own) = solver
            && (own.is_blocked() || own.has_stalled() && is_patient)
        {
            *solver = Solver::local_cma(own.position().to_vec(), own.score(), context);
            return true;
        }
        self.successor(solver, context).map(|next| *solver = next).is_some()
    }

    /// L-BFGS finishes what a coarser search began. In a mixed space, a descent takes turns between
    /// the reals and the whole numbers.
    fn successor(&self, ended: &Solver, context: &mut PolicyContext) -> Option<Solver> {
        let unit = vec![1.0; context.coordinates.dimension()];
        let end = match ended {
            Solver::Subspace(own) => {
                return Some(Solver::lbfgs(own.position.clone(), unit, context));
            }
            Solver::BrentStep(own) if own.is_additive => {
                return Some(Solver::lbfgs(context.best_position(), unit, context));
            }
            Solver::CoordinateSearch(own) if own.has_improved => {
                return Some(self.start(own.position.clone(), None, context));
            }
            Solver::TrustRegion(own) => &own.centre,
            Solver::Sqp(own) => own.position(),
            Solver::Lbfgs(own) => &own.position,
            Solver::Cma(own) => &own.best_position,
            Solver::Evolution(own) => own.members.points.row(0),
            Solver::Sample(_) | Solver::BrentStep(_) | Solver::CoordinateSearch(_) => return None,
        };
        context.coordinates.is_mixed().then(|| Solver::coordinate_search(end.to_vec(), context))
    }
}
