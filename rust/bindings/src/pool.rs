//! Workers elsewhere, reached through a `popem._evaluation.pool.Pool`.

use std::time::Duration;

use popem_core::Result;
use popem_core::evaluation::TrialStore;
use popem_core::run::Pool;
use pyo3::prelude::*;

use crate::arrays::{Convert, Layout};
use crate::host;
use crate::tables::write_blocks;

pub struct PythonPool {
    pub pool: Py<PyAny>,
    pub layout: Layout,
}

impl<G: Convert> Pool<G> for PythonPool {
    fn send(&mut self, first_id: u64, rows: &[G]) -> Result<()> {
        host::call(|py| {
            self.pool.call_method1(py, "send", (first_id, self.layout.matrix(py, rows))).map(drop)
        })
    }

    fn receive(&mut self, store: &mut TrialStore<G>, waits: bool) -> Result<Duration> {
        let replies: Vec<(u64, usize, Py<PyAny>, f64)> =
            host::call(|py| self.pool.bind(py).call_method1("receive", (waits,))?.extract())?;
        let mut longest = Duration::ZERO;
        for (first_id, count, blocks, seconds) in replies {
            store.finish(first_id, count, |outputs| {
                host::call(|py| write_blocks(blocks.bind(py), 0, outputs))
            })?;
            longest = longest.max(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        }
        Ok(longest)
    }

    fn abandon(&mut self) -> Result<()> {
        host::call(|py| self.pool.call_method0(py, "abandon").map(drop))
    }
}
