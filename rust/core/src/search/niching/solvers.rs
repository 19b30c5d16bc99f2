//! The rounds that niching needs besides plain climbs: samples, hill-valley tests, and detours.

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use crate::evaluation::Population;
use crate::numeric::matrix::squared_distance;
use crate::numeric::random::Rng;
use crate::search::es::EvolutionStrategy;
use crate::search::scheduler::BatchSolver;
use crate::space::NormalizedCoordinates;
use crate::{Points, Score};

#[derive(Clone, Serialize, Deserialize)]
pub struct Spot {
    #[serde(with = "crate::packed")]
    pub position: Vec<f64>,
    pub score: Score,
}

/// The nearest `count` of some spots, nearest first, with their distances.
pub fn nearest<'a>(
    to: &[f64],
    spots: impl Iterator<Item = &'a Spot>,
    count: usize,
) -> Vec<(f64, &'a Spot)> {
    let mut nearest: Vec<(f64, &Spot)> = Vec::with_capacity(count + 1);
    for spot in spots {
        let distance = squared_distance(to, &spot.position);
        if nearest.len() < count || distance < nearest[count - 1].0 {
            nearest.insert(nearest.partition_point(|other| other.0 <= distance), (distance, spot));
            nearest.truncate(count);
        }
    }
    nearest.into_iter().map(|(distance, spot)| (distance.sqrt(), spot)).collect()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample(pub Population<f64>);

impl Sample {
    pub fn new(positions: Vec<f64>, dimension: usize) -> Self {
        Self(Population { points: Points::from_genes(positions, dimension), scores: Vec::new() })
    }

    pub fn spots(&self) -> impl Iterator<Item = Spot> {
        let rows = self.0.points.rows().zip(&self.0.scores);
        rows.map(|(row, &score)| Spot { position: row.to_vec(), score })
    }
}

impl BatchSolver for Sample {
    fn plan(&mut self, _frame: &NormalizedCoordinates, _level: Level, _rng: &mut Rng) -> usize {
        self.0.points.len() - self.0.scores.len()
    }

    fn position(&self, index: usize, _frame: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(self.0.points.row(index));
    }

    fn absorb(&mut self, scores: &[Score], _frame: &NormalizedCoordinates, _level: Level) {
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
    /// The lowest value at which a valley was met.
    pub floor: Option<f64>,
}

impl HillTest {
    pub fn new(spot: Spot, mut others: Vec<(Spot, usize)>, slack: f64) -> Self {
        others.reverse();
        Self { spot, others, passed: 0, slack, floor: None }
    }

    /// The same test, going on with some more others.
    pub fn against(&self, others: Vec<(Spot, usize)>) -> Self {
        Self { floor: self.floor, ..Self::new(self.spot.clone(), others, self.slack) }
    }

    /// Once the test is over: the other spot on the same hill, if there is one.
    pub fn neighbour(&self) -> Option<&Spot> {
        self.others.last().map(|(other, _)| other)
    }
}

impl BatchSolver for HillTest {
    fn plan(&mut self, _frame: &NormalizedCoordinates, _level: Level, _rng: &mut Rng) -> usize {
        usize::from(self.others.last().is_some_and(|&(_, points)| self.passed < points))
    }

    fn position(&self, _index: usize, _frame: &NormalizedCoordinates, position: &mut [f64]) {
        let Some((other, _)) = self.others.last() else { return };
        // Golden-ratio steps spread out from the middle, and never fall in step with a lattice.
        let share = (0.47 + 0.618_033_988_75 * self.passed as f64).fract();
        for ((x, from), to) in position.iter_mut().zip(&self.spot.position).zip(&other.position) {
            *x = from + share * (to - from);
        }
    }

    fn absorb(&mut self, scores: &[Score], _frame: &NormalizedCoordinates, _level: Level) {
        let raised = Score { value: scores[0].value + self.slack, ..scores[0] };
        let is_valley =
            self.others.pop_if(|(other, _)| raised < self.spot.score.min(other.score)).is_some();
        if is_valley && scores[0].is_valid() && scores[0].value.is_finite() {
            self.floor = Some(scores[0].value.min(self.floor.unwrap_or(f64::MAX)));
        }
        self.passed = if is_valley { 0 } else { self.passed + 1 };
    }
}

/// A climb that known optima repel: a point's shortfall from the `top` counts for more, the nearer
/// it is to one (deflation). Optima as high as the top stay where they are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Detour {
    pub climb: EvolutionStrategy,
    pub known: Vec<Spot>,
    pub top: f64,
    pub power: f64,
}

impl Detour {
    /// Whether it has settled, or is closing in on an optimum, which needs no repulsion.
    pub fn is_over(&self) -> bool {
        let is_narrow = self.climb.gaussian.scales().all(|scale| scale < 0.003);
        is_narrow || self.climb.cannot_reach(Score::new(0.0))
    }

    pub fn weight(&self, position: &[f64]) -> f64 {
        let distances = self.known.iter().map(|spot| squared_distance(position, &spot.position));
        (distances.fold(f64::MAX, f64::min) + 1e-30).powf(-self.power / 2.0)
    }
}

impl BatchSolver for Detour {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, level: Level, rng: &mut Rng) -> usize {
        self.climb.plan(coordinates, level, rng)
    }

    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        self.climb.position(index, coordinates, position);
    }

    fn absorb(&mut self, scores: &[Score], coordinates: &NormalizedCoordinates, level: Level) {
        let mut position = vec![0.0; coordinates.dimension()];
        let deflated = scores.iter().enumerate().map(|(index, &score)| {
            self.position(index, coordinates, &mut position);
            Score { value: (score.value - self.top) * self.weight(&position), ..score }
        });
        let deflated: Vec<_> = deflated.collect();
        self.climb.absorb(&deflated, coordinates, level);
    }
}
