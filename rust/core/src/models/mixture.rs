//! A mixture of independent-bit models (Eq. 46), fitted by weighted EM in log space.

use fearless_simd::{dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use super::{Model, Weighted, blend, every_row};
use crate::bits::{self, LANES, Lanes, Sampler};
use crate::random::{Draw, Lottery, Rng};
use crate::{Context, Cpu, Points, Result, math, packed};

/// A component with less of the weight than this has emptied.
const EMPTY: f64 = 1e-9;

#[derive(Clone, Serialize, Deserialize)]
pub struct BernoulliMixture {
    #[serde(with = "packed")]
    pub weights: Vec<f64>,
    /// One row a component.
    #[serde(with = "packed")]
    pub probabilities: Vec<f64>,
    pub margin: f64,
    /// EM steps a fit, at most: it ends early once nothing moves.
    pub steps: usize,
}

impl BernoulliMixture {
    fn variables(&self) -> usize {
        self.probabilities.len() / self.weights.len()
    }

    /// ln(weight * likelihood) for each row, in groups of `LANES` components.
    fn log_joint(&self, points: &Points<u64>, rows: &[u32], cpu: &Cpu) -> Result<Vec<Vec<Lanes>>> {
        let variables = self.variables();
        let groups = self.weights.chunks(LANES).zip(self.probabilities.chunks(LANES * variables));
        let log_group = |(weights, probabilities): (&[f64], &[f64])| {
            let mut lanes = vec![[0.5; LANES]; variables];
            let mut log_weights = [f64::NEG_INFINITY; LANES];
            for (lane, component) in probabilities.chunks(variables).enumerate() {
                lanes.iter_mut().zip(component).for_each(|(lanes, &p)| lanes[lane] = p);
                log_weights[lane] = weights[lane].ln();
            }
            let mut logs = bits::log_likelihoods(points, rows, &lanes, cpu)?;
            for logs in &mut logs {
                logs.iter_mut().zip(log_weights).for_each(|(log, weight)| *log += weight);
            }
            Ok(logs)
        };
        groups.map(log_group).collect()
    }

    /// One step of Eqs. 23-25. Returns the largest change in a parameter.
    fn em_step(&mut self, data: Weighted<u64>, cpu: &Cpu) -> Result<f64> {
        let mut shares = self.log_joint(data.points, data.rows, cpu)?;
        let (_, totals) = dispatch!(cpu.simd, simd => exponentiate(simd, &mut shares));
        let (variables, margin, mut change) = (self.variables(), self.margin, 0.0_f64);
        let mut components = self.weights.iter_mut().zip(self.probabilities.chunks_mut(variables));
        for shares in &mut shares {
            let mut masses = [0.0; LANES];
            for ((shares, weight), total) in shares.iter_mut().zip(data.weights).zip(&totals) {
                *shares = shares.map(|share| share * (weight / total));
                masses.iter_mut().zip(shares).for_each(|(mass, share)| *mass += *share);
            }
            let sums = bits::weighted_sums(data.points, data.rows, shares, cpu)?;
            for (lane, (weight, probabilities)) in components.by_ref().take(LANES).enumerate() {
                *weight = masses[lane];
                if *weight < EMPTY {
                    continue;
                }
                let scale = 1.0 / *weight;
                for (probability, sums) in probabilities.iter_mut().zip(&sums) {
                    let fitted = (sums[lane] * scale).clamp(margin, 1.0 - margin);
                    let moved = (fitted - std::mem::replace(probability, fitted)).abs();
                    change = if moved > change { moved } else { change };
                }
            }
        }
        // A point that no component can produce is shared among all lanes, unused ones too.
        let total: f64 = self.weights.iter().sum();
        self.weights.iter_mut().for_each(|weight| *weight /= total);
        Ok(change)
    }

    /// Refills each emptied component with half of the heaviest. The halves lean opposite ways on
    /// one uncertain bit: the distribution is unchanged, and EM can pull them apart.
    fn revive(&mut self, rng: &mut Rng) {
        let (variables, count) = (self.variables(), self.weights.len());
        while let Some(empty) = self.weights.iter().position(|&weight| weight < EMPTY) {
            let by_weight = |&a: &usize, &b: &usize| self.weights[a].total_cmp(&self.weights[b]);
            let heavy = (0..count).max_by(by_weight).unwrap_or(0);
            let half = (self.weights[heavy] + self.weights[empty]) / 2.0;
            (self.weights[heavy], self.weights[empty]) = (half, half);
            let source = heavy * variables..(heavy + 1) * variables;
            self.probabilities.copy_within(source.clone(), empty * variables);
            let room = |p: f64| (p.min(1.0 - p) - self.margin).max(0.0);
            let rooms = self.probabilities[source].iter().map(|&p| room(p) * rng.uniform());
            let (bit, _) = rooms.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0));
            let lean = 0.9 * room(self.probabilities[heavy * variables + bit]);
            self.probabilities[heavy * variables + bit] += lean;
            self.probabilities[empty * variables + bit] -= lean;
        }
    }
}

/// Replaces logarithms by their exponentials relative to each row's largest. Returns each row's
/// largest logarithm and its sum of exponentials.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, groups: &mut [Vec<Lanes>]) -> (Vec<f64>, Vec<f64>) {
    let (mut tops, mut totals) = (vec![f64::MIN; groups[0].len()], vec![0.0; groups[0].len()]);
    for group in groups.iter() {
        for (top, logs) in tops.iter_mut().zip(group) {
            *top = f64x8::load_array_ref(simd, logs).max(*top).reduce_max();
        }
    }
    for group in groups {
        for ((total, &top), logs) in totals.iter_mut().zip(&tops).zip(group) {
            let shares = math::exp(simd, f64x8::load_array_ref(simd, logs).max(f64::MIN) - top);
            *logs = *shares;
            *total += shares.reduce_sum();
        }
    }
    (tops, totals)
}

impl Model<u64> for BernoulliMixture {
    fn sample(&self, points: &mut Points<u64>, context: Context) -> Result<()> {
        let components = self.probabilities.chunks(self.variables());
        let samplers: Vec<_> = components.map(|p| Sampler::new(context.cpu.simd, p)).collect();
        let (lottery, width) = (Lottery::new(&self.weights), points.width());
        context.cpu.each(2 * points.genes().len(), points.blocks_mut(), |(block, rows)| {
            let key = context.key.with(block as u64);
            let (mut rng, mut counts) = (key.rng(), vec![0; samplers.len()]);
            let picks: Vec<_> = (0..rows.len() / width).map(|_| lottery.draw(&mut rng)).collect();
            picks.iter().for_each(|&pick| counts[pick] += width);
            // Each component fills one run of rows, which are then dealt out in the order picked.
            let (mut runs, mut next) = (vec![0; rows.len()], Vec::new());
            let mut start = 0;
            for (index, (sampler, count)) in samplers.iter().zip(counts).enumerate() {
                if count > 0 {
                    sampler.fill(&mut runs[start..start + count], key.with(index as u64));
                }
                next.push(start);
                start += count;
            }
            for (row, pick) in rows.chunks_exact_mut(width).zip(picks) {
                row.copy_from_slice(&runs[next[pick]..][..width]);
                next[pick] += width;
            }
        })
    }

    fn fit(&mut self, data: Weighted<u64>, rate: f64, context: Context) -> Result<()> {
        let (mut fitted, mut rng) = (self.clone(), context.key.rng());
        for _ in 0..self.steps {
            let change = fitted.em_step(data, context.cpu)?;
            fitted.revive(&mut rng);
            if change < 1e-12 {
                break;
            }
        }
        let old = self.weights.iter_mut().chain(&mut self.probabilities);
        let new = fitted.weights.iter().chain(&fitted.probabilities);
        old.zip(new).for_each(|(old, &new)| *old = blend(*old, new, rate));
        Ok(())
    }

    fn log_prob(&self, points: &Points<u64>, context: Context) -> Result<Vec<f64>> {
        let mut logs = self.log_joint(points, &every_row(points), context.cpu)?;
        let (tops, totals) = dispatch!(context.cpu.simd, simd => exponentiate(simd, &mut logs));
        let log_sum = |(top, total): (f64, f64)| {
            if top == f64::MIN { f64::NEG_INFINITY } else { top + total.ln() }
        };
        Ok(tops.into_iter().zip(totals).map(log_sum).collect())
    }
}
