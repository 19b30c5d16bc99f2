//! The linkage tree: a hierarchical clustering of the variables that vary together in a population.
//! Its leaves are *atoms*, sets of variables that always vary together.

use fearless_simd::{Level, dispatch};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::numeric::bits;
use crate::numeric::random::{Draw, Rng};
use crate::{Gene, Points, packed};

/// Clustering is quadratic (16 MB of distances here), so further atoms stay unmerged.
const MAX_ATOMS: usize = 2048;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Clusters {
    /// The variables, ordered so that every cluster is contiguous.
    #[serde(with = "packed")]
    variables: Vec<u32>,
    /// Each cluster's start and length, smallest first.
    #[serde(with = "packed")]
    runs: Vec<[u32; 2]>,
}

impl Clusters {
    pub fn get(&self, index: usize) -> Option<&[u32]> {
        let &[start, length] = self.runs.get(index)?;
        Some(&self.variables[start as usize..][..length as usize])
    }

    pub fn learn<G: Gene>(members: &Points<G>, level: Level, rng: &mut Rng) -> Self {
        let columns = difference_columns(members, rng);
        let mut sorted: Vec<_> = (0..members.variables() as u32).collect();
        let column = |variable: &u32| columns.row(*variable as usize);
        sorted.sort_unstable_by(|a, b| column(a).cmp(column(b)).then(a.cmp(b)));
        let mut atoms: Vec<_> = sorted.chunk_by(|a, b| column(a) == column(b)).collect();
        atoms.shuffle(rng);
        let linked = atoms.len().min(MAX_ATOMS);
        let atom_columns: Vec<_> = atoms[..linked].iter().map(|atom| column(&atom[0])).collect();
        let merges = dispatch!(level, _ => upgma(distances(&atom_columns, members.len()), linked));

        // Nodes are the atoms and then the merges. Starts are assigned from the root down.
        let mut sizes: Vec<_> = atoms.iter().map(|atom| atom.len() as u32).collect();
        let node = |index: usize| if index < linked { index } else { index - linked + atoms.len() };
        merges.iter().for_each(|&[a, b]| sizes.push(sizes[node(a)] + sizes[node(b)]));
        let mut starts = vec![0; sizes.len()];
        for (index, &[a, b]) in merges.iter().enumerate().rev() {
            let start = starts[atoms.len() + index];
            (starts[node(a)], starts[node(b)]) = (start, start + sizes[node(a)]);
        }
        let mut end: u32 = sizes[..linked].iter().sum();
        for atom in linked..atoms.len() {
            (starts[atom], end) = (end, end + sizes[atom]);
        }
        let mut variables = vec![0; sorted.len()];
        for (atom, &start) in atoms.iter().zip(&starts) {
            variables[start as usize..][..atom.len()].copy_from_slice(atom);
        }
        let runs = starts.into_iter().zip(sizes).map(|(start, size)| [start, size]);
        let mut runs: Vec<_> = runs.filter(|run| (run[1] as usize) < sorted.len()).collect();
        runs.shuffle(rng);
        runs.sort_by_key(|run| run[1]);
        Self { variables, runs }
    }
}

/// For each variable, a bit for each member: whether it differs there from one random member.
fn difference_columns<G: Gene>(members: &Points<G>, rng: &mut Rng) -> Points<u64> {
    let reference = members.row(rng.below(members.len()));
    let mut columns = Points::zeros(members.variables(), members.len());
    for (index, member) in members.rows().enumerate() {
        G::differences(member, reference, |variable| bits::flip(columns.row_mut(variable), index));
    }
    columns
}

/// The variation of information between each two columns, as a share of their joint entropy.
#[inline(always)]
fn distances(columns: &[&[u64]], members: usize) -> Vec<f32> {
    let share = |count: usize| count as f32 / members as f32;
    let terms: Vec<_> =
        (0..=members).map(|count| -share(count) * share(count.max(1)).ln()).collect();
    let mut ones = vec![0; columns.len()];
    for (ones, column) in ones.iter_mut().zip(columns) {
        *ones = column.iter().map(|word| word.count_ones() as usize).sum();
    }
    let mut distances = vec![f32::INFINITY; columns.len().pow(2)];
    for (i, (first, &a)) in columns.iter().zip(&ones).enumerate() {
        for (j, (second, &b)) in columns[..i].iter().zip(&ones).enumerate() {
            let both = (a + b - bits::distance(first, second) as usize) / 2;
            let joint =
                terms[both] + terms[a - both] + terms[b - both] + terms[members + both - a - b];
            let marginals = terms[a] + terms[members - a] + terms[b] + terms[members - b];
            let distance = 2.0 - marginals / joint.max(f32::MIN_POSITIVE);
            (distances[i * columns.len() + j], distances[j * columns.len() + i]) =
                (distance, distance);
        }
    }
    distances
}

/// Average linkage by the nearest-neighbour chain algorithm. Merge `k` creates node `count + k`.
#[inline(always)]
fn upgma(mut distances: Vec<f32>, count: usize) -> Vec<[usize; 2]> {
    let (mut nodes, mut sizes): (Vec<_>, _) = ((0..count).collect(), vec![1.0; count]);
    let (mut merges, mut chain, mut active) = (Vec::new(), Vec::new(), nodes.clone());
    while active.len() > 1 {
        let tip = chain.pop().unwrap_or(active[0]);
        let row = &distances[tip * count..][..count];
        // The previous link wins ties, so that the chain ends.
        let mut nearest = chain.last().copied().unwrap_or(tip);
        let mut least = row[nearest];
        for &other in &active {
            if row[other] < least {
                (nearest, least) = (other, row[other]);
            }
        }
        if chain.pop_if(|previous| *previous == nearest).is_none() {
            chain.extend([tip, nearest]);
            continue;
        }
        merges.push([nodes[tip], nodes[nearest]]);
        active.retain(|&slot| slot != nearest);
        let share: f32 = sizes[tip] / (sizes[tip] + sizes[nearest]);
        for &other in active.iter().filter(|&&other| other != tip) {
            let mean = share * distances[tip * count + other]
                + (1.0 - share) * distances[nearest * count + other];
            (distances[tip * count + other], distances[other * count + tip]) = (mean, mean);
        }
        (nodes[tip], sizes[tip]) = (count + merges.len() - 1, sizes[tip] + sizes[nearest]);
    }
    merges
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    #[test]
    fn blocks_that_vary_together_become_clusters() {
        let (mut members, mut rng) = (Points::<u64>::zeros(300, 40), Key::new(0).rng());
        for member in members.rows_mut() {
            let blocks = rng.below(256);
            for variable in 0..40 {
                let is_set = (blocks >> (variable % 8) & 1 == 1) != (rng.below(20) == 0);
                u64::set(member, variable, f64::from(is_set));
            }
        }
        let clusters = Clusters::learn(&members, Level::new(), &mut rng);
        let fives =
            (0..).map_while(|index| clusters.get(index)).filter(|cluster| cluster.len() == 5);
        let is_block =
            |cluster: &&[u32]| cluster.iter().all(|variable| variable % 8 == cluster[0] % 8);
        assert_eq!(fives.filter(is_block).count(), 8);
    }
}
