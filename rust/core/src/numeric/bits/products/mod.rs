//! The two products of mixture EM: a matrix of bits times a few columns of numbers.
//!
//! A *line* is a row of that matrix (a point in the E-step, a variable in the M-step), and each
//! SIMD lane sums one line. A *digit*, the line's next few bits, indexes a table of their
//! precomputed sums, and one byte shuffle does that look-up for every lane. A shuffle reads 16
//! bytes, so a digit is two bits in single precision and one in double. AVX-512 reads 64 bytes,
//! which doubles that.

mod panel;
mod table;

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{dispatch, f64x8, prelude::*, u8x64, u32x16};
pub use panel::{Panel, STRIP, Strip};
pub use table::Precision;
use table::{Table, is_wide};

use crate::numeric::math;
use crate::{Cpu, Points, Result};

/// A pass is sized so that its sums stay in registers and its tables (20 KB) in the L1 cache.
/// Between passes the sums are widened to double precision, which limits rounding.
const PASS_COMPONENTS: usize = 5;
const PASS_STRIPS: usize = 16;

/// One SIMD vector, with a word of a different line in each lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Words([u8; 64]);

/// A matrix of bits, laid out for sums in the precision `F`.
pub struct BitMatrix<F> {
    count: usize,
    /// Blocks of 64 lines, each ordered by vector of lines and then by word. Blocks are separate
    /// allocations so that the thread that fills one also allocates it.
    blocks: Vec<Vec<Words>>,
    width: usize,
    precision: PhantomData<F>,
}

impl<F: Precision> BitMatrix<F> {
    const SIZE: usize = size_of::<F>();
    const LANES: usize = 64 / Self::SIZE;

    /// The shuffles of `merge_pairs`: for each byte of the result, where its two addends lie.
    const MERGE: [[[u8; 64]; 2]; 4] = {
        let (mut sources, mut byte, entries) = ([[[0; 64]; 2]; 4], 0, 16 / Self::SIZE);
        while byte < 256 {
            let (pair, entry) = (byte / (16 * entries), byte / Self::SIZE % (entries * entries));
            let first = 32 * pair % 64 + byte % Self::SIZE;
            sources[byte / 64][0][byte % 64] = (first + entry % entries * Self::SIZE) as u8;
            sources[byte / 64][1][byte % 64] = (first + 16 + entry / entries * Self::SIZE) as u8;
            byte += 1;
        }
        sources
    };

    /// Some rows of a population, for the E-step.
    pub fn by_row(points: &Points<u64>, rows: &[u32], cpu: &Cpu) -> Result<Self> {
        Self::new(
            rows.len(),
            points.width(),
            cpu,
            #[inline(always)]
            |block, word| square(points, rows, block, word),
        )
    }

    /// The same rows transposed, for the M-step.
    pub fn by_variable(points: &Points<u64>, rows: &[u32], cpu: &Cpu) -> Result<Self> {
        Self::new(
            points.variables(),
            rows.len().div_ceil(64),
            cpu,
            #[inline(always)]
            |word, block| {
                let mut square = square(points, rows, block, word);
                super::transpose_square(&mut square);
                square
            },
        )
    }

    /// `square(block, word)` gives that word of each of a block's 64 lines, of `length` words each.
    fn new(
        count: usize,
        length: usize,
        cpu: &Cpu,
        square: impl Fn(usize, usize) -> [u64; 64] + Sync,
    ) -> Result<Self> {
        let (parts, width) = (8 / Self::SIZE, length * 8 / Self::SIZE);
        let mut blocks = vec![Vec::new(); count.div_ceil(64)];
        cpu.each(count * length, blocks.iter_mut().enumerate(), |(block, words)| {
            words.resize(Self::SIZE * width, Words::zeroed());
            dispatch!(cpu.simd, _ => for word in 0..length {
                for (vector, lines) in square(block, word).chunks_exact(Self::LANES).enumerate() {
                    for part in 0..parts {
                        let to = &mut words[vector * width + word * parts + part].0;
                        for (to, line) in bytemuck::cast_slice_mut(to).iter_mut().zip(lines) {
                            *to = F::low_part(line >> (8 * Self::SIZE * part));
                        }
                    }
                }
            });
        })?;
        Ok(Self { count, blocks, width, precision: PhantomData })
    }

    /// Each line's log-likelihood under each component's probabilities `ones`, plus its `start`.
    pub fn log_likelihoods(&self, ones: &Panel, start: &[f64], cpu: &Cpu) -> Result<Panel> {
        let mut logs = vec![[Strip::zeroed(); 2]; ones.strips.len()];
        let tasks = logs.chunks_mut(64).zip(ones.strips.chunks(64));
        cpu.each(20 * ones.strips.len(), tasks, |(logs, ones)| {
            dispatch!(cpu.simd, simd => for ([zero, one], strip) in logs.iter_mut().zip(ones) {
                for half in 0..2 {
                    let p = f64x8::load_array_ref(simd, &strip.0[half]);
                    (zero.0[half], one.0[half]) = (*math::ln(simd, -p + 1.0), *math::ln(simd, p));
                }
            });
        })?;
        self.sums(logs.len(), |at| logs[at].each_ref(), start, cpu)
    }

    /// For each line and component, the total of the weights where the line has a one.
    pub fn weighted_sums(&self, weights: &Panel, cpu: &Cpu) -> Result<Panel> {
        let (zero, start) = (Strip::zeroed(), vec![0.0; weights.components]);
        self.sums(weights.strips.len(), |at| [&zero, &weights.strips[at]], &start, cpu)
    }

    /// Each component's `start` plus a term for each bit of a line. `terms(i)` gives what a zero
    /// and what a one adds, for strip `i` of a panel of `strips` strips.
    fn sums<'a>(
        &self,
        strips: usize,
        terms: impl Fn(usize) -> [&'a Strip; 2] + Sync,
        start: &[f64],
        cpu: &Cpu,
    ) -> Result<Panel> {
        let (mut sums, components) = (Panel::constant(self.count, start), start.len());
        let (nanos, strips) = (strips * self.count * Self::SIZE / 40, strips / components);
        let task_blocks = self.blocks.len().div_ceil(cpu.threads_for(nanos)).clamp(1, 8);
        let tasks = sums.strips.chunks_mut(64 / STRIP * task_blocks * components).enumerate();
        cpu.each(nanos, tasks, |(task, sums)| {
            let (blocks, mut tables) = (&self.blocks[task * task_blocks..], Vec::new());
            let passes = |first| (0..strips).step_by(PASS_STRIPS).map(move |from| (first, from));
            for (first, from) in (0..components).step_by(PASS_COMPONENTS).flat_map(passes) {
                let count = PASS_COMPONENTS.min(components - first);
                tables.resize(PASS_STRIPS.min(strips - from) * count, Table::zeroed());
                let terms =
                    |strip, component| terms((from + strip) * components + first + component);
                let vectors = blocks.iter().flat_map(|block| block.chunks(self.width));
                let words = vectors.map(|words| &words[from * STRIP / (8 * Self::SIZE)..]);
                let sums = sums[first..].chunks_mut(components);
                dispatch!(cpu.simd, simd => {
                    Self::fill(simd, &mut tables, count, terms);
                    match count {
                        1 => Self::accumulate::<_, 1>(simd, words, &tables, sums),
                        2 => Self::accumulate::<_, 2>(simd, words, &tables, sums),
                        3 => Self::accumulate::<_, 3>(simd, words, &tables, sums),
                        4 => Self::accumulate::<_, 4>(simd, words, &tables, sums),
                        _ => Self::accumulate::<_, PASS_COMPONENTS>(simd, words, &tables, sums),
                    }
                });
            }
        })?;
        Ok(sums)
    }

    /// Builds the look-up tables of `count` components for each strip.
    #[inline(always)]
    fn fill<'a, S: Simd>(
        simd: S,
        tables: &mut [Table],
        count: usize,
        terms: impl Fn(usize, usize) -> [&'a Strip; 2],
    ) {
        for (strip, tables) in tables.chunks_exact_mut(count).enumerate() {
            for (component, table) in tables.iter_mut().enumerate() {
                F::tabulate(simd, terms(strip, component), table);
                if is_wide::<S>() {
                    Self::merge_pairs(simd, table);
                }
            }
        }
    }

    /// Merges the tables of each two adjacent digits into one for a digit of twice the bits.
    #[inline(always)]
    fn merge_pairs<S: Simd>(simd: S, table: &mut Table) {
        let vectors: &mut [[u8; 64]; 4] = bytemuck::cast_mut(table);
        for (index, [first, second]) in Self::MERGE.iter().enumerate().rev() {
            let plain = u8x64::load_array_ref(simd, &vectors[index * Self::SIZE / 8]);
            vectors[index] = *F::add(plain.swizzle_dyn(*first), plain.swizzle_dyn(*second));
        }
    }

    /// Adds one pass over `K` components to the first `K` strips of each item of `sums`.
    #[inline(always)]
    fn accumulate<'a, S: Simd, const K: usize>(
        simd: S,
        mut vectors: impl Iterator<Item = &'a [Words]>,
        tables: &[Table],
        sums: impl Iterator<Item = &'a mut [Strip]>,
    ) {
        for strips in sums {
            for (part, words) in (0..STRIP / Self::LANES).zip(&mut vectors) {
                let totals = Self::sum_lines::<S, K>(simd, words, tables.as_chunks().0);
                for (strip, total) in strips.iter_mut().zip(totals) {
                    let total = Words(*total);
                    let sums = &mut strip.0.as_flattened_mut()[part * Self::LANES..];
                    let lanes: &[F] = bytemuck::cast_slice(&total.0);
                    sums.iter_mut().zip(lanes).for_each(|(sum, &lane)| *sum += lane.into());
                }
            }
        }
    }

    /// Sums the table entries that one vector of lines selects, for each of `K` components.
    #[inline(always)]
    fn sum_lines<S: Simd, const K: usize>(
        simd: S,
        words: &[Words],
        tables: &[[Table; K]],
    ) -> [u8x64<S>; K] {
        let (size, bits) = (Self::SIZE as u8, 8 / Self::SIZE * if is_wide::<S>() { 2 } else { 1 });
        let places = u8x64::load_array(simd, std::array::from_fn(|place| place as u8 % 16));
        let (lane_starts, in_lane) = (places & (16 - size), places & (size - 1));
        let mut totals = [u8x64::splat(simd, 0); K];
        for (word, tables) in words.iter().zip(tables.chunks(Self::SIZE / 2)) {
            let (word, mut next_byte) = (u8x64::load_array_ref(simd, &word.0), lane_starts);
            for tables in tables {
                for half in 0..2 {
                    let byte: u32x16<S> = word.swizzle_dyn_within_blocks(next_byte).bitcast();
                    next_byte += 1;
                    for digit in 0..8 / bits {
                        // The digit times the size of a number is its entry's first byte.
                        let shift = (digit * bits) as i32 - size.ilog2() as i32;
                        let moved =
                            if shift < 0 { byte << -shift as u32 } else { byte >> shift as u32 };
                        let entry =
                            moved.bitcast::<u8x64<S>>() & (((1 << bits) - 1) * size) | in_lane;
                        let start = (half * 8 / bits + digit) * (Self::SIZE << bits);
                        for (total, table) in totals.iter_mut().zip(tables) {
                            *total = F::add(*total, table.look_up(simd, start, entry));
                        }
                    }
                }
            }
        }
        totals
    }
}

/// Word number `word` of each of the 64 rows in block number `block`.
#[inline(always)]
fn square(points: &Points<u64>, rows: &[u32], block: usize, word: usize) -> [u64; 64] {
    let (mut square, words, width) = ([0; 64], points.genes(), points.width());
    for (to, &row) in square.iter_mut().zip(&rows[64 * block..]) {
        *to = words[row as usize * width + word];
    }
    square
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Key;
    use crate::numeric::bits;
    use crate::numeric::random::Draw;
    use crate::testing::{every_cpu, properties, random_bits};

    /// The largest relative error of either product, at any SIMD level.
    fn error<F: Precision>(count: usize, variables: usize, components: usize) -> f64 {
        let (points, mut rng) = (random_bits(count, variables, 1), Key::new(2).rng());
        let mut numbers = |items| Vec::from_iter((0..components * items).map(|_| rng.uniform()));
        let (ones, weights, mut worst) = (numbers(variables), numbers(count), 0.0_f64);
        let (mut logs, mut sums) = (vec![0.0; weights.len()], vec![0.0; ones.len()]);
        for (at, row) in points.rows().enumerate() {
            for (k, i) in (0..components).flat_map(|k| (0..variables).map(move |i| (k, i))) {
                let (bit, p) = (bits::get(row, i), ones[k * variables + i]);
                logs[k * count + at] += f64::ln(if bit { p } else { 1.0 - p });
                sums[k * variables + i] += f64::from(bit) * weights[k * count + at];
            }
        }
        let (rows, start) = (Vec::from_iter(0..count as u32), vec![0.0; components]);
        let (ones, weights) =
            (Panel::from_rows(&ones, variables), Panel::from_rows(&weights, count));
        for cpu in every_cpu() {
            let by_row = BitMatrix::<F>::by_row(&points, &rows, &cpu).unwrap();
            let by_variable = BitMatrix::<F>::by_variable(&points, &rows, &cpu).unwrap();
            let panels = [
                by_row.log_likelihoods(&ones, &start, &cpu),
                by_variable.weighted_sums(&weights, &cpu),
            ];
            for (panel, expected) in panels.into_iter().zip([&logs, &sums]) {
                let mut found = vec![0.0; expected.len()];
                panel.unwrap().write_rows(&mut found);
                let errors =
                    found.iter().zip(expected).map(|(a, b)| (a - b).abs() / (1.0 + b.abs()));
                worst =
                    errors.fold(worst, |worst, error| if error <= worst { worst } else { error });
            }
        }
        worst
    }

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn every_simd_level_matches_scalar_sums(count in 1..600_usize, variables in 1..300_usize, components in 1..8_usize) {
            prop_assert!(error::<f64>(count, variables, components) < 1e-13);
            prop_assert!(error::<f32>(count, variables, components) < 1e-6);
        }
    }
}
