//! Descent over the whole-number variables of a mixed space, a variable at a time.

use fearless_simd::Level;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::Score;
use crate::numeric::random::Rng;
use crate::search::scheduler::BatchSolver;
use crate::space::{Kind, NormalizedCoordinates};

/// A variable with more options than this has a random part of them tried.
const MAX_OPTIONS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub struct CoordinateSearch {
    pub position: Vec<f64>,
    score: Option<Score>,
    pub has_improved: bool,
    /// The axes left to try, the next last, and how far an ordered one is to jump.
    axes: Vec<usize>,
    jump: f64,
    /// The values that this round tries.
    values: Vec<f64>,
}

impl CoordinateSearch {
    pub fn new(position: Vec<f64>, frame: &NormalizedCoordinates, rng: &mut Rng) -> Self {
        let mut axes: Vec<_> =
            (0..position.len()).filter(|&i| frame.axes()[i].kind() != Kind::Real).collect();
        axes.shuffle(rng);
        Self { position, score: None, has_improved: false, axes, jump: 1.0, values: Vec::new() }
    }
}

impl BatchSolver for CoordinateSearch {
    fn plan(&mut self, frame: &NormalizedCoordinates, _level: Level, rng: &mut Rng) -> usize {
        let Some(&index) = self.axes.last() else { return 0 };
        if self.score.is_none() {
            return 1;
        }
        let axis = &frame.axes()[index];
        let [low, here, high] = [
            axis.lower + 0.5 / axis.unit,
            axis.clamp(self.position[index]),
            axis.upper - 0.5 / axis.unit,
        ]
        .map(|x| (x * axis.unit).round());
        let here = here.clamp(low, high);
        self.values = match axis.kind() {
            Kind::Categorical => {
                (0..=(high - low) as usize).map(|option| low + option as f64).collect()
            }
            _ => vec![(here - self.jump).max(low), (here + self.jump).min(high)],
        };
        self.values.retain(|&value| value != here);
        self.values.shuffle(rng);
        self.values.truncate(MAX_OPTIONS);
        self.values.iter_mut().for_each(|value| *value /= axis.unit);
        self.values.len()
    }

    fn position(&self, index: usize, _frame: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(&self.position);
        if let (Some(&axis), Some(&value)) = (self.axes.last(), self.values.get(index)) {
            position[axis] = value;
        }
    }

    fn absorb(&mut self, scores: &[Score], frame: &NormalizedCoordinates, _level: Level) {
        let (Some(score), Some(&axis)) = (self.score, self.axes.last()) else {
            self.score = Some(scores[0]);
            return;
        };
        let best = (0..scores.len())
            .max_by_key(|&index| scores[index])
            .filter(|&best| scores[best] > score);
        if let Some(best) = best {
            (self.position[axis], self.score, self.has_improved) =
                (self.values[best], Some(scores[best]), true);
        }
        // The jump along an ordered axis doubles while it gains, and then shrinks back.
        self.jump = (self.jump * if best.is_some() { 2.0 } else { 0.25 }).ceil().min(1e15)
            * f64::from(best.is_some() || self.jump > 1.0);
        if self.jump == 0.0 || frame.axes()[axis].kind() == Kind::Categorical {
            self.axes.pop();
            self.jump = 1.0;
        }
    }
}
