//! The restart scheduler. A policy says which solver to start next, and the scheduler runs as many
//! side by side as it takes to fill the batches.
//!
//! Solvers get their scores from the trial store's cache, so they pay for no point twice, share a
//! point that two of them want, and ask again for one that was lost.

use fearless_simd::Level;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Findings, Strategy};
use crate::evaluation::{Cache, Population, Purpose, Request, SharedDetails, Trials};
use crate::numeric::points::fingerprint;
use crate::numeric::random::Rng;
use crate::space::NormalizedCoordinates;
use crate::{Context, Points, Result, Score, Space, packed};

/// Solvers that come up with this many points in a row that are known or out are going round in
/// circles, as in a small space of whole numbers. A random new point is then the better one to ask.
const MAX_REPEATS: usize = 256;
/// A search begins this share of the range away from each bound: near the centre but not on it, as
/// the centre is often a saddle or a singular point.
const FIRST_MARGIN: f64 = 0.45;

/// A solver that proceeds in rounds of points that do not depend on one another. Positions are in
/// normalized coordinates.
pub trait BatchSolver: Send + Sync {
    /// Prepares the next round and returns its size; 0 when the solver is done.
    fn plan(&mut self, coordinates: &NormalizedCoordinates, level: Level, rng: &mut Rng) -> usize;

    /// Writes a position of the round, within the bounds. A whole round may be too large to hold.
    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]);

    /// Takes the round's scores, and its details up to the last point that has any.
    fn absorb(
        &mut self,
        scores: &[Score],
        details: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        level: Level,
    );

    /// The position at which it would take the user's gradient in place of its next round.
    fn wants_gradient(&self) -> Option<&[f64]> {
        None
    }

    /// Takes that gradient, in normalized coordinates and in the direction of better scores.
    fn absorb_gradient(&mut self, _gradient: &[f64], _: &NormalizedCoordinates) {}
}

/// Positions that are evaluated in a single round.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample(pub Population<f64>);

impl Sample {
    pub fn new(positions: Vec<f64>, dimension: usize) -> Self {
        Self(Population { points: Points::from_genes(positions, dimension), scores: Vec::new() })
    }
}

impl BatchSolver for Sample {
    fn plan(&mut self, _: &NormalizedCoordinates, _: Level, _: &mut Rng) -> usize {
        self.0.points.len() - self.0.scores.len()
    }

    fn position(&self, index: usize, _: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(self.0.points.row(index));
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        _: &[SharedDetails],
        _: &NormalizedCoordinates,
        _: Level,
    ) {
        self.0.scores.extend(scores);
    }
}

/// The best that any solver, or the user, has found. Before that it is the user's first start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Incumbent {
    pub score: Score,
    #[serde(with = "packed")]
    pub position: Vec<f64>,
    pub details: SharedDetails,
    /// The fingerprint of its point, which the way back from the position may round.
    key: u64,
    /// Whether it came from the user, and no solver has started from it yet.
    pub is_unexplored: bool,
}

/// What a policy knows when it decides.
pub struct PolicyContext<'a> {
    space: &'a Space,
    pub coordinates: &'a NormalizedCoordinates,
    pub incumbent: &'a mut Incumbent,
    pub batch_size: usize,
    /// The number of points that the batch being asked still takes.
    pub room: usize,
    /// The standard deviation of the noise around the best point; 0 if none has been seen.
    pub noise: f64,
    pub has_gradient: bool,
    /// Whether the user gave a starting point.
    pub has_start: bool,
    /// Whether any trial has come with constraints or residuals.
    pub has_details: bool,
    pub rng: &'a mut Rng,
    /// Set to tell the stopping rule of progress other than a better incumbent.
    pub has_progressed: bool,
}

impl PolicyContext<'_> {
    /// How many points a round should have, where a solver can choose.
    pub fn width(&self) -> usize {
        self.room.max(self.batch_size)
    }

    pub fn is_constrained(&self) -> bool {
        self.incumbent.details.as_ref().is_some_and(|details| details.constraints() > 0)
    }

    /// Where a position is really evaluated, once the space has rounded and projected it.
    pub fn allowed(&self, position: Vec<f64>) -> Vec<f64> {
        if self.coordinates.linear.is_empty() && !self.coordinates.is_mixed() {
            return position;
        }
        let mut point = vec![0.0; self.space.variables];
        self.coordinates.write_point(&position, self.space, &mut point);
        self.coordinates.normalize_point(&point, self.space)
    }

    /// The incumbent's position or, before there is one, a place to begin.
    pub fn best_position(&mut self) -> Vec<f64> {
        let best = Some(self.incumbent.position.clone()).filter(|best| !best.is_empty());
        best.unwrap_or_else(|| self.coordinates.random(FIRST_MARGIN, self.rng))
    }
}

pub trait RestartPolicy: Clone + Serialize + DeserializeOwned + Send + Sync {
    /// A solver, with what the policy wants to remember about it.
    type Job: Clone + Serialize + DeserializeOwned + Send + Sync;

    /// The next job, unless the policy is at its end.
    fn start(&mut self, context: &mut PolicyContext) -> Option<Self::Job>;

    fn solver(job: &mut Self::Job) -> &mut dyn BatchSolver;

    /// Looks at a job after a round of `spent` points, or with 0 when its solver is done, and may
    /// give it another solver. Returns whether the job goes on.
    fn review(&mut self, job: &mut Self::Job, spent: usize, context: &mut PolicyContext) -> bool;

    /// Sees every trial, whoever asked for it. The position is worked out only if it is wanted.
    fn observe(&mut self, _position: impl FnOnce() -> Vec<f64>, _score: Score) {}

    /// As `Strategy::is_settled`.
    fn is_settled(&self) -> bool {
        true
    }

    /// As in `Findings`.
    fn is_opening(&self) -> bool {
        false
    }

    /// Takes an optimum that a checkpoint's record holds.
    fn recall(&mut self, _position: Vec<f64>, _score: Score) {}

    /// The distinct optima, best first, if the policy collects them.
    fn optima(&self, _best: Score) -> Vec<(&[f64], Score)> {
        Vec::new()
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct RestartScheduler<P: RestartPolicy> {
    policy: P,
    generation: usize,
    batch_size: usize,
    /// Up to this many trials each batch is a generation, so that a short run reports often.
    #[serde(default)]
    prompt_trials: u64,
    /// The user's first starting point, if there is one.
    #[serde(default)]
    start: Points<f64>,
    #[serde(default)]
    coordinates: NormalizedCoordinates,
    /// Earlier jobs get the room in a batch first.
    #[serde(default)]
    rounds: Vec<Round<P>>,
    #[serde(default)]
    incumbent: Incumbent,
    #[serde(default)]
    has_details: bool,
}

/// A job, and how far its current round has come.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
struct Round<P: RestartPolicy> {
    job: P::Job,
    #[serde(with = "packed")]
    scores: Vec<Score>,
    details: Vec<SharedDetails>,
    /// The index of the first point that has not been looked up.
    next: usize,
    /// The earlier points whose scores were not known, each with its fingerprint.
    waiting: Vec<(usize, u64)>,
    /// The earlier points that were lost, and have to be asked again.
    lost: Vec<usize>,
}

impl<P: RestartPolicy> Round<P> {
    #[inline]
    fn record(&mut self, index: usize, score: Score, details: SharedDetails) {
        self.scores[index] = score;
        if details.is_some() {
            self.details.resize(self.details.len().max(index + 1), None);
            self.details[index] = details;
        }
    }

    fn collect(&mut self, cache: &Cache) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|&(index, key)| {
            match cache.get(key) {
                Some(score) => self.record(index, score, cache.details(key)),
                None if cache.is_pending(key) => return true,
                None => self.lost.push(index),
            }
            false
        });
        self.waiting = waiting;
    }

    fn is_all_asked(&self) -> bool {
        self.next == self.scores.len() && self.lost.is_empty()
    }

    /// Moves on to the next round if this one is complete. Returns whether the job goes on.
    fn renew(&mut self, policy: &mut P, context: &mut PolicyContext, run: Context) -> Result<bool> {
        let (level, coordinates) = (run.cpu.simd, context.coordinates);
        while self.is_all_asked() && self.waiting.is_empty() {
            if !self.scores.is_empty() {
                P::solver(&mut self.job).absorb(&self.scores, &self.details, coordinates, level);
                self.details.clear();
                self.scores.clear();
                if !policy.review(&mut self.job, std::mem::take(&mut self.next), context) {
                    return Ok(false);
                }
            }
            let solver = P::solver(&mut self.job);
            if let Some((gradient, position)) =
                run.callbacks.gradient.as_ref().zip(solver.wants_gradient())
            {
                let mut point = Points::zeros(1, run.space.variables);
                coordinates.write_point(position, run.space, point.genes_mut());
                let gradient =
                    coordinates.normalize_gradient(gradient(&point)?, point.genes(), run.space);
                solver.absorb_gradient(&gradient, coordinates);
            }
            self.scores.resize(solver.plan(coordinates, level, context.rng), Score::default());
            if self.scores.is_empty() && !policy.review(&mut self.job, 0, context) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl<P: RestartPolicy> RestartScheduler<P> {
    fn prepare(&mut self, space: &Space) {
        if self.coordinates.dimension() == 0 {
            self.coordinates = NormalizedCoordinates::new(space);
            if let Some(start) = self.start.rows().next() {
                self.incumbent.position = self.coordinates.normalize_point(start, space);
                self.incumbent.key = fingerprint(start);
            }
        }
    }
}

impl<P: RestartPolicy> Strategy<f64> for RestartScheduler<P> {
    fn generation(&self) -> usize {
        if self.prompt_trials > 0 { self.batch_size } else { self.generation }
    }

    fn is_settled(&self) -> bool {
        self.policy.is_settled()
    }

    fn bears_noise(&self) -> bool {
        true
    }

    fn ask(&mut self, request: &mut Request<f64>, context: Context) -> Result<()> {
        let (space, mut rng) = (context.space, context.key.rng());
        self.prepare(space);
        let Self { policy, coordinates, rounds, incumbent, batch_size, .. } = self;
        let mut known = PolicyContext {
            space,
            coordinates,
            incumbent,
            batch_size: *batch_size,
            room: 0,
            noise: request.noise,
            has_gradient: context.callbacks.gradient.is_some(),
            has_start: !self.start.is_empty(),
            has_details: self.has_details,
            rng: &mut rng,
            has_progressed: false,
        };
        rounds.iter_mut().for_each(|round| round.collect(request.cache()));
        let mut waiting: usize = rounds.iter().map(|round| round.waiting.len()).sum();
        let mut numbers = vec![0.0; space.variables + coordinates.dimension()];
        let (point, position) = numbers.split_at_mut(space.variables);
        let (mut current, mut repeats) = (0, 0);
        while request.room() > 0 {
            known.room = request.room();
            // Many rounds that wait for the same few points are going round in circles too.
            if repeats > MAX_REPEATS || waiting > MAX_REPEATS + 3 * request.cache().pending() {
                let Some(point) = request.cache().unseen(space, known.rng) else { break };
                request.look(&point, fingerprint(&point));
                repeats = 0;
                continue;
            }
            if known.incumbent.is_unexplored || current == rounds.len() {
                let Some(job) = policy.start(&mut known) else { break };
                let (scores, details, waiting, lost) = Default::default();
                rounds.insert(current, Round { job, scores, details, next: 0, waiting, lost });
                known.incumbent.is_unexplored = false;
            }
            let round = &mut rounds[current];
            if !round.renew(policy, &mut known, context)? {
                rounds.remove(current);
                continue;
            }
            if round.is_all_asked() {
                current += 1;
                continue;
            }
            let index = round.lost.pop().unwrap_or(round.next);
            round.next = round.next.max(index + 1);
            P::solver(&mut round.job).position(index, coordinates, position);
            coordinates.write_point(position, space, point);
            let (incumbent, room) = (&known.incumbent, request.room());
            let is_incumbent = *position == *incumbent.position;
            let key = match is_incumbent && request.cache().is_pending(incumbent.key) {
                true => incumbent.key,
                false => fingerprint(point),
            };
            let own = Some(incumbent.score).filter(|score| is_incumbent && !score.value.is_nan());
            match own.or_else(|| request.look(point, key)) {
                Some(score) if own.is_some() => {
                    round.record(index, score, incumbent.details.clone())
                }
                Some(score) => round.record(index, score, request.cache().details(key)),
                None => {
                    round.waiting.push((index, key));
                    waiting += 1;
                }
            }
            repeats = if request.room() < room { 0 } else { repeats + 1 };
        }
        request.has_progressed = known.has_progressed;
        Ok(())
    }

    fn tell(&mut self, trials: &mut Trials<f64>, Context { space, .. }: Context) -> Result<()> {
        self.prepare(space);
        if trials.id(trials.len() - 1) + 1 >= self.prompt_trials {
            self.prompt_trials = 0;
        }
        self.has_details |= trials.details.iter().flatten().any(|details| details.size() > 0);
        for (row, ((point, score), tag)) in
            trials.population.members().zip(&trials.tags).enumerate()
        {
            self.policy.observe(|| self.coordinates.normalize_point(point, space), score);
            if tag.purpose == Purpose::Recalled {
                self.policy.recall(self.coordinates.normalize_point(point, space), score);
            }
            if score > self.incumbent.score {
                let (position, key) =
                    (self.coordinates.normalize_point(point, space), fingerprint(point));
                let is_unexplored = tag.purpose != Purpose::Proposed;
                let details = trials.details_of(row).cloned();
                self.incumbent = Incumbent { score, position, details, key, is_unexplored };
            }
        }
        Ok(())
    }

    fn findings(&mut self, _: Option<&Population<f64>>, context: Context) -> Result<Findings<f64>> {
        let variables = context.space.variables;
        let mut optima = Population::new(variables);
        for (position, score) in self.policy.optima(self.incumbent.score) {
            let mut point = vec![0.0; variables];
            self.coordinates.write_point(position, context.space, &mut point);
            optima.push(&point, &[score]);
        }
        Ok(Findings { optima, is_opening: self.policy.is_opening(), ..Findings::default() })
    }
}
