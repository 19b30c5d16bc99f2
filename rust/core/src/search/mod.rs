//! Strategies, which ask for trials and are told their results.
//!
//! To add a strategy: write its file, and name it in a registry below.

mod allocator;
mod annealing;
mod bayesian;
mod defaults;
mod differential;
pub mod eda;
mod es;
mod group_testing;
mod linkage;
mod local;
mod niching;
mod penalty;
mod restarts;
mod scheduler;

use std::ops::DerefMut;

use annealing::Annealing;
use defaults::{Portfolio, Pyramid};
use eda::Em;
use scheduler::RestartScheduler;
use serde::{Serialize, de::DeserializeOwned};

use crate::evaluation::deltas::{DeltaEvaluation, Incumbent};
use crate::evaluation::{Population, Request, Trials};
use crate::models::Modelled;
use crate::registry::registry;
use crate::search::es::moments::Moments;
use crate::{Context, Result};

/// A search that knows nothing of objectives, limits or results.
///
/// It may be asked again before it is told. It may be told trials in any order, some that it never
/// asked for, and never some that it did.
pub trait Strategy<G: Modelled>: Send + Sync {
    /// The number of points in the current generation.
    fn generation(&self) -> usize;

    /// Fills the request with points of the space. It leaves room only if it has no more to ask.
    fn ask(&mut self, request: &mut Request<G>, context: Context) -> Result<()>;

    /// Takes finished trials, and may take their memory. An error loses none of them.
    fn tell(&mut self, trials: &mut Trials<G>, context: Context) -> Result<()>;

    /// What it has learned. Given `unreleased`, a model is first fitted to those trials and to any
    /// unfinished generation; the search goes on as if it had not been.
    fn findings(&mut self, _unreleased: Option<&Population<G>>, _: Context) -> Result<Findings<G>> {
        Ok(Findings::default())
    }

    /// Whether it has tried enough for a long time without progress to mean convergence.
    fn is_settled(&self) -> bool {
        true
    }

    /// Whether it still makes progress when noise is larger than the effect of a small change.
    fn bears_noise(&self) -> bool {
        false
    }

    /// Spends at most `limit` one-flip deltas in place of a generation, if it has a use for them.
    fn sweep(&mut self, _: &dyn DeltaEvaluation, _limit: usize, _: Context) -> Option<SweepResult> {
        None
    }
}

pub struct Findings<G: Modelled> {
    pub model: Option<G::AnyModel>,
    /// The search distribution of an evolution strategy.
    pub gaussian: Option<Moments>,
    /// The distinct optima, best first.
    pub optima: Population<G>,
    /// Whether its first descents are still under way, or paused.
    pub is_opening: bool,
}

impl<G: Modelled> Default for Findings<G> {
    fn default() -> Self {
        Self { model: None, gaussian: None, optima: Population::default(), is_opening: false }
    }
}

/// The outcome of a bounded run of deltas.
pub struct SweepResult {
    pub deltas: usize,
    /// Points worth reporting, which the runner scores in full.
    pub finds: Vec<Incumbent>,
    /// The fitness of the point where the sweep ended.
    pub fitness: f64,
}

registry! {
    /// Every strategy for packed bits.
    #[derive(Serialize)]
    BitStrategy: dyn Strategy<u64> {
        Em(Em<u64>),
        Annealing(Annealing<u64>),
        Pyramid(Pyramid<u64>),
    }
}

registry! {
    /// Every strategy for the other spaces.
    #[derive(Serialize)]
    FloatStrategy: dyn Strategy<f64> {
        Em(Em<f64>),
        Annealing(Annealing<f64>),
        Pyramid(Pyramid<f64>),
        Ipop(es::ipop::Ipop),
        Portfolio(RestartScheduler<Portfolio>),
        TrustRegions(RestartScheduler<restarts::TrustRegions>),
        Evolutions(RestartScheduler<restarts::Evolutions>),
        Bayesian(RestartScheduler<bayesian::Bayesian>),
        Niching(RestartScheduler<niching::Niching>),
        Multistart(RestartScheduler<local::multistart::Multistart>),
    }
}

/// Links a kind of population to its registry of strategies.
pub trait Searchable: Modelled {
    type AnyStrategy: DerefMut<Target = dyn Strategy<Self>>
        + Serialize
        + DeserializeOwned
        + Send
        + Sync;
}

impl Searchable for u64 {
    type AnyStrategy = BitStrategy;
}

impl Searchable for f64 {
    type AnyStrategy = FloatStrategy;
}
