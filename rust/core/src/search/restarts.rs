//! The named methods that are one solver under the restart scheduler, started again when it ends.

use serde::{Deserialize, Serialize};

use super::bayesian::Bayesian;
use super::differential::DifferentialEvolution;
use super::local::trust_region::TrustRegion;
use super::scheduler::{BatchSolver, Incumbent, PolicyContext, RestartPolicy, Sample};
use crate::Score;

/// A restart keeps this share of the range away from each bound, by a rule of thumb.
const MARGIN: f64 = 0.1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrustRegions {
    has_started: bool,
}

impl RestartPolicy for TrustRegions {
    type Job = TrustRegion;

    fn start(&mut self, context: &mut PolicyContext) -> Option<TrustRegion> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let start = match is_first || context.incumbent.is_unexplored {
            true => context.best_position(),
            false => context.coordinates.random(MARGIN, context.rng),
        };
        let scales = vec![1.0; start.len()];
        Some(TrustRegion::new(start, &scales, context))
    }

    fn solver(job: &mut TrustRegion) -> &mut dyn BatchSolver {
        job
    }

    fn review(&mut self, job: &mut TrustRegion, spent: usize, context: &mut PolicyContext) -> bool {
        job.update(context);
        spent > 0 && !job.cannot_reach(context.incumbent.score)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Evolutions {
    /// The planned evaluations of the next run. Each run is twice as long as the last.
    length: usize,
    #[serde(default)]
    has_started: bool,
}

impl RestartPolicy for Evolutions {
    type Job = DifferentialEvolution;

    fn start(&mut self, context: &mut PolicyContext) -> Option<DifferentialEvolution> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let Incumbent { position, is_unexplored, .. } = &context.incumbent;
        let start =
            Some(&position[..]).filter(|start| !start.is_empty() && (is_first || *is_unexplored));
        Some(DifferentialEvolution::new(self.length, start, context.coordinates, context.rng))
    }

    fn solver(job: &mut DifferentialEvolution) -> &mut dyn BatchSolver {
        job
    }

    fn review(
        &mut self,
        job: &mut DifferentialEvolution,
        spent: usize,
        _: &mut PolicyContext,
    ) -> bool {
        if spent == 0 {
            self.length = self.length.max(2 * job.spent);
        }
        spent > 0
    }
}

impl RestartPolicy for Bayesian {
    type Job = Sample;

    fn start(&mut self, context: &mut PolicyContext) -> Option<Sample> {
        Some(self.propose(context.room, context.coordinates, context.rng))
    }

    fn solver(job: &mut Sample) -> &mut dyn BatchSolver {
        job
    }

    fn review(&mut self, job: &mut Sample, _: usize, _: &mut PolicyContext) -> bool {
        self.withdraw(job);
        false
    }

    fn observe(&mut self, position: impl FnOnce() -> Vec<f64>, score: Score) {
        self.add(&position(), score, 0.0);
    }
}
