//! Selection in an estimation-of-distribution algorithm: turns a population's scores into the
//! weights that the model is fitted to.

use fearless_simd::{Level, dispatch, f64x8, mask32x8, prelude::*, u32x8};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::callbacks::{Function, required};
use crate::evaluation::score::{ordered, unordered};
use crate::numeric::random::{Draw, Rng};
use crate::{Error, Result, Score};

/// Smaller weights, relative to the largest, are dropped so that normalizing cannot underflow.
const MIN_WEIGHT: f64 = 1e-290;
/// `best_rows` samples n to this power of n values, and brackets the threshold by this many
/// standard deviations of its rank, at worst. These rules of thumb trade sampling against misses.
const SAMPLE_POWER: f64 = 0.6;
const BRACKET_SIGMAS: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub enum Weighting {
    /// Weights proportional to the values (Algorithm 1).
    Proportional {},
    /// Equal weights on the best share `keep` (Algorithm 2).
    Quantile { keep: f64 },
    /// The chance of winning a tournament among `pressure` points.
    Rank { pressure: f64 },
    /// The winners of random tournaments of `size` points. A row is listed once for each win.
    Tournament { size: usize },
    /// exp(value / temperature); without a temperature, the values' standard deviation serves.
    Boltzmann { temperature: Option<f64> },
    /// The user's function, from the callbacks.
    Foreign {},
}

/// The rows with positive weight, and their weights, which sum to 1.
pub struct Selection {
    pub rows: Vec<u32>,
    pub weights: Vec<f64>,
}

impl Selection {
    fn equal(rows: Vec<u32>) -> Self {
        Self { weights: vec![1.0 / rows.len() as f64; rows.len()], rows }
    }

    /// Normalizes non-negative weights. Infinite ones share the total; all zeros count as equal.
    pub fn from_weights(weights: &[f64]) -> Self {
        let top = weights.iter().fold(0.0, |top, &weight| if weight > top { weight } else { top });
        let rows = 0..weights.len() as u32;
        if top == 0.0 || top == f64::INFINITY {
            return Self::equal(rows.filter(|&row| weights[row as usize] == top).collect());
        }
        let rows: Vec<_> = rows.filter(|&row| weights[row as usize] / top > MIN_WEIGHT).collect();
        let mut weights: Vec<_> = rows.iter().map(|&row| weights[row as usize] / top).collect();
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        Self { rows, weights }
    }
}

impl Weighting {
    /// NaN gets no weight, so the selection is empty if every value is NaN.
    pub fn select(
        &self,
        scores: &[Score],
        custom: Option<&Function<[f64]>>,
        level: Level,
        rng: &mut Rng,
    ) -> Result<Selection> {
        let mut values = vec![0.0; scores.len()];
        let take = |valid, (value, score): (&mut f64, &Score)| {
            *value = score.value;
            valid & score.is_valid()
        };
        if dispatch!(level, _ => values.iter_mut().zip(scores).fold(true, take)) {
            return self.weigh(&values, custom, level, rng);
        }
        let score = |row: &u32| scores[*row as usize];
        let rows = (0..scores.len() as u32).filter(|row| !score(row).value.is_nan());
        let rows: Vec<_> = rows.collect();
        let mut values: Vec<_> = rows.iter().map(|row| score(row).value).collect();
        if rows.iter().any(|row| !score(row).is_valid()) {
            // Values and violations share no scale, so ranks stand in for both.
            let mut sorted: Vec<_> = rows.iter().map(score).collect();
            sorted.sort_unstable();
            let rank = |row| sorted.partition_point(|other| *other <= score(row)) as f64;
            values = rows.iter().map(rank).collect();
        }
        let mut selection = self.weigh(&values, custom, level, rng)?;
        selection.rows.iter_mut().for_each(|row| *row = rows[*row as usize]);
        Ok(selection)
    }

    /// Higher values are better, and none is NaN.
    fn weigh(
        &self,
        values: &[f64],
        custom: Option<&Function<[f64]>>,
        level: Level,
        rng: &mut Rng,
    ) -> Result<Selection> {
        if values.is_empty() {
            return Ok(Selection::equal(Vec::new()));
        }
        Ok(match self {
            Self::Quantile { keep } => {
                let count = (keep * values.len() as f64).round() as usize;
                Selection::equal(best_rows(values, count.clamp(1, values.len()), level, rng))
            }
            Self::Proportional {} => match values.iter().find(|value| **value < 0.0) {
                None => Selection::from_weights(values),
                Some(value) => {
                    return Err(Error::invalid(format!(
                        "Proportional weights need values of at least 0, but got {value}; \
                         Rank, Quantile and Boltzmann take any values"
                    )));
                }
            },
            Self::Rank { pressure } => Selection::from_weights(&winning_chances(values, *pressure)),
            Self::Tournament { size } => {
                let mut entrants = Vec::from_iter(0..values.len() as u32).repeat(*size);
                entrants.chunks_mut(values.len()).for_each(|round| round.shuffle(rng));
                let by_value =
                    |a: &&u32, b: &&u32| values[**a as usize].total_cmp(&values[**b as usize]);
                let winners =
                    entrants.chunks(*size).filter_map(|group| group.iter().max_by(by_value));
                Selection::equal(winners.copied().collect())
            }
            Self::Boltzmann { temperature } => {
                Selection::from_weights(&boltzmann(values, *temperature))
            }
            Self::Foreign {} => Selection::from_weights(&required(custom)?(values)?),
        })
    }
}

/// The rows of the `count` highest values, in linear time, with ties broken at random.
fn best_rows(values: &[f64], count: usize, level: Level, rng: &mut Rng) -> Vec<u32> {
    if count == 1 {
        let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let tied = || (0..values.len() as u32).filter(|&row| values[row as usize] == top);
        return tied().nth(rng.below(tied().count())).into_iter().collect();
    }
    // A sample brackets the threshold (Floyd and Rivest), so that one vector pass leaves few rows
    // undecided. If the bracket misses, the exact selection below runs on all rows.
    let size = (values.len() as f64).powf(SAMPLE_POWER) as usize;
    let mut sample: Vec<_> = (0..size).map(|_| ordered(values[rng.below(values.len())])).collect();
    let (middle, margin) = (size - count * size / values.len(), BRACKET_SIGMAS * size.isqrt() / 2);
    let mut at = |rank: usize| unordered(*sample.select_nth_unstable(rank).1);
    let high = if middle + margin < size { at(middle + margin) } else { f64::INFINITY };
    let low = if middle > margin { at(middle - margin) } else { f64::NEG_INFINITY };
    let (mut rows, mut undecided) = dispatch!(level, simd => split(simd, values, low, high));
    if rows.len() > count || rows.len() + undecided.len() < count {
        (rows, undecided) = (Vec::new(), (0..values.len() as u32).collect());
    }
    if rows.len() < count {
        let rest: Vec<_> = undecided.iter().map(|&row| values[row as usize]).collect();
        let mut keys: Vec<_> = rest.iter().map(|&value| ordered(value)).collect();
        let threshold = unordered(*keys.select_nth_unstable(rest.len() + rows.len() - count).1);
        let (above, mut tied) = dispatch!(level, simd => split(simd, &rest, threshold, threshold));
        let (chosen, _) = tied.partial_shuffle(rng, count - rows.len() - above.len());
        rows.extend(above.iter().chain(&*chosen).map(|&at| undecided[at as usize]));
    }
    rows
}

/// The rows whose values are above `high`, and those from `low` to `high`.
#[inline(always)]
fn split<S: Simd>(simd: S, values: &[f64], low: f64, high: f64) -> (Vec<u32>, Vec<u32>) {
    let (mut lists, mut lengths) = ([(); 2].map(|()| vec![0; values.len() + 8]), [0; 2]);
    let (eights, rest) = values.as_chunks::<8>();
    let mut last = [f64::NAN; 8];
    last[..rest.len()].copy_from_slice(rest);
    let mut rows = u32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]);
    for eight in eights.iter().chain([&last]) {
        let eight = f64x8::load_array_ref(simd, eight);
        let above = eight.simd_gt(high).to_bitmask();
        for (list, chosen) in [above, eight.simd_ge(low).to_bitmask() & !above].iter().enumerate() {
            let packed = rows.compress(mask32x8::from_bitmask(simd, *chosen));
            packed.store_slice(&mut lists[list][lengths[list]..][..8]);
            lengths[list] += chosen.count_ones() as usize;
        }
        rows += 8;
    }
    let [mut above, mut between] = lists;
    above.truncate(lengths[0]);
    between.truncate(lengths[1]);
    (above, between)
}

/// A tournament's winner lies in the lowest share q with probability q^size; ties split theirs.
fn winning_chances(values: &[f64], size: f64) -> Vec<f64> {
    let mut order: Vec<_> = values.iter().map(|&value| ordered(value)).zip(0_u32..).collect();
    order.sort_unstable_by_key(|&(key, _)| key);
    let (mut weights, mut seen, mut below) = (vec![0.0; values.len()], 0, 0.0);
    for ties in order.chunk_by(|a, b| a.0 == b.0) {
        seen += ties.len();
        let share = seen as f64 / values.len() as f64;
        let up_to = if size.fract() == 0.0 { share.powi(size as i32) } else { share.powf(size) };
        let each = (up_to - std::mem::replace(&mut below, up_to)) / ties.len() as f64;
        ties.iter().for_each(|&(_, row)| weights[row as usize] = each);
    }
    weights
}

fn boltzmann(values: &[f64], temperature: Option<f64>) -> Vec<f64> {
    let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let temperature = temperature.unwrap_or_else(|| {
        // Measured in units of the widest gap, so that squares neither overflow nor vanish.
        let gaps = || values.iter().map(|value| top - value).filter(|gap| gap.is_finite());
        let (count, widest) = (gaps().count() as f64, gaps().fold(f64::MIN_POSITIVE, f64::max));
        let mean = gaps().map(|gap| gap / widest).sum::<f64>() / count;
        let variance = gaps().map(|gap| (gap / widest - mean).powi(2)).sum::<f64>() / count;
        (widest * variance.sqrt()).max(f64::MIN_POSITIVE)
    });
    let weight =
        |&value: &f64| if value == top { 1.0 } else { ((value - top) / temperature).exp() };
    values.iter().map(weight).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Key;
    use crate::testing::{assert_frequency, every_cpu, properties};

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn the_best_rows_are_those_a_sort_gives(values in prop::collection::vec(-20..20, 1..400), share in 0.0..1.0) {
            let values: Vec<_> = values.into_iter().map(f64::from).collect();
            let count = 1 + (share * values.len() as f64) as usize;
            let of = |cpu: crate::Cpu| best_rows(&values, count, cpu.simd, &mut Key::new(0).rng());
            let mut rows = of(every_cpu().next().unwrap());
            prop_assert!(every_cpu().all(|cpu| of(cpu) == rows));
            rows.sort_unstable();
            rows.dedup();
            let mut chosen: Vec<_> = rows.iter().map(|&row| values[row as usize]).collect();
            let mut sorted = values.clone();
            chosen.sort_by(f64::total_cmp);
            sorted.sort_by(f64::total_cmp);
            prop_assert_eq!(&chosen, &sorted[values.len() - count..]);
        }
    }

    #[test]
    fn ties_are_broken_without_regard_to_position() {
        let (mut counts, mut rng) = ([0; 5], Key::new(3).rng());
        for _ in 0..20_000 {
            best_rows(&[1.0; 5], 2, Level::new(), &mut rng)
                .iter()
                .for_each(|&row| counts[row as usize] += 1);
        }
        counts.iter().for_each(|&count| assert_frequency(count, 20_000, 0.4));
    }
}
