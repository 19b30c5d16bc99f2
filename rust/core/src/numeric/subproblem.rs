//! The trust-region subproblem: the least of a convex quadratic within a ball and some half-spaces.
//!
//! Damping, which is added to each curvature, stands in for the ball. For each damping, an
//! active-set method in the manner of Lawson and Hanson solves the dual problem. A step solves
//! several problems that differ little, so each starts from the last one's active set.

use faer::{Col, Mat};

use super::matrix::{add_scaled, dot};

/// The search for the damping ends when the step's length is within this share of the radius.
const LENGTH_TOLERANCE: f64 = 0.02;
const MAX_ITERATIONS: usize = 30;
/// Keeps the dual problem solvable when active half-spaces are nearly parallel.
const RIDGE: f64 = 1e-13;
/// With less damping than this share of the most, rounding would swamp the step.
const MIN_DAMPING: f64 = 1e-9;
/// A step may pass a boundary by this share of its own length.
const ROUNDING: f64 = 1e-12;

/// Minimizes `gradient' z + sum(curvatures * z^2) / 2` subject to `normal' z <= limit` for each
/// half-space. Where they have no point in common, it finds a compromise.
#[derive(Clone, Default)]
pub struct Subproblem {
    pub gradient: Vec<f64>,
    /// None is negative.
    pub curvatures: Vec<f64>,
    /// Unit vectors, one after the other.
    normals: Vec<f64>,
    pub limits: Vec<f64>,
    /// The half-spaces from this index on are soft: each adds half its squared excess to the value.
    soft_from: Option<usize>,
    /// One over each damped curvature.
    inverses: Vec<f64>,
    active: Vec<usize>,
    multipliers: Vec<f64>,
    /// The rows of the Cholesky factor of the dual problem's matrix, for the active half-spaces.
    factor: Vec<Vec<f64>>,
}

impl Subproblem {
    /// It has no half-spaces yet, and nothing to minimize.
    pub fn new(dimension: usize) -> Self {
        Self { gradient: vec![0.0; dimension], curvatures: vec![0.0; dimension], ..Self::default() }
    }

    /// Adds a half-space, whose normal need not have a length of 1.
    pub fn add(&mut self, normal: impl Iterator<Item = f64>, limit: f64) {
        let start = self.normals.len();
        self.normals.extend(normal);
        let normal = &mut self.normals[start..];
        let length = faer::ColRef::from_slice(normal).norm_l2().max(f64::MIN_POSITIVE);
        normal.iter_mut().for_each(|entry| *entry /= length);
        self.limits.push(limit / length);
    }

    /// The problem of least squared excess over the half-spaces from an index on.
    pub fn softened(&self, from: usize) -> Self {
        Self { soft_from: Some(from), ..self.first(self.limits.len()) }
    }

    /// A problem with the first so many half-spaces, and nothing to minimize.
    pub fn first(&self, count: usize) -> Self {
        let dimension = self.gradient.len();
        let (normals, limits) =
            (self.normals[..count * dimension].to_vec(), self.limits[..count].to_vec());
        Self { normals, limits, ..Self::new(dimension) }
    }

    fn normal(&self, index: usize) -> &[f64] {
        &self.normals[index * self.gradient.len()..][..self.gradient.len()]
    }

    /// The half-spaces that the last step touched, and their normals as columns.
    pub fn active(&self) -> (&[usize], Mat<f64>) {
        let entry = |i: usize, k: usize| self.normal(self.active[k])[i];
        (&self.active, Mat::from_fn(self.gradient.len(), self.active.len(), entry))
    }

    /// Moves each boundary out as far as it takes to admit a step.
    pub fn admit(&mut self, step: &Col<f64>) {
        let step = Vec::from_iter(step.iter().copied());
        for index in 0..self.limits.len() {
            self.limits[index] = self.limits[index].max(dot(self.normal(index), &step));
        }
    }

    /// The point of the half-spaces that is nearest to `target`.
    pub fn project(&mut self, target: &Col<f64>) -> Col<f64> {
        self.gradient = target.iter().map(|entry| -entry).collect();
        self.curvatures.fill(0.0);
        self.damped(1.0)
    }

    /// The step is longer than `radius` only if the half-spaces leave little or none of the ball.
    pub fn solve(&mut self, radius: f64) -> Col<f64> {
        let outside = self.limits.iter().map(|limit| (-limit).max(0.0)).sum::<f64>();
        let largest = self.curvatures.iter().copied().fold(0.0, f64::max);
        let pull = faer::ColRef::from_slice(&self.gradient).norm_l2() + outside * largest;
        let pull = pull + self.soft_from.map_or(0.0, |_| outside);
        if !pull.is_normal() {
            return self.damped(1.0);
        }
        let mut damping = pull / radius;
        let (least, most) = (MIN_DAMPING * damping, 20.0 * damping);
        // The inverse of the length is nearly linear in the damping, so secants find the radius.
        let (mut low, mut high, mut last) = (0.0, f64::INFINITY, (0.0, 0.0));
        for _ in 0..MAX_ITERATIONS {
            let step = self.damped(damping);
            let length = step.norm_l2() / radius;
            let is_at_end = if length > 1.0 { damping >= most } else { damping <= least };
            if is_at_end || (length - 1.0).abs() < LENGTH_TOLERANCE {
                return step;
            }
            *(if length > 1.0 { &mut low } else { &mut high }) = damping;
            let slope = (length.recip() - last.1) / (damping - last.0);
            let secant = damping + (1.0 - length.recip()) / slope.max(f64::MIN_POSITIVE);
            last = (damping, length.recip());
            let secant = secant.max(least).min(most);
            let is_inside = secant > low && secant < high && (low != least || high < 1e3 * least);
            damping =
                if is_inside { secant } else { low.max(least).sqrt() * high.min(most).sqrt() };
        }
        self.damped(high.min(most))
    }

    /// The total by which a step lies outside the half-spaces.
    pub fn excess(&self, step: &Col<f64>) -> f64 {
        let step = Vec::from_iter(step.iter().copied());
        (0..self.limits.len()).map(|k| (dot(self.normal(k), &step) - self.limits[k]).max(0.0)).sum()
    }

    fn softness(&self, index: usize) -> f64 {
        f64::from(self.soft_from.is_some_and(|from| index >= from))
    }

    /// Extends the factor by the next active half-space.
    fn extend_factor(&mut self) {
        let (count, index) = (self.factor.len(), self.active[self.factor.len()]);
        let normal = self.normal(index);
        let moved = Vec::from_iter(normal.iter().zip(&self.inverses).map(|(a, b)| a * b));
        let mut row = Vec::with_capacity(count + 1);
        for (above, &other) in self.factor.iter().zip(&self.active) {
            let known = dot(&above[..row.len()], &row);
            row.push((dot(self.normal(other), &moved) - known) / above[row.len()]);
        }
        let own = dot(normal, &moved) + self.softness(index);
        row.push((own - dot(&row, &row)).max(RIDGE * own).max(f64::MIN_POSITIVE).sqrt());
        self.factor.push(row);
    }

    /// Takes out an active half-space. Givens rotations make the factor triangular again.
    fn release(&mut self, place: usize) {
        self.active.remove(place);
        self.multipliers.remove(place);
        self.factor.remove(place);
        for k in place..self.factor.len() {
            let (a, b) = (self.factor[k][k], self.factor[k][k + 1]);
            let (cos, sin) = (a / a.hypot(b), b / a.hypot(b));
            for row in &mut self.factor[k..] {
                (row[k], row[k + 1]) =
                    (cos * row[k] + sin * row[k + 1], cos * row[k + 1] - sin * row[k]);
            }
            self.factor[k].pop();
        }
    }

    /// The change in the multipliers that puts a step on every active boundary.
    fn correction(&self, step: &[f64]) -> Vec<f64> {
        let mut change = Vec::with_capacity(self.active.len());
        for ((row, &k), held) in self.factor.iter().zip(&self.active).zip(&self.multipliers) {
            let excess = dot(self.normal(k), step) - self.limits[k] - self.softness(k) * held;
            change.push((excess - dot(&row[..change.len()], &change)) / row[change.len()]);
        }
        for (k, row) in self.factor.iter().enumerate().rev() {
            let own = change[k] / row[k];
            add_scaled(&mut change[..k], -own, row);
            change[k] = own;
        }
        change
    }

    /// Moves a step as adding `change` to the multipliers does.
    fn push_back(&self, step: &mut [f64], change: &[f64]) {
        let mut force = vec![0.0; step.len()];
        self.active
            .iter()
            .zip(change)
            .for_each(|(&k, &by)| add_scaled(&mut force, by, self.normal(k)));
        step.iter_mut()
            .zip(force)
            .zip(&self.inverses)
            .for_each(|((z, force), by)| *z -= force * by);
    }

    /// The least without the ball.
    fn damped(&mut self, damping: f64) -> Col<f64> {
        self.inverses = self.curvatures.iter().map(|own| (own + damping).recip()).collect();
        self.factor.clear();
        (0..self.active.len()).for_each(|_| self.extend_factor());
        self.multipliers.fill(0.0);
        let mut step =
            Vec::from_iter(self.gradient.iter().zip(&self.inverses).map(|(g, by)| -g * by));
        let mut is_refined = false;
        for _ in 0..6 * self.limits.len() {
            let mut change = self.correction(&step);
            let shares = (0..change.len()).filter(|&k| self.multipliers[k] + change[k] < 0.0);
            let blocking = shares.map(|k| (-self.multipliers[k] / change[k], k));
            let blocking = blocking.min_by(|a, b| a.0.total_cmp(&b.0));
            change.iter_mut().for_each(|entry| *entry *= blocking.map_or(1.0, |it| it.0));
            add_scaled(&mut self.multipliers, 1.0, &change);
            self.push_back(&mut step, &change);
            if let Some((_, place)) = blocking {
                self.release(place);
                continue;
            }
            // With little damping the step is a small difference of long ones, and needs refining.
            if !std::mem::replace(&mut is_refined, true) && !self.active.is_empty() {
                continue;
            }
            let mut worst = (None, ROUNDING * dot(&step, &step).sqrt());
            for (k, limit) in self.limits.iter().enumerate() {
                let excess = dot(self.normal(k), &step) - limit;
                if excess > worst.1 && !self.active.contains(&k) {
                    worst = (Some(k), excess);
                }
            }
            let Some(broken) = worst.0 else { break };
            self.active.push(broken);
            self.multipliers.push(0.0);
            self.extend_factor();
            is_refined = false;
        }
        Col::from_iter(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;
    use crate::numeric::random::Draw;

    #[test]
    fn no_point_of_a_fine_grid_is_much_better() {
        for seed in 0..200 {
            let (mut rng, mut problem) = (Key::new(seed).rng(), Subproblem::new(2));
            let (slope, curvature) = ([rng.normal(), rng.normal()], 3.0 * rng.uniform());
            (problem.gradient, problem.curvatures) = (slope.into(), vec![0.0, curvature]);
            (0..4)
                .for_each(|_| problem.add([rng.normal(), rng.normal()].into_iter(), rng.normal()));
            problem.admit(&Col::from_fn(2, |_| rng.uniform() - 0.5));
            let value = |z: &Col<f64>| slope[0] * z[0] + z[1] * (slope[1] + curvature * z[1] / 2.0);
            let grid =
                (0..2500).map(|k| Col::from_fn(2, |i| f64::from([k % 50, k / 50][i]) / 25.0 - 1.0));
            let radius = 1.0 - LENGTH_TOLERANCE;
            let allowed = grid.filter(|z| z.norm_l2() <= radius && problem.excess(z) == 0.0);
            let least = allowed.map(|z| value(&z)).fold(f64::INFINITY, f64::min);
            let step = problem.solve(1.0);
            assert!(step.norm_l2() <= 1.0 + LENGTH_TOLERANCE && problem.excess(&step) < 1e-9);
            assert!(value(&step) <= least + 1e-9, "seed {seed}");
        }
    }

    #[test]
    fn soft_half_spaces_that_conflict_meet_halfway() {
        let mut problem = Subproblem::new(2);
        problem.add([0.0, 1.0].into_iter(), -0.1);
        problem.add([1.0, 0.0].into_iter(), -0.2);
        problem.add([-3.0, 0.0].into_iter(), -1.8);
        let step = problem.softened(1).solve(1.0);
        assert!((step[0] - 0.2).abs() < 1e-6 && (step[1] + 0.1).abs() < 1e-12);
    }
}
