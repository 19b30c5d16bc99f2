//! Strategies, which ask and are told, and the one driver that steps them.
//!
//! To add a strategy: write its file, and name it in a registry below.

mod annealing;
mod defaults;
pub mod eda;
pub mod es;
mod group_testing;
mod linkage;
mod local;
mod niching;
mod scheduler;

use std::ops::DerefMut;

use annealing::Annealing;
use eda::Em;
use es::moments::Moments;
use scheduler::RestartScheduler;
use serde::{Serialize, de::DeserializeOwned};

use crate::evaluation::deltas::{DeltaEvaluation, Incumbent};
use crate::evaluation::objective::Population;
use crate::models::Modelled;
use crate::registry::registry;
use crate::{Context, Points, Result, Space};

registry! {
    /// Every strategy for packed bits.
    #[derive(Serialize)]
    BitStrategy: dyn Strategy<u64> {
        Em(Em<u64>),
        Annealing(Annealing<u64>),
        Pyramid(defaults::Pyramid<u64>),
    }
}

registry! {
    /// Every strategy for the other spaces.
    #[derive(Serialize)]
    FloatStrategy: dyn Strategy<f64> {
        Em(Em<f64>),
        Annealing(Annealing<f64>),
        Pyramid(defaults::Pyramid<f64>),
 Evolution(es::ipop::Evolution),
        Portfolio(RestartScheduler<defaults::Portfolio>),
        Niching(RestartScheduler<niching::Niching>),
        Descents(RestartScheduler<local::multistart::Multistart>),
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

/// A search that knows nothing of objectives, limits or results.
///
/// It may be asked again before it is told, and told points that it never asked for.
pub trait Strategy<G: Modelled>: Send + Sync {
    /// The number of points in the current generation.
    fn generation(&self) -> usize;

    /// `count` points of the space; fewer only if the space has no more.
    fn ask(&mut self, count: usize, context: Context) -> Result<Points<G>>;

    /// Points that it did not ask for are about to be evaluated.
    fn expect(&mut self, _points: &Points<G>, _space: &Space) {}

    fn tell(&mut self, batch: Population<G>, context: Context);

    /// The part of telling that may be slow or fail. After an error it is called again.
    fn learn(&mut self, _context: Context) -> Result<()> {
        Ok(())
    }

    /// The evaluations without improvement after which a run with no limit may end.
    fn patience(&self, space: &Space) -> u64;

    /// Whether every point of the space has been told.
    fn is_exhausted(&self, _space: &Space) -> bool {
        false
    }

    /// Spends at most `limit` one-flip deltas in place of a generation, if it has a use for them.
    fn walk(
        &mut self,
        _on: &dyn DeltaEvaluation,
        _limit: usize,
        _context: Context,
    ) -> Option<SweepResult> {
        None
    }

    /// The model, brought up to date with all that was told and the scored rows of `partial`.
    /// The search goes on as if this had never been called.
    fn model(
        &mut self,
        _partial: &Population<G>,
        _context: Context,
    ) -> Result<Option<G::AnyModel>> {
        Ok(None)
    }

    /// The search distribution of an evolution strategy.
    fn gaussian(&mut self, _space: &Space) -> Option<Moments> {
        None
    }

    /// The distinct optima, best first, if the strategy itself tells them apart.
    fn optima(&self, _space: &Space) -> Option<Population<G>> {
        None
    }

    /// Takes the gradient of the value, if it has a use for one.
    fn attach_gradient(&mut self, _gradient: crate::mcmc::Derivative) {}

    /// The loop whose foreign model and weighting are to be attached, if this is one.
    fn em(&mut self) -> Option<&mut Em<G>> {
        None
    }
}

/// The outcome of a bounded run of deltas.
pub struct SweepResult {
    pub deltas: usize,
    /// Points worth reporting, which the driver scores in full.
    pub finds: Vec<Incumbent>,
    /// Where the walk now stands.
    pub value: f64,
}
