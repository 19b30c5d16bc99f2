//! A row for each generation, thinned so that memory stays flat.

use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::evaluation::{Summary, lock};
use crate::packed;

/// Rows kept for generations that brought no improvement, and for those that did. The manual
/// states both limits.
const MAX_PLAIN_ROWS: usize = 2048;
const MAX_IMPROVING_ROWS: usize = 32_768;

/// One generation. Higher values are better.
#[derive(Clone, Copy, Default, Pod, Zeroable, Serialize, Deserialize)]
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

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// Copies of a history share its rows, so that a report copies none.
    kept: Arc<Mutex<Kept>>,
    /// The last finished generation, even if it was thinned out.
    pub latest: Option<Row>,
    /// The unfinished generation: its row so far, its size, and the sum and the number of its
    /// values that are not NaN.
    current: Row,
    pub size: usize,
    sum: f64,
    count: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    #[serde(with = "packed")]
    rows: Vec<Row>,
    /// Plain rows are kept for the generations that are multiples of 2 to this power.
    thinning: u32,
    improving_rows: usize,
}

impl History {
    /// Goes on after the rows of a checkpoint's record.
    pub fn after(rows: &[Row]) -> Self {
        let mut kept = Kept::default();
        rows.iter().for_each(|&row| kept.add(row));
        Self { kept: Arc::new(Mutex::new(kept)), latest: rows.last().copied(), ..Self::default() }
    }

    #[inline]
    pub fn generations(&self) -> u64 {
        self.latest.map_or(0, |row| row.generation)
    }

    /// Adds `size` evaluations, after which the run has made `evaluations` and stands at `best`.
    #[inline]
    pub fn add(&mut self, size: usize, summary: Summary, evaluations: u64, best: f64) {
        self.size += size;
        (self.sum, self.count) = (self.sum + summary.sum, self.count + summary.count);
        (self.current.evaluations, self.current.best) = (evaluations, best);
        self.current.improved |= u64::from(summary.has_improved);
    }

    /// Makes a row of what has been added since the last one, if anything has.
    pub fn close(&mut self, seconds: f64) {
        if self.size > 0 {
            let (generation, mean) = (self.generations() + 1, self.sum / self.count as f64);
            self.latest = Some(Row { generation, seconds, mean, ..self.current });
            (self.size, self.sum, self.count, self.current.improved) = (0, 0.0, 0, 0);
        }
    }

    pub fn end_generation(&mut self, seconds: f64) {
        self.close(seconds);
        self.latest.inspect(|&row| lock(&self.kept).add(row));
    }

    /// The rows up to the latest.
    pub fn rows(&self) -> Vec<Row> {
        let kept = lock(&self.kept);
        let earlier = kept.rows.iter().take_while(|row| row.generation < self.generations());
        earlier.copied().chain(self.latest).collect()
    }
}

impl Kept {
    fn add(&mut self, row: Row) {
        if !Self::keeps(self.thinning, &row) {
            return;
        }
        self.rows.push(row);
        self.improving_rows += row.improved as usize;
        if self.improving_rows > MAX_IMPROVING_ROWS {
            let improving = self.rows.iter_mut().filter(|row| row.improved == 1);
            improving.skip(1).step_by(2).for_each(|row| row.improved = 0);
            self.improving_rows = self.improving_rows.div_ceil(2);
        } else if self.rows.len() - self.improving_rows > MAX_PLAIN_ROWS {
            self.thinning += 1;
        } else {
            return;
        }
        self.rows.retain(|row| Self::keeps(self.thinning, row));
    }

    fn keeps(thinning: u32, row: &Row) -> bool {
        row.improved == 1 || row.generation.trailing_zeros() >= thinning
    }
}
