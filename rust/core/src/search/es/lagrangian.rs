//! An adaptive augmented Lagrangian, by which an evolution strategy ranks its points under
//! constraints (after Atamna, Auger and Hansen).
//!
//! Ranking feasible points first would squeeze the Gaussian against a boundary. The Lagrangian is
//! smooth there, and has its least point at the constrained optimum. Each penalty follows from how
//! much the generation's values vary, so the constraints' scales do not matter.

use serde::{Deserialize, Serialize};

use crate::Score;
use crate::evaluation::{Details, EQUALITY_TOLERANCE, SharedDetails};

/// Multiplies the violation of a point whose outputs are not all numbers, which then ranks last.
const LAST: f64 = 1e100;
/// Fewer points say too little of the spreads.
const MIN_POINTS: usize = 4;
/// These were tuned on `benches/constrained_tuning.py`. A standard deviation of a constraint is
/// penalized by about this many of the Lagrangian.
const PENALTY: f64 = 1.0;
/// A generation makes this share of the usual update of the multipliers.
const RATE: f64 = 0.1;
/// The mean aims this many standard deviations inside a boundary, so that many points are feasible.
const MARGIN: f64 = 0.5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AugmentedLagrangian {
    /// One for each inequality, and then one for each side of each equality.
    multipliers: Vec<f64>,
}

/// The constraint of a multiplier, as a value that has to be at most zero.
fn side(details: &Details, index: usize) -> f64 {
    let Some(rest) = index.checked_sub(details.inequalities.len()) else {
        return details.inequalities[index];
    };
    [1.0, -1.0][rest % 2] * details.equalities[rest / 2] - EQUALITY_TOLERANCE
}

/// Whether a constraint's values show no slope where it holds, as when it says only pass or fail.
fn is_barrier(values: impl Iterator<Item = f64>) -> bool {
    let mut passing = values.filter(|&value| value <= 0.0);
    let (first, second) = (passing.next(), passing.next());
    second.is_some() && first == second && passing.all(|value| Some(value) == first)
}

fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / values.len() as f64).sqrt())
}

impl AugmentedLagrangian {
    /// The scores to rank a generation by, unless the plain ones will do.
    pub fn scores(&mut self, scores: &[Score], details: &[SharedDetails]) -> Option<Vec<Score>> {
        let first = details.iter().flatten().next().filter(|first| first.constraints() > 0)?;
        let usable = details.iter().enumerate().filter_map(|(row, own)| {
            let Score { value, violation } = scores[row];
            own.as_ref()
                .filter(|own| own.is_like(first) && (value + violation).is_finite())
                .map(|own| (row, own))
        });
        let usable = Vec::from_iter(usable);
        if usable.len() < MIN_POINTS {
            return None;
        }
        self.multipliers.resize(first.constraints() + first.equalities.len(), 0.0);
        let column = |index| Vec::from_iter(usable.iter().map(|(_, own)| side(own, index)));
        let columns = Vec::from_iter((0..self.multipliers.len()).map(column));
        let mut plain = Vec::from_iter(usable.iter().map(|&(row, _)| -scores[row].value));
        for (column, &multiplier) in columns.iter().zip(&self.multipliers).filter(|it| *it.1 > 0.0)
        {
            crate::numeric::matrix::add_scaled(&mut plain, multiplier, column);
        }
        let spread = Some(mean_and_deviation(&plain).1).filter(|it| it.is_normal()).unwrap_or(1.0);

        // The other points rank last, in their plain order.
        let last = |score: &Score| Score { violation: (1.0 + score.violation) * LAST, ..*score };
        let mut penalized = Vec::from_iter(scores.iter().map(last));
        usable.iter().for_each(|&(row, _)| penalized[row].violation = 0.0);
        for (index, (column, multiplier)) in columns.iter().zip(&mut self.multipliers).enumerate() {
            let (mean, deviation) = mean_and_deviation(column);
            let penalty = PENALTY * spread / deviation / deviation.hypot(mean);
            let widest =
                if index < first.inequalities.len() { f64::MAX } else { EQUALITY_TOLERANCE };
            let margin = (MARGIN * deviation).min(widest / 2.0);
            let is_barrier = !penalty.is_normal() || is_barrier(column.iter().copied());
            for (&(row, _), value) in usable.iter().zip(column) {
                let excess = (value + margin).max(-*multiplier / penalty);
                match is_barrier {
                    true => penalized[row].violation += value.max(0.0),
                    false => {
                        penalized[row].value -= excess * (*multiplier + penalty * excess / 2.0)
                    }
                }
            }
            let next = *multiplier + RATE * penalty * (mean + margin);
            *multiplier = if is_barrier || !next.is_finite() { 0.0 } else { next.max(0.0) };
        }
        Some(penalized)
    }
}
