//! Integer and categorical variables, and groups of them that must form a subset or a permutation.

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::numeric::points::fingerprint;
use crate::numeric::random::{Draw, Rng};
use crate::{Gene, Key, Space};

/// A repair spares changed variables only if there are fewer than this, since it looks each one up
/// by a linear search. A rule of thumb.
const MAX_SPARED: usize = 64;
/// The longest segment that a permutation's insertion move carries. A rule of thumb.
const MAX_MOVED: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Real,
    /// An integer, whose neighbours in value are similar.
    Ordered,
    Categorical,
}

/// Consecutive variables that together form a subset or a permutation.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Group {
    start: usize,
    end: usize,
    /// The smallest and largest size of a subset, or `None` for a permutation.
    sizes: Option<(usize, usize)>,
}

impl Group {
    pub(super) fn is_permutation(&self) -> bool {
        self.sizes.is_none()
    }

    /// Makes the row a valid subset or permutation. A subset changes `kept` variables last.
    fn repair<G: Gene>(&self, row: &mut [G], kept: &[u32], rng: &mut Rng) {
        let range = self.start..self.end;
        let Some((min, max)) = self.sizes else {
            let mut seen = vec![false; range.len()];
            let is_new = |value: f64| {
                seen.get_mut(value as usize).is_some_and(|seen| !std::mem::replace(seen, true))
                    && value >= 0.0
            };
            if range.clone().map(|i| G::get(row, i)).all(is_new) {
                return;
            }
            // The values become their ranks.
            let mut order: Vec<_> = range.collect();
            order.shuffle(rng);
            order.sort_by(|&a, &b| G::get(row, a).total_cmp(&G::get(row, b)));
            order.into_iter().zip(0..).for_each(|(i, rank)| G::set(row, i, f64::from(rank)));
            return;
        };
        let size = G::count_ones(row, range.clone());
        let (surplus, from) =
            if size > max { (size - max, 1.0) } else { (min.saturating_sub(size), 0.0) };
        if surplus > 0 {
            let mut candidates: Vec<_> = range.filter(|&i| G::get(row, i) == from).collect();
            candidates.shuffle(rng);
            if kept.len() < MAX_SPARED {
                candidates.sort_by_key(|&i| kept.contains(&(i as u32)));
            }
            candidates[..surplus].iter().for_each(|&i| G::set(row, i, 1.0 - from));
        }
    }

    pub(super) fn randomize<G: Gene>(&self, row: &mut [G], rng: &mut Rng) {
        let mut order: Vec<_> = (self.start..self.end).collect();
        order.shuffle(rng);
        // A subset keeps the size of the row's random bits if that is allowed, and else draws one.
        let size = self.sizes.map(|(min, max)| match G::count_ones(row, self.start..self.end) {
            size if (min..=max).contains(&size) => size,
            _ => min + rng.below(max - min + 1),
        });
        for (rank, i) in order.into_iter().enumerate() {
            G::set(row, i, size.map_or(rank as f64, |size| f64::from(rank < size)));
        }
    }

    /// Mutates a permutation between `first` and a random position: a reversal (2-opt) half of the
    /// time, for tours, and otherwise a swap, for assignments, or an insertion, for schedules.
    pub(super) fn rearrange(&self, row: &mut [f64], first: usize, rng: &mut Rng) {
        let length = self.end - self.start;
        let second = self.start + (first - self.start + 1 + rng.below(length - 1)) % length;
        let segment = &mut row[first.min(second)..=first.max(second)];
        let (last, moved) = (segment.len() - 1, 1 + rng.below(MAX_MOVED));
        match rng.below(6) {
            0 => segment.swap(0, last),
            1 => segment.rotate_left(moved.min(last)),
            2 => segment.rotate_right(moved.min(last)),
            _ => segment.reverse(),
        }
    }
}

impl Space {
    #[inline]
    pub fn kind(&self, variable: usize) -> Kind {
        match self.kinds.get(variable) {
            None if !self.is_packed() => Kind::Real,
            Some(0) => Kind::Real,
            Some(1) => Kind::Ordered,
            _ => Kind::Categorical,
        }
    }

    pub fn is_real(&self) -> bool {
        !self.is_packed() && self.kinds.is_empty()
    }

    /// Whether every string of bits is a point.
    pub fn is_free_bits(&self) -> bool {
        self.is_packed() && self.groups.is_empty()
    }

    /// The number of points, which may round or be infinite.
    pub fn size(&self) -> f64 {
        self.size.unwrap_or_else(|| (self.variables as f64).exp2())
    }

    /// The number of values of a discrete variable.
    pub fn options(&self, variable: usize) -> usize {
        if self.is_packed() {
            2
        } else {
            (self.upper[variable] - self.lower[variable]) as usize + 1
        }
    }

    /// Every `[variable, other]` that `change` accepts: a point's one-variable neighbourhood.
    pub fn single_changes(&self) -> Vec<[u32; 2]> {
        let changes = |i| (0..self.options(i) as u32 - 1).map(move |other| [i as u32, other]);
        (0..self.variables).flat_map(changes).collect()
    }

    pub(super) fn permutation_of(&self, variable: usize) -> Option<&Group> {
        self.groups
            .iter()
            .find(|group| group.is_permutation() && (group.start..group.end).contains(&variable))
    }

    /// Moves a discrete variable `other + 1` values up, wrapping around. In a permutation it swaps
    /// with the variable that holds the new value.
    #[inline]
    pub fn change<G: Gene>(&self, row: &mut [G], variable: usize, other: usize) {
        let (old, lower) = (G::get(row, variable), self.lower.get(variable).unwrap_or(&0.0));
        let new = lower + (((old - lower) as usize + 1 + other) % self.options(variable)) as f64;
        let holder = |group: &Group| (group.start..group.end).find(|&i| G::get(row, i) == new);
        if let Some(holder) = self.permutation_of(variable).and_then(holder) {
            G::set(row, holder, old);
        }
        G::set(row, variable, new);
    }

    /// Order crossover in each permutation: a segment stays as in `first`, and the other items
    /// follow the order of `second`.
    pub fn cross_permutations(
        &self,
        child: &mut [f64],
        first: &[f64],
        second: &[f64],
        rng: &mut Rng,
    ) {
        for &Group { start, end, .. } in self.groups.iter().filter(|group| group.is_permutation()) {
            let (a, b) = (start + rng.below(end - start), start + rng.below(end - start));
            let (segment, mut is_kept) = (a.min(b)..=a.max(b), vec![false; end - start]);
            first[segment.clone()].iter().for_each(|&item| is_kept[item as usize] = true);
            let mut others = second[start..end].iter().filter(|&&item| !is_kept[item as usize]);
            for i in start..end {
                child[i] =
                    if segment.contains(&i) { first[i] } else { *others.next().unwrap_or(&0.0) };
            }
        }
    }

    /// Makes every subset and permutation in a row valid, sparing `changed` variables if possible.
    #[inline]
    pub fn repair<G: Gene>(&self, row: &mut [G], changed: &[u32], rng: &mut Rng) {
        self.groups.iter().for_each(|group| group.repair(row, changed, rng));
    }

    /// Repairs many rows. Each seeds its own random choices, so equal rows are repaired alike.
    pub(super) fn repair_all<G: Gene>(&self, rows: &mut [G]) {
        if !self.groups.is_empty() {
            for row in rows.chunks_exact_mut(self.variables.div_ceil(G::VARIABLES)) {
                self.repair(row, &[], &mut Key::new(fingerprint(row)).rng());
            }
        }
    }
}
