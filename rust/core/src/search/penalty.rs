//! An adaptive penalty, by which a population is ranked under constraints.
//!
//! Ranking feasible points first would squeeze it against a boundary, and leave it no way
//! along an equality. The penalty is quadratic, and is set from how much the generation's outputs
//! vary. It therefore stiffens as the population shrinks, and the constraints' scales do not
//! matter.

use crate::Score;
use crate::evaluation::{Details, EQUALITY_TOLERANCE, SharedDetails};

/// Fewer points say too little of the spreads.
const MIN_POINTS: usize = 4;
/// These were tuned on `benches/constrained_tuning.py`. Breaking a constraint by its standard
/// deviation costs about this many of the values.
const PENALTY: f64 = 0.6;
/// The penalty begins this many standard deviations inside a boundary, so that many points are
/// feasible.
const MARGIN: f64 = 0.5;

fn standard_deviation(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (squares / values.len() as f64).sqrt()
}

/// Whether an inequality's values show no slope where it holds, as when it says only pass or fail.
fn is_flat(values: &[f64]) -> bool {
    let mut passing = values.iter().filter(|&&value| value <= 0.0);
    let (first, second) = (passing.next(), passing.next());
    let is_two_valued = || values.iter().filter(|&&value| value > 0.0).is_sorted_by(|a, b| a == b);
    match second {
        Some(_) => first == second && passing.all(|value| Some(value) == first),
        None => is_two_valued(),
    }
}

/// The scores to rank a generation by, unless the plain ones will do.
pub fn penalized(scores: &[Score], details: &[SharedDetails]) -> Option<Vec<Score>> {
    let first = details.iter().flatten().next().filter(|first| first.constraints() > 0)?;
    let is_usable = |row: usize, own: &Details| {
        own.is_like(first) && (scores[row].value + scores[row].violation).is_finite()
    };
    let rows = details.iter().enumerate().filter_map(|(row, own)| Some((row, own.as_deref()?)));
    let usable = Vec::from_iter(rows.filter(|&(row, own)| is_usable(row, own)));
    if usable.len() < MIN_POINTS {
        return None;
    }
    let values = Vec::from_iter(usable.iter().map(|&(row, _)| scores[row].value));
    let spread = Some(standard_deviation(&values)).filter(|it| it.is_normal()).unwrap_or(1.0);

    // Points whose outputs are not all numbers keep their violation, and so rank low.
    let mut penalized = scores.to_vec();
    usable.iter().for_each(|&(row, _)| penalized[row].violation = 0.0);
    for index in 0..first.constraints() {
        let column = Vec::from_iter(usable.iter().map(|(_, own)| own.constraint(index)));
        let deviation = standard_deviation(&column);
        let rate = PENALTY * spread / deviation / deviation;
        let is_equality = index >= first.inequalities.len();
        let is_barrier = !rate.is_normal() || !is_equality && is_flat(&column);
        for (&(row, own), value) in usable.iter().zip(column) {
            let excess = match is_equality {
                true => value.abs() - (EQUALITY_TOLERANCE - MARGIN * deviation).max(0.0),
                false => value + MARGIN * deviation,
            };
            match is_barrier {
                true => penalized[row].violation += own.excess(index),
                false => penalized[row].value -= rate * excess.max(0.0) * excess,
            }
        }
    }
    Some(penalized)
}
