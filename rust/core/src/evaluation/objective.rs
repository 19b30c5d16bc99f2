//! The only caller of the objective: it counts, applies the direction, and enforces limits.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::deltas::DeltaEvaluation;
use crate::{Cpu, Gene, Points, Result, Score};

/// How long one call of a divisible objective should take, so that limits and Ctrl-C are prompt.
const SLICE: Duration = Duration::from_millis(20);

/// How an objective likes its rows.
#[derive(Clone, Copy)]
pub enum Grain {
    /// Any number will do, and each may be slow.
    Point,
    /// Any number will do; more are cheaper.
    Block,
    /// All that there are, up to this many.
    Whole(usize),
}

pub trait Objective<G: Gene>: Send + Sync {
    fn grain(&self) -> Grain;

    /// Hears of rows that are to be evaluated, in order, so that workers elsewhere can begin.
    fn announce(&mut self, _points: &Points<G>, _rows: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// Appends a score, in the user's sign, for each of `rows` or, if it has to wait for them, for
    /// the first few. After an error, those finished stay.
    fn evaluate(
        &mut self,
        points: &Points<G>,
        rows: Range<usize>,
        scores: &mut Vec<Score>,
        cpu: &Cpu,
    ) -> Result<()>;

    /// One-flip deltas, where the objective has them.
    fn landscape(&self) -> Option<&dyn DeltaEvaluation> {
        None
    }
}

/// Points on their way through the objective: the first `scores.len()` have been evaluated.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Population<G: Gene> {
    pub points: Points<G>,
    #[serde(with = "crate::packed")]
    pub scores: Vec<Score>,
}

impl<G: Gene> Population<G> {
    pub fn new(points: Points<G>) -> Self {
        Self { scores: Vec::with_capacity(points.len()), points }
    }

    pub fn len(&self) -> usize {
        self.points.len()
    }

    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub fn is_scored(&self) -> bool {
        self.scores.len() == self.points.len()
    }

    pub fn push(&mut self, rows: &[G], scores: &[Score]) {
        self.points.push(rows);
        self.scores.extend_from_slice(scores);
    }

    /// Appends `other`, without copying when this is empty.
    pub fn append(&mut self, other: Self) {
        if self.is_empty() { *self = other } else { self.push(other.points.genes(), &other.scores) }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.points.truncate(rows);
        self.scores.truncate(rows);
    }

    /// Becomes one row of `other`, in the memory that it has.
    pub fn become_row(&mut self, other: &Self, row: usize) {
        self.points = std::mem::take(&mut self.points).reuse(1, other.points.variables());
        self.points.genes_mut().copy_from_slice(other.points.row(row));
        self.scores.clear();
        self.scores.push(other.scores[row]);
    }

    pub fn gather(&self, rows: &[u32]) -> Self {
        let scores = rows.iter().map(|&row| self.scores[row as usize]).collect();
        Self { points: self.points.gather(rows), scores }
    }
}

/// The limits on evaluation, and how much of them is spent.
#[derive(Clone)]
pub struct Budget {
    pub spent: u64,
    pub max_evals: Option<u64>,
    pub deadline: Option<Instant>,
    /// The latest reading of the clock, shared because a reading costs as much as a cheap point.
    pub now: Instant,
}

impl Budget {
    pub fn new(max_evals: Option<u64>, max_seconds: Option<f64>) -> Self {
        let now = Instant::now();
        let after = |seconds| now.checked_add(Duration::try_from_secs_f64(seconds).ok()?);
        Self { spent: 0, max_evals, deadline: max_seconds.and_then(after), now }
    }

    pub fn evaluations_left(&self) -> usize {
        self.max_evals.map_or(usize::MAX, |most| most.saturating_sub(self.spent) as usize)
    }

    /// Never before the first evaluation, so that every run has a result.
    pub fn is_late(&self) -> bool {
        self.spent > 0 && self.deadline.is_some_and(|deadline| self.now >= deadline)
    }
}

pub struct Evaluator<G: Gene> {
    objective: Box<dyn Objective<G>>,
    /// 1 to maximize, -1 to minimize.
    sign: f64,
    /// The rows that lately fitted in a `SLICE`. It affects when limits are checked, and no more.
    pace: usize,
    /// Rows that the objective has heard of, and not yet scored.
    announced: usize,
}

impl<G: Gene> Evaluator<G> {
    pub fn new(objective: Box<dyn Objective<G>>, sign: f64) -> Self {
        Self { objective, sign, pace: 1, announced: 0 }
    }

    /// Puts the objective inside another.
    pub fn wrap(&mut self, wrap: impl FnOnce(Box<dyn Objective<G>>) -> Box<dyn Objective<G>>) {
        self.objective = wrap(std::mem::replace(&mut self.objective, Box::new(Nothing)));
    }

    pub fn landscape(&self) -> Option<&dyn DeltaEvaluation> {
        self.objective.landscape()
    }

    pub fn abandon(&mut self) {
        self.announced = 0;
    }

    /// Tells the objective of the rows that it has not heard of, as far as the budget goes.
    /// `batches` are all that are to be scored, in order.
    pub fn announce<'a>(
        &mut self,
        batches: impl Iterator<Item = &'a Population<G>>,
        budget: &Budget,
    ) -> Result<()> {
        let (mut heard, mut room) =
            (self.announced, budget.evaluations_left().saturating_sub(self.announced));
        for batch in batches {
            let skipped = heard.min(batch.len() - batch.scores.len());
            let start = batch.scores.len() + skipped;
            let count = (batch.len() - start).min(room);
            if count > 0 {
                self.objective.announce(&batch.points, start..start + count)?;
            }
            (heard, room, self.announced) = (heard - skipped, room - count, self.announced + count);
        }
        Ok(())
    }

    /// Scores some more of `batch`, within the budget. The caller repeats until it is scored.
    pub fn advance(
        &mut self,
        batch: &mut Population<G>,
        budget: &mut Budget,
        cpu: &Cpu,
    ) -> Result<()> {
        if self.announced == 0 {
            self.announce(std::iter::once(&*batch), budget)?;
        }
        let most = match self.objective.grain() {
            Grain::Point if budget.deadline.is_some() => 1,
            Grain::Point => self.pace,
            Grain::Block => self.pace.max(cpu.threads()),
            Grain::Whole(rows) => rows,
        };
        let start = batch.scores.len();
        let count = (batch.len() - start).min(most).min(budget.evaluations_left());
        let outcome = self.score(batch, start + count, cpu);
        budget.spent += (batch.scores.len() - start) as u64;
        self.announced -= batch.scores.len() - start;
        let before = std::mem::replace(&mut budget.now, Instant::now());
        let fitting = count as f64 * SLICE.div_duration_f64(budget.now - before);
        self.pace = (fitting as usize).clamp(1, self.pace.saturating_mul(8));
        outcome
    }

    /// Scores points in full, outside any run's count.
    pub fn recheck(&mut self, points: Points<G>, cpu: &Cpu) -> Result<Population<G>> {
        let (mut batch, mut budget) = (Population::new(points), Budget::new(None, None));
        while !batch.is_scored() {
            if !batch.scores.is_empty() {
                cpu.poll()?;
            }
            self.advance(&mut batch, &mut budget, cpu)?;
        }
        Ok(batch)
    }

    fn score(&mut self, batch: &mut Population<G>, end: usize, cpu: &Cpu) -> Result<()> {
        let start = batch.scores.len();
        let outcome = self.objective.evaluate(&batch.points, start..end, &mut batch.scores, cpu);
        if self.sign < 0.0 {
            batch.scores[start..].iter_mut().for_each(|score| score.value = -score.value);
        }
        outcome
    }
}

/// Holds an objective's place for a moment.
struct Nothing;

impl<G: Gene> Objective<G> for Nothing {
    fn grain(&self) -> Grain {
        Grain::Block
    }

    fn evaluate(
        &mut self,
        _: &Points<G>,
        _: Range<usize>,
        _: &mut Vec<Score>,
        _: &Cpu,
    ) -> Result<()> {
        Err(crate::Error::invalid("there is no objective"))
    }
}

/// Appends the scores that `score_block` gives for `rows`, on as many threads as repay it.
pub fn score_in_blocks<G: Gene>(
    points: &Points<G>,
    rows: Range<usize>,
    scores: &mut Vec<Score>,
    nanos_a_row: usize,
    cpu: &Cpu,
    score_block: impl Fn(&[G], &mut [Score]) + Sync,
) -> Result<()> {
    // Blocks of about 20 microseconds, of a size that keeps 64-row kernels full where it can.
    let fair_share = rows.len().div_ceil(4 * cpu.threads());
    let block = (20_000 / nanos_a_row.max(1)).max(fair_share.min(64)).max(1).next_power_of_two();
    let start = scores.len();
    scores.resize(start + rows.len(), Score::default());
    let nanos = rows.len().saturating_mul(nanos_a_row);
    let tasks = points.slice(rows).chunks(block * points.width());
    let tasks = tasks.zip(scores[start..].chunks_mut(block));
    cpu.each(nanos, tasks, |(rows, scores)| score_block(rows, scores))
        .inspect_err(|_| scores.truncate(start))
}
