//! How many of the chosen rows have each bit set.

use fearless_simd::{dispatch, mask8x64, prelude::*, u8x64};

use crate::{Cpu, Points, Result};

/// Words a task: a few cache lines of each row.
const STRIP: usize = 32;

pub fn count_ones(points: &Points<u64>, rows: &[u32], cpu: &Cpu) -> Result<Vec<u32>> {
    let mut counts = vec![[0; 64]; points.width()];
    let strips = counts.chunks_mut(STRIP).enumerate();
    cpu.each(rows.len() * points.width() / 2, strips, |(strip, counts)| {
        dispatch!(cpu.simd, simd => count_strip(simd, points, rows, strip * STRIP, counts));
    })?;
    let mut counts = counts.into_flattened();
    counts.truncate(points.variables());
    Ok(counts)
}

#[inline(always)]
fn count_strip<S: Simd>(
    simd: S,
    points: &Points<u64>,
    rows: &[u32],
    first_word: usize,
    counts: &mut [[u32; 64]],
) {
    let (words, width) = (points.genes(), points.width());
    // Byte counters, emptied before they overflow; four at once hide the adder's latency.
    for rows in rows.chunks(252) {
        let (fours, rest) = rows.as_chunks::<4>();
        for (word, counts) in (first_word..).zip(counts.iter_mut()) {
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
    use crate::bits;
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
