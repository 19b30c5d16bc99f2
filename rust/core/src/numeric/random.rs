//! Random streams, and the distributions drawn from them. A stream is named by a path of integers
//! (seed, batch, block), so results do not depend on which thread draws from it.

use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};

pub type Rng = rand::rngs::Xoshiro256PlusPlus;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Key(u64);

impl Key {
    pub fn new(seed: u64) -> Self {
        Self(scramble(seed))
    }

    /// The child stream with this index.
    #[inline(always)]
    pub fn with(self, index: u64) -> Self {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        Self(scramble(self.0.wrapping_add(index.wrapping_add(1).wrapping_mul(GOLDEN_RATIO))))
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn rng(self) -> Rng {
        Rng::seed_from_u64(self.0)
    }
}

/// SplitMix64's output function, a bijection.
#[inline(always)]
pub fn scramble(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Short names for the common distributions.
pub trait Draw: RngExt + Sized {
    /// Uniform on `0..n`, with a negligible bias of n / 2^64.
    #[inline]
    fn below(&mut self, n: usize) -> usize {
        ((u128::from(self.next_u64()) * n as u128) >> 64) as usize
    }

    #[inline]
    fn uniform(&mut self) -> f64 {
        self.random()
    }

    #[inline]
    fn normal(&mut self) -> f64 {
        self.sample(StandardNormal)
    }

    #[inline]
    fn exponential(&mut self) -> f64 {
        self.sample(Exp1)
    }
}

impl Draw for Rng {}

/// Independent trials of one probability, sampled by the geometric gaps between successes.
#[derive(Clone, Copy)]
pub struct BernoulliTrials {
    mean_gap: f64,
}

impl BernoulliTrials {
    pub fn new(probability: f64) -> Self {
        Self { mean_gap: (1.0 / (-probability).ln_1p()).abs() }
    }

    /// Calls `success` with the index of each success among `count` trials.
    #[inline]
    pub fn run(self, count: usize, rng: &mut Rng, mut success: impl FnMut(usize, &mut Rng)) {
        let mut index = 0_usize;
        loop {
            index = index.saturating_add((rng.exponential() * self.mean_gap) as usize);
            if index >= count {
                return;
            }
            success(index, rng);
            index += 1;
        }
    }
}

/// Draws indices in proportion to weights, in constant time (Vose's alias method).
pub struct AliasTable {
    /// The chance of keeping the slot's own index, out of 2^64, and the index taken otherwise.
    slots: Vec<(u64, u32)>,
}

impl AliasTable {
    /// The weights must sum to 1.
    pub fn new(weights: &[f64]) -> Self {
        let count = weights.len();
        let mut slots: Vec<_> = (0..count as u32).map(|index| (u64::MAX, index)).collect();
        if weights.iter().all(|&weight| weight == weights[0]) {
            return Self { slots };
        }
        let mut mass: Vec<f64> = weights.iter().map(|weight| weight * count as f64).collect();
        let (mut light, mut heavy): (Vec<_>, Vec<_>) = (0..count).partition(|&i| mass[i] < 1.0);
        while let (Some(small), Some(&large)) = (light.pop(), heavy.last()) {
            slots[small] = ((mass[small] * u64::MAX as f64) as u64, large as u32);
            mass[large] -= 1.0 - mass[small];
            if mass[large] < 1.0 {
                light.extend(heavy.pop());
            }
        }
        Self { slots }
    }

    #[inline]
    pub fn draw(&self, rng: &mut Rng) -> usize {
        let product = u128::from(rng.random::<u64>()) * self.slots.len() as u128;
        let (index, fraction) = ((product >> 64) as usize, product as u64);
        let (keep, alias) = self.slots[index];
        std::hint::select_unpredictable(fraction < keep, index, alias as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_frequency;

    #[test]
    fn an_alias_table_draws_in_proportion_to_its_weights() {
        let weights = [0.5, 0.0, 0.05, 0.3, 0.15];
        let (table, mut rng) = (AliasTable::new(&weights), Key::new(1).rng());
        let mut counts = [0; 5];
        (0..100_000).for_each(|_| counts[table.draw(&mut rng)] += 1);
        for (count, weight) in counts.into_iter().zip(weights) {
            assert_frequency(count, 100_000, weight);
        }
    }

    #[test]
    fn trials_succeed_at_their_probability() {
        for probability in [0.0, 1e-3, 0.4, 1.0] {
            let mut successes = 0;
            BernoulliTrials::new(probability)
                .run(200_000, &mut Key::new(2).rng(), |_, _| successes += 1);
            assert_frequency(successes, 200_000, probability);
        }
    }
}
