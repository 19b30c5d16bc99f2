//! Descent in random subspaces, for many variables. Discrete variables stay fixed.
//!
//! A few probes, each of which changes every variable, give the gradient within their span, and a
//! parabola along it gives the step. So it gains long before a whole gradient could be measured.
//! Every other step is followed by one along the trend of the path, which acts as momentum.

use fearless_simd::Level;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::loss;
use crate::evaluation::SharedDetails;
use crate::numeric::matrix::{add_scaled, dot};
use crate::numeric::random::Rng;
use crate::search::scheduler::BatchSolver;
use crate::space::{Kind, NormalizedCoordinates};
use crate::{Key, Score, packed};

/// These are rules of thumb, tried on bowls and networks of 1,000 variables. A round has
/// a probe for every few evaluations so far, within these limits.
const MIN_PROBES: usize = 6;
const MAX_PROBES: usize = 32;
const EVALUATIONS_A_PROBE: usize = 4;
/// The first step, as its change to a typical variable times the root of their number.
const FIRST_STEP: f64 = 0.5;
/// A step is at most this many times the line's first length, and moves the next round's this share
/// of the way, in logarithms. A line that rises at once counts as a step of `MIN_STEP` lengths.
const MAX_STEP: f64 = 3.0;
const MIN_STEP: f64 = 0.2;
const STEP_RATE: f64 = 0.5;
/// Probes are this share of a step long. They are magnified by the factor, up to the limit, while
/// their values tie or vary by less than so many times the noise.
const PROBE_SHARE: f64 = 0.5;
const MAGNIFICATION_FACTOR: f64 = 1.5;
const MAX_MAGNIFICATION: f64 = 60.0;
const MIN_SIGNAL: f64 = 3.0;
/// The slow mean spans about one in this many of the steps so far, and the fast one a quarter of
/// that, unless these rates are higher. The trend's length adapts like a step's, down to a limit.
const TREND_STEPS: f64 = 3.0;
const MIN_TREND_RATE: f64 = 0.01;
const MIN_FAST_RATE: f64 = 0.2;
const TREND_RATE: f64 = 0.3;
const MIN_TREND: f64 = 0.05;
/// It gives way to L-BFGS, which learns curvatures, once n evaluations gain this share of what the
/// n before did. If values are too rough for differences, it waits for so many evaluations a
/// variable.
const SLOW_CONVERGENCE: f64 = 0.25;
const MAX_LENGTH: usize = 30;
/// It also ends after this many steps with no gain, or more under noise.
const MAX_IDLE_ROUNDS: usize = 30;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SubspaceDescent {
    #[serde(with = "packed")]
    pub position: Vec<f64>,
    /// The standard deviation of the noise, which the policy keeps up to date.
    pub noise: f64,
    /// The usual length of a step, and the factor on the probes.
    step: f64,
    magnification: f64,
    /// The seeds of this round's probes.
    seeds: Vec<u64>,
    /// While the round is a line search, the offset that it tries none, one and two times.
    #[serde(with = "packed")]
    line: Vec<f64>,
    /// A fast and a slow running mean of the position. The trend is a multiple of their difference.
    means: [Vec<f64>; 2],
    trend: f64,
    is_trend: bool,
    steps: usize,
    width: usize,
    evaluations: usize,
    idle: usize,
    has_digits: bool,
    /// The lowest loss at the start, after each n evaluations, and so far.
    records: Vec<f64>,
}

/// Adds `size` to each number, or subtracts it, as the seed decides.
fn add_signs(numbers: &mut [f64], size: f64, seed: u64) {
    let mut rng = Key::new(seed).rng();
    for chunk in numbers.chunks_mut(64) {
        let signs: u64 = rng.random();
        for (bit, x) in chunk.iter_mut().enumerate() {
            *x += f64::from_bits(size.to_bits() ^ (signs >> bit << 63));
        }
    }
}

/// Whether a value is more precise than float32, or than eight decimal digits.
fn has_digits(value: f64) -> bool {
    f64::from(value as f32) != value && format!("{value:.7e}").parse() != Ok(value)
}

impl SubspaceDescent {
    pub fn new(position: Vec<f64>, width: usize) -> Self {
        let means = [position.clone(), position.clone()];
        Self {
            position,
            means,
            trend: 1.0,
            step: FIRST_STEP,
            magnification: 1.0,
            width,
            ..Self::default()
        }
    }

    fn probe_length(&self) -> f64 {
        PROBE_SHARE * self.magnification * self.step
    }

    /// A line is measured as far out as noise requires.
    fn line_length(&self) -> f64 {
        self.probe_length().max(self.step)
    }

    fn absorb_probes(&mut self, losses: &[f64], reals: usize) {
        let mut finite = Vec::from_iter(losses.iter().copied().filter(|loss| loss.is_finite()));
        let (count, mean) = (finite.len(), finite.iter().sum::<f64>() / finite.len() as f64);
        let spread = (finite.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count as f64).sqrt();
        self.line = vec![0.0; reals];
        for (&seed, loss) in self.seeds.iter().zip(losses) {
            let weight = if loss.is_finite() { (mean - loss) / spread } else { -1.0 };
            add_signs(&mut self.line, if weight.is_finite() { weight } else { 0.0 }, seed);
        }
        finite.sort_by(f64::total_cmp);
        finite.dedup();
        let is_faint = 3 * finite.len() < 2 * count || spread < MIN_SIGNAL * self.noise;
        let factor = if is_faint { MAGNIFICATION_FACTOR } else { MAGNIFICATION_FACTOR.recip() };
        self.magnification = (self.magnification * factor).clamp(1.0, MAX_MAGNIFICATION);
        let scale = self.line_length() / dot(&self.line, &self.line).sqrt().max(1e-100);
        self.line.iter_mut().for_each(|entry| *entry *= scale);
    }

    /// Moves to the least of the parabola through the line's losses, and returns how many lengths
    /// away that is, at most `most`.
    fn follow_line(
        &mut self,
        losses: &[f64],
        most: f64,
        coordinates: &NormalizedCoordinates,
    ) -> f64 {
        let (here, near, far) = (losses[0], losses[1], losses[2]);
        let curvature = far - 2.0 * near + here;
        let lengths = match curvature {
            _ if curvature > 0.0 && curvature.is_finite() => 0.5 + (here - near) / curvature,
            _ if far < here.min(near) => 2.0,
            _ => f64::from(near < here),
        };
        let (lengths, line) = (lengths.clamp(0.0, most), std::mem::take(&mut self.line));
        add_scaled(&mut self.position[..line.len()], lengths, &line);
        coordinates.clamp(&mut self.position);
        lengths
    }

    fn absorb_step(&mut self, losses: &[f64], coordinates: &NormalizedCoordinates) {
        let (reals, ratio) = (self.line.len(), self.line_length() / self.step);
        let steps = ratio * self.follow_line(losses, MAX_STEP / ratio, coordinates);
        if losses.iter().any(|&loss| loss != losses[0]) {
            self.step *= steps.max(MIN_STEP).powf(STEP_RATE);
        }
        self.steps += 1;
        let rate = (TREND_STEPS / (self.steps as f64 + TREND_STEPS)).max(MIN_TREND_RATE);
        for (mean, rate) in
            self.means.iter_mut().zip([(4.0 * rate).clamp(MIN_FAST_RATE, 1.0), rate])
        {
            mean.iter_mut().zip(&self.position).for_each(|(mean, x)| *mean += rate * (x - *mean));
        }
        self.is_trend = self.steps.is_multiple_of(2);
        if self.is_trend {
            let [fast, slow] = &self.means;
            self.line = (0..reals).map(|i| self.trend * (fast[i] - slow[i])).collect();
        }
    }

    fn is_done(&self) -> bool {
        let (n, is_rough) = (self.position.len(), self.noise > 0.0 || !self.has_digits);
        let is_slow =
            matches!(self.records[..], [.., a, b, c, _] if b - c > SLOW_CONVERGENCE * (a - b));
        is_slow && !is_rough
            || self.evaluations > MAX_LENGTH * n
            || self.idle > MAX_IDLE_ROUNDS.max(if self.noise > 0.0 { n / MAX_PROBES } else { 0 })
    }
}

impl BatchSolver for SubspaceDescent {
    fn plan(&mut self, _: &NormalizedCoordinates, _: Level, rng: &mut Rng) -> usize {
        if !self.line.is_empty() {
            return 3;
        }
        let probes = (self.evaluations / EVALUATIONS_A_PROBE).clamp(MIN_PROBES, MAX_PROBES);
        self.seeds = (0..probes.next_multiple_of(self.width)).map(|_| rng.random()).collect();
        if self.is_done() { 0 } else { self.seeds.len() }
    }

    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(&self.position);
        let reals = &mut position[..coordinates.count_up_to(Kind::Real)];
        match self.line.is_empty() {
            true => add_signs(
                reals,
                self.probe_length() / (reals.len() as f64).sqrt(),
                self.seeds[index],
            ),
            false => add_scaled(reals, index as f64, &self.line),
        }
        coordinates.clamp(position);
    }

    fn absorb(
        &mut self,
        scores: &[Score],
        _: &[SharedDetails],
        coordinates: &NormalizedCoordinates,
        _: Level,
    ) {
        let losses = Vec::from_iter(scores.iter().map(|&score| loss(score)));
        if self.line.is_empty() {
            self.absorb_probes(&losses, coordinates.count_up_to(Kind::Real));
            self.idle += 1;
        } else if std::mem::take(&mut self.is_trend) {
            let lengths = self.follow_line(&losses, MAX_STEP, coordinates);
            self.trend = (self.trend * lengths.max(MIN_STEP).powf(TREND_RATE)).max(MIN_TREND);
        } else {
            self.absorb_step(&losses, coordinates);
        }
        self.has_digits = self.has_digits || losses.iter().any(|&loss| has_digits(loss));
        let record = self.records.pop().unwrap_or(f64::INFINITY);
        let lowest = losses.into_iter().fold(record, f64::min);
        self.idle = if lowest < record { 0 } else { self.idle };
        self.evaluations += scores.len();
        self.records.resize(2 + self.evaluations / self.position.len(), lowest);
    }
}
