//! The look-up tables of partial sums that the products index, in single or double precision.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x16, f64x8, prelude::*, u8x16, u8x64};

use super::{STRIP, Strip};

/// The sums that each digit of one strip can select, 16 bytes for each digit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Table([[u8; 16]; STRIP]);

impl Table {
    /// For each byte of `entry`, the table's byte at `start + entry`.
    #[inline(always)]
    pub(super) fn look_up<S: Simd>(&self, simd: S, start: usize, entry: u8x64<S>) -> u8x64<S> {
        if is_wide::<S>() {
            let vectors: &[[u8; 64]; 4] = bytemuck::cast_ref(self);
            u8x64::load_array_ref(simd, &vectors[start / 64])
                .swizzle_dyn(entry | (start % 64) as u8)
        } else {
            in_each_block(simd, &self.0[start / 16]).swizzle_dyn_within_blocks(entry)
        }
    }
}

/// Whether a byte shuffle reads 64 bytes, as on AVX-512, and not 16.
pub const fn is_wide<S: Simd>() -> bool {
    size_of::<S::u8s>() == 64
}

pub trait Precision: Pod + Into<f64> + Send + Sync {
    /// An integer of the same size.
    type Word: Pod + Send + Sync;

    /// The number of terms that `math::exp` needs for this precision.
    const TERMS: usize;

    fn low_part(word: u64) -> Self::Word;

    fn add<S: Simd>(a: u8x64<S>, b: u8x64<S>) -> u8x64<S>;

    /// Builds a strip's table from `terms`: what a zero and what a one adds, for each of its bits.
    fn tabulate<S: Simd>(simd: S, terms: [&Strip; 2], table: &mut Table);
}

impl Precision for f64 {
    type Word = u64;
    const TERMS: usize = 14;

    #[inline(always)]
    fn low_part(word: u64) -> u64 {
        word.to_le()
    }

    #[inline(always)]
    fn add<S: Simd>(a: u8x64<S>, b: u8x64<S>) -> u8x64<S> {
        (a.bitcast::<f64x8<S>>() + b.bitcast::<f64x8<S>>()).bitcast()
    }

    #[inline(always)]
    fn tabulate<S: Simd>(simd: S, [zero, one]: [&Strip; 2], table: &mut Table) {
        let vectors: &mut [[f64; 8]; 4] = bytemuck::cast_mut(table);
        for half in 0..2 {
            let zeros = f64x8::load_array_ref(simd, &zero.0[half]);
            let (low, high) = zeros.interleave(f64x8::load_array_ref(simd, &one.0[half]));
            (vectors[2 * half], vectors[2 * half + 1]) = (*low, *high);
        }
    }
}

impl Precision for f32 {
    type Word = u32;
    const TERMS: usize = 8;

    #[inline(always)]
    fn low_part(word: u64) -> u32 {
        (word as u32).to_le()
    }

    #[inline(always)]
    fn add<S: Simd>(a: u8x64<S>, b: u8x64<S>) -> u8x64<S> {
        (a.bitcast::<f32x16<S>>() + b.bitcast::<f32x16<S>>()).bitcast()
    }

    #[inline(always)]
    fn tabulate<S: Simd>(simd: S, [zero, one]: [&Strip; 2], table: &mut Table) {
        const PICKS: [[u8; 16]; 2] = [
            [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7],
            [8, 9, 10, 11, 8, 9, 10, 11, 12, 13, 14, 15, 12, 13, 14, 15],
        ];
        let (mut zeros, mut ones) = ([0.0; STRIP], [0.0; STRIP]);
        for (i, (zero, one)) in zero.0.as_flattened().iter().zip(one.0.as_flattened()).enumerate() {
            (zeros[i], ones[i]) = (*zero as f32, *one as f32);
        }
        let pairs = f32x16::load_array(simd, zeros).interleave(f32x16::load_array(simd, ones));
        let vectors: &mut [[f32; 16]; 4] = bytemuck::cast_mut(table);
        for (vector, pairs) in vectors.iter_mut().zip([pairs.0, pairs.1]) {
            let first = pairs.swizzle_dyn_within_blocks(in_each_block(simd, &PICKS[0]));
            *vector = *(first + pairs.swizzle_dyn_within_blocks(in_each_block(simd, &PICKS[1])));
        }
    }
}

#[inline(always)]
fn in_each_block<S: Simd>(simd: S, bytes: &[u8; 16]) -> u8x64<S> {
    u8x64::block_splat(u8x16::load_array_ref(simd, bytes))
}
