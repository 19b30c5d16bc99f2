//! What a trial is ranked by, and the one order on trials.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Score {
    /// Higher is better, as the store has applied the run's direction.
    pub value: f64,
    /// The total by which constraints are broken; zero where the point is feasible.
    pub violation: f64,
}

impl Score {
    #[inline(always)]
    pub fn new(value: f64) -> Self {
        Self { value, violation: 0.0 }
    }

    /// Feasible, and a number.
    #[inline(always)]
    pub fn is_valid(self) -> bool {
        !self.value.is_nan() & (self.violation == 0.0)
    }

    /// The value as a log-density. A point that breaks a constraint lies outside the support.
    #[inline]
    pub fn log_density(self) -> f64 {
        if self.violation > 0.0 { f64::NEG_INFINITY } else { self.value }
    }

    /// NaN ranks last; then less violation wins; then more value.
    #[inline]
    pub fn rank(self) -> u128 {
        if self.value.is_nan() {
            return 0;
        }
        u128::from(!ordered(self.violation)) << 64 | u128::from(ordered(self.value))
    }
}

impl Default for Score {
    fn default() -> Self {
        Self::new(f64::NAN)
    }
}

/// An integer that orders as `value` does, with both zeros equal.
#[inline(always)]
pub fn ordered(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    bits ^ (((bits as i64) >> 63) as u64 | 1 << 63)
}

/// The inverse of `ordered`.
#[inline(always)]
pub fn unordered(key: u64) -> f64 {
    f64::from_bits(key ^ (((!key as i64) >> 63) as u64 | 1 << 63))
}

impl Ord for Score {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Score {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Score {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl Eq for Score {}

/// One pass over a batch's scores.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// The index of the first best score.
    pub best: usize,
    /// The sum and the number of the values that are not NaN.
    pub sum: f64,
    pub count: usize,
    pub infeasible: usize,
    /// Whether the best score is the run's best so far, which only the store knows.
    pub has_improved: bool,
}

impl Summary {
    #[inline]
    pub fn of(scores: &[Score]) -> Self {
        match *scores {
            [score] if score.is_valid() => Self { sum: score.value, count: 1, ..Self::default() },
            _ => Self::of_many(scores),
        }
    }

    fn of_many(scores: &[Score]) -> Self {
        // Values and violations in alternate lanes, so that the usual case, all valid, vectorizes.
        let (mut sums, mut tops) = ([0.0; 8], [f64::NEG_INFINITY; 8]);
        let mut take = |numbers: &[f64]| {
            for ((sum, top), &number) in sums.iter_mut().zip(&mut tops).zip(numbers) {
                *sum += number;
                *top = if number > *top { number } else { *top };
            }
        };
        let (eights, rest) = bytemuck::cast_slice::<_, f64>(scores).as_chunks::<8>();
        eights.iter().for_each(|eight| take(eight));
        take(rest);
        let sum: f64 = sums.iter().step_by(2).sum();
        if !sum.is_nan() && sums[1..].iter().step_by(2).all(|&violations| violations == 0.0) {
            let top = tops.into_iter().step_by(2).fold(f64::NEG_INFINITY, f64::max);
            let best = scores.iter().position(|score| score.value == top).unwrap_or(0);
            return Self { best, sum, count: scores.len(), infeasible: 0, has_improved: false };
        }
        let values = || scores.iter().map(|score| score.value).filter(|value| !value.is_nan());
        Self {
            best: (0..scores.len()).rev().max_by_key(|&index| scores[index]).unwrap_or(0),
            sum: values().sum(),
            count: values().count(),
            infeasible: scores.iter().filter(|score| score.violation > 0.0).count(),
            has_improved: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_ranks_below_infeasible_which_ranks_below_any_feasible_value() {
        let infeasible = |violation| Score { value: 9.0, violation };
        let feasible = [f64::NEG_INFINITY, -1.0, 0.0, 1e-300, f64::INFINITY].map(Score::new);
        let lowest = [Score::new(-f64::NAN), infeasible(f64::INFINITY), infeasible(1.0)];
        assert!([&lowest[..], &feasible].concat().is_sorted_by(|a, b| a < b));
        assert_eq!(Score::new(-0.0), Score::new(0.0));
    }
}
