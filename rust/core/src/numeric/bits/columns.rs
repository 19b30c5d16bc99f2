//! Bit slicing: 64 rows are transposed into one word for each variable, and processed together.

use fearless_simd::{f64x8, mask64x8, prelude::*};

/// Transposes up to 64 rows, so that bit `r` of `columns[i]` is variable `i` of row `r`. `columns`
/// needs 64 words for each word of a row.
#[inline(always)]
pub fn transpose<'a>(rows: impl Iterator<Item = &'a [u64]>, columns: &mut [u64]) {
    columns.fill(0);
    let (squares, _) = columns.as_chunks_mut::<64>();
    for (index, row) in rows.enumerate() {
        for (square, &word) in squares.iter_mut().zip(row) {
            square[index] = word;
        }
    }
    for square in squares {
        transpose_square(square);
    }
}

#[inline(always)]
pub fn transpose_square(square: &mut [u64; 64]) {
    swap_corners::<32>(square, 0x0000_0000_ffff_ffff);
    swap_corners::<16>(square, 0x0000_ffff_0000_ffff);
    swap_corners::<8>(square, 0x00ff_00ff_00ff_00ff);
    swap_corners::<4>(square, 0x0f0f_0f0f_0f0f_0f0f);
    swap_corners::<2>(square, 0x3333_3333_3333_3333);
    swap_corners::<1>(square, 0x5555_5555_5555_5555);
}

/// Swaps the off-diagonal quarters of every block that is `2 * HALF` bits square.
#[inline(always)]
fn swap_corners<const HALF: usize>(square: &mut [u64; 64], low: u64) {
    for block in square.chunks_exact_mut(2 * HALF) {
        let (top, bottom) = block.split_at_mut(HALF);
        for (top, bottom) in top.iter_mut().zip(bottom) {
            let difference = (*top >> HALF ^ *bottom) & low;
            *top ^= difference << HALF;
            *bottom ^= difference;
        }
    }
}

/// For each of the first `rows` rows, the sum of the weights whose masks have that row's bit.
#[inline(always)]
pub fn weigh_masks<S: Simd>(
    simd: S,
    rows: usize,
    terms: impl Iterator<Item = (u64, f64)>,
) -> [f64; 64] {
    let mut sums = [f64x8::splat(simd, 0.0); 8];
    if rows <= 8 {
        for (mask, weight) in terms {
            sums[0] = mask64x8::from_bitmask(simd, mask).select(sums[0] + weight, sums[0]);
        }
    } else {
        for (mask, weight) in terms {
            for (sum, byte) in sums.iter_mut().zip(mask.to_le_bytes()) {
                *sum = mask64x8::from_bitmask(simd, byte.into()).select(*sum + weight, *sum);
            }
        }
    }
    bytemuck::cast(sums.map(|sum| *sum))
}
