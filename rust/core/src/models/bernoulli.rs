//! Independent bits (Eq. 36), the model of UMDA, PBIL and the cross-entropy method.

use serde::{Deserialize, Serialize};

use super::{Model, Weighted, blend, every_row};
use crate::numeric::bits::{self, BitMatrix, Panel, Sampler};
use crate::{Context, Cpu, Points, Result, packed};

#[derive(Clone, Serialize, Deserialize)]
pub struct Bernoulli {
    #[serde(with = "packed")]
    pub probabilities: Vec<f64>,
    /// Fitted probabilities stay this far from 0 and 1, so that no bit is lost for good.
    pub margin: f64,
}

impl Model<u64> for Bernoulli {
    fn sample(&self, points: &mut Points<u64>, context: Context) -> Result<()> {
        let sampler = Sampler::new(context.cpu.simd, &self.probabilities);
        context.cpu.each(points.genes().len(), points.blocks_mut(), |(block, rows)| {
            sampler.fill(rows, context.key.with(block as u64));
        })
    }

    fn fit(&mut self, data: Weighted<u64>, rate: f64, context: Context) -> Result<()> {
        let (means, margin) = (weighted_means(data, context.cpu)?, self.margin);
        for (probability, mean) in self.probabilities.iter_mut().zip(means) {
            *probability = blend(*probability, mean, rate).clamp(margin, 1.0 - margin);
        }
        Ok(())
    }

    fn log_prob(&self, points: &Points<u64>, context: Context) -> Result<Vec<f64>> {
        let (ones, cpu) = (Panel::from_rows(&self.probabilities, points.variables()), context.cpu);
        let (rows, mut logs) =
            (BitMatrix::<f64>::by_row(points, &every_row(points), cpu)?, vec![0.0; points.len()]);
        rows.log_likelihoods(&ones, &[0.0], cpu)?.write_rows(&mut logs);
        Ok(logs)
    }
}

/// The weighted mean of each bit (Eq. 38). Equal weights reduce it to counting (Eq. 37).
fn weighted_means(data: Weighted<u64>, cpu: &Cpu) -> Result<Vec<f64>> {
    if data.is_uniform() {
        let counts = bits::count_ones(data.points, data.rows, cpu)?;
        return Ok(counts.iter().map(|&count| f64::from(count) / data.rows.len() as f64).collect());
    }
    let mut means = vec![0.0; data.points.variables()];
    let terms = data.rows.iter().copied().zip(data.weights.iter().copied());
    let nanos = 2 * data.points.width() * data.rows.len();
    cpu.each(nanos, means.chunks_mut(64).enumerate(), |(word, means)| {
        bits::weigh_ones(cpu.simd, data.points, word, terms.clone(), means);
    })?;
    Ok(means)
}
