//! The door for models written outside Rust.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Model, Weighted};
use crate::{Context, Error, Gene, Points, Result};

/// An immutable model: fitting returns another.
pub trait ForeignModel<G: Gene>: Any + Send + Sync {
    fn sample(&self, count: usize, context: Context) -> Result<Points<G>>;

    fn fit(&self, data: Weighted<G>, rate: f64) -> Result<Arc<dyn ForeignModel<G>>>;

    fn log_prob(&self, points: &Points<G>) -> Result<Vec<f64>>;
}

/// Empty when deserialized: the model's owner stores its state, and puts it back.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Foreign<G: Gene> {
    #[serde(skip)]
    pub model: Option<Arc<dyn ForeignModel<G>>>,
}

impl<G: Gene> Foreign<G> {
    fn attached(&self) -> Result<&dyn ForeignModel<G>> {
        self.model.as_deref().ok_or_else(|| Error::invalid("the Python model is missing"))
    }
}

impl<G: Gene> Model<G> for Foreign<G> {
    fn sample(&self, points: &mut Points<G>, context: Context) -> Result<()> {
        *points = self.attached()?.sample(points.len(), context)?;
        Ok(())
    }

    fn fit(&mut self, data: Weighted<G>, rate: f64, _context: Context) -> Result<()> {
        self.model = Some(self.attached()?.fit(data, rate)?);
        Ok(())
    }

    fn foreign(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}
