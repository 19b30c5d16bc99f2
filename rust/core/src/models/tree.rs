//! Models in which each bit has one parent: the Chow-Liu tree, and MIMIC's chain (Eq. 42).

use fearless_simd::{dispatch, f64x8, prelude::*};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::{Model, Weighted, blend};
use crate::numeric::bits::WeightedCounts;
use crate::numeric::math::{self, entropy_term};
use crate::{Context, Points, Result, packed};

#[derive(Clone, Serialize, Deserialize)]
pub struct Tree {
    graph: Graph,
    is_chain: bool,
    margin: f64,
    /// The probability that two bits are both one, in rows padded to whole vectors. A learning rate
    /// blends old and new values (Baluja and Davies). Empty stands for fair, independent bits.
    #[serde(with = "packed")]
    pairs: Vec<f64>,
}

/// The variables that Prim's algorithm has yet to add, in arrays padded to whole vectors.
struct Frontier {
    count: usize,
    variables: Vec<usize>,
    ones: Vec<f64>,
    /// Each one's entropy, which turns minus a conditional entropy into mutual information. It is
    /// zero for a chain, and minus infinity in the padding.
    entropies: Vec<f64>,
    /// Each one's best parent in the tree so far, and the score of that edge.
    parents: Vec<f64>,
    scores: Vec<f64>,
}

impl Frontier {
    /// Returns the variable and its parent.
    fn remove(&mut self, index: usize) -> (usize, usize) {
        let removed = (self.variables[index], self.parents[index] as usize);
        self.count -= 1;
        self.variables[index] = self.variables[self.count];
        for numbers in [&mut self.ones, &mut self.entropies, &mut self.parents, &mut self.scores] {
            numbers[index] = numbers[self.count];
        }
        (self.entropies[self.count], self.scores[self.count]) =
            (f64::NEG_INFINITY, f64::NEG_INFINITY);
        removed
    }

    /// Scores each variable's edge to `last`, the newest in the tree, and keeps it if it is better
    /// (for a chain, always). Returns the index of the variable with the best edge.
    #[inline(always)]
    fn relax<S: Simd>(&mut self, simd: S, last: usize, pairs: &[f64], is_chain: bool) -> usize {
        let (given, mut top) = (pairs[last], f64x8::splat(simd, f64::NEG_INFINITY));
        let (parent_entropy, last) = (entropy(given), f64x8::splat(simd, last as f64));
        for at in (0..self.count).step_by(8) {
            let mut both = [0.0; 8];
            both.iter_mut().zip(&self.variables[at..at + 8]).for_each(|(p, &i)| *p = pairs[i]);
            let (both, one) = (f64x8::load_array(simd, both), load(simd, &self.ones, at));
            let joint = entropy_term(simd, both)
                + entropy_term(simd, one - both)
                + (entropy_term(simd, -both + given)
                    + entropy_term(simd, both - one + (1.0 - given)));
            let score = -joint + parent_entropy + load(simd, &self.entropies, at);
            let old = if is_chain { score - 1.0 } else { load(simd, &self.scores, at) };
            let parent = score.simd_gt(old).select(last, load(simd, &self.parents, at));
            parent.store_slice(&mut self.parents[at..at + 8]);
            score.max(old).store_slice(&mut self.scores[at..at + 8]);
            top = top.max(score.max(old));
        }
        let top = top.reduce_max();
        for at in (0..self.count).step_by(8) {
            let lanes = load(simd, &self.scores, at).simd_eq(top).to_bitmask();
            if lanes != 0 {
                return at + lanes.trailing_zeros() as usize;
            }
        }
        0
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, numbers: &[f64], at: usize) -> f64x8<S> {
    f64x8::from_slice(simd, &numbers[at..at + 8])
}

fn entropy(one: f64) -> f64 {
    math::entropy(&[one, 1.0 - one])
}

impl Tree {
    /// Prim's algorithm on mutual information. A chain instead appends the variable with the least
    /// entropy given its last one.
    #[inline(always)]
    fn grow<S: Simd>(&self, simd: S, pairs: &[f64], context: Context) -> Graph {
        let (count, mut graph) = (context.space.variables, Graph::default());
        let stride = pairs.len() / count;
        let one = |variable: usize| pairs[variable * (stride + 1)];
        let mut variables = Vec::from_iter(0..count);
        variables.shuffle(&mut context.key.rng());
        let mut entropies = Vec::from_iter(variables.iter().map(|&i| entropy(one(i))));
        let root = (0..count).min_by(|&a, &b| entropies[a].total_cmp(&entropies[b])).unwrap_or(0);
        if self.is_chain {
            entropies.fill(0.0);
        }
        entropies.resize(stride, f64::NEG_INFINITY);
        variables.resize(stride, 0);
        let ones = variables.iter().map(|&variable| one(variable)).collect();
        let (parents, scores) = (vec![0.0; stride], vec![f64::NEG_INFINITY; stride]);
        let mut frontier = Frontier { count, variables, ones, entropies, parents, scores };

        let (mut last, _) = frontier.remove(root);
        graph.push(last as u32, &[], &[[1.0 - one(last), one(last)]], one(last), self.margin);
        while frontier.count > 0 {
            let best = frontier.relax(simd, last, &pairs[last * stride..], self.is_chain);
            let (child, parent) = frontier.remove(best);
            let (both, own, given) = (pairs[parent * stride + child], one(child), one(parent));
            let table = [[1.0 - given - own + both, own - both], [given - both, both]];
            graph.push(child as u32, &[parent as u32], &table, own, self.margin);
            last = child;
        }
        graph
    }
}

impl Model<u64> for Tree {
    fn sample(&self, points: &mut Points<u64>, context: Context) -> Result<()> {
        self.graph.sample(points, context)
    }

    fn fit(&mut self, data: Weighted<u64>, rate: f64, context: Context) -> Result<()> {
        let counts = WeightedCounts::new(data.points, data.rows, data.weights, context.cpu);
        let mut pairs = counts.with_each(&counts.columns, context.cpu)?;
        if rate < 1.0 && self.pairs.is_empty() {
            self.pairs = vec![0.25; pairs.len()];
            self.pairs.iter_mut().step_by(counts.stride() + 1).for_each(|one| *one = 0.5);
        }
        if rate < 1.0 {
            pairs.iter_mut().zip(&self.pairs).for_each(|(new, &old)| *new = blend(old, *new, rate));
        }
        self.graph = dispatch!(context.cpu.simd, simd => self.grow(simd, &pairs, context));
        self.pairs = pairs;
        Ok(())
    }

    fn log_prob(&self, points: &Points<u64>, context: Context) -> Result<Vec<f64>> {
        self.graph.log_prob(points, context)
    }
}
