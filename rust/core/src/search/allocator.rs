//! The one budget allocator. It shares evaluations among a few kinds of search, in proportion to
//! fixed shares plus the credit that each kind has earned by what it found.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Allocator {
    arms: Vec<Arm>,
    /// Each reward first multiplies all credit by this, so that older finds count for less.
    memory: f64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Arm {
    share: f64,
    credit: f64,
    spent: f64,
}

impl Allocator {
    pub fn new(shares: &[f64], memory: f64) -> Self {
        let arms = shares.iter().map(|&share| Arm { share, credit: 0.0, spent: 0.0 }).collect();
        Self { arms, memory }
    }

    /// The arms, from the one that is furthest behind its due. The earlier arm wins a tie.
    pub fn order(&self) -> Vec<usize> {
        let pace = |arm: &Arm| arm.spent / (arm.share + arm.credit);
        let mut order = Vec::from_iter(0..self.arms.len());
        order.sort_by(|&a, &b| pace(&self.arms[a]).total_cmp(&pace(&self.arms[b])));
        order
    }

    pub fn charge(&mut self, arm: usize, evaluations: usize) {
        self.arms[arm].spent += evaluations as f64;
    }

    pub fn reward(&mut self, arm: usize, credit: f64) {
        self.arms.iter_mut().for_each(|arm| arm.credit *= self.memory);
        self.arms[arm].credit += credit;
    }

    /// Shrinks an arm's credit by the share that its latest `evaluations` have in all that were spent,
    /// so that a find stops counting once the work since it matches the work before it.
    pub fn fade(&mut self, arm: usize, evaluations: usize) {
        self.arms[arm].credit *= 1.0 - evaluations as f64 / self.total() as f64;
    }

    pub fn total(&self) -> u64 {
        self.arms.iter().map(|arm| arm.spent as u64).sum()
    }

    pub fn spent(&self, arm: usize) -> u64 {
        self.arms[arm].spent as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evaluations_follow_shares_plus_credit() {
        let mut allocator = Allocator::new(&[0.1, 0.3, 0.6], 0.5);
        allocator.reward(1, 0.4);
        allocator.reward(0, 0.8);
        (0..2000).for_each(|_| allocator.charge(allocator.order()[0], 1));
        for (arm, due) in [900, 500, 600].into_iter().enumerate() {
            assert!(allocator.spent(arm).abs_diff(due) <= 1);
        }
    }
}
