//! An objective that is evaluated in this process.

use super::Outputs;
use super::deltas::DeltaEvaluation;
use crate::{Cpu, Gene, Result, Score};

/// Threads take blocks of about this much work, which makes handing one out a small cost.
const BLOCK_NANOS: usize = 20_000;

/// How many rows an objective wants in one call.
#[derive(Clone, Copy)]
pub enum Grain {
    /// Any number will do, and each may be slow.
    Point,
    /// Any number will do; more are cheaper.
    Block,
    /// The same, but at least one for each thread.
    Threaded,
    /// All that there are, up to this many.
    Whole(usize),
}

pub trait Objective<G: Gene>: Send + Sync {
    fn grain(&self) -> Grain;

    /// Gives an output for each row, in order and in the user's sign. After an error, those that
    /// were finished still count.
    fn evaluate(&mut self, rows: &[G], outputs: &mut Outputs, cpu: &Cpu) -> Result<()>;

    /// One-flip deltas, where the objective has them.
    fn deltas(&self) -> Option<&dyn DeltaEvaluation> {
        None
    }
}

/// Fills `outputs` with the scores that `score_block` gives, on as many threads as repay it.
pub fn score_in_blocks<G: Gene>(
    rows: &[G],
    outputs: &mut Outputs,
    nanos_a_row: usize,
    cpu: &Cpu,
    score_block: impl Fn(&[G], &mut [Score]) + Sync,
) -> Result<()> {
    let count = outputs.scores.len();
    // A block keeps the 64-row kernels full, unless that would leave a thread without work.
    let fair_share = count.div_ceil(4 * cpu.threads());
    let block =
        (BLOCK_NANOS / nanos_a_row.max(1)).max(fair_share.min(64)).max(1).next_power_of_two();
    let width = (rows.len() / count.max(1)).max(1);
    let tasks = rows.chunks(block * width).zip(outputs.scores.chunks_mut(block));
    cpu.each(count.saturating_mul(nanos_a_row), tasks, |(rows, scores)| score_block(rows, scores))?;
    outputs.finished = count;
    Ok(())
}
