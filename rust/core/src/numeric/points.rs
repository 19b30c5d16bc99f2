//! A population as a matrix with one row for each point, of packed bits or of floats.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::random::scramble;
use crate::packed;

/// 32 KB, a common size of the L1 cache. Changing it changes what a seed draws.
const BLOCK_GENES: usize = 4096;

/// The element of a row: a `u64` holds 64 binary variables, an `f64` one variable of any kind.
pub trait Gene: bytemuck::Pod + Default + PartialEq + Send + Sync + std::fmt::Debug {
    const VARIABLES: usize;

    fn get(row: &[Self], variable: usize) -> f64;

    fn set(row: &mut [Self], variable: usize, value: f64);

    /// The number of variables in a range that are 1.
    fn count_ones(row: &[Self], range: Range<usize>) -> usize {
        range.filter(|&i| Self::get(row, i) == 1.0).count()
    }

    /// Visits the variables in which two rows differ.
    fn differences(a: &[Self], b: &[Self], visit: impl FnMut(usize));
}

impl Gene for u64 {
    const VARIABLES: usize = 64;

    #[inline(always)]
    fn get(row: &[u64], variable: usize) -> f64 {
        f64::from(crate::numeric::bits::get(row, variable))
    }

    #[inline(always)]
    fn set(row: &mut [u64], variable: usize, value: f64) {
        let (word, place) = (&mut row[variable / 64], variable % 64);
        *word = *word & !(1 << place) | u64::from(value != 0.0) << place;
    }

    /// A packed space has at most one group, which covers the row, so the range is the whole row.
    fn count_ones(row: &[u64], _range: Range<usize>) -> usize {
        row.iter().map(|word| word.count_ones() as usize).sum()
    }

    fn differences(a: &[u64], b: &[u64], mut visit: impl FnMut(usize)) {
        for (word, (a, b)) in a.iter().zip(b).enumerate() {
            crate::numeric::bits::ones(&[a ^ b]).for_each(|place| visit(64 * word + place));
        }
    }
}

impl Gene for f64 {
    const VARIABLES: usize = 1;

    #[inline(always)]
    fn get(row: &[f64], variable: usize) -> f64 {
        row[variable]
    }

    #[inline(always)]
    fn set(row: &mut [f64], variable: usize, value: f64) {
        row[variable] = value;
    }

    fn differences(a: &[f64], b: &[f64], visit: impl FnMut(usize)) {
        (0..a.len()).filter(|&i| a[i] != b[i]).for_each(visit);
    }
}

/// A 64-bit hash that stands for a point. Unlike a library hasher's, it is the same in every
/// process and release, so checkpoints can hold it.
#[inline]
pub fn fingerprint<G: Gene>(row: &[G]) -> u64 {
    let words: &[u64] = bytemuck::cast_slice(row);
    let salted = words.iter().zip(1_u64..).map(|(word, at)| scramble(word ^ scramble(at)));
    salted.fold(0, u64::wrapping_add)
}

/// Fills `to` from the start of `from`. For short rows a call of `memcpy` costs more than the copy.
#[inline(always)]
pub fn copy_row<G: Gene>(from: &[G], to: &mut [G]) {
    match to {
        [a] => *a = from[0],
        [a, b] => (*a, *b) = (from[0], from[1]),
        _ => to.copy_from_slice(&from[..to.len()]),
    }
}

/// Rows of `variables` each. The unused bits of a packed row are zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Points<G: Gene> {
    variables: usize,
    #[serde(with = "packed")]
    genes: Vec<G>,
}

impl<G: Gene> Points<G> {
    pub fn new(variables: usize) -> Self {
        Self { variables, genes: Vec::new() }
    }

    pub fn zeros(rows: usize, variables: usize) -> Self {
        Self { variables, genes: vec![G::default(); rows * variables.div_ceil(G::VARIABLES)] }
    }

    pub fn from_genes(genes: Vec<G>, variables: usize) -> Self {
        Self { variables, genes }
    }

    /// Reshapes this allocation, leaving its contents unspecified.
    pub fn reuse(mut self, rows: usize, variables: usize) -> Self {
        let length = rows * variables.div_ceil(G::VARIABLES);
        if self.genes.capacity() < length {
            return Self::zeros(rows, variables);
        }
        self.genes.resize(length, G::default());
        Self { variables, ..self }
    }

    pub fn variables(&self) -> usize {
        self.variables
    }

    /// The number of genes in a row.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.variables.div_ceil(G::VARIABLES).max(1)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.genes.len() / self.width()
    }

    pub fn is_empty(&self) -> bool {
        self.genes.is_empty()
    }

    pub fn genes(&self) -> &[G] {
        &self.genes
    }

    pub fn genes_mut(&mut self) -> &mut [G] {
        &mut self.genes
    }

    #[inline(always)]
    pub fn slice(&self, rows: Range<usize>) -> &[G] {
        &self.genes[rows.start * self.width()..rows.end * self.width()]
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[G] {
        self.slice(index..index + 1)
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: usize) -> &mut [G] {
        let width = self.width();
        &mut self.genes[index * width..][..width]
    }

    pub fn rows(&self) -> std::slice::ChunksExact<'_, G> {
        self.genes.chunks_exact(self.width())
    }

    pub fn rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, G> {
        let width = self.width();
        self.genes.chunks_exact_mut(width)
    }

    /// Numbered blocks of whole rows. Each is one task for a thread, with its own random stream.
    pub fn blocks_mut(&mut self) -> std::iter::Enumerate<std::slice::ChunksMut<'_, G>> {
        let length = BLOCK_GENES.next_multiple_of(self.width());
        self.genes.chunks_mut(length).enumerate()
    }

    /// Appends whole rows.
    pub fn push(&mut self, rows: &[G]) {
        self.genes.extend_from_slice(rows);
    }

    /// Appends `other`, without copying when this is empty.
    pub fn append(&mut self, other: Self) {
        if self.is_empty() { *self = other } else { self.push(&other.genes) }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.genes.truncate(rows * self.width());
    }

    /// Removes and returns the first rows.
    pub fn take_front(&mut self, rows: usize) -> Self {
        let end = self.genes.len().min(rows * self.width());
        Self::from_genes(self.genes.drain(..end).collect(), self.variables)
    }

    pub fn gather(&self, rows: &[u32]) -> Self {
        let mut genes = Vec::with_capacity(rows.len() * self.width());
        rows.iter().for_each(|&row| genes.extend_from_slice(self.row(row as usize)));
        Self::from_genes(genes, self.variables)
    }
}
