//! Markov chain Monte Carlo: kernels propose, and one sampler accepts or rejects.
//!
//! To add a kernel, write its file in `kernels/` and name it in a registry below.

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

/// Links a type of point, bits or floats, to its registry of kernels.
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
    /// The positions are in unconstrained coordinates.
    pub positions: Points<G>,
    #[serde(with = "packed")]
    pub weights: Vec<Weight>,
    /// Each walker's inverse temperature: the power to which it raises the user's density.
    #[serde(with = "packed")]
    pub betas: Vec<f64>,
}

/// The logarithms of the user's density and of the transform's Jacobian, which is never tempered.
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
    /// Each row's Hastings correction, ln q(old | new) - ln q(new | old). For an independence
    /// proposal it is only -ln q(new), and `departures` holds each walker's ln q(old).
    #[serde(with = "packed")]
    pub corrections: Vec<f64>,
    #[serde(with = "packed")]
    pub departures: Vec<f64>,
    /// This many consecutive rows are accepted or rejected together.
    pub group: usize,
    /// The number of rows that make one step of all chains; 0 if the proposal completes no step.
    pub rows_a_step: usize,
}

impl<G: Gene> Proposal<G> {
    /// A symmetric proposal, which needs no correction, for consecutive walkers.
    fn symmetric(positions: Points<G>, first_walker: usize) -> Self {
        let count = positions.len();
        let walkers = (first_walker as u32..).take(count).collect();
        let (corrections, departures) = (vec![0.0; count], Vec::new());
        Self { positions, walkers, corrections, departures, group: 1, rows_a_step: count }
    }
}

/// What a kernel is told on each turn of proposing and accepting.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub context: Context<'a>,
    pub transform: &'a UnconstrainingTransform,
    /// Whether this is warm-up. Afterwards kernels are frozen, as adapting would bias the draws.
    pub is_adapting: bool,
    pub steps_left: u64,
}

pub trait Kernel<G: Gene>: Send + Sync {
    fn propose(&mut self, ensemble: &Ensemble<G>, turn: Turn) -> Result<Proposal<G>>;

    /// Completes the Hastings corrections, once the densities of the proposal are known.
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

    /// The number of walkers for each chain.
    fn temperatures(&self) -> usize {
        1
    }

    /// Sets the covariance of random-walk steps, and how many follow each independence block.
    fn retune(&mut self, _covariance: &[f64], _local_steps: usize) {}
}

/// The Metropolis-Hastings rule. NaN rejects.
fn accepts(log_ratio: f64, rng: &mut Rng) -> bool {
    log_ratio > -rng.exponential()
}
