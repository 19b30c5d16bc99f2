//! Descent on a quadratic model: L-BFGS on finite differences, projected onto the bounds.
//! It leaves whole numbers as they are.

use std::collections::VecDeque;

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::loss;
use crate::Score;
use crate::numeric::matrix::{add_scaled, dot};
use crate::numeric::random::Rng;
use crate::search::scheduler::BatchSolver;
use crate::space::{Axis, Kind, NormalizedCoordinates};

const MAX_PAIRS: usize = 100;
const MAX_ENTRIES: usize = 1 << 20;
/// The length of a first step, and the most trials along one line.
const FIRST_STEP: f64 = 0.1;
const MAX_TRIALS: usize = 12;

#[derive(Clone, Serialize, Deserialize)]
enum Phase {
    Start,
    Gradient,
    Line(Line),
    Done,
}

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    direction: Vec<f64>,
    slope: f64,
    length: f64,
    /// The lengths tried, with their losses.
    trials: Vec<(f64, f64)>,
    rounds: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Lbfgs {
    pub position: Vec<f64>,
    pub loss: f64,
    gradient: Vec<f64>,
    /// The last step, until the gradient at its end is known.
    step: Vec<f64>,
    /// Steps, each with the change in the gradient over it; oldest first.
    pairs: VecDeque<[Vec<f64>; 2]>,

    /// Central differences cost twice as much, so they begin when forward ones fail.
    is_central: bool,
    /// The gains of the latest iterations.
    gains: VecDeque<f64>,
    iterations: usize,
    /// Lengths to try at once.
    width: usize,
    phase: Phase,
}

impl Lbfgs {
    pub fn new(position: Vec<f64>, width: usize) -> Self {
        let (gradient, step, pairs, gains) = Default::default();
        let (loss, phase, width) = (f64::INFINITY, Phase::Start, width.clamp(1, 8));
        Self {
            position,
            loss,
            gradient,
            step,
            pairs,
            is_central: false,
            gains,
            iterations: 0,
            width,
            phase,
        }
    }

    /// Whether it has slowed too much to be expected to reach `record`.
    pub fn trails(&self, record: Score) -> bool {
        self.has_slowed_to(0.1 * (self.loss - loss(record)))
    }

    /// Whether the last three iterations together gained less than this.
    pub fn has_slowed_to(&self, gain: f64) -> bool {
        self.gains.len() >= 3 && self.gains.iter().sum::<f64>() < gain
    }

    /// Where a difference looks along an axis: to one side or, if central, to both. At a bound
    /// both lie on the same side.
    fn offset(&self, axis: &Axis, x: f64, side: usize) -> f64 {
        let size = if self.is_central { 1e-6 } else { 1e-8 } * x.abs().max(0.05);
        let first = if x + size <= axis.upper { size } else { -size };
        let second = if axis.clamp(x - first) == x - first { -first } else { 2.0 * first };
        axis.clamp(x + [first, second][side]) - x
    }

    fn absorb_gradient(&mut self, scores: &[Score], frame: &NormalizedCoordinates) {
        let (n, mut gradient) = (frame.count_up_to(Kind::Real), Vec::new());

        for (i, (axis, &x)) in frame.axes().iter().zip(&self.position).enumerate().take(n) {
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
        if !step.is_empty()
            && dot(&step, &change) > 1e-10 * dot(&step, &step).sqrt() * dot(&change, &change).sqrt()
        {
            self.pairs.push_back([step, change]);
        }
        if self.pairs.len() > (MAX_ENTRIES / n).clamp(5, MAX_PAIRS) {
            self.pairs.pop_front();
        }
        self.gradient = gradient;
        // On a step of a stepped objective, such as an accuracy, finer differences see no more.
        if self.iterations > 0 || scores.iter().any(|&score| loss(score) != self.loss) {
            self.begin_line(frame);
        }
    }

    /// The two-loop recursion (Nocedal 1980).
    fn begin_line(&mut self, frame: &NormalizedCoordinates) {
        let mut direction: Vec<_> = self.gradient.iter().map(|slope| -slope).collect();
        let mut shares = Vec::new();
        for [step, change] in self.pairs.iter().rev() {
            shares.push(dot(step, &direction) / dot(step, change));
            add_scaled(&mut direction, -shares[shares.len() - 1], change);
        }
        // The flattest curvature seen stands for the unexplored directions: too long a step is
        // cut back at once, while too short a one takes many iterations to grow.
        let flattest =
            self.pairs.iter().map(|[step, change]| dot(step, change) / dot(change, change));
        let scale =
            flattest.reduce(f64::max).unwrap_or(FIRST_STEP / dot(&direction, &direction).sqrt());
        direction.iter_mut().for_each(|entry| *entry *= scale);
        for ([step, change], share) in self.pairs.iter().zip(shares.iter().rev()) {
            let correction = share - dot(change, &direction) / dot(step, change);
            add_scaled(&mut direction, correction, step);
        }
        for ((entry, axis), &x) in direction.iter_mut().zip(frame.axes()).zip(&self.position) {
            if x <= axis.lower && *entry < 0.0 || x >= axis.upper && *entry > 0.0 {
                *entry = 0.0;
            }
        }
        let slope = dot(&direction, &self.gradient);
        if slope < 0.0 && slope.is_finite() {
            self.phase =
                Phase::Line(Line { direction, slope, length: 1.0, trials: Vec::new(), rounds: 0 });
        } else {
            self.recover(frame);
        }
    }

    /// After a line that gave nothing: sharpen the gradient, then forget the model, then stop.
    fn recover(&mut self, frame: &NormalizedCoordinates) {
        if !std::mem::replace(&mut self.is_central, true) {
            self.phase = Phase::Gradient;
        } else if self.pairs.is_empty() {
            self.phase = Phase::Done;
        } else {
            self.pairs.clear();
            self.begin_line(frame);
        }
    }

    fn absorb_line(&mut self, mut line: Line, scores: &[Score], frame: &NormalizedCoordinates) {
        let lengths: Vec<_> = (0..scores.len()).map(|index| line.length_at(index)).collect();
        line.trials.extend(lengths.into_iter().zip(scores.iter().map(|&score| loss(score))));
        line.rounds += 1;
        let lowest = line
            .trials
            .iter()
            .copied()
            .min_by(|a, b| a.1.total_cmp(&b.1).then(a.0.total_cmp(&b.0)));
        let (length, value) = lowest.unwrap_or((0.0, f64::INFINITY));
        // The minimum of the parabola through the start, its slope, and a trial.
        let vertex = |(length, value): (f64, f64)| {
            let bend = value - self.loss - line.slope * length;
            if bend > 0.0 { -line.slope * length * length / (2.0 * bend) } else { f64::INFINITY }
        };
        let has_gained = value < self.loss;
        let next = if has_gained {
            let is_last = line.trials.iter().all(|trial| trial.0 <= length);
            let is_off = (vertex((length, value)) / length).ln().abs() > 0.2;
            (is_off
                && (is_last || line.rounds == 1)
                && line.trials[line.trials.len() - scores.len()..].contains(&(length, value)))
            .then(|| vertex((length, value)).min(10.0 * length))
        } else {
            let shortest =
                line.trials.iter().copied().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
            // A step as short as the differences cannot be trusted to them.
            let is_resolved = shortest.0 * dot(&line.direction, &line.direction).sqrt()
                > if self.is_central { 1e-15 } else { 1e-8 };
            is_resolved.then(|| vertex(shortest).clamp(0.02 * shortest.0, 0.5 * shortest.0))
        };
        if let Some(next) = next.filter(|_| line.rounds < MAX_TRIALS) {
            self.phase = Phase::Line(Line { length: next, ..line });
            return;
        }
        if !has_gained {
            return self.recover(frame);
        }
        let mut end = self.position.clone();
        add_scaled(&mut end, length, &line.direction);
        frame.clamp(&mut end);
        self.step = end.iter().zip(&self.position).map(|(end, start)| end - start).collect();
        self.gains.push_front(self.loss - value);
        (self.position, self.loss, self.iterations) = (end, value, self.iterations + 1);
        // On a kinked or rugged function it would crawl for ever; a smooth one is done by now.
        let n = self.position.len();
        self.gains.truncate(3);
        self.phase =
            if self.iterations > 50 + 5 * n.min(1000) { Phase::Done } else { Phase::Gradient };
    }
}

impl Line {
    /// The length itself, and then ever further below and above it.
    fn length_at(&self, index: usize) -> f64 {
        self.length * [1.0, 0.5, 2.0, 0.2, 5.0, 0.04, 25.0, 0.003][index]
    }
}

impl BatchSolver for Lbfgs {
    fn plan(&mut self, frame: &NormalizedCoordinates, _level: Level, _rng: &mut Rng) -> usize {
        match self.phase {
            Phase::Start => 1,
            Phase::Gradient => frame.count_up_to(Kind::Real) * (1 + usize::from(self.is_central)),
            Phase::Line(_) => self.width,
            Phase::Done => 0,
        }
    }

    fn position(&self, index: usize, frame: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(&self.position);
        match &self.phase {
            Phase::Gradient => {
                let reals = frame.count_up_to(Kind::Real);
                let (i, side) = (index % reals, index / reals);
                position[i] += self.offset(&frame.axes()[i], position[i], side);
            }
            Phase::Line(line) => {
                add_scaled(position, line.length_at(index), &line.direction);
                frame.clamp(position);
            }
            Phase::Start | Phase::Done => {}
        }
    }

    fn absorb(&mut self, scores: &[Score], frame: &NormalizedCoordinates, _level: Level) {
        match std::mem::replace(&mut self.phase, Phase::Done) {
            Phase::Start if loss(scores[0]).is_finite() => {
                (self.loss, self.phase) = (loss(scores[0]), Phase::Gradient)
            }
            Phase::Gradient => self.absorb_gradient(scores, frame),
            Phase::Line(line) => self.absorb_line(line, scores, frame),
            Phase::Start | Phase::Done => {}
        }
    }
}
