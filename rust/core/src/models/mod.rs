//! Probability models of good points. To add one: write its file, and name it in a registry below.

mod bernoulli;
mod crossover;
mod foreign;
mod graph;
mod kernel;
mod mixture;
mod network;
mod tree;

use std::ops::DerefMut;

pub use bernoulli::Bernoulli;
pub use crossover::Crossover;
pub use foreign::Foreign;
pub use kernel::Kernel;
pub use mixture::BernoulliMixture;
use serde::{Serialize, de::DeserializeOwned};

use crate::registry::registry;
use crate::{Context, Error, Gene, Points, Result};

registry! {
    /// Every model of packed bits.
    #[derive(Serialize)]
    BitModel: dyn Model<u64> {
        Bernoulli(Bernoulli),
        BernoulliMixture(BernoulliMixture),
        Tree(tree::Tree),
        Network(network::Network),
        Kernel(Kernel<u64>),
        Crossover(Crossover<u64>),
        Foreign(Foreign),
    }
}

registry! {
    /// Every model of the other spaces.
    #[derive(Serialize)]
    FloatModel: dyn Model<f64> {
        Kernel(Kernel<f64>),
        Crossover(Crossover<f64>),
        Foreign(Foreign),
    }
}

/// Links a kind of population to its registry of models.
pub trait Modelled: Gene {
    type AnyModel: DerefMut<Target = dyn Model<Self>>
        + Clone
        + Serialize
        + DeserializeOwned
        + Send
        + Sync;
}

impl Modelled for u64 {
    type AnyModel = BitModel;
}

impl Modelled for f64 {
    type AnyModel = FloatModel;
}

/// A distribution over search coordinates.
pub trait Model<G: Gene>: Send + Sync {
    /// Overwrites every row of `points` with an independent draw.
    fn sample(&self, points: &mut Points<G>, context: Context) -> Result<()>;

    /// Moves the share `rate` of the way to the weighted maximum-likelihood fit (Eq. 21).
    /// After an error the model is as it was.
    fn fit(&mut self, data: Weighted<G>, rate: f64, context: Context) -> Result<()>;

    fn log_prob(&self, _points: &Points<G>, _context: Context) -> Result<Vec<f64>> {
        Err(Error::invalid("this model has no log-probability"))
    }

    /// Multiplies the width of the model's kernel, for those whose fit leaves it open.
    fn rescale(&mut self, _factor: f64) {}

    /// This model, if it is written outside Rust.
    fn foreign(&self) -> Option<&Foreign> {
        None
    }
}

/// Some rows of a population, with positive weights that sum to 1.
#[derive(Clone, Copy)]
pub struct Weighted<'a, G: Gene> {
    pub points: &'a Points<G>,
    pub rows: &'a [u32],
    pub weights: &'a [f64],
    /// Whether they are a run's random sample, whose noise dwarfs single precision's rounding.
    pub is_sampled: bool,
}

impl<G: Gene> Weighted<'_, G> {
    pub fn is_uniform(&self) -> bool {
        self.weights.iter().fold(true, |same, &weight| same & (weight == self.weights[0]))
    }
}

fn every_row<G: Gene>(points: &Points<G>) -> Vec<u32> {
    (0..points.len() as u32).collect()
}

/// The share `rate` of the way from `old` to `new`; exactly `new` at a rate of 1.
#[inline(always)]
fn blend(old: f64, new: f64, rate: f64) -> f64 {
    old * (1.0 - rate) + new * rate
}
