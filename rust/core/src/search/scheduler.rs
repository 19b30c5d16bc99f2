//! Runs the searches that a plan starts, as many side by side as it takes to fill the batches.

use std::collections::VecDeque;

use fearless_simd::Level;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Strategy;
use crate::evaluation::cache::Memory;
use crate::evaluation::objective::Population;
use crate::numeric::points::fingerprint;
use crate::numeric::random::Rng;
use crate::space::{Kind, NormalizedCoordinates};
use crate::{Context, Points, Result, Score, Space, packed};

/// Whether the searches keep coming up with points that are known or out, so many in a row or so
/// many still waited for that a random new point is the better one to ask.
fn is_spinning(repeats: usize, echoes: usize, tickets: usize) -> bool {
    repeats > 256 || echoes > 256 + 2 * tickets
}

/// A search that proceeds in rounds of points that do not depend on one another.
pub trait BatchSolver: Send + Sync {
    /// Prepares the next round and returns its size; 0 when the search is over.
    fn plan(&mut self, frame: &NormalizedCoordinates, level: Level, rng: &mut Rng) -> usize;

    /// Writes a point of the round, which lies within the bounds. A round may be too large to hold.
    fn position(&self, index: usize, frame: &NormalizedCoordinates, position: &mut [f64]);

    fn absorb(&mut self, scores: &[Score], frame: &NormalizedCoordinates, level: Level);
}

/// The best that any search, or the user, has found.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub score: Score,
    #[serde(with = "packed")]
    pub position: Vec<f64>,
    /// Whether it came from outside, and no search has started from it.
    pub is_lead: bool,
}

/// What a plan knows when it decides.
pub struct PolicyContext<'a> {
    pub frame: &'a NormalizedCoordinates,
    pub record: &'a mut Record,
    pub batch_size: usize,
    pub rng: &'a mut Rng,
}

pub trait RestartPolicy: Clone + Serialize + DeserializeOwned + Send + Sync {
    type Job: Clone + Serialize + DeserializeOwned + Send + Sync;

    /// The next job, unless the plan is at its end.
    fn start(&mut self, scene: &mut PolicyContext) -> Option<Self::Job>;

    fn rounds(job: &mut Self::Job) -> &mut dyn BatchSolver;

    /// Looks at a job after a round of `spent` points, 0 if it is over, and may change it.
    /// Returns whether it goes on.
    fn review(&mut self, job: &mut Self::Job, spent: usize, scene: &mut PolicyContext) -> bool;

    fn patience(&self, dimension: u64) -> u64;

    /// The distinct optima, best first, if the plan collects them.
    fn optima(&self, _best: Score) -> Vec<(&[f64], Score)> {
        Vec::new()
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct RestartScheduler<P: RestartPolicy> {
    plan: P,
    generation: usize,
    batch_size: usize,
    #[serde(default)]
    frame: NormalizedCoordinates,
    /// Oldest first.
    #[serde(default)]
    lanes: Vec<Lane<P>>,
    #[serde(default)]
    started: u64,
    /// The points that are out, and the places that wait for one of those as well.
    #[serde(default)]
    tickets: VecDeque<Ticket>,
    #[serde(default)]
    echoes: Vec<Ticket>,
    /// Used where all variables are whole numbers, and so points come up again.
    #[serde(default)]
    memory: Memory,
    #[serde(default)]
    record: Record,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Ticket {
    fingerprint: u64,
    lane: u64,
    /// In the lane's round.
    place: usize,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
struct Lane<P: RestartPolicy> {
    number: u64,
    job: P::Job,
    #[serde(with = "packed")]
    scores: Vec<Score>,
    asked: usize,
    told: usize,
}

impl<P: RestartPolicy> RestartScheduler<P> {
    fn prepare(&mut self, space: &Space) {
        if self.frame.dimension() == 0 {
            self.frame = NormalizedCoordinates::new(space);
        }
    }

    fn remembers(&self, space: &Space) -> bool {
        self.frame.count_up_to(Kind::Real) == 0 || space.size().is_finite()
    }
}

fn deliver<P: RestartPolicy>(lanes: &mut [Lane<P>], ticket: Ticket, score: Score) {
    if let Some(lane) = lanes.iter_mut().find(|lane| lane.number == ticket.lane) {
        (lane.scores[ticket.place], lane.told) = (score, lane.told + 1);
    }
}

impl<P: RestartPolicy> Lane<P> {
    /// Moves on to the next round, if this one is all told. Returns whether the job goes on.
    fn turn(&mut self, plan: &mut P, scene: &mut PolicyContext, level: Level) -> bool {
        while self.told == self.scores.len() {
            if self.told > 0 {
                P::rounds(&mut self.job).absorb(&self.scores, scene.frame, level);
                if !plan.review(&mut self.job, self.told, scene) {
                    return false;
                }
            }
            let size = P::rounds(&mut self.job).plan(scene.frame, level, scene.rng);
            (self.scores, self.asked, self.told) = (vec![Score::default(); size], 0, 0);
            if size == 0 && !plan.review(&mut self.job, 0, scene) {
                return false;
            }
        }
        true
    }
}

impl<P: RestartPolicy> Strategy<f64> for RestartScheduler<P> {
    fn generation(&self) -> usize {
        self.generation
    }

    fn ask(&mut self, count: usize, context: Context) -> Result<Points<f64>> {
        self.prepare(context.space);
        let remembers = self.remembers(context.space);
        let Self { frame, record, batch_size, memory, .. } = self;
        let mut scene =
            PolicyContext { frame, record, batch_size: *batch_size, rng: &mut context.key.rng() };
        let (mut points, mut position) =
            (Points::zeros(count, context.space.variables), vec![0.0; frame.dimension()]);
        let (mut filled, mut index, mut repeats) = (0, 0, 0);
        while filled < count {
            if is_spinning(repeats, self.echoes.len(), self.tickets.len()) {
                let Some(point) = memory.unseen(context.space, scene.rng) else { break };
                memory.send(fingerprint(&point));
                points.row_mut(filled).copy_from_slice(&point);
                (filled, repeats) = (filled + 1, 0);
                continue;
            }
            let is_urgent = scene.record.is_lead;
            if is_urgent || index == self.lanes.len() {
                let Some(job) = self.plan.start(&mut scene) else { break };
                (self.started, scene.record.is_lead) = (self.started + 1, false);
                self.lanes.insert(
                    index,
                    Lane { number: self.started, job, scores: Vec::new(), asked: 0, told: 0 },
                );
            }
            let lane = &mut self.lanes[index];
            if !lane.turn(&mut self.plan, &mut scene, context.cpu.simd) {
                self.lanes.remove(index);
                continue;
            }
            while filled < count
                && lane.asked < lane.scores.len()
                && !is_spinning(repeats, self.echoes.len(), self.tickets.len())
            {
                let row = points.row_mut(filled);
                P::rounds(&mut lane.job).position(lane.asked, frame, &mut position);
                frame.place(&position, row);
                context.space.decode(row);
                let ticket =
                    Ticket { fingerprint: fingerprint(row), lane: lane.number, place: lane.asked };
                let record = &scene.record;
                let is_record = position == record.position && !record.score.value.is_nan();
                if let Some(score) =
                    memory.get(ticket.fingerprint).or(is_record.then_some(record.score))
                {
                    (lane.scores[lane.asked], lane.told) = (score, lane.told + 1);
                    repeats += 1;
                } else if remembers && !memory.send(ticket.fingerprint) {
                    self.echoes.push(ticket);
                    repeats += 1;
                } else {
                    self.tickets.push_back(ticket);
                    (filled, repeats) = (filled + 1, 0);
                }
                lane.asked += 1;
            }
            index += usize::from(lane.asked == lane.scores.len() && lane.told < lane.asked);
        }
        points.truncate(filled);
        Ok(points)
    }

    fn expect(&mut self, points: &Points<f64>, space: &Space) {
        self.prepare(space);
        if let Some(point) = points.rows().next() {
            self.record.position = self.frame.locate_point(point, space);
        }
        if self.remembers(space) {
            points.rows().for_each(|point| self.memory.expect_from_outside(point));
        }
    }

    fn tell(&mut self, batch: Population<f64>, context: Context) {
        self.prepare(context.space);
        let remembers = self.remembers(context.space);
        for (point, &score) in batch.points.rows().zip(&batch.scores) {
            let key = fingerprint(point);
            let ticket = self
                .tickets
                .iter()
                .position(|ticket| ticket.fingerprint == key)
                .and_then(|at| self.tickets.remove(at));
            if score > self.record.score {
                let position = self.frame.locate_point(point, context.space);
                self.record = Record { score, position, is_lead: ticket.is_none() };
            }
            if remembers {
                self.memory.insert(point, score);
            }
            if let Some(ticket) = ticket {
                deliver(&mut self.lanes, ticket, score);
            }
        }
        for echo in std::mem::take(&mut self.echoes) {
            match self.memory.get(echo.fingerprint) {
                Some(score) => deliver(&mut self.lanes, echo, score),
                None => self.echoes.push(echo),
            }
        }
    }

    fn patience(&self, space: &Space) -> u64 {
        self.plan.patience(space.variables as u64)
    }

    fn is_exhausted(&self, space: &Space) -> bool {
        self.memory.covers(space)
    }

    fn optima(&self, space: &Space) -> Option<Population<f64>> {
        let mut optima = Population::new(Points::new(space.variables));
        let mut row = vec![0.0; space.variables];
        for (position, score) in self.plan.optima(self.record.score) {
            self.frame.place(position, &mut row);
            space.decode(&mut row);
            optima.push(&row, &[score]);
        }
        Some(optima)
    }
}
