//! Coordinate search over the discrete variables of a mixed space: one pass in random order, which
//! tries a categorical variable's other options, and jumps both ways along an integer.

use fearless_simd::Level;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::Score;
use crate::evaluation::SharedDetails;
use crate::numeric::random::Rng;
use crate::search::scheduler::BatchSolver;
use crate::space::{Kind, NormalizedCoordinates};

/// Of a variable with more options, a random sample of this size is tried. A rule of thumb.
const MAX_OPTIONS: usize = 32;
/// Rules of thumb for the factor on an integer's jump after a gain, and after a failure.
const GROWTH: f64 = 2.0;
const SHRINKAGE: f64 = 0.25;

#[derive(Clone, Serialize, Deserialize)]
pub struct CoordinateSearch {
    pub position: Vec<f64>,
    score: Option<Score>,
    pub has_improved: bool,
    /// The axes left to search, with the current one last.
    axes: Vec<usize>,
    /// The distance to try along an integer axis.
    jump: f64,
    /// The values that this round tries.
    values: Vec<f64>,
}

impl CoordinateSearch {
    pub fn new(position: Vec<f64>, coordinates: &NormalizedCoordinates, rng: &mut Rng) -> Self {
        let is_discrete = |&i: &usize| coordinates.axes()[i].kind() != Kind::Real;
        let mut axes: Vec<_> = (0..position.len()).filter(is_discrete).collect();
        axes.shuffle(rng);
        Self { position, score: None, has_improved: false, axes, jump: 1.0, values: Vec::new() }
    }
}

impl BatchSolver for CoordinateSearch {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, _level: Level, rng: &mut Rng) -> usize {
        let Some(&index) = self.axes.last() else { return 0 };
        if self.score.is_none() {
            return 1;
        }
        let axis = &coordinates.axes()[index];
        let (round, half) = (|x: f64| (x * axis.unit).round(), 0.5 / axis.unit);
        let (low, high) = (round(axis.lower + half), round(axis.upper - half));
        let here = round(axis.clamp(self.position[index])).clamp(low, high);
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

    fn position(&self, index: usize, _coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(&self.position);
        if let (Some(&axis), Some(&value)) = (self.axes.last(), self.values.get(index)) {
            position[axis] = value;
        }
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        _: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        _level: Level,
    ) {
        let (Some(score), Some(&axis)) = (self.score, self.axes.last()) else {
            self.score = Some(scores[0]);
            return;
        };
        let best = (0..scores.len()).max_by_key(|&i| scores[i]).filter(|&i| scores[i] > score);
        if let Some(best) = best {
            (self.position[axis], self.score, self.has_improved) =
                (self.values[best], Some(scores[best]), true);
        }
        // An integer axis is done once a jump of 1 fails. The cap keeps jumps exact in a float.
        let is_done = best.is_none() && self.jump <= 1.0;
        self.jump = (self.jump * if best.is_some() { GROWTH } else { SHRINKAGE }).ceil().min(1e15);
        if is_done || coordinates.axes()[axis].kind() == Kind::Categorical {
            self.axes.pop();
            self.jump = 1.0;
        }
    }
}
