//! BOA's Bayesian network (Eq. 43), learned greedily: each step adds the edge that most raises the
//! penalized likelihood without closing a cycle.

use fearless_simd::{dispatch, f64x8, prelude::*};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::{Model, Weighted};
use crate::numeric::bits::{self, WeightedCounts};
use crate::numeric::math::{entropy, entropy_term};
use crate::{Context, Cpu, Points, Result};

/// The penalty for each parent, in units of ln(variables). Naming the parent costs 1 in a
/// description length; the rest is a rule of thumb that keeps out edges due to chance.
const PARENT_PENALTY: f64 = 1.5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    graph: Graph,
    margin: f64,
    max_parents: usize,
}

/// A variable's parents so far, with the gain in score from each further candidate.
struct Family {
    parents: Vec<u32>,
    /// The weight of a zero and of a one for each pattern of the parents.
    table: Vec<[f64; 2]>,
    /// The candidate parents that would raise the score, the best last.
    gains: Vec<(f64, u32)>,
}

struct Scorer<'a> {
    counts: WeightedCounts<'a>,
    /// The effective sample size of the weights.
    sample_size: f64,
    max_parents: usize,
    /// The variables in a random order, which breaks ties.
    shuffled: Vec<u32>,
    cpu: &'a Cpu,
}

impl Scorer<'_> {
    /// Scores candidates by log-likelihood, less BIC's ln(sample size) / 2 for each parameter and
    /// the penalty for a parent.
    fn family(&self, child: u32, parents: Vec<u32>) -> Result<Family> {
        let masks = self.counts.split_by(parents.iter().copied().chain([child]));
        let totals: Vec<_> = masks.rows().map(|mask| self.counts.total(mask)).collect();
        let (table, mut gains) = (totals.as_chunks().0.to_vec(), Vec::new());
        if parents.len() < self.max_parents {
            let ones = self.counts.with_each(&masks, self.cpu)?;
            let entropies = dispatch!(self.cpu.simd, simd => entropies_given(simd, &table, &ones));
            let now = conditional_entropy(&table);
            let cost = 0.5 * self.sample_size.ln() * table.len() as f64
                + PARENT_PENALTY * (self.shuffled.len() as f64).ln();
            let gain =
                |&other: &u32| (self.sample_size * (now - entropies[other as usize]) - cost, other);
            let candidates = self.shuffled.iter().map(gain);
            gains.extend(candidates.filter(|&(gain, other)| gain > 0.0 && other != child));
            gains.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        Ok(Family { parents, table, gains })
    }
}

fn conditional_entropy(table: &[[f64; 2]]) -> f64 {
    table.iter().map(|&[zero, one]| entropy(&[zero, one]) - entropy(&[zero + one])).sum()
}

/// The child's entropy given its parents and each other variable in turn. `ones` has a row for
/// each entry of `table`, with the part of that weight in which each variable is one.
#[inline(always)]
fn entropies_given<S: Simd>(simd: S, table: &[[f64; 2]], ones: &[f64]) -> Vec<f64> {
    let vectors = ones.len() / (16 * table.len());
    let mut entropies = vec![[0.0; 8]; vectors];
    for (&[zero, one], rows) in table.iter().zip(ones.as_chunks::<8>().0.chunks(2 * vectors)) {
        // A pattern that fixes the child leaves nothing to explain.
        if zero == 0.0 || one == 0.0 {
            continue;
        }
        for ((entropy, a), b) in entropies.iter_mut().zip(rows).zip(&rows[vectors..]) {
            let (a, b) = (f64x8::load_array_ref(simd, a), f64x8::load_array_ref(simd, b));
            let mut sum = f64x8::load_array_ref(simd, entropy);
            for (a, b) in [(a, b), (-a + zero, -b + one)] {
                sum += entropy_term(simd, a) + entropy_term(simd, b) - entropy_term(simd, a + b);
            }
            *entropy = *sum;
        }
    }
    entropies.into_flattened()
}

impl Model<u64> for Network {
    fn sample(&self, points: &mut Points<u64>, context: Context) -> Result<()> {
        self.graph.sample(points, context)
    }

    fn fit(&mut self, data: Weighted<u64>, _rate: f64, context: Context) -> Result<()> {
        let (variables, cpu) = (data.points.variables(), context.cpu);
        let mut shuffled: Vec<_> = (0..variables as u32).collect();
        shuffled.shuffle(&mut context.key.rng());
        let counts = WeightedCounts::new(data.points, data.rows, data.weights, cpu);
        let sample_size = 1.0 / data.weights.iter().map(|weight| weight * weight).sum::<f64>();
        let scorer = Scorer { counts, sample_size, max_parents: self.max_parents, shuffled, cpu };
        let families = (0..variables as u32).map(|child| scorer.family(child, Vec::new()));
        let mut families = families.collect::<Result<Vec<_>>>()?;
        // Each variable's ancestors, itself included.
        let mut ancestors = Points::<u64>::zeros(variables, variables);
        ancestors.rows_mut().enumerate().for_each(|(variable, row)| bits::flip(row, variable));
        for edge in 1.. {
            let mut best = None;
            for &child in &scorer.shuffled {
                let gains = &mut families[child as usize].gains;
                let closes_cycle =
                    |parent| bits::get(ancestors.row(parent as usize), child as usize);
                while gains.pop_if(|last| closes_cycle(last.1)).is_some() {}
                if let Some(&(gain, parent)) =
                    gains.last().filter(|last| best.is_none_or(|(top, _, _)| last.0 > top))
                {
                    best = Some((gain, parent, child));
                }
            }
            let Some((_, parent, child)) = best else { break };
            let gained = ancestors.row(parent as usize).to_vec();
            for row in ancestors.rows_mut().filter(|row| bits::get(row, child as usize)) {
                row.iter_mut().zip(&gained).for_each(|(word, gained)| *word |= gained);
            }
            let parents = [&families[child as usize].parents[..], &[parent]].concat();
            families[child as usize] = scorer.family(child, parents)?;
            if edge % 256 == 0 && variables > 256 {
                cpu.poll()?;
            }
        }
        // Sorting by the number of ancestors puts parents before their children.
        let mut order = scorer.shuffled.clone();
        order.sort_by_cached_key(|&variable| bits::ones(ancestors.row(variable as usize)).count());
        self.graph = Graph::default();
        for variable in order {
            let Family { parents, table, .. } = &families[variable as usize];
            let marginal = table.iter().map(|entry| entry[1]).sum();
            self.graph.push(variable, parents, table, marginal, self.margin);
        }
        Ok(())
    }

    fn log_prob(&self, points: &Points<u64>, context: Context) -> Result<Vec<f64>> {
        self.graph.log_prob(points, context)
    }
}
