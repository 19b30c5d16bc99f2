//! A Bayesian network over bits (Eq. 43), with ancestral sampling and log-probabilities. The chain,
//! tree and network models differ only in how they learn it.

use fearless_simd::{dispatch, prelude::*, u64x8};
use serde::{Deserialize, Serialize};

use crate::numeric::bits::{self, SimdRng};
use crate::{Context, Key, Points, Result, packed};

/// Rows that are sampled together, one in each bit of a SIMD vector.
const BLOCK: usize = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Graph {
    /// Every variable, parents before children. The other arrays follow this order.
    #[serde(with = "packed")]
    order: Vec<u32>,
    #[serde(with = "packed")]
    parent_counts: Vec<u32>,
    #[serde(with = "packed")]
    parents: Vec<u32>,
    /// The probability of a one for each pattern of the parents, the last the least significant.
    #[serde(with = "packed")]
    tables: Vec<f64>,
}

impl Graph {
    /// Appends a node. `table` gives the weight of a zero and of a one for each pattern of the
    /// parents. A pattern with no weight gets `fallback` as its probability of a one.
    pub fn push(
        &mut self,
        variable: u32,
        parents: &[u32],
        table: &[[f64; 2]],
        fallback: f64,
        margin: f64,
    ) {
        self.order.push(variable);
        self.parent_counts.push(parents.len() as u32);
        self.parents.extend(parents);
        self.tables.extend(table.iter().map(|&[zero, one]| {
            let probability = if zero + one > 1e-14 { one / (zero + one) } else { fallback };
            probability.clamp(margin, 1.0 - margin)
        }));
    }

    /// Each variable with its parents and its table.
    #[inline(always)]
    fn nodes(&self) -> impl Iterator<Item = (usize, &[u32], &[f64])> {
        let (mut parents, mut tables) = (&self.parents[..], &self.tables[..]);
        self.order.iter().zip(&self.parent_counts).map_while(move |(&variable, &count)| {
            let own = parents.split_off(..count as usize)?;
            Some((variable as usize, own, tables.split_off(..1 << count)?))
        })
    }

    pub fn sample(&self, points: &mut Points<u64>, context: Context) -> Result<()> {
        let (width, nanos) =
            (points.width(), points.len() * (self.tables.len() + self.order.len()) / 32);
        let blocks = points.genes_mut().chunks_mut(BLOCK * width).enumerate();
        context.cpu.each(nanos, blocks, |(block, rows)| {
            let key = context.key.with(block as u64);
            dispatch!(context.cpu.simd, simd => self.sample_block(simd, rows, width, key));
        })
    }

    #[inline(always)]
    fn sample_block<S: Simd>(&self, simd: S, rows: &mut [u64], width: usize, key: Key) {
        let (mut columns, mut rng) = (vec![[0; 8]; 64 * width], SimdRng::new(simd, key));
        let mut groups = Vec::new();
        for (variable, parents, table) in self.nodes() {
            // The rows that show each pattern of the parents.
            groups.clear();
            groups.push(u64x8::splat(simd, u64::MAX));
            for &parent in parents.iter().rev() {
                let column = u64x8::load_array_ref(simd, &columns[parent as usize]);
                for pattern in 0..groups.len() {
                    groups.push(groups[pattern] & column);
                    groups[pattern] &= !column;
                }
            }
            columns[variable] = *rng.bernoulli(simd, &groups, table);
        }
        for (lane, rows) in rows.chunks_mut(64 * width).enumerate() {
            for (word, columns) in columns.as_chunks::<64>().0.iter().enumerate() {
                let mut square = columns.map(|column| column[lane]);
                bits::transpose_square(&mut square);
                rows.chunks_exact_mut(width).zip(square).for_each(|(row, bits)| row[word] = bits);
            }
        }
    }

    pub fn log_prob(&self, points: &Points<u64>, context: Context) -> Result<Vec<f64>> {
        let logs_of = |table: &[f64]| table.iter().flat_map(|p| [(-p).ln_1p(), p.ln()]).collect();
        let nodes =
            self.nodes().map(|(variable, parents, table)| (variable, parents, logs_of(table)));
        let (nodes, mut logs): (Vec<(_, _, Vec<_>)>, _) =
            (nodes.collect(), vec![0.0; points.len()]);
        let tasks = logs.chunks_mut(64).zip(points.genes().chunks(64 * points.width()));
        context.cpu.each(points.len() * self.tables.len(), tasks, |(logs, rows)| {
            let mut columns = vec![0; 64 * points.width()];
            bits::transpose(rows.chunks(points.width()), &mut columns);
            dispatch!(context.cpu.simd, _ => for (variable, parents, table) in &nodes {
                let mut patterns = [0; 64];
                for column in parents.iter().map(|&parent| parent as usize).chain([*variable]) {
                    for (row, pattern) in patterns.iter_mut().enumerate() {
                        *pattern = 2 * *pattern + (columns[column] >> row & 1) as usize;
                    }
                }
                logs.iter_mut().zip(patterns).for_each(|(log, pattern)| *log += table[pattern]);
            });
        })?;
        Ok(logs)
    }
}
