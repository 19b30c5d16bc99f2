//! The one accept/reject step, and the loop around it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ensemble, Loans, Movable, Proposal, Turn, UnconstrainingTransform, Weight, accepts};
use crate::evaluation::objective::{Budget, Evaluator, Population};
use crate::{Context, Cpu, Error, Key, Points, Result, Score, Space, packed};

/// How often `advance` returns, for the caller's progress bar and signals.
const TICK: Duration = Duration::from_millis(50);

/// A stretch of steps.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Window {
    pub steps: u64,
    /// One step in this many is recorded.
    pub thin: u64,
    pub is_adapting: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Sampler<G: Movable> {
    pub space: Space,
    seed: u64,
    mover: G::AnyMove,
    #[serde(default)]
    pub chart: UnconstrainingTransform,
    #[serde(default)]
    ensemble: Ensemble<G>,
    #[serde(default)]
    pub leg: Window,
    /// Proposals made, and the one under evaluation with its points and Jacobians.
    #[serde(default)]
    turns: u64,
    #[serde(default)]
    in_flight: Option<(Proposal<G>, Population<G>, Vec<f64>)>,
    #[serde(default)]
    pub evaluations: u64,
    #[serde(default)]
    pub failures: u64,
    #[serde(default)]
    pub record: Record<G>,
    #[serde(skip)]
    pub loans: Loans,
}

/// What the chains have done since it was last cleared.
#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Record<G: Movable> {
    steps: u64,
    /// By draw, then by chain.
    pub positions: Points<G>,
    #[serde(with = "packed")]
    pub densities: Vec<f64>,
    /// Accepted and proposed moves: for each chain, and for the independent proposals of all.
    pub moves: Vec<[u64; 2]>,
    pub independent_moves: [u64; 2],
}

impl<G: Movable> Sampler<G> {
    pub fn prepare(&mut self) {
        self.chart = UnconstrainingTransform::new(&self.space);
    }

    /// The points at some of the chart's positions, and the logarithms of their Jacobians.
    pub fn points(&self, positions: &Points<G>) -> (Points<G>, Vec<f64>) {
        self.chart.points(positions, &self.space)
    }

    pub fn positions(&self, points: &Points<G>) -> Points<G> {
        self.chart.positions(points, &self.space)
    }

    /// Puts each chain, with its hotter copies, at a position of known log-density.
    pub fn start(&mut self, positions: &Points<G>, densities: &[f64]) {
        let (chains, rungs) = (positions.len(), self.mover.rungs());
        let (_, jacobians) = self.points(positions);
        let weights = densities
            .iter()
            .zip(jacobians)
            .map(|(&density, jacobian)| Weight { density, jacobian });
        let positions = Points::from_genes(positions.genes().repeat(rungs), positions.variables());
        let (weights, powers) =
            (weights.collect::<Vec<_>>().repeat(rungs), vec![1.0; chains * rungs]);
        self.ensemble = Ensemble { chains, positions, weights, powers };
        self.clear();
    }

    pub fn clear(&mut self) {
        let (positions, moves) =
            (Points::new(self.chart.dimension(&self.space)), vec![[0; 2]; self.ensemble.chains]);
        self.record =
            Record { steps: 0, positions, densities: Vec::new(), moves, independent_moves: [0; 2] };
    }

    /// Forgets every other draw, and records half as often.
    pub fn halve(&mut self) {
        let (chains, record) = (self.ensemble.chains as u32, &mut self.record);
        let rows: Vec<_> =
            (0..record.densities.len() as u32).filter(|row| row / chains % 2 == 1).collect();
        record.densities = rows.iter().map(|&row| record.densities[row as usize]).collect();
        record.positions = record.positions.gather(&rows);
        self.leg.thin *= 2;
    }

    pub fn retune(&mut self, covariance: &[f64], local_steps: usize, cpu: &Cpu) {
        self.mover.retune(
            covariance,
            local_steps,
            Context { space: &self.space, cpu, key: Key::new(0) },
        );
    }

    /// Scores some more of a batch of points, and counts them.
    fn evaluate(
        &mut self,
        batch: &mut Population<G>,
        evaluator: &mut Evaluator<G>,
        budget: &mut Budget,
        cpu: &Cpu,
    ) -> Result<()> {
        let start = batch.scores.len();
        budget.spent = self.evaluations;
        let outcome = evaluator.advance(batch, budget, cpu);
        self.failures +=
            batch.scores[start..].iter().filter(|score| score.is_failed()).count() as u64;
        self.evaluations = budget.spent;
        outcome
    }

    /// Runs until the leg is done, the budget is spent, or a tick has passed.
    /// After an error it can go on from where it was.
    pub fn advance(
        &mut self,
        evaluator: &mut Evaluator<G>,
        budget: &mut Budget,
        cpu: &Cpu,
    ) -> Result<()> {
        let started = budget.now;
        budget.spent = self.evaluations;
        while self.leg.steps > 0
            && budget.evaluations_left() > 0
            && !budget.is_late()
            && budget.now - started < TICK
        {
            let (mut proposal, mut batch, jacobians) = match self.in_flight.take() {
                Some(in_flight) => in_flight,
                None => self.propose(cpu)?,
            };
            let mut outcome = self.evaluate(&mut batch, evaluator, budget, cpu);
            if outcome.is_ok() && batch.is_scored() {
                outcome = self.judge(&mut proposal, &batch, &jacobians, cpu);
                if outcome.is_ok() {
                    continue;
                }
            }
            // A refused density is asked for again, so that a repaired function can go on.
            let is_usable = |score: &&Score| score.is_failed() || score.value < f64::INFINITY;
            if outcome.is_err() {
                batch.scores.truncate(batch.scores.iter().take_while(is_usable).count());
            }
            self.in_flight = Some((proposal, batch, jacobians));
            outcome?;
        }
        Ok(())
    }

    fn propose(&mut self, cpu: &Cpu) -> Result<(Proposal<G>, Population<G>, Vec<f64>)> {
        let Self { space, chart, loans, leg, .. } = self;
        let context = Context { space, cpu, key: Key::new(self.seed).with(self.turns).with(0) };
        let turn =
            Turn { context, chart, loans, is_adapting: leg.is_adapting, steps_left: leg.steps };
        let proposal = self.mover.propose(&self.ensemble, turn)?;
        let (points, jacobians) = chart.points(&proposal.positions, space);
        Ok((proposal, Population::new(points), jacobians))
    }

    fn judge(
        &mut self,
        proposal: &mut Proposal<G>,
        batch: &Population<G>,
        jacobians: &[f64],
        cpu: &Cpu,
    ) -> Result<()> {
        let Self { space, chart, loans, leg, ensemble, record, .. } = self;
        let weigh = |((point, score), &jacobian): ((&[G], &Score), &f64)| match score.value {
            _ if score.is_failed() => Ok(Weight { density: f64::NEG_INFINITY, jacobian }),
            density if density < f64::INFINITY => Ok(Weight { density, jacobian }),
            density => {
                let point: Vec<_> = (0..space.variables).map(|i| G::get(point, i)).collect();
                Err(Error::invalid(format!(
                    "the log-density is {density} at {point:?}; where the density is zero, return -inf"
                )))
            }
        };
        let weights = batch
            .points
            .rows()
            .zip(&batch.scores)
            .zip(jacobians)
            .map(weigh)
            .collect::<Result<Vec<_>>>()?;
        let context = Context { space, cpu, key: Key::new(self.seed).with(self.turns).with(1) };
        let turn =
            Turn { context, chart, loans, is_adapting: leg.is_adapting, steps_left: leg.steps };
        self.mover.correct(proposal, &weights, turn)?;

        let (mut rng, mut accepted) =
            (context.key.with(0).rng(), Vec::with_capacity(weights.len()));
        for first in (0..weights.len()).step_by(proposal.group) {
            let rows = first..first + proposal.group;
            let log_ratio = |row: usize| {
                let (walker, new) = (proposal.walkers[row] as usize, weights[row]);
                let (old, back) =
                    (ensemble.weights[walker], proposal.departures.get(walker).unwrap_or(&0.0));
                ensemble.powers[walker] * (new.density - old.density)
                    + (new.jacobian - old.jacobian)
                    + (proposal.corrections[row] + back)
            };
            let is_accepted = accepts(rows.clone().map(log_ratio).sum(), &mut rng);
            for row in rows.clone() {
                let walker = proposal.walkers[row] as usize;
                if is_accepted {
                    ensemble.positions.row_mut(walker).copy_from_slice(proposal.positions.row(row));
                    ensemble.weights[walker] = weights[row];
                    if let Some(back) = proposal.departures.get_mut(walker) {
                        *back = -proposal.corrections[row];
                    }
                }
                let independent =
                    (!proposal.departures.is_empty()).then_some(&mut record.independent_moves);
                for [taken, tried] in record.moves.get_mut(walker).into_iter().chain(independent) {
                    (*taken, *tried) = (*taken + u64::from(is_accepted), *tried + 1);
                }
                accepted.push(is_accepted);
            }
            if rows.end.checked_rem(proposal.rows_a_step) == Some(0) {
                (leg.steps, record.steps) = (leg.steps.saturating_sub(1), record.steps + 1);
                if record.steps.is_multiple_of(leg.thin) {
                    record.positions.push(ensemble.positions.slice(0..ensemble.chains));
                    record.densities.extend(
                        ensemble.weights[..ensemble.chains].iter().map(|weight| weight.density),
                    );
                }
            }
        }
        self.mover.observe(ensemble, &accepted, turn);
        self.turns += 1;
        Ok(())
    }
}
