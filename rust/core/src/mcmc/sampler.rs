//! The one accept/reject step, and the loop around it.

use serde::{Deserialize, Serialize};

use super::{Ensemble, Movable, Proposal, Turn, UnconstrainingTransform, Weight, accepts};
use crate::evaluation::{Purpose, Status};
use crate::run::Runner;
use crate::{Context, Error, Key, Points, Result, Space, packed};

/// A stretch of steps, after which the warm-up controller decides what follows.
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
    kernel: G::AnyKernel,
    #[serde(default)]
    pub transform: UnconstrainingTransform,
    #[serde(default)]
    ensemble: Ensemble<G>,
    #[serde(default)]
    pub window: Window,
    /// The proposals made so far, which name their random streams.
    #[serde(default)]
    turns: u64,
    #[serde(default)]
    in_flight: Option<InFlight<G>>,
    /// The steps taken since the trace was last begun afresh.
    #[serde(default)]
    steps: u64,
    /// The positions of the current window of warm-up.
    #[serde(default)]
    pub trace: Trace<G>,
    /// The points drawn after warm-up. A checkpoint's record holds them.
    #[serde(skip)]
    pub draws: Trace<G>,
}

/// A proposal that is being evaluated.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct InFlight<G: Movable> {
    proposal: Proposal<G>,
    #[serde(with = "packed")]
    jacobians: Vec<f64>,
    /// For the first rows, whose densities are in.
    #[serde(with = "packed")]
    weights: Vec<Weight>,
}

/// Where the chains have been, by step and then by chain.
#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Trace<G: Movable> {
    pub rows: Points<G>,
    #[serde(with = "packed")]
    pub densities: Vec<f64>,
    /// Accepted and proposed moves: for each chain, and for the independent proposals of all.
    pub moves: Vec<[u64; 2]>,
    pub independent_moves: [u64; 2],
}

impl<G: Movable> Sampler<G> {
    /// The points at some positions, and the logarithms of their Jacobians.
    pub fn points(&self, positions: &Points<G>) -> (Points<G>, Vec<f64>) {
        self.transform.points(positions, &self.space)
    }

    pub fn positions(&self, points: &Points<G>) -> Points<G> {
        self.transform.positions(points, &self.space)
    }

    /// The chains' current points.
    pub fn current(&self) -> Points<G> {
        let chains = Vec::from_iter(0..self.ensemble.chains as u32);
        self.points(&self.ensemble.positions.gather(&chains)).0
    }

    /// Puts each chain, with its hotter copies, at a position of known log-density.
    pub fn start(&mut self, positions: &Points<G>, densities: &[f64]) {
        let (chains, copies) = (positions.len(), self.kernel.temperatures());
        let (_, jacobians) = self.points(positions);
        let weights = densities
            .iter()
            .zip(jacobians)
            .map(|(&density, jacobian)| Weight { density, jacobian });
        let positions = Points::from_genes(positions.genes().repeat(copies), positions.variables());
        let (weights, betas) =
            (weights.collect::<Vec<_>>().repeat(copies), vec![1.0; chains * copies]);
        self.ensemble = Ensemble { chains, positions, weights, betas };
    }

    /// Sets the next window. Unless it `continues` the last, its thinning and trace begin afresh.
    pub fn begin(&mut self, window: Window, continues: bool) {
        self.window = window;
        if !continues {
            self.steps = 0;
            self.clear_trace();
        }
    }

    fn clear_trace(&mut self) {
        let rows = Points::new(self.transform.dimension(&self.space));
        self.trace = Trace { rows, moves: vec![[0; 2]; self.ensemble.chains], ..Trace::default() };
    }

    /// Forgets every other draw.
    pub fn halve(&mut self) {
        let (chains, draws) = (self.ensemble.chains as u32, &mut self.draws);
        let rows: Vec<_> =
            (0..draws.densities.len() as u32).filter(|row| row / chains % 2 == 1).collect();
        draws.densities = rows.iter().map(|&row| draws.densities[row as usize]).collect();
        draws.rows = draws.rows.gather(&rows);
    }

    pub fn retune(&mut self, covariance: &[f64], local_steps: usize) {
        self.kernel.retune(covariance, local_steps);
    }

    /// Runs until the window is done, a limit is met, or it is time to pause.
    /// After an error it can go on from where it was.
    pub fn advance(&mut self, runner: &mut Runner<G>) -> Result<()> {
        runner.read_clock();
        let mut outcome = Ok(true);
        while self.window.steps > 0 && matches!(outcome, Ok(true)) {
            outcome = self.take_turn(runner);
        }
        if !self.window.is_adapting {
            self.keep_draws();
        }
        outcome.map(drop)
    }

    /// Moves the trace to the draws, as points of the space.
    fn keep_draws(&mut self) {
        let (points, Self { draws, trace, .. }) = (self.points(&self.trace.rows).0, &mut *self);
        draws.rows.append(points);
        draws.densities.append(&mut trace.densities);
        draws.moves.resize(trace.moves.len(), [0; 2]);
        let counts = draws.moves.as_flattened_mut().iter_mut().zip(trace.moves.as_flattened());
        counts.for_each(|(total, more)| *total += more);
        self.clear_trace();
    }

    /// Proposes, evaluates and judges, or goes on with that. Returns whether it got to the end.
    fn take_turn(&mut self, runner: &mut Runner<G>) -> Result<bool> {
        let is_idle = runner.trials.open_batches() == 0;
        if is_idle && (runner.evaluations_left() == 0 || runner.is_late() || runner.should_pause())
        {
            return Ok(false);
        }
        let mut in_flight = match self.in_flight.take() {
            Some(in_flight) => in_flight,
            None => self.propose(runner)?,
        };
        let outcome = self.weigh(&mut in_flight, runner).and_then(|is_weighed| match is_weighed {
            true => self.judge(&mut in_flight, runner).map(|()| true),
            false => Ok(false),
        });
        if !matches!(outcome, Ok(true)) {
            self.in_flight = Some(in_flight);
        }
        outcome
    }

    fn propose(&mut self, runner: &mut Runner<G>) -> Result<InFlight<G>> {
        let Self { space, transform, window, .. } = self;
        let turn =
            turn(space, transform, *window, Key::new(self.seed).with(self.turns).with(0), runner);
        let proposal = self.kernel.propose(&self.ensemble, turn)?;
        let (points, jacobians) = self.points(&proposal.positions);
        runner.trials.submit(points, Purpose::Proposed);
        Ok(InFlight { proposal, weights: Vec::with_capacity(jacobians.len()), jacobians })
    }

    /// Gets the densities of a proposal, and returns whether they are all in. One that is refused
    /// is asked for again next time, so that a repaired function can go on.
    fn weigh(&self, in_flight: &mut InFlight<G>, runner: &mut Runner<G>) -> Result<bool> {
        let InFlight { proposal, jacobians, weights } = in_flight;
        if runner.trials.open_batches() == 0 && weights.len() < jacobians.len() {
            let (mut points, _) = self.points(&proposal.positions);
            points.take_front(weights.len());
            runner.trials.submit(points, Purpose::Proposed);
        }
        runner.advance()?;
        if runner.is_journal_due || !runner.trials.can_release() {
            return Ok(weights.len() == jacobians.len());
        }
        let Some((batch, _)) = runner.trials.release() else { return Ok(false) };
        for ((point, score), tag) in batch.trials.population.members().zip(&batch.trials.tags) {
            let density =
                if tag.status == Status::Failed { f64::NEG_INFINITY } else { score.log_density() };
            if density.is_nan() || density == f64::INFINITY {
                let point: Vec<_> = (0..self.space.variables).map(|i| G::get(point, i)).collect();
                return Err(Error::invalid(format!(
                    "the log-density is {density} at {point:?}; where the density is zero, return -inf"
                )));
            }
            weights.push(Weight { density, jacobian: jacobians[weights.len()] });
        }
        runner.trials.recycle(batch);
        Ok(true)
    }

    fn judge(&mut self, in_flight: &mut InFlight<G>, runner: &Runner<G>) -> Result<()> {
        let (InFlight { proposal, weights, .. }, key) =
            (in_flight, Key::new(self.seed).with(self.turns).with(1));
        let Self { space, transform, window, ensemble, trace, steps, .. } = self;
        let turn = turn(space, transform, *window, key, runner);
        self.kernel.correct(proposal, weights, turn)?;

        let (mut rng, mut accepted) = (key.with(0).rng(), Vec::with_capacity(weights.len()));
        for first in (0..weights.len()).step_by(proposal.group) {
            let rows = first..first + proposal.group;
            let log_ratio = |row: usize| {
                let (walker, new) = (proposal.walkers[row] as usize, weights[row]);
                let (old, back) =
                    (ensemble.weights[walker], proposal.departures.get(walker).unwrap_or(&0.0));
                ensemble.betas[walker] * (new.density - old.density)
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
                    (!proposal.departures.is_empty()).then_some(&mut trace.independent_moves);
                for [taken, tried] in trace.moves.get_mut(walker).into_iter().chain(independent) {
                    (*taken, *tried) = (*taken + u64::from(is_accepted), *tried + 1);
                }
                accepted.push(is_accepted);
            }
            if rows.end.checked_rem(proposal.rows_a_step) == Some(0) {
                (window.steps, *steps) = (window.steps.saturating_sub(1), *steps + 1);
                if steps.is_multiple_of(window.thin) {
                    trace.rows.push(ensemble.positions.slice(0..ensemble.chains));
                    trace.densities.extend(
                        ensemble.weights[..ensemble.chains].iter().map(|weight| weight.density),
                    );
                }
            }
        }
        self.kernel.observe(ensemble, &accepted, turn);
        self.turns += 1;
        Ok(())
    }
}

fn turn<'a, G: Movable>(
    space: &'a Space,
    transform: &'a UnconstrainingTransform,
    window: Window,
    key: Key,
    Runner { cpu, callbacks, .. }: &'a Runner<G>,
) -> Turn<'a> {
    let context = Context { space, cpu, callbacks, key };
    Turn { context, transform, is_adapting: window.is_adapting, steps_left: window.steps }
}
