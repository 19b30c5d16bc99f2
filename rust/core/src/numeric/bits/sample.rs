//! Samples independent bits, each with its own probability, exact to 2^-32.
//!
//! A variable flips fair coins until the first head and, if that is flip k, takes the k-th binary
//! digit of its probability. With the digits stored as bit planes, one random word flips a coin for
//! 64 variables, and a variable costs about 13 random bits.

use fearless_simd::{Level, dispatch, prelude::*, u32x16, u64x8};

use crate::Key;

const DIGITS: usize = 32;
/// Digits read before testing for an early exit. After 12, all 1,024 variables of a step are
/// decided with probability (1 - 2^-12)^1024, about 4 in 5.
const DIGITS_ALWAYS_READ: usize = 12;
/// Words sampled at once: two vectors, so that one generator's latency hides behind the other's.
const STEP: usize = 16;

/// Eight xoshiro256++ generators side by side.
pub struct SimdRng<S: Simd>([u64x8<S>; 4]);

impl<S: Simd> SimdRng<S> {
    #[inline(always)]
    pub fn new(simd: S, key: Key) -> Self {
        let mut seeds = [[0; 8]; 4];
        for (index, seed) in seeds.as_flattened_mut().iter_mut().enumerate() {
            *seed = key.with(index as u64).bits();
        }
        let [a, b, c, d] = seeds;
        Self([a.simd_into(simd), b.simd_into(simd), c.simd_into(simd), d.simd_into(simd)])
    }

    #[inline(always)]
    fn next(&mut self) -> u64x8<S> {
        let [a, b, c, d] = self.0;
        let (sum, c, d) = (a + d, c ^ a, d ^ b);
        self.0 = [a ^ d, b ^ c, c ^ (b << 17), (d << 45) | (d >> 19)];
        ((sum << 23) | (sum >> 41)) + a
    }

    /// Random bits: those in the mask `groups[k]` are one with probability `probabilities[k]`.
    #[inline(always)]
    pub fn bernoulli(&mut self, simd: S, groups: &[u64x8<S>], probabilities: &[f64]) -> u64x8<S> {
        let (mut bits, mut undecided) = (u64x8::splat(simd, 0), u64x8::splat(simd, u64::MAX));
        let mut heads = undecided;
        for digit in 0..=DIGITS {
            for (&group, &probability) in groups.iter().zip(probabilities) {
                let is_one = fixed_point(probability) >> (DIGITS - digit) & 1;
                bits |= heads & group & is_one.wrapping_neg();
            }
            if digit >= DIGITS_ALWAYS_READ && undecided.simd_eq(0).all_true() {
                break;
            }
            heads = self.next() & undecided;
            undecided ^= heads;
        }
        bits
    }
}

/// The probability times 2^32, in the low 33 bits. Adding 2^20 shifts the mantissa there.
#[inline(always)]
fn fixed_point(probability: f64) -> u64 {
    (probability + f64::from(1 << 20)).to_bits()
}

/// Fills `words` with fair bits.
pub fn fill_uniform(level: Level, words: &mut [u64], key: Key) {
    dispatch!(level, simd => {
        let mut rng = SimdRng::new(simd, key);
        let (vectors, rest) = words.as_chunks_mut::<8>();
        for vector in vectors {
            *vector = *rng.next();
        }
        rest.copy_from_slice(&rng.next().as_slice()[..rest.len()]);
    });
}

pub struct Sampler {
    level: Level,
    width: usize,
    /// Plane 0 marks probabilities of one, and plane k holds digit k. Each plane is a row followed
    /// by `STEP` words of its own repetition, so a step may start at any word and span rows.
    planes: Vec<u64>,
}

impl Sampler {
    pub fn new(level: Level, probabilities: &[f64]) -> Self {
        let width = probabilities.len().div_ceil(64);
        let stride = width + STEP;
        let mut planes = vec![0; (DIGITS + 1) * stride];
        dispatch!(level, simd => slice_digits(simd, probabilities, &mut planes, stride));
        let places: [usize; STEP] = std::array::from_fn(|word| word % width);
        for plane in planes.chunks_exact_mut(stride) {
            let (row, repetition) = plane.split_at_mut(width);
            repetition.iter_mut().zip(places).for_each(|(word, place)| *word = row[place]);
        }
        Self { level, width, planes }
    }

    /// Fills whole rows.
    pub fn fill(&self, rows: &mut [u64], key: Key) {
        dispatch!(self.level, simd => self.fill_with(simd, rows, key));
    }

    #[inline(always)]
    fn fill_with<S: Simd>(&self, simd: S, rows: &mut [u64], key: Key) {
        let mut rng = [SimdRng::new(simd, key.with(0)), SimdRng::new(simd, key.with(1))];
        let (advance, mut offset) = (STEP % self.width, 0);
        let (steps, rest) = rows.as_chunks_mut::<STEP>();
        for step in steps {
            *step = self.step(simd, &mut rng, offset);
            offset += advance;
            offset -= if offset >= self.width { self.width } else { 0 };
        }
        rest.copy_from_slice(&self.step(simd, &mut rng, offset)[..rest.len()]);
    }

    #[inline(always)]
    fn step<S: Simd>(&self, simd: S, rng: &mut [SimdRng<S>; 2], offset: usize) -> [u64; STEP] {
        let (stride, planes) = (self.width + STEP, &self.planes[offset..]);
        let mut bits = [load(simd, planes, 0), load(simd, planes, 1)];
        let mut undecided = [u64x8::splat(simd, u64::MAX); 2];
        for digit in 1..DIGITS_ALWAYS_READ + 1 {
            read_digit(simd, rng, &planes[digit * stride..], &mut bits, &mut undecided);
        }
        let mut digit = DIGITS_ALWAYS_READ;
        while digit < DIGITS && !(undecided[0] | undecided[1]).simd_eq(0).all_true() {
            for _ in 0..2 {
                digit += 1;
                read_digit(simd, rng, &planes[digit * stride..], &mut bits, &mut undecided);
            }
        }
        bytemuck::cast([*bits[0], *bits[1]])
    }
}

#[inline(always)]
fn read_digit<S: Simd>(
    simd: S,
    rng: &mut [SimdRng<S>; 2],
    plane: &[u64],
    bits: &mut [u64x8<S>; 2],
    undecided: &mut [u64x8<S>; 2],
) {
    let digits = &plane[..STEP];
    for half in 0..2 {
        let heads = rng[half].next() & undecided[half];
        bits[half] |= heads & load(simd, digits, half);
        undecided[half] ^= heads;
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, words: &[u64], vector: usize) -> u64x8<S> {
    u64x8::from_slice(simd, &words[8 * vector..][..8])
}

#[inline(always)]
fn slice_digits<S: Simd>(simd: S, probabilities: &[f64], planes: &mut [u64], stride: usize) {
    for (word, probabilities) in probabilities.chunks(64).enumerate() {
        let (mut fractions, mut certain) = ([[0_u32; 16]; 4], 0);
        for (place, probability) in probabilities.iter().enumerate() {
            let fixed = fixed_point(*probability);
            fractions.as_flattened_mut()[place] = fixed as u32;
            certain |= (fixed >> 32 & 1) << place;
        }
        planes[word] = certain;
        for digit in 1..=DIGITS {
            let mut plane = 0;
            for (quarter, fractions) in fractions.iter().enumerate() {
                let set =
                    (u32x16::load_array_ref(simd, fractions) & (1 << (32 - digit))).simd_ne(0);
                plane |= set.to_bitmask() << (16 * quarter);
            }
            planes[digit * stride + word] = plane;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rand::{Rng as _, SeedableRng};

    use super::*;
    use crate::Points;
    use crate::numeric::bits;
    use crate::numeric::random::Rng;
    use crate::testing::{assert_frequency, every_cpu, properties};

    /// The same draws a bit at a time, from the library's generator.
    fn oracle(probabilities: &[f64], rows: usize, key: Key) -> Vec<u64> {
        let width = probabilities.len().div_ceil(64);
        let generator = |lane: u64| {
            let seed = [0, 1, 2, 3].map(|part| key.with(lane / 8).with(8 * part + lane % 8).bits());
            Rng::from_seed(bytemuck::cast(seed))
        };
        let mut generators: Vec<_> = (0..STEP as u64).map(generator).collect();
        let mut words = vec![0; (rows * width).next_multiple_of(STEP)];
        for (step, words) in words.chunks_mut(STEP).enumerate() {
            let mut first_head = [[None; 64]; STEP];
            for digit in 1..=DIGITS {
                for (generator, firsts) in generators.iter_mut().zip(&mut first_head) {
                    for place in bits::ones(&[generator.next_u64()]) {
                        firsts[place].get_or_insert(digit);
                    }
                }
                let decided = first_head.as_flattened().iter().all(Option::is_some);
                if decided && digit >= DIGITS_ALWAYS_READ && digit % 2 == 0 {
                    break;
                }
            }
            for (at, first) in first_head.as_flattened().iter().enumerate() {
                let variable = (step * STEP * 64 + at) % (width * 64);
                let probability = probabilities.get(variable).unwrap_or(&0.0);
                let fixed = (probability * 2_f64.powi(32)).round() as u64;
                if fixed >> 32 == 1 || first.is_some_and(|digit| fixed >> (32 - digit) & 1 == 1) {
                    bits::flip(words, at);
                }
            }
        }
        words[..rows * width].to_vec()
    }

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn every_simd_level_matches_the_scalar_oracle(
            probabilities in prop::collection::vec(prop_oneof![0.0..1.0, Just(0.0), Just(1.0)], 1..1200),
            rows in 0..20_usize,
            seed: u64,
        ) {
            let expected = oracle(&probabilities, rows, Key::new(seed));
            for cpu in every_cpu() {
                let mut words = vec![u64::MAX; expected.len()];
                Sampler::new(cpu.simd, &probabilities).fill(&mut words, Key::new(seed));
                prop_assert_eq!(&words, &expected);
            }
        }
    }

    #[test]
    fn a_probability_of_two_to_the_minus_24_is_honoured() {
        let probability = 2_f64.powi(-24);
        let sampler = Sampler::new(Level::new(), &[probability; 1024]);
        let (mut points, mut count) = (Points::<u64>::zeros(1024, 1024), 0);
        for block in 0..1024 {
            sampler.fill(points.genes_mut(), Key::new(block));
            count += bits::ones(points.genes()).count();
        }
        assert_frequency(count, 1 << 30, probability);
    }
}
