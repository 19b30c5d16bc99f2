//! Simulated annealing with a tabu list, which takes turns with the population pyramid when
//! variables have more than two options. Their local optima, as in graph colouring, are seldom
//! worth mixing before annealing. Each round is twice as long as the last. The pyramid gets a turn
//! after the first round, and after any that does not improve the incumbent.
//!
//! A change that made the score worse would likely do so again, so it becomes tabu: it is skipped
//! the next few times that it is drawn. That number is its tenure.

use serde::{Deserialize, Serialize};

use super::{Annealing, Chain};
use crate::evaluation::Request;
use crate::models::Modelled;
use crate::numeric::points::fingerprint;
use crate::numeric::random::{Draw, Rng};
use crate::{Context, Score, Space, packed};

/// A change of mean loss, or one that adds violation, gets `TENURE`; other losses get theirs in
/// proportion. These and `STEPS_PER_PAUSE` come from tuning the default on graph colouring.
const TENURE: u8 = 3;
const MAX_TENURE: f64 = 16.0;
/// The learning rate of the mean loss.
const LOSS_RATE: f64 = 0.02;
/// The pyramid's turn lasts one evaluation for this many steps of annealing so far.
const STEPS_PER_PAUSE: u64 = 4;
/// Known or pending neighbours fill no room in a batch, so a rule of thumb limits attempts.
const ATTEMPTS_PER_POINT: usize = 4;
const EXTRA_ATTEMPTS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Annealer<G: Modelled> {
    annealing: Annealing<G>,
    /// The length of the first round.
    steps: u64,
    #[serde(default)]
    taken: u64,
    /// The incumbent's score when this round began, and the evaluations left of the pyramid's turn.
    #[serde(default)]
    to_beat: Score,
    #[serde(default)]
    pause: u64,
    /// The tenure left for each option of each variable, and the index where each variable begins.
    #[serde(default, with = "packed")]
    tenures: Vec<u8>,
    #[serde(default, with = "packed")]
    offsets: Vec<u32>,
    #[serde(default)]
    mean_loss: f64,
    #[serde(default)]
    pending: Vec<Move<G>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
struct Move<G: Modelled> {
    #[serde(with = "packed")]
    point: Vec<G>,
    key: u64,
    /// Its index in `tenures`, and the score of the point that it changed.
    change: usize,
    before: Score,
}

impl<G: Modelled> Annealer<G> {
    /// Fills the batch, except in the pyramid's turn. Returns its best point as that turn begins.
    pub fn advance(
        &mut self,
        start: &[G],
        incumbent: Score,
        request: &mut Request<G>,
        context: Context,
        rng: &mut Rng,
    ) -> Option<Vec<G>> {
        if self.pause > 0 {
            (self.pause, self.to_beat) =
                (self.pause.saturating_sub(request.room() as u64), incumbent);
            return None;
        }
        for variable in self.offsets.len()..context.space.variables {
            self.offsets.push(self.tenures.len() as u32);
            self.tenures.resize(self.tenures.len() + context.space.options(variable), 0);
        }
        let mut waiting = std::mem::take(&mut self.pending).into_iter();
        let attempts = waiting.len() + ATTEMPTS_PER_POINT * request.room() + EXTRA_ATTEMPTS;
        for attempt in 0..attempts as u64 {
            let tried = match waiting.next() {
                Some(tried) => tried,
                None if request.room() == 0 || self.pause > 0 => break,
                None => self.next_move(start, incumbent, context.space, rng),
            };
            match request.look(&tried.point, tried.key) {
                Some(score) => self.judge(tried, score, context.with(attempt)),
                None => self.pending.push(tried),
            }
        }
        (self.pause > 0).then(|| self.annealing.chain.best.clone())
    }

    fn next_move(
        &mut self,
        start: &[G],
        incumbent: Score,
        space: &Space,
        rng: &mut Rng,
    ) -> Move<G> {
        let Chain { current, score: before, .. } = &self.annealing.chain;
        let (mut point, before) =
            (if current.is_empty() { start } else { current }.to_vec(), *before);
        let change = loop {
            let change = rng.below(self.tenures.len());
            let variable = self.offsets.partition_point(|&offset| offset as usize <= change) - 1;
            let (option, options) =
                (change - self.offsets[variable] as usize, space.options(variable));
            let now = (G::get(&point, variable) - space.lower[variable]) as usize;
            if option != now && self.tenures[change] == 0 {
                space.change(&mut point, variable, (option + options - now - 1) % options);
                space.repair(&mut point, &[variable as u32], rng);
                break change;
            }
            self.tenures[change] = self.tenures[change].saturating_sub(1);
        };
        self.taken += 1;
        // Rounds end after 1, 3, 7 and so on times the first one's steps.
        if self.taken.is_multiple_of(self.steps) && (self.taken / self.steps + 1).is_power_of_two()
        {
            let has_improved = incumbent > std::mem::replace(&mut self.to_beat, incumbent);
            self.pause = if has_improved && self.taken > self.steps {
                0
            } else {
                self.taken / STEPS_PER_PAUSE + 1
            };
        }
        Move { key: fingerprint(&point), point, change, before }
    }

    fn judge(&mut self, tried: Move<G>, score: Score, context: Context) {
        self.annealing.step(&tried.point, score, &mut context.key.rng());
        let loss = tried.before.value - score.value;
        if loss > 0.0 && loss.is_finite() {
            self.mean_loss +=
                (loss - self.mean_loss) * if self.mean_loss > 0.0 { LOSS_RATE } else { 1.0 };
            let tenure = f64::from(TENURE) * loss / self.mean_loss;
            self.tenures[tried.change] = tenure.round().min(MAX_TENURE) as u8;
        }
        if score.violation > tried.before.violation {
            self.tenures[tried.change] = TENURE;
        }
    }
}
