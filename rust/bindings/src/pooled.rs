//! An objective that workers elsewhere evaluate, through a `popem._pool.Pool`.

use std::ops::Range;

use popem_core::evaluation::objective::{Grain, Objective};
use popem_core::{Cpu, Points, Result, Score};
use pyo3::prelude::*;

use crate::arrays::{Convert, Layout};
use crate::{foreign, host};

pub struct Pooled {
    pub pool: Py<PyAny>,
    pub layout: Layout,
}

impl<G: Convert> Objective<G> for Pooled {
    fn grain(&self) -> Grain {
        Grain::Whole(usize::MAX)
    }

    fn announce(&mut self, points: &Points<G>, rows: Range<usize>) -> Result<()> {
        host::call(|py| {
            self.pool
                .call_method1(py, "add", (self.layout.matrix(py, points.slice(rows)),))
                .map(drop)
        })
    }

    fn evaluate(
        &mut self,
        _: &Points<G>,
        rows: Range<usize>,
        scores: &mut Vec<Score>,
        _: &Cpu,
    ) -> Result<()> {
        let values = host::call(|py| {
            foreign::floats(&self.pool.bind(py).call_method1("take", (rows.len(),))?)
        })?;
        scores.extend(values.into_iter().map(Score::reported));
        Ok(())
    }
}
