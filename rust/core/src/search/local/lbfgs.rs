//! L-BFGS on finite differences, projected onto the bounds. Discrete variables stay fixed.
//!
//! An iteration evaluates one batch for the gradient, and then one or more for a line search.

use std::collections::VecDeque;

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::loss;
use crate::Score;
use crate::numeric::matrix::{add_scaled, dot};
use crate::numeric::random::Rng;
use crate::search::scheduler::BatchSolver;
use crate::space::{Axis, Kind, NormalizedCoordinates};

/// Constants without a stated source are rules of thumb. The memory holds as many correction pairs
/// as fit in `MAX_ENTRIES` (16 MB), within these limits.
const MIN_PAIRS: usize = 5;
const MAX_PAIRS: usize = 100;
const MAX_ENTRIES: usize = 1 << 20;
/// A pair is kept only if its cosine exceeds this, so that the Hessian stays positive definite.
const MIN_COSINE: f64 = 1e-10;
/// Relative steps of the differences, near the square and cube roots of the machine epsilon, which
/// balance rounding against truncation. Magnitudes below `MIN_MAGNITUDE` count as that.
const FORWARD_STEP: f64 = 1e-8;
const CENTRAL_STEP: f64 = 1e-6;
const MIN_MAGNITUDE: f64 = 0.05;
/// The length of a step when no curvature is known, in normalized coordinates.
const FIRST_STEP: f64 = 0.1;
/// The multiples of the current length that one batch of a line search tries, most useful first.
const LENGTH_FACTORS: [f64; 8] = [1.0, 0.5, 2.0, 0.2, 5.0, 0.04, 25.0, 0.003];
const MAX_LINE_ROUNDS: usize = 12;
/// A length that gains is accepted if its logarithm is within this of the interpolated minimum's.
const LENGTH_TOLERANCE: f64 = 0.2;
/// Safeguards on interpolation: the next length over the best, or over the shortest if none gained.
const MAX_EXTRAPOLATION: f64 = 10.0;
const MIN_BACKTRACK: f64 = 0.02;
const MAX_BACKTRACK: f64 = 0.5;
/// The search trails once `RECENT` iterations close less than `MIN_PROGRESS` of its gap to the
/// incumbent. That share was tuned on BBOB.
const RECENT: usize = 3;
const MIN_PROGRESS: f64 = 0.1;

#[derive(Clone, Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Start,
    Gradient,
    Line(Line),
    Done,
}

/// A line search by parabolic interpolation.
#[derive(Clone, Serialize, Deserialize)]
struct Line {
    direction: Vec<f64>,
    slope: f64,
    length: f64,
    /// The lengths tried, with their losses.
    trials: Vec<(f64, f64)>,
    rounds: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lbfgs {
    pub position: Vec<f64>,
    pub loss: f64,
    gradient: Vec<f64>,
    /// The last step, until the gradient at its end is known.
    step: Vec<f64>,
    /// The correction pairs, oldest first: a step, and the change in the gradient over it.
    pairs: VecDeque<[Vec<f64>; 2]>,
    /// Central differences cost twice as much, so they begin when forward ones fail.
    is_central: bool,
    /// The gains of the latest iterations.
    gains: VecDeque<f64>,
    iterations: usize,
    /// The number of lengths that a line search tries in one batch.
    width: usize,
    phase: Phase,
}

impl Lbfgs {
    pub fn new(position: Vec<f64>, width: usize) -> Self {
        let width = width.clamp(1, LENGTH_FACTORS.len());
        Self { position, loss: f64::INFINITY, width, ..Self::default() }
    }

    /// Whether the search has slowed too much to be expected to reach `incumbent`.
    pub fn cannot_reach(&self, incumbent: Score) -> bool {
        self.has_slowed_to(MIN_PROGRESS * (self.loss - loss(incumbent)))
    }

    /// Whether the last `RECENT` iterations together gained less than `gain`.
    pub fn has_slowed_to(&self, gain: f64) -> bool {
        self.gains.len() >= RECENT && self.gains.iter().sum::<f64>() < gain
    }

    /// The offset from `x` of a finite difference's first (`side` 0) or second point. They lie on
    /// opposite sides, except at a bound, where both lie inward.
    fn offset(&self, axis: &Axis, x: f64, side: usize) -> f64 {
        let relative = if self.is_central { CENTRAL_STEP } else { FORWARD_STEP };
        let size = relative * x.abs().max(MIN_MAGNITUDE);
        let first = if x + size <= axis.upper { size } else { -size };
        let second = if axis.clamp(x - first) == x - first { -first } else { 2.0 * first };
        axis.clamp(x + [first, second][side]) - x
    }

    fn absorb_gradient(&mut self, scores: &[Score], coordinates: &NormalizedCoordinates) {
        let (n, mut gradient) = (coordinates.count_up_to(Kind::Real), Vec::new());
        for (i, (axis, &x)) in coordinates.axes().iter().zip(&self.position).enumerate().take(n) {
            let [a, b] = [0, 1].map(|side| self.offset(axis, x, side));
            let mut slope = (loss(scores[i]) - self.loss) / a;
            if self.is_central {
                let half_curvature = (slope - (loss(scores[n + i]) - self.loss) / b) / (a - b);
                slope -= half_curvature * a;
            }
            let is_blocked = x <= axis.lower && slope > 0.0 || x >= axis.upper && slope < 0.0;
            gradient.push(if is_blocked || !slope.is_finite() { 0.0 } else { slope });
        }
        gradient.resize(self.position.len(), 0.0);
        let step = std::mem::take(&mut self.step);
        let change: Vec<_> =
            gradient.iter().zip(&self.gradient).map(|(new, old)| new - old).collect();
        if !step.is_empty() && dot(&step, &change) > MIN_COSINE * norm(&step) * norm(&change) {
            self.pairs.push_back([step, change]);
        }
        if self.pairs.len() > (MAX_ENTRIES / n).clamp(MIN_PAIRS, MAX_PAIRS) {
            self.pairs.pop_front();
        }
        self.gradient = gradient;
        // Stop at once on a plateau of a piecewise constant objective, such as an accuracy.
        if self.iterations > 0 || scores.iter().any(|&score| loss(score) != self.loss) {
            self.begin_line(coordinates);
        }
    }

    /// Starts a line search in the direction given by the two-loop recursion (Nocedal 1980).
    fn begin_line(&mut self, coordinates: &NormalizedCoordinates) {
        let mut direction: Vec<_> = self.gradient.iter().map(|slope| -slope).collect();
        let mut alphas = Vec::new();
        for [step, change] in self.pairs.iter().rev() {
            alphas.push(dot(step, &direction) / dot(step, change));
            add_scaled(&mut direction, -alphas[alphas.len() - 1], change);
        }
        // The initial Hessian takes the flattest curvature of all pairs, not the latest: too long a
        // step is cut back at once, while too short a one takes many iterations to grow.
        let gammas =
            self.pairs.iter().map(|[step, change]| dot(step, change) / dot(change, change));
        let scale = gammas.reduce(f64::max).unwrap_or(FIRST_STEP / norm(&direction));
        direction.iter_mut().for_each(|entry| *entry *= scale);
        for ([step, change], alpha) in self.pairs.iter().zip(alphas.iter().rev()) {
            let correction = alpha - dot(change, &direction) / dot(step, change);
            add_scaled(&mut direction, correction, step);
        }
        for ((d, axis), &x) in direction.iter_mut().zip(coordinates.axes()).zip(&self.position) {
            if x <= axis.lower && *d < 0.0 || x >= axis.upper && *d > 0.0 {
                *d = 0.0;
            }
        }
        let slope = dot(&direction, &self.gradient);
        if slope < 0.0 && slope.is_finite() {
            self.phase =
                Phase::Line(Line { direction, slope, length: 1.0, trials: Vec::new(), rounds: 0 });
        } else {
            self.recover(coordinates);
        }
    }

    /// After a failed line search: tries central differences, then an empty memory, then stops.
    fn recover(&mut self, coordinates: &NormalizedCoordinates) {
        if !std::mem::replace(&mut self.is_central, true) {
            self.phase = Phase::Gradient;
        } else if self.pairs.is_empty() {
            self.phase = Phase::Done;
        } else {
            self.pairs.clear();
            self.begin_line(coordinates);
        }
    }

    fn absorb_line(&mut self, line: Line, scores: &[Score], coordinates: &NormalizedCoordinates) {
        let mut line = Line { rounds: line.rounds + 1, ..line };
        let lengths: Vec<_> = (0..scores.len()).map(|index| line.length_at(index)).collect();
        line.trials.extend(lengths.into_iter().zip(scores.iter().map(|&score| loss(score))));
        let trials = || line.trials.iter().copied();
        let lowest = trials().min_by(|a, b| a.1.total_cmp(&b.1).then(a.0.total_cmp(&b.0)));
        let (length, value) = lowest.unwrap_or((0.0, f64::INFINITY));
        // The minimum of the parabola through the start, its slope, and a trial.
        let vertex = |(length, value): (f64, f64)| {
            let rise = value - self.loss - line.slope * length;
            if rise > 0.0 { -line.slope * length * length / (2.0 * rise) } else { f64::INFINITY }
        };
        let has_gained = value < self.loss;
        let next = if has_gained {
            let is_longest = line.trials.iter().all(|trial| trial.0 <= length);
            let is_far = (vertex((length, value)) / length).ln().abs() > LENGTH_TOLERANCE;
            let is_new = line.trials[line.trials.len() - scores.len()..].contains(&(length, value));
            (is_far && is_new && (is_longest || line.rounds == 1))
                .then(|| vertex((length, value)).min(MAX_EXTRAPOLATION * length))
        } else {
            let shortest = trials().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
            // Backtracking ends at the error of forward differences, or else at rounding.
            let resolution = if self.is_central { 1e-15 } else { FORWARD_STEP };
            (shortest.0 * norm(&line.direction) > resolution).then(|| {
                vertex(shortest).clamp(MIN_BACKTRACK * shortest.0, MAX_BACKTRACK * shortest.0)
            })
        };
        if let Some(next) = next.filter(|_| line.rounds < MAX_LINE_ROUNDS) {
            self.phase = Phase::Line(Line { length: next, ..line });
            return;
        }
        if !has_gained {
            return self.recover(coordinates);
        }
        let mut end = self.position.clone();
        add_scaled(&mut end, length, &line.direction);
        coordinates.clamp(&mut end);
        self.step = end.iter().zip(&self.position).map(|(end, start)| end - start).collect();
        self.gains.push_front(self.loss - value);
        (self.position, self.loss, self.iterations) = (end, value, self.iterations + 1);
        self.gains.truncate(RECENT);
        let is_done = self.iterations > max_iterations(self.position.len());
        self.phase = if is_done { Phase::Done } else { Phase::Gradient };
    }
}

/// Enough for a smooth function; on a kinked one the search would crawl for ever. Tuned on BBOB.
fn max_iterations(dimension: usize) -> usize {
    50 + 5 * dimension.min(1000)
}

fn norm(vector: &[f64]) -> f64 {
    dot(vector, vector).sqrt()
}

impl Line {
    fn length_at(&self, index: usize) -> f64 {
        self.length * LENGTH_FACTORS[index]
    }
}

impl BatchSolver for Lbfgs {
    fn plan(&mut self, coordinates: &NormalizedCoordinates, _: Level, _: &mut Rng) -> usize {
        match self.phase {
            Phase::Start => 1,
            Phase::Gradient => {
                coordinates.count_up_to(Kind::Real) * (1 + usize::from(self.is_central))
            }
            Phase::Line(_) => self.width,
            Phase::Done => 0,
        }
    }

    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(&self.position);
        match &self.phase {
            Phase::Gradient => {
                let reals = coordinates.count_up_to(Kind::Real);
                let (i, side) = (index % reals, index / reals);
                position[i] += self.offset(&coordinates.axes()[i], position[i], side);
            }
            Phase::Line(line) => {
                add_scaled(position, line.length_at(index), &line.direction);
                coordinates.clamp(position);
            }
            Phase::Start | Phase::Done => {}
        }
    }

    fn absorb(&mut self, scores: &[Score], coordinates: &NormalizedCoordinates, _level: Level) {
        match std::mem::replace(&mut self.phase, Phase::Done) {
            Phase::Start if loss(scores[0]).is_finite() => {
                (self.loss, self.phase) = (loss(scores[0]), Phase::Gradient)
            }
            Phase::Gradient => self.absorb_gradient(scores, coordinates),
            Phase::Line(line) => self.absorb_line(line, scores, coordinates),
            Phase::Start | Phase::Done => {}
        }
    }
}
