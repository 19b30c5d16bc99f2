//! The rounds that niching needs besides climbing: a uniform sample, and hill-valley tests.

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::lanes::Rounds;
use crate::evaluator::Batch;
use crate::random::Rng;
use crate::space::Frame;
use crate::{Points, Score};

#[derive(Clone, Serialize, Deserialize)]
pub struct Spot {
    #[serde(with = "crate::packed")]
    pub position: Vec<f64>,
    pub score: Score,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample(pub Batch<f64>);

impl Sample {
    pub fn new(positions: Vec<f64>, dimension: usize) -> Self {
        Self(Batch::new(Points::from_genes(positions, dimension)))
    }
}

impl Rounds for Sample {
    fn plan(&mut self, _frame: &Frame, _level: Level, _rng: &mut Rng) -> usize {
        self.0.len() - self.0.scores.len()
    }

    fn position(&self, index: usize, _frame: &Frame, position: &mut [f64]) {
        position.copy_from_slice(self.0.points.row(index));
    }

    fn absorb(&mut self, scores: &[Score], _frame: &Frame, _level: Level) {
        self.0.scores.extend(scores);
    }
}

/// Whether a spot shares a hill with any of some others: it does if no point on the way to one is
/// worse than both ends (Ursem 1999). The test ends at the first valley, or the first shared hill.
#[derive(Clone, Serialize, Deserialize)]
pub struct HillTest {
    pub spot: Spot,
    /// Each with the number of points to try on the way; the last is tested first.
    others: Vec<(Spot, usize)>,
    passed: usize,
    /// A dip no deeper than this is rounding.
    slack: f64,
}

impl HillTest {
    pub fn new(spot: Spot, mut others: Vec<(Spot, usize)>, slack: f64) -> Self {
        others.reverse();
        Self { spot, others, passed: 0, slack }
    }

    /// Once the test is over: the other spot on the same hill, if there is one.
    pub fn neighbour(&self) -> Option<&Spot> {
        self.others.last().map(|(other, _)| other)
    }
}

impl Rounds for HillTest {
    fn plan(&mut self, _frame: &Frame, _level: Level, _rng: &mut Rng) -> usize {
        usize::from(self.others.last().is_some_and(|&(_, points)| self.passed < points))
    }

    fn position(&self, _index: usize, _frame: &Frame, position: &mut [f64]) {
        let Some((other, _)) = self.others.last() else { return };
        // Golden-ratio steps spread out from the middle, and never fall in step with a lattice.
        let share = (0.47 + 0.618_033_988_75 * self.passed as f64).fract();
        for ((x, from), to) in position.iter_mut().zip(&self.spot.position).zip(&other.position) {
            *x = from + share * (to - from);
        }
    }

    fn absorb(&mut self, scores: &[Score], _frame: &Frame, _level: Level) {
        let raised = Score { value: scores[0].value + self.slack, ..scores[0] };
        let is_valley =
            self.others.pop_if(|(other, _)| raised < self.spot.score.min(other.score)).is_some();
        self.passed = if is_valley { 0 } else { self.passed + 1 };
    }
}
