//! What a run remembers of its past, in bounded memory.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::evaluation::objective::Population;
use crate::{Gene, Score, packed};

/// Rows of history kept for generations that brought no improvement, and for those that did.
const PLAIN_ROWS: usize = 2048;
const IMPROVING_ROWS: usize = 32_768;
/// The log of evaluations holds the first this many, or as many as fit in this many bytes.
const LOGGED_POINTS: usize = 100_000;
const LOGGED_BYTES: usize = 32 << 20;

/// One generation; values are in the search's sign.
#[derive(Clone, Copy, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Row {
    pub generation: u64,
    pub evaluations: u64,
    pub seconds: f64,
    pub best: f64,
    pub mean: f64,
    /// 1 if the best improved.
    pub improved: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Records<G: Gene> {
    #[serde(with = "packed")]
    pub history: Vec<Row>,
    /// Plain rows are kept for generations that are multiples of 2 to this power.
    thinning: u32,
    improving_rows: usize,
    /// The last row added, thinned out or not.
    pub latest: Option<Row>,
    pub log: Population<G>,
}

impl<G: Gene> Records<G> {
    pub fn add_row(&mut self, row: Row) {
        self.latest = Some(row);
        if !Self::keeps(self.thinning, &row) {
            return;
        }
        self.history.push(row);
        self.improving_rows += row.improved as usize;
        if self.improving_rows > IMPROVING_ROWS {
            let improving = self.history.iter_mut().filter(|row| row.improved == 1);
            improving.skip(1).step_by(2).for_each(|row| row.improved = 0);
            self.improving_rows = self.improving_rows.div_ceil(2);
        } else if self.history.len() - self.improving_rows > PLAIN_ROWS {
            self.thinning += 1;
        } else {
            return;
        }
        self.history.retain(|row| Self::keeps(self.thinning, row));
    }

    fn keeps(thinning: u32, row: &Row) -> bool {
        row.improved == 1 || row.generation.trailing_zeros() >= thinning
    }

    /// Logs what still fits of whole rows and their scores.
    pub fn add_evaluations(&mut self, rows: &[G], scores: &[Score], variables: usize) {
        if self.log.is_empty() {
            self.log.points = crate::Points::new(variables);
        }
        let width = self.log.points.width();
        let room = LOGGED_POINTS.min(LOGGED_BYTES / (8 * width)) - self.log.scores.len();
        let count = scores.len().min(room);
        self.log.push(&rows[..count * width], &scores[..count]);
    }
}
