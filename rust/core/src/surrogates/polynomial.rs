//! A sparse polynomial surrogate: the change in the objective when bits of a base point are
//! flipped.
//!
//! Every function of bits is such a polynomial (its Mobius transform). A term is a set of
//! variables, and its coefficient is the effect of flipping them all, less the coefficients of its
//! subsets.

use serde::{Deserialize, Serialize};

use crate::numeric::bits;
use crate::problems::{Clauses, ClausesData};

#[derive(Clone, Serialize, Deserialize)]
struct Term {
    /// In ascending order.
    variables: Vec<u32>,
    /// The change in the objective from flipping exactly these variables.
    measured: f64,
    coefficient: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Polynomial {
    terms: Vec<Term>,
    /// For each variable, the terms that contain it.
    containing: Vec<Vec<u32>>,
    /// For each variable, the signature and index of the terms in which it comes first.
    by_first: Vec<Vec<(u64, u32)>>,
}

/// A 64-bit Bloom filter of a set, which rules out most terms without reading their variables.
fn signature(variables: &[u32]) -> u64 {
    variables.iter().fold(0, |word, variable| word | 1 << (variable % 64))
}

impl Polynomial {
    pub fn new(variables: usize) -> Self {
        let (containing, by_first) = (vec![Vec::new(); variables], vec![Vec::new(); variables]);
        Self { terms: Vec::new(), containing, by_first }
    }

    pub fn len(&self) -> usize {
        self.terms.len()
    }

    /// The change from flipping the bits that are set in `flips`.
    pub fn predict(&self, flips: &[u64]) -> f64 {
        let terms = bits::ones(flips).flat_map(|variable| &self.by_first[variable]);
        let is_within =
            |term: &&Term| term.variables[1..].iter().all(|&i| bits::get(flips, i as usize));
        let absent = !flips.iter().fold(0, |word, flips| word | flips);
        terms
            .filter(|entry| entry.0 & absent == 0)
            .map(|entry| &self.terms[entry.1 as usize])
            .filter(is_within)
            .map(|term| term.coefficient)
            .sum()
    }

    pub fn contains(&self, variables: &[u32]) -> bool {
        let terms = &self.by_first[variables[0] as usize];
        let own = signature(variables);
        let mut candidates = terms.iter().filter(|entry| entry.0 == own);
        candidates.any(|entry| self.terms[entry.1 as usize].variables == variables)
    }

    /// The variables that share a quadratic term with this one.
    pub fn partners(&self, variable: u32) -> impl Iterator<Item = u32> {
        let terms = self.containing[variable as usize].iter();
        terms.filter_map(move |&term| match self.terms[term as usize].variables[..] {
            [a, b] => Some(a ^ b ^ variable),
            _ => None,
        })
    }

    /// Adds a term whose flips changed the objective by `measured`. Its supersets had absorbed its
    /// effect, so their coefficients are refitted, smallest first.
    pub fn add(&mut self, variables: Vec<u32>, measured: f64) {
        let index = self.terms.len() as u32;
        variables.iter().for_each(|&variable| self.containing[variable as usize].push(index));
        self.by_first[variables[0] as usize].push((signature(&variables), index));
        let candidates = self.containing[variables[0] as usize].clone();
        self.terms.push(Term { variables: variables.clone(), measured, coefficient: 0.0 });
        let variables_of = |term: &u32| &self.terms[*term as usize].variables;
        let includes =
            |term: &u32| variables.iter().all(|i| variables_of(term).binary_search(i).is_ok());
        let mut affected: Vec<_> = candidates.into_iter().filter(includes).collect();
        affected.sort_by_key(|term| variables_of(term).len());
        for term in affected {
            let Term { variables, measured, .. } = &self.terms[term as usize];
            let residual = measured - self.predict(&self.mask(variables));
            self.terms[term as usize].coefficient += residual;
        }
    }

    pub fn mask<'a>(&self, variables: impl IntoIterator<Item = &'a u32>) -> Vec<u64> {
        let mut mask = vec![0; self.containing.len().div_ceil(64)];
        variables.into_iter().for_each(|&variable| bits::flip(&mut mask, variable as usize));
        mask
    }

    /// The polynomial as weighted MaxSAT over flips, which has delta evaluation. Each term above
    /// `tolerance` becomes a clause that is unsatisfied when all its variables are flipped.
    pub fn to_clauses(&self, tolerance: f64) -> Clauses {
        let mut data = ClausesData { variables: self.containing.len(), ..ClausesData::default() };
        for term in self.terms.iter().filter(|term| term.coefficient.abs() > tolerance) {
            data.literals.extend(term.variables.iter().map(|variable| 2 * variable));
            data.ends.push(data.literals.len() as u32);
            data.weights.push(-term.coefficient);
        }
        data.soft = data.ends.len();
        data.into()
    }
}
