//! A model written outside Rust, as one of the core's own.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Model, Weighted};
use crate::callbacks::{ForeignModel, required};
use crate::{Context, Gene, Points, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Foreign {
    /// The latest fit. Until there is one, as after a resume, the model in the callbacks serves.
    #[serde(skip)]
    pub fitted: Option<Arc<dyn ForeignModel>>,
}

impl Foreign {
    fn current<'a>(&'a self, context: Context<'a>) -> Result<&'a dyn ForeignModel> {
        required(self.fitted.as_deref().or(context.callbacks.model.as_deref()))
    }
}

impl<G: Gene> Model<G> for Foreign {
    fn sample(&self, points: &mut Points<G>, context: Context) -> Result<()> {
        let rows = self.current(context)?.sample(points.len(), context.key)?;
        *points = Points::from_genes(bytemuck::cast_vec(rows), points.variables());
        Ok(())
    }

    fn fit(&mut self, data: Weighted<G>, rate: f64, context: Context) -> Result<()> {
        let points = data.points.gather(data.rows);
        let rows = bytemuck::cast_slice(points.genes());
        self.fitted = Some(self.current(context)?.fit(rows, data.weights, rate)?);
        Ok(())
    }

    fn foreign(&self) -> Option<&Foreign> {
        Some(self)
    }
}
