//! Niching's batch solvers besides CMA-ES: hill-valley tests, and deflation.

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use crate::Score;
use crate::evaluation::SharedDetails;
use crate::numeric::matrix::squared_distance;
use crate::numeric::random::Rng;
use crate::search::es::EvolutionStrategy;
use crate::search::scheduler::{BatchSolver, Sample};
use crate::space::NormalizedCoordinates;

/// A test's first point lies this far along its segment: near the middle, but off any lattice.
const FIRST_TEST_POINT: f64 = 0.47;
/// The line between two points on a curved boundary may leave the feasible region. That is no
/// valley if the line is shorter than this, by a rule of thumb.
const MAX_CHORD: f64 = 3e-3;
/// Deflation ends when every standard deviation is below this.
const FINAL_SCALE: f64 = 0.003;
/// This is added to a squared distance, so that the deflation weight is finite at a known optimum.
const SOFTENING: f64 = 1e-30;

#[derive(Clone, Serialize, Deserialize)]
pub struct Solution {
    #[serde(with = "crate::packed")]
    pub position: Vec<f64>,
    pub score: Score,
}

/// The `count` solutions nearest to a position, nearest first, with their distances.
pub fn nearest<'a>(
    to: &[f64],
    solutions: impl Iterator<Item = &'a Solution>,
    count: usize,
) -> Vec<(f64, &'a Solution)> {
    let mut nearest: Vec<(f64, &Solution)> = Vec::with_capacity(count + 1);
    for solution in solutions {
        let distance = squared_distance(to, &solution.position);
        if nearest.len() < count || distance < nearest[count - 1].0 {
            nearest
                .insert(nearest.partition_point(|other| other.0 <= distance), (distance, solution));
            nearest.truncate(count);
        }
    }
    nearest.into_iter().map(|(distance, solution)| (distance.sqrt(), solution)).collect()
}

pub fn solutions(sample: &Sample) -> impl Iterator<Item = Solution> {
    sample.0.members().map(|(row, score)| Solution { position: row.to_vec(), score })
}

/// Tests whether a solution shares a hill with any of its neighbours: it does if no point between
/// the two is worse than both (Ursem 1999). It stops at the first neighbour that does.
#[derive(Clone, Serialize, Deserialize)]
pub struct HillValleyTest {
    pub solution: Solution,
    /// The neighbours left, each with its number of test points. The last is being tested.
    others: Vec<(Solution, usize)>,
    passed: usize,
    /// A dip no deeper than this is rounding.
    slack: f64,
    /// The lowest value at which a valley was met.
    pub floor: Option<f64>,
}

impl HillValleyTest {
    pub fn new(solution: Solution, mut others: Vec<(Solution, usize)>, slack: f64) -> Self {
        others.reverse();
        Self { solution, others, passed: 0, slack, floor: None }
    }

    /// Continues the test with further neighbours.
    pub fn against(&self, others: Vec<(Solution, usize)>) -> Self {
        Self { floor: self.floor, ..Self::new(self.solution.clone(), others, self.slack) }
    }

    /// The neighbour on the same hill, if the finished test found one.
    pub fn neighbour(&self) -> Option<&Solution> {
        self.others.last().map(|(other, _)| other)
    }
}

impl BatchSolver for HillValleyTest {
    fn plan(&mut self, _: &NormalizedCoordinates, _: Level, _: &mut Rng) -> usize {
        usize::from(self.others.last().is_some_and(|&(_, points)| self.passed < points))
    }

    fn position(&self, _: usize, _: &NormalizedCoordinates, position: &mut [f64]) {
        let Some((other, _)) = self.others.last() else { return };
        // Golden-ratio steps spread out from the middle, and never fall in step with a lattice.
        let share = (FIRST_TEST_POINT + 0.618_033_988_75 * self.passed as f64).fract();
        for ((x, from), to) in position.iter_mut().zip(&self.solution.position).zip(&other.position)
        {
            *x = from + share * (to - from);
        }
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        _: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        _: Level,
    ) {
        let raised = Score { value: scores[0].value + self.slack, ..scores[0] };
        let own = self.solution.score;
        let is_chord = |other: &Solution| {
            let distance = squared_distance(&other.position, &self.solution.position).sqrt();
            raised.violation > 0.0 && distance < MAX_CHORD * coordinates.telling_share()
        };
        let is_apart = |other: &Solution| raised < own.min(other.score) && !is_chord(other);
        let is_valley = self.others.pop_if(|(other, _)| is_apart(other)).is_some();
        if is_valley && scores[0].is_valid() && scores[0].value.is_finite() {
            self.floor = Some(scores[0].value.min(self.floor.unwrap_or(f64::MAX)));
        }
        self.passed = if is_valley { 0 } else { self.passed + 1 };
    }
}

/// A climb that known optima repel: a point's shortfall from the best value, `top`, is divided by a
/// power of its distance to the nearest one. Unknown optima as high as `top` stay in place.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deflation {
    pub climb: EvolutionStrategy,
    pub known: Vec<Solution>,
    pub top: f64,
    pub power: f64,
}

impl Deflation {
    /// Whether the climb will fall short, or is narrow enough to go on without repulsion.
    pub fn is_over(&self) -> bool {
        let is_narrow = self.climb.gaussian.scales().all(|scale| scale < FINAL_SCALE);
        is_narrow || self.climb.cannot_reach(Score::new(0.0))
    }

    pub fn weight(&self, position: &[f64]) -> f64 {
        let distances = self.known.iter().map(|known| squared_distance(position, &known.position));
        (distances.fold(f64::MAX, f64::min) + SOFTENING).powf(-self.power / 2.0)
    }
}

impl BatchSolver for Deflation {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, level: Level, rng: &mut Rng) -> usize {
        self.climb.plan(coordinates, level, rng)
    }

    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        self.climb.position(index, coordinates, position);
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        details: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        level: Level,
    ) {
        let mut position = vec![0.0; coordinates.dimension()];
        let deflated = scores.iter().enumerate().map(|(index, &score)| {
            self.position(index, coordinates, &mut position);
            Score { value: (score.value - self.top) * self.weight(&position), ..score }
        });
        let deflated: Vec<_> = deflated.collect();
        self.climb.absorb(&deflated, details, coordinates, level);
    }
}
