//! The change in the objective as a polynomial in which bits of a base point are flipped.
//!
//! Every function of bits is one (its Mobius transform). A term is a set of variables, and its
//! coefficient is what flipping exactly those adds to the terms within it.

use serde::{Deserialize, Serialize};

use crate::numeric::bits;
use crate::problems::{Clauses, ClausesData};

#[derive(Clone, Serialize, Deserialize)]
struct Term {
    /// Sorted.
    variables: Vec<u32>,
    measured: f64,
    coefficient: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Polynomial {
    terms: Vec<Term>,
    /// The terms that hold each variable, and with their signatures those that begin with it.
    holding: Vec<Vec<u32>>,
    beginning: Vec<Vec<(u64, u32)>>,
}

/// A set's words folded into one, which rules most terms out without a look at them.
fn signature(variables: &[u32]) -> u64 {
    variables.iter().fold(0, |word, variable| word | 1 << (variable % 64))
}

impl Polynomial {
    pub fn new(variables: usize) -> Self {
        let (holding, beginning) = (vec![Vec::new(); variables], vec![Vec::new(); variables]);
        Self { terms: Vec::new(), holding, beginning }
    }

    pub fn len(&self) -> usize {
        self.terms.len()
    }

    /// The change from flipping the bits that are set in `flips`.
    pub fn predict(&self, flips: &[u64]) -> f64 {
        let terms = bits::ones(flips).flat_map(|variable| &self.beginning[variable]);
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
        let terms = &self.beginning[variables[0] as usize];
        let own = signature(variables);
        terms
            .iter()
            .any(|entry| entry.0 == own && self.terms[entry.1 as usize].variables == variables)
    }

    /// The variables that share a term of two with this one.
    pub fn partners(&self, variable: u32) -> impl Iterator<Item = u32> {
        let terms = self.holding[variable as usize].iter();
        terms.filter_map(move |&term| match self.terms[term as usize].variables[..] {
            [a, b] => Some(a ^ b ^ variable),
            _ => None,
        })
    }

    /// Adds a term whose flips were `measured` to change the objective by that much. Larger terms
    /// had absorbed its effect, and give it back.
    pub fn add(&mut self, variables: Vec<u32>, measured: f64) {
        let index = self.terms.len() as u32;
        variables.iter().for_each(|&variable| self.holding[variable as usize].push(index));
        self.beginning[variables[0] as usize].push((signature(&variables), index));
        let holders = self.holding[variables[0] as usize].clone();
        self.terms.push(Term { variables: variables.clone(), measured, coefficient: 0.0 });
        let of = |term: &u32| &self.terms[*term as usize].variables;
        let includes = |term: &u32| variables.iter().all(|i| of(term).binary_search(i).is_ok());
        let mut affected: Vec<_> = holders.into_iter().filter(includes).collect();
        affected.sort_by_key(|term| of(term).len());
        for term in affected {
            let Term { variables, measured, .. } = &self.terms[term as usize];
            let residual = measured - self.predict(&self.mask(variables));
            self.terms[term as usize].coefficient += residual;
        }
    }

    pub fn mask<'a>(&self, variables: impl IntoIterator<Item = &'a u32>) -> Vec<u64> {
        let mut mask = vec![0; self.holding.len().div_ceil(64)];
        variables.into_iter().for_each(|&variable| bits::flip(&mut mask, variable as usize));
        mask
    }

    /// A landscape over flips: each term is a clause that breaks when all its variables are set.
    pub fn landscape(&self, tolerance: f64) -> Clauses {
        let mut data = ClausesData { variables: self.holding.len(), ..ClausesData::default() };
        for term in self.terms.iter().filter(|term| term.coefficient.abs() > tolerance) {
            data.literals.extend(term.variables.iter().map(|variable| 2 * variable));
            data.ends.push(data.literals.len() as u32);
            data.weights.push(-term.coefficient);
        }
        data.soft = data.ends.len();
        data.into()
    }
}
