//! The default search for reals and mixed spaces: an opening for small budgets, and then restarts.
//!
//! The opening fits surrogates to the trials, and makes the most of each evaluation. The restarts
//! share the rest of the budget among searches that fail on different problems. Fits take far
//! longer than cheap evaluations do, so a run has an allowance for them; `descent.rs` keeps the
//! account.

mod descent;
mod opening;
mod restarts;
mod scales;

use descent::{Descents, Solver};
use opening::Opening;
use restarts::{Restart, Restarts};
use serde::{Deserialize, Serialize};

use crate::Score;
use crate::search::scheduler::{BatchSolver, PolicyContext, RestartPolicy};

/// A gain counts if it exceeds this share of the value, and so many times the noise.
const REAL_GAIN: f64 = 1e-6;
const REAL_GAIN_IN_NOISE: f64 = 3.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct Portfolio {
    descents: Descents,
    #[serde(default)]
    opening: Opening,
    #[serde(default)]
    restarts: Restarts,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    role: Role,
    solver: Solver,
    /// The best score when it began.
    to_beat: Score,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Role {
    /// The job that goes through the whole opening, one solver after another.
    Lead,
    /// Proposals for the room in a batch that the lead leaves, or a descent from the user's point.
    Side,
    Restart(Restart),
}

fn has_gained(before: Score, context: &PolicyContext) -> bool {
    let (now, margin) = (context.incumbent.score, REAL_GAIN_IN_NOISE * context.noise);
    let slight = now.violation == before.violation
        && now.value - before.value <= margin.max(REAL_GAIN * before.value.abs());
    now > before && !slight
}

impl RestartPolicy for Portfolio {
    type Job = Job;

    fn start(&mut self, context: &mut PolicyContext) -> Option<Job> {
        let Self { descents, opening, restarts } = self;
        let (role, solver) = if let Some(solver) = opening.begin(descents, context) {
            (Role::Lead, solver)
        } else if let Some(solver) = opening.propose(context.room, descents, context) {
            (Role::Side, solver)
        } else if context.incumbent.is_unexplored {
            (Role::Side, descents.start(context.best_position(), None, context))
        } else {
            let (restart, solver) = restarts.start(descents, context)?;
            (Role::Restart(restart), solver)
        };
        Some(Job { role, solver, to_beat: context.incumbent.score })
    }

    fn solver(job: &mut Job) -> &mut dyn BatchSolver {
        job.solver.as_dyn()
    }

    fn review(&mut self, job: &mut Job, spent: usize, context: &mut PolicyContext) -> bool {
        let Self { descents, opening, restarts } = self;
        let (role, solver) = (job.role, &mut job.solver);
        if let Solver::Sample(sample) = solver {
            opening.withdraw(sample);
        }
        let goes_on = descents.review(solver, spent, (role == Role::Lead, job.to_beat), context);
        match role {
            Role::Lead => opening.review(solver, goes_on, descents, context),
            Role::Side => goes_on,
            Role::Restart(restart) => {
                restarts.charge(restart, spent);
                if !goes_on {
                    restarts.end(restart, has_gained(job.to_beat, context));
                }
                goes_on
            }
        }
    }

    fn observe(&mut self, position: impl FnOnce() -> Vec<f64>, score: Score) {
        self.opening.observe(position, score);
    }

    fn is_opening(&self) -> bool {
        !(self.opening.is_over() || self.opening.is_flat())
    }

    fn is_settled(&self) -> bool {
        self.opening.is_flat() || self.restarts.is_settled()
    }
}
