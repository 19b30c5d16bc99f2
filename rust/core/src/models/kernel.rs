//! A kernel density (Eq. 34): a draw is a mutation of a centre chosen by weight. It is the model of
//! stochastic hill-climbing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Model, Weighted};
use crate::numeric::bits;
use crate::numeric::points::copy_row;
use crate::numeric::random::{AliasTable, Rng};
use crate::space::Mutation;
use crate::{Context, Gene, Points, Result, Space, packed};

/// Uniform on the space until it has centres.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Kernel<G: Gene> {
    pub centres: Arc<Points<G>>,
    #[serde(with = "packed")]
    pub weights: Vec<f64>,
    pub mutation: Mutation,
}

impl<G: Gene> Kernel<G> {
    /// Fills each block of rows from the centres by calling `inherit`, and then mutates it.
    pub(super) fn breed(
        &self,
        points: &mut Points<G>,
        context: Context,
        inherit: impl Fn(&mut [G], &AliasTable, &mut Rng) + Sync,
    ) -> Result<()> {
        let (alias_table, width, space) =
            (AliasTable::new(&self.weights), points.width(), context.space);
        let nanos = points.len() * (10 + width);
        context.cpu.each(nanos, points.blocks_mut(), |(block, rows)| {
            let mut rng = context.key.with(block as u64).rng();
            if self.weights.is_empty() {
                rows.chunks_exact_mut(width).for_each(|row| space.randomize(row, &mut rng));
            } else {
                inherit(rows, &alias_table, &mut rng);
                self.mutation.apply(rows, space, &mut rng);
            }
        })
    }

    /// The log-probability that `centre` mutates into `row`: Eq. 33 on bits, a Gaussian on reals.
    fn log_kernel(&self, row: &[G], centre: &[G], space: &Space) -> f64 {
        let Mutation { rate, step } = self.mutation;
        if space.is_packed() {
            let flips = bits::distance(bytemuck::cast_slice(row), bytemuck::cast_slice(centre));
            let log_power = |p: f64, count: f64| if count == 0.0 { 0.0 } else { count * p.ln() };
            let flips = f64::from(flips);
            return log_power(rate, flips) + log_power(1.0 - rate, space.variables as f64 - flips);
        }
        let log_normal = |(i, span): (usize, &f64)| {
            let z = (G::get(row, i) - G::get(centre, i)) / (step * span);
            -0.5 * (z * z + std::f64::consts::TAU.ln()) - (step * span).ln()
        };
        space.span.iter().enumerate().filter(|(_, span)| **span > 0.0).map(log_normal).sum()
    }
}

impl<G: Gene> Model<G> for Kernel<G> {
    fn sample(&self, points: &mut Points<G>, context: Context) -> Result<()> {
        self.breed(points, context, |rows, alias_table, rng| {
            for row in rows.chunks_exact_mut(self.centres.width()) {
                copy_row(self.centres.row(alias_table.draw(rng)), row);
            }
        })
    }

    /// Puts a centre on each point (Eq. 35).
    fn fit(&mut self, data: Weighted<G>, _rate: f64, _context: Context) -> Result<()> {
        // Freeing the old centres first keeps only one set in memory.
        self.centres = Arc::default();
        self.centres = Arc::new(data.points.gather(data.rows));
        self.weights = data.weights.to_vec();
        Ok(())
    }

    fn log_prob(&self, points: &Points<G>, context: Context) -> Result<Vec<f64>> {
        let log_weights: Vec<_> = self.weights.iter().map(|weight| weight.ln()).collect();
        let mut logs = vec![0.0; points.len()];
        let nanos = points.len() * self.weights.len() * (10 + points.width());
        context.cpu.each(nanos, logs.iter_mut().zip(points.rows()), |(log, row)| {
            let term = |(centre, weight)| weight + self.log_kernel(row, centre, context.space);
            let terms: Vec<f64> = self.centres.rows().zip(&log_weights).map(term).collect();
            let top = terms.iter().copied().fold(f64::MIN, f64::max);
            *log = top + terms.iter().map(|term| (term - top).exp()).sum::<f64>().ln();
        })?;
        Ok(logs)
    }

    fn rescale(&mut self, factor: f64) {
        self.mutation.rescale(factor);
    }
}
