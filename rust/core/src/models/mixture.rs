//! A mixture of independent-bit models (Eq. 46), fitted by weighted EM in log space.

use fearless_simd::{dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use super::{Model, Weighted, blend, every_row};
use crate::bits::{ByRow, ByVariable, LANES, Lanes, Sampler};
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

    /// The components in groups of `LANES`.
    fn groups(&self) -> Vec<Group> {
        let variables = self.variables();
        let groups = self.weights.chunks(LANES).zip(self.probabilities.chunks(LANES * variables));
        let group = |(weights, probabilities): (&[f64], &[f64])| {
            let mut group = Group {
                weights: Lanes::default(),
                probabilities: vec![Lanes([0.5; _]); variables],
            };
            group.weights.0[..weights.len()].copy_from_slice(weights);
            for (lane, component) in probabilities.chunks(variables).enumerate() {
                group.probabilities.iter_mut().zip(component).for_each(|(to, &p)| to.0[lane] = p);
            }
            group
        };
        groups.map(group).collect()
    }

    fn set_groups(&mut self, groups: &[Group]) {
        let components = self.probabilities.chunks_mut(groups[0].probabilities.len());
        for (index, (weight, component)) in self.weights.iter_mut().zip(components).enumerate() {
            let (group, lane) = (&groups[index / LANES], index % LANES);
            *weight = group.weights.0[lane];
            component.iter_mut().zip(&group.probabilities).for_each(|(p, from)| *p = from.0[lane]);
        }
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

/// Up to `LANES` components; an unused lane has no weight.
struct Group {
    weights: Lanes,
    probabilities: Vec<Lanes>,
}

/// ln(weight * likelihood), by group and row.
fn log_joint(groups: &[Group], rows: &ByRow, cpu: &Cpu) -> Result<Vec<Vec<Lanes>>> {
    let log_group = |group: &Group| {
        rows.log_likelihoods(&group.probabilities, Lanes(group.weights.0.map(f64::ln)), cpu)
    };
    groups.iter().map(log_group).collect()
}

/// Replaces logarithms by their exponentials relative to each row's largest. Returns each row's
/// largest logarithm, or `f64::MIN` and no exponentials, and its sum of exponentials.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, groups: &mut [Vec<Lanes>]) -> (Vec<f64>, Vec<f64>) {
    let (mut tops, mut totals) = (vec![f64::MIN; groups[0].len()], vec![0.0; groups[0].len()]);
    for group in groups.iter() {
        for (top, logs) in tops.iter_mut().zip(group) {
            *top = logs.load(simd).max(*top).reduce_max();
        }
    }
    for group in groups {
        for (logs, &top) in group.iter_mut().zip(&tops) {
            *logs = Lanes(*math::exp(simd, logs.load(simd) - top));
        }
        for (total, shares) in totals.iter_mut().zip(&*group) {
            *total += shares.load(simd).reduce_sum();
        }
    }
    (tops, totals)
}

/// Eq. 23, times each row's weight. A row that no component can produce is shared as they weigh.
#[inline(always)]
fn share_out<S: Simd>(simd: S, logs: &mut [Vec<Lanes>], groups: &mut [Group], weights: &[f64]) {
    let (_, totals) = exponentiate(simd, logs);
    for (shares, group) in logs.iter_mut().zip(groups) {
        let mut mass = f64x8::splat(simd, 0.0);
        for ((shares, &weight), &total) in shares.iter_mut().zip(weights).zip(&totals) {
            let share = match total > 0.0 {
                true => shares.load(simd) * (weight / total),
                false => group.weights.load(simd) * weight,
            };
            *shares = Lanes(*share);
            mass += share;
        }
        group.weights = Lanes(*mass);
    }
}

/// Eq. 25, for the components that have not emptied. Returns the largest change.
#[inline(always)]
fn update<S: Simd>(simd: S, group: &mut Group, sums: &[Lanes], margin: f64) -> f64 {
    let masses = group.weights.load(simd);
    let (is_alive, scale) = (masses.simd_ge(EMPTY), f64x8::splat(simd, 1.0) / masses.max(EMPTY));
    let mut change = f64x8::splat(simd, 0.0);
    for (probabilities, sums) in group.probabilities.iter_mut().zip(sums) {
        let old = probabilities.load(simd);
        let new = is_alive.select((sums.load(simd) * scale).max(margin).min(1.0 - margin), old);
        change = change.max((new - old).abs());
        *probabilities = Lanes(*new);
    }
    change.reduce_max()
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
        let (rows, cpu) = (ByRow::new(data.points, data.rows), context.cpu);
        let columns = ByVariable::new(data.points, data.rows, cpu)?;
        let (mut fitted, mut groups, mut rng) = (self.clone(), self.groups(), context.key.rng());
        for _ in 0..self.steps {
            let mut shares = log_joint(&groups, &rows, cpu)?;
            dispatch!(cpu.simd, simd => share_out(simd, &mut shares, &mut groups, data.weights));
            let mut change = 0.0_f64;
            for (group, shares) in groups.iter_mut().zip(&shares) {
                let sums = columns.weighted_sums(shares, cpu)?;
                change = change
                    .max(dispatch!(cpu.simd, simd => update(simd, group, &sums, self.margin)));
            }
            let weights = groups.iter().flat_map(|group| group.weights.0);
            if weights.take(self.weights.len()).any(|weight| weight < EMPTY) {
                fitted.set_groups(&groups);
                fitted.revive(&mut rng);
                groups = fitted.groups();
            } else if change < 1e-12 {
                break;
            }
        }
        fitted.set_groups(&groups);
        let old = self.weights.iter_mut().chain(&mut self.probabilities);
        let new = fitted.weights.iter().chain(&fitted.probabilities);
        old.zip(new).for_each(|(old, &new)| *old = blend(*old, new, rate));
        Ok(())
    }

    fn log_prob(&self, points: &Points<u64>, context: Context) -> Result<Vec<f64>> {
        let rows = ByRow::new(points, &every_row(points));
        let mut logs = log_joint(&self.groups(), &rows, context.cpu)?;
        let (tops, totals) = dispatch!(context.cpu.simd, simd => exponentiate(simd, &mut logs));
        Ok(tops.into_iter().zip(totals).map(|(top, total)| top + total.ln()).collect())
    }
}
