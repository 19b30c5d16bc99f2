//! Dense matrices for Gaussian search: products, Cholesky factors and triangular solves.
//!
//! These run every generation on matrices as small as 10 by 10, so all share one SIMD kernel on a
//! tile that fits in registers, and nothing is packed, dispatched by size or threaded.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{Cpu, Result, packed};

/// A tile is eight AVX-512 vectors of sums. The kernels are written for this shape.
const TILE_ROWS: usize = 4;
const TILE_COLUMNS: usize = 16;
/// A poll may have to wait for the GIL, so polls lie this far apart.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

type Tile<S> = [[f64x8<S>; 2]; TILE_ROWS];

/// How products and factorizations run. From a `Level` alone, they always run to their end.
#[derive(Clone, Copy)]
pub struct Kernels<'a> {
    level: Level,
    interrupt: Option<&'a dyn Fn() -> bool>,
}

impl From<Level> for Kernels<'_> {
    fn from(level: Level) -> Self {
        Self { level, interrupt: None }
    }
}

impl Kernels<'_> {
    /// Runs `work` with kernels that give up at an interrupt. After an error, all that `work` has
    /// changed is unfinished and must be dropped.
    pub fn interruptible<T>(cpu: &Cpu, work: impl FnOnce(Kernels) -> T) -> Result<T> {
        let (polled, error) = (Cell::new(Instant::now()), OnceCell::new());
        let interrupt = || {
            if error.get().is_none() && polled.get().elapsed() >= POLL_INTERVAL {
                _ = cpu.poll().map_err(|interrupt| error.set(interrupt));
                polled.set(Instant::now());
            }
            error.get().is_some()
        };
        let value = work(Kernels { level: cpu.simd, interrupt: Some(&interrupt) });
        error.into_inner().map_or(Ok(value), Err)
    }

    #[inline(always)]
    pub fn is_interrupted(self) -> bool {
        self.interrupt.is_some_and(|interrupt| interrupt())
    }
}

/// A row-major matrix, padded with zeros to whole tiles.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Matrix {
    rows: usize,
    columns: usize,
    #[serde(with = "packed")]
    entries: Vec<f64>,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        let size = rows.next_multiple_of(TILE_ROWS) * columns.next_multiple_of(TILE_COLUMNS);
        Self { rows, columns, entries: vec![0.0; size] }
    }

    pub fn diagonal(values: impl ExactSizeIterator<Item = f64>) -> Self {
        let mut matrix = Self::zeros(values.len(), values.len());
        values.enumerate().for_each(|(i, value)| matrix.row_mut(i)[i] = value);
        matrix
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    #[inline(always)]
    fn stride(&self) -> usize {
        self.columns.next_multiple_of(TILE_COLUMNS).max(TILE_COLUMNS)
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[f64] {
        &self.entries[index * self.stride()..][..self.columns]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: usize) -> &mut [f64] {
        let start = index * self.stride();
        &mut self.entries[start..][..self.columns]
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        (0..self.rows).map(|index| self.row(index))
    }

    /// Appends a row of zeros, and returns it.
    #[inline]
    pub fn push(&mut self) -> &mut [f64] {
        self.rows += 1;
        self.entries.resize(self.rows.next_multiple_of(TILE_ROWS) * self.stride(), 0.0);
        self.row_mut(self.rows - 1)
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        self.entries.clear();
    }

    /// `self * other`; `is_upper` says that `other` is upper triangular.
    pub fn times(&self, other: &Self, is_upper: bool, kernels: Kernels) -> Self {
        let mut product = Self::zeros(self.rows, other.columns);
        dispatch!(kernels.level, simd => for column in (0..other.columns).step_by(TILE_COLUMNS) {
            if kernels.is_interrupted() {
                break;
            }
            let depth = if is_upper { other.rows.min(column + TILE_COLUMNS) } else { other.rows };
            for row in (0..self.rows).step_by(TILE_ROWS) {
                let [a, b, c, d] = [0, 1, 2, 3].map(|offset| &self.row(row + offset)[..depth]);
                let factors = (0..depth).map(|k| [a[k], b[k], c[k], d[k]]);
                product.blend_tile(simd, row, column, 0.0, 1.0, other.tile(simd, column, factors));
            }
        });
        product
    }

    /// `self = keep * self + a' b`. With `upper_only`, tiles below the diagonal are skipped.
    pub fn add_products(
        &mut self,
        keep: f64,
        a: &Self,
        b: &Self,
        upper_only: bool,
        kernels: Kernels,
    ) {
        dispatch!(kernels.level, simd => for column in (0..self.columns).step_by(TILE_COLUMNS) {
            if kernels.is_interrupted() {
                break;
            }
            let end = if upper_only { self.rows.min(column + TILE_COLUMNS) } else { self.rows };
            for row in (0..end).step_by(TILE_ROWS) {
                let tile = b.tile(simd, column, a.column_strip(row, a.rows));
                self.blend_tile(simd, row, column, keep, 1.0, tile);
            }
        });
    }

    /// The upper triangular U with `U' U = self`, or `None` if `self` is not positive definite.
    /// Only the upper triangle is read.
    pub fn cholesky<'a>(&self, kernels: impl Into<Kernels<'a>>) -> Option<Self> {
        let kernels = kernels.into();
        dispatch!(kernels.level, simd => self.factor(simd, kernels))
    }

    #[inline(always)]
    fn factor<S: Simd>(&self, simd: S, kernels: Kernels) -> Option<Self> {
        let (mut factor, stride) = (self.clone(), self.stride());
        for first in (0..self.rows).step_by(TILE_ROWS) {
            if kernels.is_interrupted() {
                return None;
            }
            let start = first - first % TILE_COLUMNS;
            for column in (start..self.columns).step_by(TILE_COLUMNS) {
                let tile = factor.tile(simd, column, factor.column_strip(first, first));
                factor.blend_tile(simd, first, column, 1.0, -1.0, tile);
            }
            for i in first..self.rows.min(first + TILE_ROWS) {
                let (row, below) =
                    factor.entries[i * stride..(first + TILE_ROWS) * stride].split_at_mut(stride);
                if !(row[i] > 0.0 && row[i].is_finite()) {
                    return None;
                }
                let scale = 1.0 / row[i].sqrt();
                row[..i].fill(0.0);
                row[start..].iter_mut().for_each(|entry| *entry *= scale);
                for (later, &multiplier) in below.chunks_exact_mut(stride).zip(&row[i + 1..]) {
                    add_scaled(&mut later[start..], -multiplier, &row[start..]);
                }
            }
        }
        Some(factor)
    }

    /// Replaces `y` by the z with `z * self = y`, for an upper triangular matrix.
    pub fn solve(&self, y: &mut [f64]) {
        for (k, row) in self.rows().enumerate() {
            y[k] /= row[k];
            let (known, rest) = y.split_at_mut(k + 1);
            add_scaled(rest, -known[k], &row[k + 1..]);
        }
    }

    /// Replaces `y` by the z with `self * z = y`, for an upper triangular matrix.
    pub fn solve_transposed(&self, y: &mut [f64]) {
        for k in (0..self.rows).rev() {
            let row = self.row(k);
            y[k] = (y[k] - dot(&row[k + 1..], &y[k + 1..])) / row[k];
        }
    }

    /// For each of the first `rows` rows, the `TILE_ROWS` entries that start at `column`.
    #[inline(always)]
    fn column_strip(&self, column: usize, rows: usize) -> impl Iterator<Item = [f64; TILE_ROWS]> {
        let rows = self.entries.chunks_exact(self.stride()).take(rows);
        rows.map(move |row| *row[column..].first_chunk().unwrap_or(&[0.0; TILE_ROWS]))
    }

    /// The tile of `F' * self` that starts at `column`, where `factors` yields the rows of F.
    #[inline(always)]
    fn tile<S: Simd>(
        &self,
        simd: S,
        column: usize,
        factors: impl Iterator<Item = [f64; TILE_ROWS]>,
    ) -> Tile<S> {
        let mut tile = [[f64x8::splat(simd, 0.0); 2]; TILE_ROWS];
        for (factors, row) in factors.zip(self.entries.chunks_exact(self.stride())) {
            let row = &row[column..][..TILE_COLUMNS];
            let (left, right) =
                (f64x8::from_slice(simd, &row[..8]), f64x8::from_slice(simd, &row[8..]));
            for (sums, factor) in tile.iter_mut().zip(factors) {
                *sums = [left.mul_add(factor, sums[0]), right.mul_add(factor, sums[1])];
            }
        }
        tile
    }

    /// Sets the tile at `row` and `column` to `keep` times itself plus `sign * tile`.
    #[inline(always)]
    fn blend_tile<S: Simd>(
        &mut self,
        simd: S,
        row: usize,
        column: usize,
        keep: f64,
        sign: f64,
        tile: Tile<S>,
    ) {
        let stride = self.stride();
        for (offset, sums) in tile.into_iter().enumerate() {
            let entries = &mut self.entries[(row + offset) * stride + column..][..TILE_COLUMNS];
            for (entries, sum) in entries.as_chunks_mut::<8>().0.iter_mut().zip(sums) {
                *entries = *f64x8::load_array_ref(simd, entries).mul_add(keep, sum * sign);
            }
        }
    }
}

#[inline(always)]
pub fn add_scaled(sum: &mut [f64], scale: f64, vector: &[f64]) {
    sum.iter_mut().zip(vector).for_each(|(sum, entry)| *sum += scale * entry);
}

/// Uses four running sums, so that the compiler can keep them in one vector.
#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<4>(), b.as_chunks::<4>(), [0.0; 4]);
    for (a, b) in a.iter().zip(b) {
        (0..4).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    (sums[0] + sums[1])
        + (sums[2] + sums[3])
        + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

#[inline(always)]
pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Key;
    use crate::numeric::random::Draw;
    use crate::testing::{every_cpu, properties};

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn every_simd_level_matches_the_scalar_definitions(n in 1..50_usize, count in 1..12_usize, seed: u64) {
            let (mut rng, mut a) = (Key::new(seed).rng(), Matrix::zeros(0, n));
            (0..count).for_each(|_| a.push().fill_with(|| rng.normal()));
            let gram = |m: &Matrix, i: usize, j: usize| m.rows().map(|row| row[i] * row[j]).sum::<f64>();
            for cpu in every_cpu() {
                let mut covariance = Matrix::diagonal(vec![2.0; n].into_iter());
                covariance.add_products(0.5, &a, &a, true, cpu.simd.into());
                let factor = covariance.cholesky(cpu.simd).unwrap();
                for (i, j) in (0..n * n).map(|at| (at / n, at % n)) {
                    prop_assert!((gram(&factor, i, j) - gram(&a, i, j) - f64::from(i == j)).abs() < 1e-10);
                    prop_assert!(j >= i || factor.row(i)[j] == 0.0);
                }
                let mut product = a.times(&factor, true, cpu.simd.into());
                factor.solve(product.row_mut(count - 1));
                prop_assert!(squared_distance(product.row(count - 1), a.row(count - 1)) < 1e-20);
            }
        }
    }
}
