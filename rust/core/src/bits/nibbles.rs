//! The two products of mixture EM, four bits at a time and one component to a SIMD lane.
//!
//! Four bits have 16 patterns, so a table over them turns four additions into one.

use fearless_simd::{dispatch, f64x8, prelude::*};

use crate::{Cpu, Points, Result, math};

pub const LANES: usize = 8;

/// One number for each of eight components.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Lanes(pub [f64; LANES]);

impl Lanes {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f64x8<S> {
        f64x8::load_array_ref(simd, &self.0)
    }
}

/// One word's entries, by nibble and pattern. The padding lets any byte be an offset into any
/// nibble's entries, so the compiler drops the bounds checks.
#[repr(align(64))]
struct Table([f64; 18 * 16 * LANES]);

impl Table {
    /// From up to 64 pairs of terms; a missing pair counts as zeros.
    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, terms: &[[Lanes; 2]]) {
        let (fours, rest) = terms.as_chunks::<4>();
        let mut last = [[Lanes::default(); 2]; 4];
        last[..rest.len()].copy_from_slice(rest);
        let nibbles = self.0.as_chunks_mut::<LANES>().0.as_chunks_mut::<16>().0;
        for (nibble, entries) in nibbles[..=fours.len()].iter_mut().enumerate() {
            let [a, b, c, d] = fours.get(nibble).unwrap_or(&last);
            for high in 0..4 {
                let upper = c[high & 1].load(simd) + d[high >> 1].load(simd);
                for low in 0..4 {
                    entries[4 * high + low] =
                        *(a[low & 1].load(simd) + b[low >> 1].load(simd) + upper);
                }
            }
        }
        nibbles[fours.len() + 1..].iter_mut().for_each(|entries| entries[0] = [0.0; LANES]);
    }

    /// Adds to each sum the entries that the first `NIBBLES` of its offsets pick.
    #[inline(always)]
    fn add_up<S: Simd, const NIBBLES: usize>(
        &self,
        simd: S,
        offsets: &[[u8; 16]],
        sums: &mut [Lanes],
    ) {
        for (sum, offsets) in sums.iter_mut().zip(offsets) {
            let mut halves = [sum.load(simd), self.entry(simd, 0, offsets)];
            for nibble in 1..NIBBLES {
                halves[nibble % 2] += self.entry(simd, nibble, offsets);
            }
            *sum = Lanes(*(halves[0] + halves[1]));
        }
    }

    #[inline(always)]
    fn entry<S: Simd>(&self, simd: S, nibble: usize, offsets: &[u8; 16]) -> f64x8<S> {
        let offset = usize::from(offsets[nibble / 2 + 8 * (nibble % 2)]);
        f64x8::from_slice(simd, &self.0[16 * LANES * nibble + offset..][..LANES])
    }
}

/// A matrix of bits, each nibble turned into its offset in a `Table`.
struct Nibbles {
    lines: usize,
    /// By word, then by line. A word's even nibbles come first.
    offsets: Vec<[u8; 16]>,
}

#[inline(always)]
fn offsets_of(word: u64) -> [u8; 16] {
    bytemuck::cast([word << 3, word >> 1].map(|half| (half & 0x7878_7878_7878_7878).to_le()))
}

impl Nibbles {
    /// For each line, `start` plus the term that each of its bits picks from its pair.
    fn sums(&self, terms: &[[Lanes; 2]], start: Lanes, cpu: &Cpu) -> Result<Vec<Lanes>> {
        let (mut sums, nanos) = (vec![start; self.lines], 4 * self.offsets.len());
        let share = self.lines.div_ceil(cpu.threads_for(nanos)).clamp(1, 512);
        cpu.each(nanos, sums.chunks_mut(share).enumerate(), |(task, sums)| {
            let mut table = Table([0.0; _]);
            dispatch!(cpu.simd, simd => for (word, terms) in terms.chunks(64).enumerate() {
                let offsets = &self.offsets[word * self.lines + task * share..];
                table.fill(simd, terms);
                match terms.len() {
                    ..=20 => table.add_up::<_, 5>(simd, offsets, sums),
                    21..=40 => table.add_up::<_, 10>(simd, offsets, sums),
                    _ => table.add_up::<_, 16>(simd, offsets, sums),
                }
            });
        })?;
        Ok(sums)
    }
}

/// Some rows of a population, ready for the E-step.
pub struct ByRow(Nibbles);

impl ByRow {
    pub fn new(points: &Points<u64>, rows: &[u32]) -> Self {
        let (words, width) = (points.genes(), points.width());
        let mut offsets = Vec::with_capacity(width * rows.len());
        for word in 0..width {
            offsets.extend(rows.iter().map(|&row| offsets_of(words[row as usize * width + word])));
        }
        Self(Nibbles { lines: rows.len(), offsets })
    }

    /// `start` plus each row's log-probability under each lane's independent bits.
    pub fn log_likelihoods(
        &self,
        probabilities: &[Lanes],
        start: Lanes,
        cpu: &Cpu,
    ) -> Result<Vec<Lanes>> {
        let mut logs = vec![[Lanes::default(); 2]; probabilities.len()];
        let tasks = logs.chunks_mut(256).zip(probabilities.chunks(256));
        cpu.each(8 * probabilities.len(), tasks, |(logs, probabilities)| {
            dispatch!(cpu.simd, simd => for (logs, one) in logs.iter_mut().zip(probabilities) {
                let one = one.load(simd);
                *logs = [Lanes(*math::ln(simd, -one + 1.0)), Lanes(*math::ln(simd, one))];
            });
        })?;
        self.0.sums(&logs, start, cpu)
    }
}

/// The same rows transposed, ready for the M-step.
pub struct ByVariable(Nibbles);

impl ByVariable {
    pub fn new(points: &Points<u64>, rows: &[u32], cpu: &Cpu) -> Result<Self> {
        let lines = points.variables();
        let mut offsets = vec![[0; 16]; lines * rows.len().div_ceil(64)];
        cpu.each(2 * offsets.len(), offsets.chunks_mut(lines).zip(rows.chunks(64)), |(offsets, rows)| {
            let mut columns = vec![0; 64 * points.width()];
            dispatch!(cpu.simd, _ => {
                super::transpose(rows.iter().map(|&row| points.row(row as usize)), &mut columns);
                for (offsets, &column) in offsets.iter_mut().zip(&columns) {
                    *offsets = offsets_of(column);
                }
            });
        })?;
        Ok(Self(Nibbles { lines, offsets }))
    }

    /// For each variable and lane, the total weight of the rows that have a one there.
    pub fn weighted_sums(&self, weights: &[Lanes], cpu: &Cpu) -> Result<Vec<Lanes>> {
        let terms: Vec<_> = weights.iter().map(|&weight| [Lanes::default(), weight]).collect();
        self.0.sums(&terms, Lanes::default(), cpu)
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
                                let lanes = |numbers: &[[f64; 8]]| numbers.iter().copied().map(Lanes).collect::<Vec<_>>();
                let logs = ByRow::new(&points, &rows).log_likelihoods(&lanes(&probabilities), Lanes::default(), &cpu).unwrap();
                let sums = ByVariable::new(&points, &rows, &cpu).unwrap().weighted_sums(&lanes(&weights), &cpu).unwrap();
                for lane in [0, 3, 7] {
                    let mut expected_sums = vec![0.0; probabilities.len()];
                    for (index, row) in points.rows().enumerate() {
                        let mut log = 0.0;
                        for (i, p) in probabilities.iter().enumerate() {
                            log += f64::ln(if bits::get(row, i) { p[lane] } else { 1.0 - p[lane] });
                            expected_sums[i] += f64::from(bits::get(row, i)) * weights[index][lane];
                        }
                        prop_assert!((logs[index].0[lane] - log).abs() < 1e-11);
                    }
                    prop_assert!(sums.iter().zip(expected_sums).all(|(a, b)| (a.0[lane] - b).abs() < 1e-11));
                }
            }
        }
    }
}
