//! Weighted counts for learning a model's structure. A *mask* selects rows, with a bit for each.

use fearless_simd::{dispatch, f64x8, prelude::*, u64x8};

use crate::{Cpu, Points, Result};

pub struct WeightedCounts<'a> {
    /// The chosen rows transposed: for each variable, the mask of the rows where it is one.
    pub columns: Points<u64>,
    weights: &'a [f64],
    layout: Layout<'a>,
}

enum Layout<'a> {
    /// Equal weights need only popcounts. Holds `columns` interleaved, eight variables to a vector.
    Equal(Vec<[u64; 8]>),
    Weighted(&'a Points<u64>, &'a [u32]),
}

impl<'a> WeightedCounts<'a> {
    pub fn new(points: &'a Points<u64>, rows: &'a [u32], weights: &'a [f64], cpu: &Cpu) -> Self {
        let (mut columns, mut words) =
            (Points::zeros(points.variables(), rows.len()), vec![0; 64 * points.width()]);
        let width = columns.width();
        let mut interleaved = vec![[0; 8]; points.variables().div_ceil(8) * width];
        for (word, rows) in rows.chunks(64).enumerate() {
            dispatch!(cpu.simd, _ => super::transpose(rows.iter().map(|&row| points.row(row as usize)), &mut words));
            columns.rows_mut().zip(&words).for_each(|(column, &bits)| column[word] = bits);
            for (to, eight) in interleaved.chunks_mut(width).zip(words.as_chunks().0) {
                to[word] = *eight;
            }
        }
        let layout = match weights.iter().all(|&weight| weight == weights[0]) {
            true => Layout::Equal(interleaved),
            false => Layout::Weighted(points, rows),
        };
        Self { columns, weights, layout }
    }

    /// The length of a row of `with_each`'s result: the variables, padded to whole vectors.
    pub fn stride(&self) -> usize {
        self.columns.len().next_multiple_of(8)
    }

    /// The weight of the rows in a mask.
    pub fn total(&self, mask: &[u64]) -> f64 {
        match self.layout {
            Layout::Equal(_) => {
                f64::from(mask.iter().map(|word| word.count_ones()).sum::<u32>()) * self.weights[0]
            }
            Layout::Weighted(..) => super::ones(mask).map(|row| self.weights[row]).sum(),
        }
    }

    /// For each mask and then each variable, the weight of the mask's rows that have a one there.
    pub fn with_each(&self, masks: &Points<u64>, cpu: &Cpu) -> Result<Vec<f64>> {
        let mut tallies = vec![0.0; masks.len() * self.stride()];
        let nanos = masks.len() * self.stride() * masks.width();
        let tasks =
            tallies.chunks_mut(8 * self.stride()).zip(masks.genes().chunks(8 * masks.width()));
        let is_equal = matches!(self.layout, Layout::Equal(_));
        cpu.each(if is_equal { nanos / 16 } else { nanos }, tasks, |(tallies, eight)| {
            let tasks = tallies.chunks_mut(self.stride()).zip(eight.chunks(masks.width()));
            match &self.layout {
                Layout::Equal(words) => dispatch!(cpu.simd, simd => for (tallies, mask) in tasks {
                    count(simd, words, mask, self.weights[0], tallies);
                }),
                Layout::Weighted(points, rows) => tasks.for_each(|(tallies, mask)| {
                    let terms =
                        Vec::from_iter(super::ones(mask).map(|at| (rows[at], self.weights[at])));
                    for (word, tallies) in tallies.chunks_mut(64).enumerate() {
                        super::weigh_ones(cpu.simd, points, word, terms.iter().copied(), tallies);
                    }
                }),
            }
        })?;
        Ok(tallies)
    }

    /// A mask for each joint value of `variables`, in binary order with the last least significant.
    pub fn split_by(&self, variables: impl Iterator<Item = u32>) -> Points<u64> {
        let mut all = vec![u64::MAX; self.columns.width()];
        all[self.columns.width() - 1] = super::tail_mask(self.weights.len());
        let split = |masks: Vec<u64>, variable| {
            let (column, mut halves) =
                (self.columns.row(variable as usize), Vec::with_capacity(2 * masks.len()));
            for mask in masks.chunks(column.len()) {
                halves.extend(mask.iter().zip(column).map(|(mask, column)| mask & !column));
                halves.extend(mask.iter().zip(column).map(|(mask, column)| mask & column));
            }
            halves
        };
        Points::from_genes(variables.fold(all, split), self.weights.len())
    }
}

#[inline(always)]
fn count<S: Simd>(simd: S, columns: &[[u64; 8]], mask: &[u64], weight: f64, tallies: &mut [f64]) {
    for (tallies, words) in
        tallies.as_chunks_mut::<8>().0.iter_mut().zip(columns.chunks_exact(mask.len()))
    {
        let mut counts = u64x8::splat(simd, 0);
        for (words, &mask) in words.iter().zip(mask) {
            counts += (u64x8::load_array_ref(simd, words) & mask).count_ones();
        }
        *tallies = *(counts.to_float::<f64x8<S>>() * weight);
    }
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
        fn every_simd_level_matches_scalar_pair_counts(
            variables in 1..80_usize,
            mut weights in prop::collection::vec(0.1..1.0, 1..150),
            are_equal: bool,
        ) {
            if are_equal {
                weights.fill(0.25);
            }
            let (points, rows) = (random_bits(weights.len(), variables, 4), Vec::from_iter(0..weights.len() as u32));
            for cpu in every_cpu() {
                let tallies = WeightedCounts::new(&points, &rows, &weights, &cpu);
                let pairs = tallies.with_each(&tallies.columns, &cpu).unwrap();
                for (i, j) in (0..variables).map(|i| (i, (7 * i + 3) % variables)) {
                    let both = points.rows().zip(&weights).filter(|(row, _)| bits::get(row, i) && bits::get(row, j));
                    let expected: f64 = both.map(|(_, weight)| weight).sum();
                    prop_assert!((pairs[i * tallies.stride() + j] - expected).abs() < 1e-10);
                }
            }
        }
    }
}
