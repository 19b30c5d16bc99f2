//! Markov chain Monte Carlo: moves propose, tuners adapt them, and one sampler accepts or rejects.
//!
//! To add a move: write its file, and name it in a registry below.

mod adaptation;
mod kernels;
mod sampler;
mod transform;

use std::ops::DerefMut;

use kernels::{differential, independent, langevin, random_walk, tempering};
pub use sampler::{Sampler, Trace, Window};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use transform::UnconstrainingTransform;

use crate::numeric::random::{Draw, Rng};
use crate::registry::registry;
use crate::{Context, Gene, Points, Result, packed};

registry! {
    #[derive(Serialize)]
    BitKernel: dyn Kernel<u64> {
        ParallelTempering(tempering::ParallelTempering),
    }
}

registry! {
    #[derive(Serialize)]
    FloatKernel: dyn Kernel<f64> {
        Walk(random_walk::RandomWalk),
        Differential(differential::Differential),
        ParallelTempering(tempering::ParallelTempering),
        Langevin(langevin::Langevin),
        Independent(independent::Independent),
    }
}

/// Links a kind of population to its registry of moves.
pub trait Movable: Gene {
    type AnyKernel: DerefMut<Target = dyn Kernel<Self>> + Serialize + DeserializeOwned + Send + Sync;
}

impl Movable for u64 {
    type AnyKernel = BitKernel;
}

impl Movable for f64 {
    type AnyKernel = FloatKernel;
}

/// The walkers. The first `chains` are the ones reported; any others are hotter copies.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Ensemble<G: Gene> {
    pub chains: usize,
    /// In the chart's coordinates.
    pub positions: Points<G>,
    #[serde(with = "packed")]
    pub weights: Vec<Weight>,
    /// The power to which each walker raises the user's density.
    #[serde(with = "packed")]
    pub betas: Vec<f64>,
}

/// The logarithms of the user's density and of the chart's Jacobian, which is never tempered.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Weight {
    pub density: f64,
    pub jacobian: f64,
}

/// New positions for some walkers, to be judged in order.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Proposal<G: Gene> {
    pub positions: Points<G>,
    #[serde(with = "packed")]
    pub walkers: Vec<u32>,
    /// ln q(back) - ln q(forth) for each row. Where q ignores the current position, this is the
    /// forth part, and `departures` holds each walker's back part.
    #[serde(with = "packed")]
    pub corrections: Vec<f64>,
    #[serde(with = "packed")]
    pub departures: Vec<f64>,
    /// How many rows in a run stand or fall together.
    pub group: usize,
    /// After how many rows the chains have all taken a step; 0 if this is only part of one.
    pub rows_a_step: usize,
}

impl<G: Gene> Proposal<G> {
    /// One step from a proposal that is as likely back as forth.
    fn symmetric(positions: Points<G>, first_walker: usize) -> Self {
        let count = positions.len();
        let walkers = (first_walker as u32..).take(count).collect();
        let (corrections, departures) = (vec![0.0; count], Vec::new());
        Self { positions, walkers, corrections, departures, group: 1, rows_a_step: count }
    }
}

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub context: Context<'a>,
    pub transform: &'a UnconstrainingTransform,
    /// Whether this is warm-up. Afterwards every move is frozen, so none is biased.
    pub is_adapting: bool,
    pub steps_left: u64,
}

pub trait Kernel<G: Gene>: Send + Sync {
    fn propose(&mut self, ensemble: &Ensemble<G>, turn: Turn) -> Result<Proposal<G>>;

    /// Completes the corrections once it is known which rows have any density.
    fn correct(
        &mut self,
        _proposal: &mut Proposal<G>,
        _weights: &[Weight],
        _turn: Turn,
    ) -> Result<()> {
        Ok(())
    }

    /// Sees which rows were accepted, after the walkers have moved.
    fn observe(&mut self, ensemble: &mut Ensemble<G>, accepted: &[bool], turn: Turn);

    /// Walkers for each chain.
    fn temperatures(&self) -> usize {
        1
    }

    /// Takes a covariance for local steps, and how many of them follow each block of others.
    fn retune(&mut self, _covariance: &[f64], _local_steps: usize) {}
}

/// The Metropolis-Hastings rule. NaN rejects.
fn accepts(log_ratio: f64, rng: &mut Rng) -> bool {
    log_ratio > -rng.exponential()
}
