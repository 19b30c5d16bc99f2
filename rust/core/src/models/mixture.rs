//! A mixture of independent-bit models (Eq. 46), fitted by weighted EM in log space.

use fearless_simd::{dispatch, f64x8, mask64x8, prelude::*};
use serde::{Deserialize, Serialize};

use super::{Model, Weighted, blend, every_row};
use crate::numeric::bits::{BitMatrix, Panel, Precision, STRIP, Sampler, Strip};
use crate::numeric::math;
use crate::numeric::points::copy_row;
use crate::numeric::random::{AliasTable, Draw, Rng};
use crate::{Context, Cpu, Points, Result, packed};

/// Rules of thumb: a component below `MIN_WEIGHT` is empty, and EM has converged once no
/// probability moves by `TOLERANCE`.
const MIN_WEIGHT: f64 = 1e-9;
const TOLERANCE: f64 = 1e-12;
/// How far a split moves a probability, as a share of its distance to the margin. A rule of thumb.
const SPLIT_OFFSET: f64 = 0.9;
/// Strips of rows in one task of the E-step. It is fixed so that sums do not depend on the threads.
const TASK_STRIPS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub struct BernoulliMixture {
    #[serde(with = "packed")]
    pub weights: Vec<f64>,
    /// A row for each component.
    #[serde(with = "packed")]
    pub probabilities: Vec<f64>,
    pub margin: f64,
    /// The maximum number of EM iterations in a fit.
    pub steps: usize,
}

impl BernoulliMixture {
    fn variables(&self) -> usize {
        self.probabilities.len() / self.weights.len()
    }

    /// ln(weight * likelihood) for each row and component.
    fn log_joint<F: Precision>(&self, x: &BitMatrix<F>, ones: &Panel, cpu: &Cpu) -> Result<Panel> {
        x.log_likelihoods(ones, &Vec::from_iter(self.weights.iter().map(|w| w.ln())), cpu)
    }

    fn run_em<F: Precision>(&mut self, data: Weighted<u64>, context: Context) -> Result<()> {
        let (cpu, mut rng) = (context.cpu, context.key.rng());
        let rows = BitMatrix::<F>::by_row(data.points, data.rows, cpu)?;
        let columns = BitMatrix::<F>::by_variable(data.points, data.rows, cpu)?;
        let weights = Panel::from_rows(data.weights, data.weights.len());
        let mut ones = Panel::from_rows(&self.probabilities, self.variables());
        for _ in 0..self.steps {
            let mut shares = self.log_joint(&rows, &ones, cpu)?;
            let (nanos, count) = (12 * shares.strips.len(), self.weights.len());
            let mut masses = vec![0.0; weights.strips.len().div_ceil(TASK_STRIPS) * count];
            let tasks = shares.strips.chunks_mut(TASK_STRIPS * count);
            let tasks = tasks.zip(weights.strips.chunks(TASK_STRIPS));
            cpu.each(nanos, tasks.zip(masses.chunks_mut(count)), |((logs, weights), masses)| {
                dispatch!(cpu.simd, simd => {
                    responsibilities::<_, F>(simd, logs, weights, &self.weights);
                    sum_weights(simd, logs, masses);
                });
            })?;
            for (component, weight) in self.weights.iter_mut().enumerate() {
                *weight = masses[component..].iter().step_by(count).sum();
            }
            let sums = columns.weighted_sums(&shares, cpu)?;
            let change = dispatch!(cpu.simd, simd => update_means(simd, self, &mut ones, &sums));
            if self.weights.iter().any(|&weight| weight < MIN_WEIGHT) {
                ones.write_rows(&mut self.probabilities);
                self.split_heaviest(&mut rng);
                ones = Panel::from_rows(&self.probabilities, self.variables());
            } else if change < TOLERANCE {
                break;
            }
        }
        ones.write_rows(&mut self.probabilities);
        Ok(())
    }

    /// Refills each empty component with half of the heaviest. The halves are offset in opposite
    /// directions on one uncertain bit: the distribution is unchanged, and EM can pull them apart.
    fn split_heaviest(&mut self, rng: &mut Rng) {
        let (variables, count) = (self.variables(), self.weights.len());
        while let Some(empty) = self.weights.iter().position(|&weight| weight < MIN_WEIGHT) {
            let by_weight = |&a: &usize, &b: &usize| self.weights[a].total_cmp(&self.weights[b]);
            let heavy = (0..count).max_by(by_weight).unwrap_or(0);
            let half = (self.weights[heavy] + self.weights[empty]) / 2.0;
            (self.weights[heavy], self.weights[empty]) = (half, half);
            let source = heavy * variables..(heavy + 1) * variables;
            self.probabilities.copy_within(source.clone(), empty * variables);
            let room = |p: f64| (p.min(1.0 - p) - self.margin).max(0.0);
            let rooms = self.probabilities[source].iter().map(|&p| room(p) * rng.uniform());
            let (bit, _) = rooms.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0));
            let offset = SPLIT_OFFSET * room(self.probabilities[heavy * variables + bit]);
            self.probabilities[heavy * variables + bit] += offset;
            self.probabilities[empty * variables + bit] -= offset;
        }
    }
}

/// The first step of a softmax over components, for the eight rows in one `half` of `logs`:
/// replaces each x by exp(x - max). Returns each row's max (at least `f64::MIN`) and sum.
#[inline(always)]
fn exponentiate<S: Simd, F: Precision>(simd: S, logs: &mut [Strip], half: usize) -> [f64x8<S>; 2] {
    let (mut top, mut total) = (f64x8::splat(simd, f64::MIN), f64x8::splat(simd, 0.0));
    for strip in logs.iter() {
        top = top.max(f64x8::load_array_ref(simd, &strip.0[half]));
    }
    for strip in logs {
        let share = math::exp(simd, f64x8::load_array_ref(simd, &strip.0[half]) - top, F::TERMS);
        (strip.0[half], total) = (*share, total + share);
    }
    [top, total]
}

/// The E-step (Eq. 23): turns `logs` into responsibilities, times each row's weight. A row that no
/// component can produce is divided by the `priors`.
#[inline(always)]
fn responsibilities<S: Simd, F: Precision>(
    simd: S,
    logs: &mut [Strip],
    weights: &[Strip],
    priors: &[f64],
) {
    for (strips, weights) in logs.chunks_exact_mut(priors.len()).zip(weights) {
        for half in 0..2 {
            let [_, total] = exponentiate::<S, F>(simd, strips, half);
            let weight = f64x8::load_array_ref(simd, &weights.0[half]);
            let (is_possible, scale) = (total.simd_gt(0.0), weight / total);
            for (strip, &prior) in strips.iter_mut().zip(priors) {
                let share = f64x8::load_array_ref(simd, &strip.0[half]) * scale;
                strip.0[half] = *is_possible.select(share, weight * prior);
            }
        }
    }
}

/// The M-step for the mixture's weights (Eq. 24).
#[inline(always)]
fn sum_weights<S: Simd>(simd: S, shares: &[Strip], weights: &mut [f64]) {
    let count = weights.len();
    for (component, weight) in weights.iter_mut().enumerate() {
        let mut mass = f64x8::splat(simd, 0.0);
        for Strip([low, high]) in shares[component..].iter().step_by(count) {
            mass += f64x8::load_array_ref(simd, low) + f64x8::load_array_ref(simd, high);
        }
        *weight = mass.reduce_sum();
    }
}

/// The M-step for the bits of components that are not empty (Eq. 25). Returns the largest change.
#[inline(always)]
fn update_means<S: Simd>(simd: S, model: &BernoulliMixture, ones: &mut Panel, sums: &Panel) -> f64 {
    let (mut change, variables) = (f64x8::splat(simd, 0.0), model.variables());
    for (component, mass) in model.weights.iter().enumerate().filter(|(_, w)| **w >= MIN_WEIGHT) {
        let (strips, scale) = (ones.strips.iter_mut().zip(&sums.strips), mass.recip());
        for (index, (strip, sums)) in strips.skip(component).step_by(sums.components).enumerate() {
            for half in 0..2 {
                // The padding has to stay at zero, where it adds nothing to a likelihood.
                let real = variables.saturating_sub(STRIP * index + 8 * half).min(8);
                let old = f64x8::load_array_ref(simd, &strip.0[half]);
                let mean = f64x8::load_array_ref(simd, &sums.0[half]) * scale;
                // A bit that is one in every row is certain, however the two sums rounded.
                let mean = mean.simd_gt(1.0 - 1e-14).select(f64x8::splat(simd, 1.0), mean);
                let new = mean.max(model.margin).min(1.0 - model.margin);
                let new = mask64x8::from_bitmask(simd, (1 << real) - 1).select(new, old);
                (strip.0[half], change) = (*new, change.max((new - old).abs()));
            }
        }
    }
    change.reduce_max()
}

impl Model<u64> for BernoulliMixture {
    fn sample(&self, points: &mut Points<u64>, context: Context) -> Result<()> {
        let components = self.probabilities.chunks(self.variables());
        let samplers: Vec<_> = components.map(|p| Sampler::new(context.cpu.simd, p)).collect();
        let (alias_table, width) = (AliasTable::new(&self.weights), points.width());
        context.cpu.each(2 * points.genes().len(), points.blocks_mut(), |(block, rows)| {
            let key = context.key.with(block as u64);
            let (mut rng, mut next) = (key.rng(), vec![0; samplers.len()]);
            let mut picks = vec![0_u32; rows.len() / width];
            for pick in &mut picks {
                *pick = alias_table.draw(&mut rng) as u32;
                next[*pick as usize] += width;
            }
            // Each component fills one run of rows, which are then dealt out in the order picked.
            let (mut runs, mut start) = (vec![0; rows.len()], 0);
            for (index, (sampler, next)) in samplers.iter().zip(&mut next).enumerate() {
                let run = start..start + std::mem::replace(next, start);
                start = run.end;
                if !run.is_empty() {
                    sampler.fill(&mut runs[run], key.with(index as u64));
                }
            }
            for (row, pick) in rows.chunks_exact_mut(width).zip(picks) {
                let next = &mut next[pick as usize];
                copy_row(&runs[*next..], row);
                *next += width;
            }
        })
    }

    fn fit(&mut self, data: Weighted<u64>, rate: f64, context: Context) -> Result<()> {
        let mut fitted = self.clone();
        match data.is_sampled {
            true => fitted.run_em::<f32>(data, context)?,
            false => fitted.run_em::<f64>(data, context)?,
        }
        let old = self.weights.iter_mut().chain(&mut self.probabilities);
        let new = fitted.weights.iter().chain(&fitted.probabilities);
        old.zip(new).for_each(|(old, &new)| *old = blend(*old, new, rate));
        Ok(())
    }

    fn log_prob(&self, points: &Points<u64>, context: Context) -> Result<Vec<f64>> {
        let (ones, cpu) = (Panel::from_rows(&self.probabilities, self.variables()), context.cpu);
        let rows = BitMatrix::<f64>::by_row(points, &every_row(points), cpu)?;
        let (mut joint, mut logs) = (self.log_joint(&rows, &ones, cpu)?, Vec::new());
        dispatch!(cpu.simd, simd => for strips in joint.strips.chunks_exact_mut(ones.components) {
            for half in 0..2 {
                let [top, total] = exponentiate::<_, f64>(simd, strips, half);
                logs.extend(*(top + math::ln(simd, total)));
            }
        });
        logs.truncate(points.len());
        Ok(logs)
    }
}
