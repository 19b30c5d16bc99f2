//! The trust-region subproblem: the least of a convex quadratic within the unit ball and some
//! half-spaces. It is solved at every step, so it has to take microseconds.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

/// The search for the ball's multiplier ends when the step's length is this close to 1.
const LENGTH_TOLERANCE: f64 = 0.02;
const MAX_ITERATIONS: usize = 40;
/// Keeps the dual problem solvable when active half-spaces are nearly parallel.
const RIDGE: f64 = 1e-12;
/// With less damping than this share of the most, the ridge would carry a step through a
/// half-space.
const MIN_DAMPING: f64 = 1e-8;

/// Minimizes `gradient' z + sum(curvatures * z^2) / 2` subject to `normals z <= limits`.
pub struct Subproblem<'a> {
    pub gradient: &'a Col<f64>,
    /// None is negative.
    pub curvatures: &'a [f64],
    pub normals: Mat<f64>,
    pub limits: Col<f64>,
}

impl Subproblem<'_> {
    /// The origin has to lie in every half-space.
    pub fn solve(&self, radius: f64) -> Col<f64> {
        // The step shortens as the damping grows, and at `high` it is sure to lie in the ball.
        let mut high = self.gradient.norm_l2() / radius;
        if high == 0.0 {
            return Col::zeros(self.curvatures.len());
        }
        let (mut low, mut active) = (MIN_DAMPING * high, Vec::new());
        let mut step = self.damped(low, &mut active);
        if step.norm_l2() <= radius {
            return step;
        }
        for _ in 0..MAX_ITERATIONS {
            let damping = low.sqrt() * high.sqrt();
            step = self.damped(damping, &mut active);
            let length = step.norm_l2() / radius;
            if (length - 1.0).abs() < LENGTH_TOLERANCE {
                break;
            }
            // The length falls no faster than the damping grows, which tightens the bracket.
            *(if length > 1.0 { &mut low } else { &mut high }) = damping * length;
        }
        step
    }

    /// The total by which a step lies outside the half-spaces.
    pub fn excess(&self, step: &Col<f64>) -> f64 {
        (&self.normals * step - &self.limits).iter().map(|excess| excess.max(0.0)).sum()
    }

    /// The least without the ball, when `damping` is added to each curvature. An active-set method
    /// in the manner of Lawson and Hanson solves its dual, starting from the last active set.
    fn damped(&self, damping: f64, active: &mut Vec<usize>) -> Col<f64> {
        let inverse = Col::from_fn(self.curvatures.len(), |i| 1.0 / (self.curvatures[i] + damping));
        let free = -(inverse.as_diagonal() * self.gradient);
        let (mut step, mut multipliers) = (free.clone(), vec![0.0; active.len()]);
        for _ in 0..4 * self.limits.nrows() {
            let normals =
                Mat::from_fn(active.len(), free.nrows(), |k, i| self.normals[(active[k], i)]);
            let moves = inverse.as_diagonal() * normals.transpose();
            let mut gram = &normals * &moves;
            (0..active.len()).for_each(|k| gram[(k, k)] *= 1.0 + RIDGE);
            let Ok(factor) = gram.llt(Side::Lower) else { break };
            let excess = &normals * &free - Col::from_fn(active.len(), |k| self.limits[active[k]]);
            let wanted = factor.solve(excess);
            let shares = (0..active.len()).filter(|&k| wanted[k] < 0.0);
            let shares = shares.map(|k| (multipliers[k] / (multipliers[k] - wanted[k]), k));
            let blocking = shares.min_by(|a, b| a.0.total_cmp(&b.0));
            let share = blocking.map_or(1.0, |blocking| blocking.0);
            multipliers
                .iter_mut()
                .zip(wanted.iter())
                .for_each(|(now, to)| *now += share * (to - *now));
            if let Some((_, k)) = blocking {
                active.swap_remove(k);
                multipliers.swap_remove(k);
                continue;
            }
            step = &free - moves * wanted;
            let excess = &self.normals * &step - &self.limits;
            let broken = (0..excess.nrows()).filter(|k| excess[*k] > 0.0 && !active.contains(k));
            let Some(worst) = broken.max_by(|&a, &b| excess[a].total_cmp(&excess[b])) else {
                break;
            };
            active.push(worst);
            multipliers.push(0.0);
        }
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;
    use crate::numeric::random::Draw;

    #[test]
    fn no_point_of_a_fine_grid_is_much_better() {
        for seed in 0..50 {
            let mut rng = Key::new(seed).rng();
            let (gradient, curvatures) =
                (Col::from_fn(2, |_| rng.normal()), [0.0, 3.0 * rng.uniform()]);
            let normals = Mat::from_fn(3, 2, |_, _| rng.normal());
            let limits = Col::from_fn(3, |_| rng.uniform());
            let problem =
                Subproblem { gradient: &gradient, curvatures: &curvatures, normals, limits };
            let value = |z: &Col<f64>| gradient.transpose() * z + curvatures[1] * z[1] * z[1] / 2.0;
            let grid =
                (0..2500).map(|k| Col::from_fn(2, |i| f64::from([k % 50, k / 50][i]) / 25.0 - 1.0));
            let allowed = grid.filter(|z| z.norm_l2() <= 1.0 && problem.excess(z) == 0.0);
            let least = allowed.map(|z| value(&z)).fold(0.0, f64::min);
            let step = problem.solve(1.0);
            assert!(step.norm_l2() <= 1.0 + LENGTH_TOLERANCE && problem.excess(&step) < 1e-2);
            assert!(value(&step) <= least * (1.0 - 2.0 * LENGTH_TOLERANCE), "seed {seed}");
        }
    }
}
