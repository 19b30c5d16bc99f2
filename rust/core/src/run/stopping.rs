//! The driver on its own: evaluating until a limit says stop.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Driver;
use crate::evaluation::objective::{Budget, Evaluator, Population};
use crate::search::Searchable;
use crate::{Context, Cpu, Points, Result};

/// How often `advance` returns, for the caller's progress bar and signals.
const TICK: Duration = Duration::from_millis(50);
/// A run with a target and no limit waits this many times longer before it gives up.
const PATIENCE_FOR_A_TARGET: u64 = 20;

#[derive(Clone, Copy, Deserialize)]
pub struct Limits {
    pub max_evals: Option<u64>,
    pub max_seconds: Option<f64>,
    pub max_generations: Option<u64>,
    /// In the search's sign.
    pub target: Option<f64>,
    /// Set to end the run once the batches that are out have come in.
    #[serde(default)]
    pub is_called_off: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Target,
    MaxEvals,
    Callback,
    MaxSeconds,
    MaxGenerations,
    Converged,
    Exhausted,
}

impl<G: Searchable> Driver<G> {
    /// Why the run should end now, if it should.
    pub fn stop(&self, limits: Limits, budget: &Budget) -> Option<Stop> {
        let progress = &self.progress;
        let (on_target, between_batches) = (self.is_on_target(limits), self.is_idle());
        let is_spent = limits.max_evals.is_some_and(|most| progress.evaluations >= most);
        // A batch is always finished, so that the result is the same however it was shared out.
        if limits.is_called_off && (between_batches || is_spent || budget.is_late()) {
            Some(Stop::Callback)
        } else if on_target && (between_batches || is_spent || budget.is_late()) {
            Some(Stop::Target)
        } else if is_spent {
            Some(Stop::MaxEvals)
        } else if limits.max_generations.is_some_and(|most| progress.generations >= most) {
            Some(Stop::MaxGenerations)
        } else if between_batches && self.strategy.is_exhausted(&self.space) {
            Some(Stop::Exhausted)
        } else if budget.is_late() {
            Some(Stop::MaxSeconds)
        } else {
            (between_batches && self.has_stalled(limits)).then_some(Stop::Converged)
        }
    }

    fn is_on_target(&self, limits: Limits) -> bool {
        limits.target.is_some_and(|target| self.standing() >= Some(target))
    }

    /// Asks until enough batches are out, unless the run is about to end.
    fn top_up(&mut self, limits: Limits, cpu: &Cpu) -> Result<()> {
        while self.in_flight.len() < self.overlap {
            let is_all_asked = || {
                limits.max_generations.is_some_and(|most| self.progress.generations_asked >= most)
            };
            if !self.is_idle()
                && (limits.is_called_off
                    || is_all_asked()
                    || self.is_on_target(limits)
                    || self.has_stalled(limits))
            {
                break;
            }
            let points = self.propose(self.next_batch_size(), cpu)?;
            if points.is_empty() {
                break;
            }
            self.in_flight.push_back(Population::new(points));
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Whether a run with no limit has gone as long without improving as it took to get there.
    fn has_stalled(&self, limits: Limits) -> bool {
        let Limits { max_evals: None, max_seconds: None, max_generations: None, target, .. } =
            limits
        else {
            return false;
        };
        let patience = self.strategy.patience(&self.space).max(self.progress.improved_at);
        let factor = if target.is_some() { PATIENCE_FOR_A_TARGET } else { 1 };
        self.progress.evaluations - self.progress.improved_at >= patience.saturating_mul(factor)
    }

    /// Runs until the end, a tick or, with `by_generation`, the end of a generation.
    /// After an error the run can go on from where it was.
    pub fn advance(
        &mut self,
        evaluator: &mut Evaluator<G>,
        limits: Limits,
        budget: &mut Budget,
        by_generation: bool,
        cpu: &Cpu,
    ) -> Result<Option<Stop>> {
        let (started, generations) = (budget.now, self.progress.generations);
        budget.spent = self.progress.evaluations;
        loop {
            if let Some(stop) = self.stop(limits, budget) {
                return Ok(Some(stop));
            }
            if !self.walk(evaluator, budget, cpu)? {
                // Asking waits for a whole batch, so it does not depend on when its parts came in.
                if self.in_flight.front().is_none_or(|batch| batch.scores.is_empty()) {
                    self.top_up(limits, cpu)?;
                }
                self.step(evaluator, budget, cpu)?;
            }
            let paused = by_generation && self.progress.generations > generations;
            if paused || budget.now - started >= TICK {
                return Ok(None);
            }
        }
    }

    /// Evaluates some of the oldest batch, and tells it once it is whole.
    fn step(&mut self, evaluator: &mut Evaluator<G>, budget: &mut Budget, cpu: &Cpu) -> Result<()> {
        evaluator.announce(self.in_flight.iter(), budget)?;
        let Some(mut batch) = self.in_flight.pop_front() else { return Ok(()) };
        let (start, before) = (batch.scores.len(), budget.now);
        let outcome = evaluator.advance(&mut batch, budget, cpu);
        self.add_seconds((budget.now - before).as_secs_f64());
        self.record(&batch, start..batch.scores.len());
        if batch.is_scored() {
            return outcome.and(self.digest(batch, cpu));
        }
        self.in_flight.push_front(batch);
        outcome
    }

    /// Lends the objective's deltas to the strategy for a generation; false if it takes none.
    fn walk(
        &mut self,
        evaluator: &mut Evaluator<G>,
        budget: &mut Budget,
        cpu: &Cpu,
    ) -> Result<bool> {
        let is_free = self.is_idle() && self.starts.is_empty() && self.recent.is_none();
        let Some(landscape) = evaluator.landscape().filter(|_| is_free) else { return Ok(false) };
        let context = Context { space: &self.space, cpu, key: self.ask_key() };
        let Some(trip) = self.strategy.walk(landscape, budget.evaluations_left(), context) else {
            return Ok(false);
        };
        budget.spent += trip.deltas as u64;
        self.count(trip.deltas, trip.value, 1);
        for find in trip.finds {
            if !self.would_keep(find.merit) {
                continue;
            }
            let point = Points::from_genes(bytemuck::cast_vec(find.point), self.space.variables);
            let find = evaluator.recheck(point, cpu)?;
            self.consider(find.points.genes(), find.scores[0]);
            self.offer(find.points.genes(), find.scores[0]);
        }
        let before = std::mem::replace(&mut budget.now, std::time::Instant::now());
        self.add_seconds((budget.now - before).as_secs_f64());
        self.end_trip();
        Ok(true)
    }
}
