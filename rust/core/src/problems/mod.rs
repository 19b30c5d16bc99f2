//! Built-in objectives. To add one: write its file, and name it in the registry below.

mod adjacency;
mod clauses;
mod knapsack;
mod nk;
mod pairwise;
mod runs;
mod tour;
mod unitation;

use std::sync::Arc;

use crate::evaluation::deltas::DeltaEvaluation;
use crate::evaluation::{Grain, Objective, Outputs, score_in_blocks};
use crate::registry::registry;
use crate::{Cpu, Result, Score};
pub use clauses::{Clauses, ClausesData};
use fearless_simd::Level;
pub use tour::Tour;

/// One call scores about this much work, after which limits and Ctrl-C are checked.
const CALL_NANOS: usize = 50_000_000;

registry! {
    AnyProblem: dyn Problem {
        OneMax(unitation::OneMax),
        Trap(unitation::Trap),
        LeadingOnes(runs::LeadingOnes),
        Peaks(runs::Peaks),
        Pairwise(pairwise::Pairwise),
        Clauses(Clauses),
        Nk(nk::Nk),
        Knapsack(knapsack::Knapsack),
    }
}

pub trait Problem: DeltaEvaluation + Send + Sync {
    /// Scores whole rows, in the user's sign.
    fn score(&self, level: Level, rows: &[u64], scores: &mut [Score]);

    /// The rough time that scoring one row takes, in nanoseconds.
    fn nanos_a_row(&self) -> usize;
}

impl Objective<u64> for Arc<AnyProblem> {
    fn grain(&self) -> Grain {
        Grain::Whole((CALL_NANOS / self.nanos_a_row().max(1)).max(64))
    }

    fn evaluate(&mut self, rows: &[u64], outputs: &mut Outputs, cpu: &Cpu) -> Result<()> {
        let problem: &dyn Problem = &***self;
        score_in_blocks(rows, outputs, problem.nanos_a_row(), cpu, |rows, scores| {
            problem.score(cpu.simd, rows, scores);
        })
    }

    fn deltas(&self) -> Option<&dyn DeltaEvaluation> {
        Some(&***self as &dyn Problem)
    }
}

/// Scores each row by `value`, compiled for the SIMD level's bit instructions.
#[inline(always)]
fn score_rows(level: Level, rows: &[u64], scores: &mut [Score], value: impl Fn(&[u64]) -> Score) {
    let width = rows.len() / scores.len().max(1);
    fearless_simd::dispatch!(level, _ => {
        for (score, row) in scores.iter_mut().zip(rows.chunks_exact(width.max(1))) {
            *score = value(row);
        }
    });
}

/// Hands `score` the columns of 64 rows at a time, with the scores that they are to fill.
#[inline(always)]
fn score_columns(rows: &[u64], scores: &mut [Score], mut score: impl FnMut(&[u64], &mut [Score])) {
    let width = (rows.len() / scores.len().max(1)).max(1);
    let mut columns = vec![0; 64 * width];
    for (rows, scores) in rows.chunks(64 * width).zip(scores.chunks_mut(64)) {
        crate::numeric::bits::transpose(rows.chunks_exact(width), &mut columns);
        score(&columns, scores);
    }
}

#[cfg(test)]
mod tests;
