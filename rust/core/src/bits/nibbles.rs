//! The two products of mixture EM, four bits at a time and one component to a SIMD lane.
//!
//! Four bits have 16 patterns, so a table over them turns four additions into one.

use fearless_simd::{dispatch, f64x8, prelude::*};

use crate::{Cpu, Points, Result, math};

pub const LANES: usize = 8;
/// One number for each of eight components.
pub type Lanes = [f64; LANES];

/// One word's table, by nibble and pattern.
type Table<S> = [[f64x8<S>; 16]; 16];

/// The log-probability of each chosen row under each lane's independent bits.
pub fn log_likelihoods(
    points: &Points<u64>,
    rows: &[u32],
    probabilities: &[Lanes],
    cpu: &Cpu,
) -> Result<Vec<Lanes>> {
    // The logarithms of a zero and of a one. Unused bits are certain to be zero.
    let mut logs = vec![[[0.0; LANES]; 2]; 64 * points.width()];
    let tasks = logs.chunks_mut(1024).zip(probabilities.chunks(1024));
    cpu.each(8 * probabilities.len(), tasks, |(logs, probabilities)| {
        dispatch!(cpu.simd, simd => for (logs, probability) in logs.iter_mut().zip(probabilities) {
            let one = f64x8::load_array_ref(simd, probability);
            *logs = [*math::ln(simd, -one + 1.0), *math::ln(simd, one)];
        });
    })?;
    let mut sums = vec![[0.0; LANES]; rows.len()];
    let tasks = sums.chunks_mut(256).zip(rows.chunks(256));
    cpu.each(4 * rows.len() * points.width(), tasks, |(sums, rows)| {
        dispatch!(cpu.simd, simd => look_up(simd, points, rows, &logs, sums));
    })?;
    Ok(sums)
}

#[inline(always)]
fn look_up<S: Simd>(
    simd: S,
    points: &Points<u64>,
    rows: &[u32],
    logs: &[[Lanes; 2]],
    sums: &mut [Lanes],
) {
    let mut table: Table<S> = [[f64x8::splat(simd, 0.0); 16]; 16];
    for (word, logs) in logs.as_chunks::<64>().0.iter().enumerate() {
        for (entries, logs) in table.iter_mut().zip(logs.as_chunks::<4>().0) {
            for (pattern, entry) in entries.iter_mut().enumerate() {
                let [a, b, c, d]: [Lanes; 4] = std::array::from_fn(|i| logs[i][pattern >> i & 1]);
                let low = f64x8::load_array(simd, a) + f64x8::load_array(simd, b);
                *entry = low + (f64x8::load_array(simd, c) + f64x8::load_array(simd, d));
            }
        }
        for (sum, &row) in sums.iter_mut().zip(rows) {
            let bits = points.genes()[row as usize * points.width() + word];
            let mut halves = [f64x8::load_array_ref(simd, sum), table[0][bits as usize & 15]];
            for (nibble, entries) in table.iter().enumerate().skip(1) {
                halves[nibble % 2] += entries[(bits >> (4 * nibble)) as usize & 15];
            }
            *sum = *(halves[0] + halves[1]);
        }
    }
}

/// For each variable and lane, the total weight of the chosen rows that have a one there.
pub fn weighted_sums(
    points: &Points<u64>,
    rows: &[u32],
    weights: &[Lanes],
    cpu: &Cpu,
) -> Result<Vec<Lanes>> {
    let mut sums = vec![[[0.0; LANES]; 64]; points.width()];
    cpu.each(6 * rows.len() * points.width(), sums.iter_mut().enumerate(), |(word, sums)| {
        dispatch!(cpu.simd, simd => tally(simd, points, rows, weights, word, sums));
    })?;
    let mut sums = sums.into_flattened();
    sums.truncate(points.variables());
    Ok(sums)
}

#[inline(always)]
fn tally<S: Simd>(
    simd: S,
    points: &Points<u64>,
    rows: &[u32],
    weights: &[Lanes],
    word: usize,
    sums: &mut [Lanes; 64],
) {
    let mut table: Table<S> = [[f64x8::splat(simd, 0.0); 16]; 16];
    for (&row, weight) in rows.iter().zip(weights) {
        let bits = points.genes()[row as usize * points.width() + word];
        let weight = f64x8::load_array_ref(simd, weight);
        for (nibble, entries) in table.iter_mut().enumerate() {
            entries[(bits >> (4 * nibble)) as usize & 15] += weight;
        }
    }
    // The upper half of the patterns has the top bit; folding it down sums that bit out.
    for (entries, sums) in table.iter_mut().zip(sums.as_chunks_mut::<4>().0) {
        for bit in (0..4).rev() {
            let mut sum = f64x8::splat(simd, 0.0);
            for pattern in 0..1 << bit {
                let upper = entries[pattern | 1 << bit];
                sum += upper;
                entries[pattern] += upper;
            }
            sums[bit] = *sum;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::bits;
    use crate::testing::{every_cpu, properties, random_bits};

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn every_simd_level_matches_scalar_sums(
            probabilities in prop::collection::vec(prop::array::uniform8(0.001..0.999), 1..200),
            weights in prop::collection::vec(prop::array::uniform8(0.0..1.0), 1..300),
        ) {
            let points = random_bits(weights.len(), probabilities.len(), 1);
            let rows: Vec<u32> = (0..weights.len() as u32).collect();
            for cpu in every_cpu() {
                let logs = log_likelihoods(&points, &rows, &probabilities, &cpu).unwrap();
                let sums = weighted_sums(&points, &rows, &weights, &cpu).unwrap();
                for lane in [0, 3, 7] {
                    let mut expected_sums = vec![0.0; probabilities.len()];
                    for (index, row) in points.rows().enumerate() {
                        let mut log = 0.0;
                        for (i, p) in probabilities.iter().enumerate() {
                            log += f64::ln(if bits::get(row, i) { p[lane] } else { 1.0 - p[lane] });
                            expected_sums[i] += f64::from(bits::get(row, i)) * weights[index][lane];
                        }
                        prop_assert!((logs[index][lane] - log).abs() < 1e-11);
                    }
                    prop_assert!(sums.iter().zip(expected_sums).all(|(a, b)| (a[lane] - b).abs() < 1e-11));
                }
            }
        }
    }
}
