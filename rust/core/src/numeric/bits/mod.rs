//! Packed bitstrings and their SIMD kernels. Variable `i` is bit `i % 64` of word `i / 64`.

mod columns;
mod convert;
mod count;
mod products;
mod sample;
mod tallies;

pub use columns::{transpose, transpose_square, weigh_masks};
pub use convert::{pack, unpack};
pub use count::{count_ones, weigh_ones};
pub use products::{BitMatrix, Panel, Precision, STRIP, Strip};
use rand::Rng as _;
pub use sample::{Sampler, SimdRng, fill_uniform};
pub use tallies::WeightedCounts;

use super::random::Rng;

#[inline(always)]
pub fn get(row: &[u64], variable: usize) -> bool {
    row[variable / 64] >> (variable % 64) & 1 == 1
}

#[inline(always)]
pub fn flip(row: &mut [u64], variable: usize) {
    row[variable / 64] ^= 1 << (variable % 64);
}

/// The bits of a row's last word that are in use.
#[inline(always)]
pub fn tail_mask(variables: usize) -> u64 {
    u64::MAX >> (variables.wrapping_neg() % 64)
}

pub fn randomize(row: &mut [u64], variables: usize, rng: &mut Rng) {
    row.fill_with(|| rng.next_u64());
    row[row.len() - 1] &= tail_mask(variables);
}

/// The indices of the set bits, in order.
pub fn ones(row: &[u64]) -> impl Iterator<Item = usize> {
    row.iter().enumerate().flat_map(|(index, &word)| {
        let without_lowest = |word: &u64| Some(word & (word - 1)).filter(|&rest| rest != 0);
        std::iter::successors(Some(word).filter(|&word| word != 0), without_lowest)
            .map(move |rest| index * 64 + rest.trailing_zeros() as usize)
    })
}

#[inline(always)]
pub fn distance(a: &[u64], b: &[u64]) -> u32 {
    a.iter().zip(b).map(|(a, b)| (a ^ b).count_ones()).sum()
}
