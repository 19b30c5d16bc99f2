//! Any objective under the user's constraints.

use std::ops::Range;

use popem_core::evaluation::objective::{Grain, Objective};
use popem_core::{Cpu, Points, Result, Score};
use pyo3::prelude::*;

use crate::arrays::{Convert, Layout};
use crate::{foreign, host};

pub struct Constrained<G> {
    pub objective: Box<dyn Objective<G>>,
    /// From a matrix to each row's total violation.
    pub violations: Py<PyAny>,
    pub layout: Layout,
}

impl<G: Convert> Objective<G> for Constrained<G> {
    fn grain(&self) -> Grain {
        self.objective.grain()
    }

    fn announce(&mut self, points: &Points<G>, rows: Range<usize>) -> Result<()> {
        self.objective.announce(points, rows)
    }

    fn evaluate(
        &mut self,
        points: &Points<G>,
        rows: Range<usize>,
        scores: &mut Vec<Score>,
        cpu: &Cpu,
    ) -> Result<()> {
        let start = scores.len();
        let outcome = self.objective.evaluate(points, rows.clone(), scores, cpu);
        let scored = points.slice(rows.start..rows.start + scores.len() - start);
        if scored.is_empty() {
            return outcome;
        }
        let violations = host::call(|py| {
            foreign::floats(&self.violations.bind(py).call1((self.layout.matrix(py, scored),))?)
        });
        let violations = violations.inspect_err(|_| scores.truncate(start))?;
        scores[start..]
            .iter_mut()
            .zip(violations)
            .for_each(|(score, violation)| score.violation += violation);
        outcome
    }
}
