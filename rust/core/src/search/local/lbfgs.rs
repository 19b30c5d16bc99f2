//! L-BFGS, projected onto the bounds. Discrete variables stay fixed.
//!
//! An iteration takes the user's gradient or one batch of finite differences, and then evaluates
//! one or more batches for a line search. Gradients and steps are in units of each variable's
//! scale.

use std::collections::VecDeque;

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::differences::{Differences, MULTIPLES};
use super::{has_slowed, loss};
use crate::Score;
use crate::evaluation::SharedDetails;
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
/// The gains of this many iterations count as recent.
const RECENT: usize = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Start,
    Calibration,
    Gradient,
    Line(Line),
    Done,
}

/// A line search by parabolic interpolation.
#[derive(Clone, Serialize, Deserialize)]
struct Line {
    /// In normalized coordinates, with its length in units of the scales.
    direction: Vec<f64>,
    norm: f64,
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
    scales: Vec<f64>,
    gradient: Vec<f64>,
    /// The last step, until the gradient at its end is known.
    step: Vec<f64>,
    /// The correction pairs, oldest first: a step, and the change in the gradient over it.
    pairs: VecDeque<[Vec<f64>; 2]>,
    differences: Differences,
    has_gradient: bool,
    /// The gains of the latest iterations.
    gains: VecDeque<f64>,
    iterations: usize,
    /// The length of the last step, which the next repeats if no curvature is known.
    reach: f64,
    /// The number of lengths that a line search tries in one batch.
    width: usize,
    phase: Phase,
}

impl Lbfgs {
    pub fn new(position: Vec<f64>, scales: Vec<f64>, width: usize, has_gradient: bool) -> Self {
        let width = width.clamp(1, LENGTH_FACTORS.len());
        Self { position, scales, loss: f64::INFINITY, width, has_gradient, ..Self::default() }
    }

    /// Whether the search has slowed too much to be expected to reach `incumbent`.
    pub fn cannot_reach(&self, incumbent: Score) -> bool {
        self.gains.len() >= RECENT && has_slowed(self.gains.iter().sum(), self.loss, incumbent)
    }

    /// Whether the last `RECENT` iterations together gained less than `gain`.
    pub fn has_slowed_to(&self, gain: f64) -> bool {
        self.gains.len() >= RECENT && self.gains.iter().sum::<f64>() < gain
    }

    /// A variable's value and scale.
    fn variable(&self, i: usize) -> (f64, f64) {
        (self.position[i], self.scales[i])
    }

    fn absorb_differences(&mut self, scores: &[Score], coordinates: &NormalizedCoordinates) {
        let n = coordinates.count_up_to(Kind::Real);
        let slope = |(i, axis): (usize, &Axis)| {
            let [a, b] = [0, 1].map(|side| self.differences.offset(axis, self.variable(i), side));
            let slope = (loss(scores[i]) - self.loss) / a;
            match self.differences.is_central {
                true => slope - a * (slope - (loss(scores[n + i]) - self.loss) / b) / (a - b),
                false => slope,
            }
        };
        self.take_slopes(
            coordinates.axes()[..n].iter().enumerate().map(slope).collect(),
            coordinates,
        );
    }

    /// Takes the slopes of the loss along the real axes.
    fn take_slopes(&mut self, mut gradient: Vec<f64>, coordinates: &NormalizedCoordinates) {
        gradient.resize(self.position.len(), 0.0);
        for (i, (slope, axis)) in gradient.iter_mut().zip(coordinates.axes()).enumerate() {
            let (x, scale) = self.variable(i);
            let is_blocked = x <= axis.lower && *slope > 0.0 || x >= axis.upper && *slope < 0.0;
            *slope = if is_blocked || !slope.is_finite() { 0.0 } else { *slope * scale };
        }
        let step = std::mem::take(&mut self.step);
        let change: Vec<_> =
            gradient.iter().zip(&self.gradient).map(|(new, old)| new - old).collect();
        if !step.is_empty() && dot(&step, &change) > MIN_COSINE * norm(&step) * norm(&change) {
            self.pairs.push_back([step, change]);
        }
        if self.pairs.len() > (MAX_ENTRIES / gradient.len()).clamp(MIN_PAIRS, MAX_PAIRS) {
            self.pairs.pop_front();
        }
        (self.gradient, self.phase) = (gradient, Phase::Done);
        // Stop at once on a plateau of a piecewise constant objective, such as an accuracy.
        if self.iterations > 0 || self.gradient.iter().any(|&slope| slope != 0.0) {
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
        let scale =
            gammas.reduce(f64::max).unwrap_or(self.reach.max(FIRST_STEP) / norm(&direction));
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
            let length = norm(&direction);
            direction.iter_mut().zip(&self.scales).for_each(|(entry, scale)| *entry *= scale);
            self.phase = Phase::Line(Line {
                direction,
                norm: length,
                slope,
                length: 1.0,
                trials: Vec::new(),
                rounds: 0,
            });
        } else {
            self.recover(coordinates);
        }
    }

    /// After a failed line search: tries central differences, then an empty memory, then stops.
    fn recover(&mut self, coordinates: &NormalizedCoordinates) {
        if !std::mem::replace(&mut self.differences.is_central, true) && !self.has_gradient {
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
            let is_fine = self.differences.is_central || self.has_gradient;
            let resolution = self.differences.step().powf(if is_fine { 2.5 } else { 1.0 });
            (shortest.0 * line.norm > resolution).then(|| {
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
        self.step = (0..end.len()).map(|i| (end[i] - self.position[i]) / self.scales[i]).collect();
        self.reach = norm(&self.step);
        self.gains.push_front(self.loss - value);
        (self.position, self.loss, self.iterations) = (end, value, self.iterations + 1);
        self.gains.truncate(RECENT);
        let is_done = self.iterations > max_iterations(self.position.len(), self.has_gradient);
        self.phase = if is_done { Phase::Done } else { Phase::Gradient };
    }
}

/// Enough for a smooth function; on a kinked one the search would crawl for ever. Tuned on BBOB.
fn max_iterations(dimension: usize, has_gradient: bool) -> usize {
    // With the user's gradient an iteration takes few evaluations, so more can be afforded.
    (50 + 5 * dimension.min(1000)) * if has_gradient { 10 } else { 1 }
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
            Phase::Calibration => MULTIPLES.len(),
            Phase::Gradient => {
                coordinates.count_up_to(Kind::Real) * (1 + usize::from(self.differences.is_central))
            }
            Phase::Line(_) => self.width,
            Phase::Done => 0,
        }
    }

    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(&self.position);
        match &self.phase {
            Phase::Calibration => {
                for (i, axis) in
                    coordinates.axes()[..coordinates.count_up_to(Kind::Real)].iter().enumerate()
                {
                    position[i] = self.differences.test_point(axis, self.variable(i), index);
                }
            }
            Phase::Gradient => {
                let reals = coordinates.count_up_to(Kind::Real);
                let (i, side) = (index % reals, index / reals);
                position[i] +=
                    self.differences.offset(&coordinates.axes()[i], self.variable(i), side);
            }
            Phase::Line(line) => {
                add_scaled(position, line.length_at(index), &line.direction);
                coordinates.clamp(position);
            }
            Phase::Start | Phase::Done => {}
        }
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        _: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        _level: Level,
    ) {
        match std::mem::replace(&mut self.phase, Phase::Done) {
            Phase::Start if loss(scores[0]).is_finite() => {
                self.loss = loss(scores[0]);
                self.phase = if self.has_gradient { Phase::Gradient } else { Phase::Calibration };
            }
            Phase::Calibration => {
                let changes = std::array::from_fn(|index| loss(scores[index]) - self.loss);
                let is_chosen =
                    self.differences.calibrate(changes, coordinates.count_up_to(Kind::Real));
                self.phase = if is_chosen { Phase::Gradient } else { Phase::Calibration };
            }
            Phase::Gradient => self.absorb_differences(scores, coordinates),
            Phase::Line(line) => self.absorb_line(line, scores, coordinates),
            Phase::Start | Phase::Done => {}
        }
    }

    fn wants_gradient(&self) -> Option<&[f64]> {
        matches!(self.phase, Phase::Gradient).then_some(&self.position)
    }

    fn absorb_gradient(&mut self, gradient: &[f64], coordinates: &NormalizedCoordinates) {
        self.take_slopes(gradient.iter().map(|slope| -slope).collect(), coordinates);
    }
}
