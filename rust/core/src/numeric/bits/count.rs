//! Column sums of packed rows: how many chosen rows, or how much of their weight, have each bit.

use fearless_simd::{Level, dispatch, mask8x64, prelude::*, u8x64};

use crate::{Cpu, Points, Result};

pub fn count_ones(points: &Points<u64>, rows: &[u32], cpu: &Cpu) -> Result<Vec<u32>> {
    // Integer sums come out the same however they are shared among threads.
    let nanos = rows.len() * points.width() / 2;
    let shares = rows.chunks(rows.len().div_ceil(cpu.threads_for(nanos)).max(1));
    let mut counts = vec![vec![[0; 64]; points.width()]; shares.len().max(1)];
    cpu.each(nanos, shares.zip(&mut counts), |(rows, counts)| {
        dispatch!(cpu.simd, simd => count_rows(simd, points, rows, counts));
    })?;
    let mut total = counts.swap_remove(0).into_flattened();
    for share in &counts {
        total.iter_mut().zip(share.as_flattened()).for_each(|(total, count)| *total += count);
    }
    total.truncate(points.variables());
    Ok(total)
}

/// For each variable of one word, the total weight of the rows that have it set.
pub fn weigh_ones(
    level: Level,
    points: &Points<u64>,
    word: usize,
    rows: impl Iterator<Item = (u32, f64)>,
    sums: &mut [f64],
) {
    let (words, width) = (points.genes(), points.width());
    let terms = rows.map(|(row, weight)| (words[row as usize * width + word], weight));
    let all = dispatch!(level, simd => super::weigh_masks(simd, sums.len(), terms));
    sums.copy_from_slice(&all[..sums.len()]);
}

#[inline(always)]
fn count_rows<S: Simd>(simd: S, points: &Points<u64>, rows: &[u32], counts: &mut [[u32; 64]]) {
    let (words, width) = (points.genes(), points.width());
    // Byte counters are emptied before they can overflow. Four at once hide the adder's latency.
    for rows in rows.chunks(252) {
        let (fours, rest) = rows.as_chunks::<4>();
        for (word, counts) in counts.iter_mut().enumerate() {
            let mut tallies = [u8x64::splat(simd, 0); 4];
            for four in fours {
                for (tally, &row) in tallies.iter_mut().zip(four) {
                    *tally = add_word(simd, *tally, words[row as usize * width + word]);
                }
            }
            let mut tally = tallies[0] + tallies[1] + tallies[2] + tallies[3];
            for &row in rest {
                tally = add_word(simd, tally, words[row as usize * width + word]);
            }
            for (count, byte) in counts.iter_mut().zip(*tally) {
                *count += u32::from(byte);
            }
        }
    }
}

#[inline(always)]
fn add_word<S: Simd>(simd: S, tally: u8x64<S>, word: u64) -> u8x64<S> {
    mask8x64::from_bitmask(simd, word).select(tally + 1, tally)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::numeric::bits;
    use crate::testing::{every_cpu, properties, random_bits};

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn every_simd_level_matches_a_scalar_count(
            variables in 1..2200_usize,
            rows in prop::collection::vec(0..3_u32, 0..600),
        ) {
            let points = random_bits(3, variables, 0);
            let count = |i| rows.iter().filter(|&&row| bits::get(points.row(row as usize), i)).count();
            let expected: Vec<_> = (0..variables).map(|i| count(i) as u32).collect();
            for cpu in every_cpu() {
                prop_assert_eq!(&count_ones(&points, &rows, &cpu).unwrap(), &expected);
            }
        }
    }
}
