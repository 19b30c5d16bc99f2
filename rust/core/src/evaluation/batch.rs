//! Trials that were asked together, while some of them are still out.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Status, Tag, Trials};
use crate::{Gene, packed};

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Batch<G: Gene> {
    pub trials: Trials<G>,
    /// The fingerprint of each point; empty unless the cache is waiting for them.
    #[serde(with = "packed")]
    pub keys: Vec<u64>,
    /// How many trials are pending, and how many are finished. The others have left the batch.
    pub pending: usize,
    pub finished: usize,
    /// The rows before this one are not pending, or are with the workers.
    #[serde(skip)]
    pub dispatched: usize,
}

impl<G: Gene> Batch<G> {
    pub fn is_pending(&self, row: usize) -> bool {
        self.trials.tags[row].status == Status::Pending
    }

    /// The next unbroken run of at most `most` pending rows that no one is evaluating.
    #[inline]
    pub fn next_rows(&mut self, most: usize) -> Range<usize> {
        let count = self.trials.len();
        while self.dispatched < count && !self.is_pending(self.dispatched) {
            self.dispatched += 1;
        }
        let (start, end) = (self.dispatched, count.min(self.dispatched.saturating_add(most)));
        if self.pending == count {
            return start..end;
        }
        start..(start..end).find(|&row| !self.is_pending(row)).unwrap_or(end)
    }

    /// The row of a trial, if it is in this batch.
    pub fn row_of(&self, id: u64) -> Option<usize> {
        let row = id.checked_sub(self.trials.first_id)? as usize;
        (row < self.trials.len()).then_some(row)
    }

    /// Takes a pending trial out of the batch, and returns its fingerprint if the cache has it.
    pub fn withdraw(&mut self, row: usize) -> Option<u64> {
        self.trials.tags[row].status = Status::Cancelled;
        self.pending -= 1;
        self.keys.get(row).copied()
    }

    /// Drops all but the finished trials.
    pub fn keep_finished(&mut self) {
        let mut tags = self.trials.tags.iter();
        self.keys.retain(|_| tags.next().is_some_and(|tag| tag.is_finished()));
        let mut finished = self.trials.part(0..0);
        finished.extend_where(&self.trials, Tag::is_finished);
        self.trials = finished;
    }
}
