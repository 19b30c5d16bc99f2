//! Rounds of annealing beside the pyramid, for variables with more than two options. Their local
//! optima, as in colouring, are seldom worth mixing until heat has loosened them. Each round is
//! twice as long as the last; after the first, and any that sets no record, the pyramid gets a turn.
//!
//! A change that lost sits out some of its turns: it would likely lose again, so the evaluations
//! go to changes that can be accepted.

use serde::{Deserialize, Serialize};

use super::{Annealing, Chain};
use crate::evaluation::Request;
use crate::models::Modelled;
use crate::numeric::points::fingerprint;
use crate::numeric::random::{Draw, Rng};
use crate::{Context, Score, Space, packed};

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Annealer<G: Modelled> {
    annealing: Annealing<G>,
    /// The length of the first round.
    steps: u64,
    #[serde(default)]
    taken: u64,
    /// The record when this round began, and the evaluations that are left of the pyramid's turn.
    #[serde(default)]
    to_beat: Score,
    #[serde(default)]
    pause: u64,
    /// The turns that each value of each variable sits out, and where each variable's begin.
    #[serde(default, with = "packed")]
    rests: Vec<u8>,
    #[serde(default, with = "packed")]
    firsts: Vec<u32>,
    #[serde(default)]
    mean_loss: f64,
    #[serde(default)]
    out: Vec<Trial<G>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
struct Trial<G: Modelled> {
    #[serde(with = "packed")]
    point: Vec<G>,
    key: u64,
    /// Its index among the rests, and the score of the point that it changed.
    change: usize,
    before: Score,
}

impl<G: Modelled> Annealer<G> {
    /// Fills the batch, unless it is the pyramid's turn; returns its best point when that begins.
    pub fn advance(
        &mut self,
        start: &[G],
        record: Score,
        request: &mut Request<G>,
        context: Context,
        rng: &mut Rng,
    ) -> Option<Vec<G>> {
        if self.pause > 0 {
            (self.pause, self.to_beat) = (self.pause.saturating_sub(request.room() as u64), record);
            return None;
        }
        for variable in self.firsts.len()..context.space.variables {
            self.firsts.push(self.rests.len() as u32);
            self.rests.resize(self.rests.len() + context.space.options(variable), 0);
        }
        let mut waiting = std::mem::take(&mut self.out).into_iter();
        // Neighbours that are already out may come up again, so the attempts are limited.
        for attempt in 0..(waiting.len() + 4 * request.room() + 64) as u64 {
            let trial = match waiting.next() {
                Some(trial) => trial,
                None if request.room() == 0 || self.pause > 0 => break,
                None => self.next_trial(start, record, context.space, rng),
            };
            match request.look(&trial.point, trial.key) {
                Some(score) => self.judge(trial, score, context.with(attempt)),
                None => self.out.push(trial),
            }
        }
        (self.pause > 0).then(|| self.annealing.chain.best.clone())
    }

    fn next_trial(&mut self, start: &[G], record: Score, space: &Space, rng: &mut Rng) -> Trial<G> {
        let Chain { current, score: before, .. } = &self.annealing.chain;
        let (mut point, before) =
            (if current.is_empty() { start } else { current }.to_vec(), *before);
        let change = loop {
            let change = rng.below(self.rests.len());
            let variable = self.firsts.partition_point(|&first| first as usize <= change) - 1;
            let (option, options) =
                (change - self.firsts[variable] as usize, space.options(variable));
            let now = (G::get(&point, variable) - space.lower[variable]) as usize;
            if option != now && self.rests[change] == 0 {
                space.change(&mut point, variable, (option + options - now - 1) % options);
                space.repair(&mut point, &[variable as u32], rng);
                break change;
            }
            self.rests[change] = self.rests[change].saturating_sub(1);
        };
        self.taken += 1;
        // Rounds end after 1, 3, 7 and so on times the first one's steps.
        if self.taken.is_multiple_of(self.steps) && (self.taken / self.steps + 1).is_power_of_two()
        {
            let has_improved = record > std::mem::replace(&mut self.to_beat, record);
            self.pause =
                if has_improved && self.taken > self.steps { 0 } else { self.taken / 4 + 1 };
        }
        Trial { key: fingerprint(&point), point, change, before }
    }

    fn judge(&mut self, trial: Trial<G>, score: Score, context: Context) {
        self.annealing.step(&trial.point, score, &mut context.key.rng());
        let loss = trial.before.value - score.value;
        if loss > 0.0 && loss.is_finite() {
            self.mean_loss +=
                (loss - self.mean_loss) * if self.mean_loss > 0.0 { 0.02 } else { 1.0 };
            self.rests[trial.change] = (3.0 * loss / self.mean_loss).round().min(16.0) as u8;
        }
        if score.violation > trial.before.violation {
            self.rests[trial.change] = 3;
        }
    }
}
