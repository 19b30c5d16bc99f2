//! Descent in random subspaces, for many variables. Discrete variables stay fixed.
//!
//! A few probes, each of which changes every variable, give the gradient within their span, and a
//! parabola along it gives the step. So it gains long before a whole gradient could be measured.

use fearless_simd::Level;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::loss;
use crate::numeric::matrix::{add_scaled, dot};
use crate::numeric::random::Rng;
use crate::search::scheduler::BatchSolver;
use crate::space::{Kind, NormalizedCoordinates};
use crate::{Key, Score, packed};

/// These were tuned on the shapes of `benches/tuning_families.py` with 1,000 variables. A round has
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
const PROBE_SHARE: f64 = 0.1;
const MAGNIFICATION_FACTOR: f64 = 1.5;
const MAX_MAGNIFICATION: f64 = 300.0;
const MIN_SIGNAL: f64 = 3.0;
/// It gives way to L-BFGS once n evaluations gain more than this share of what the n before did,
/// as slow convergence means uneven curvatures. It ends after so many rounds with no gain.
const SLOW_CONVERGENCE: f64 = 0.6;
const MAX_IDLE_ROUNDS: usize = 30;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SubspaceDescent {
    #[serde(with = "packed")]
    pub position: Vec<f64>,
    /// The standard deviation of the noise, which the policy keeps up to date.
    pub noise: f64,
    loss: f64,
    /// The usual length of a step, and the factor on the probes.
    step: f64,
    magnification: f64,
    /// The seeds of this round's probes.
    seeds: Vec<u64>,
    /// The line's direction, of length 1, while the round is a line search.
    #[serde(with = "packed")]
    direction: Vec<f64>,
    width: usize,
    evaluations: usize,
    idle: usize,
    /// The best loss at the end of each n evaluations, and last the best so far.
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

impl SubspaceDescent {
    pub fn new(position: Vec<f64>, width: usize) -> Self {
        Self { position, step: FIRST_STEP, magnification: 1.0, width, ..Self::default() }
    }

    fn probe_length(&self) -> f64 {
        PROBE_SHARE * self.magnification * self.step
    }

    /// The line is measured at once and twice this length, as far out as noise requires.
    fn line_length(&self) -> f64 {
        self.probe_length().max(self.step)
    }

    fn absorb_probes(&mut self, losses: &[f64], reals: usize) {
        let mut finite = Vec::from_iter(losses[1..].iter().copied().filter(|loss| loss.is_finite()));
        let (count, mean) = (finite.len(), finite.iter().sum::<f64>() / finite.len() as f64);
        let spread = (finite.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count as f64).sqrt();
        (self.loss, self.direction) = (losses[0], vec![0.0; reals]);
        for (&seed, loss) in self.seeds.iter().zip(&losses[1..]) {
            let weight = if loss.is_finite() { (mean - loss) / spread } else { -1.0 };
            add_signs(&mut self.direction, if weight.is_finite() { weight } else { 0.0 }, seed);
        }
        let length = dot(&self.direction, &self.direction).sqrt().max(f64::MIN_POSITIVE);
        self.direction.iter_mut().for_each(|entry| *entry /= length);
        finite.sort_by(f64::total_cmp);
        finite.dedup();
        let is_faint = 3 * finite.len() < 2 * count || spread < MIN_SIGNAL * self.noise;
        let factor = if is_faint { MAGNIFICATION_FACTOR } else { MAGNIFICATION_FACTOR.recip() };
        self.magnification = (self.magnification * factor).clamp(1.0, MAX_MAGNIFICATION);
    }

    fn absorb_line(&mut self, [near, far]: [f64; 2], coordinates: &NormalizedCoordinates) {
        let curvature = far - 2.0 * near + self.loss;
        let lengths = match curvature {
            _ if curvature > 0.0 && curvature.is_finite() => 0.5 + (self.loss - near) / curvature,
            _ if far < self.loss.min(near) => 2.0,
            _ => f64::from(near < self.loss),
        };
        let step = (lengths * self.line_length()).clamp(0.0, MAX_STEP * self.step);
        let direction = std::mem::take(&mut self.direction);
        add_scaled(&mut self.position[..direction.len()], step, &direction);
        coordinates.clamp(&mut self.position);
        if near != self.loss || far != self.loss {
            self.step *= (step / self.step).max(MIN_STEP).powf(STEP_RATE);
        }
    }

    /// Under noise L-BFGS would be no better, so only a lack of gains ends the search.
    fn is_done(&self) -> bool {
        let is_slow = match self.records[..] {
            [.., a, b, c, _] => b - c > SLOW_CONVERGENCE * (a - b) || b == c,
            _ => false,
        };
        match self.noise > 0.0 {
            true => self.idle * MAX_PROBES > self.position.len().max(MAX_IDLE_ROUNDS * MAX_PROBES),
            false => is_slow || self.idle > MAX_IDLE_ROUNDS,
        }
    }
}

impl BatchSolver for SubspaceDescent {
    fn plan(&mut self, _: &NormalizedCoordinates, _: Level, rng: &mut Rng) -> usize {
        if !self.direction.is_empty() {
            return 2;
        }
        let probes = (self.evaluations / EVALUATIONS_A_PROBE).clamp(MIN_PROBES, MAX_PROBES);
        let size = (1 + probes).next_multiple_of(self.width);
        self.seeds = (1..size).map(|_| rng.random()).collect();
        if self.is_done() { 0 } else { size }
    }

    fn position(&self, index: usize, coordinates: &NormalizedCoordinates, position: &mut [f64]) {
        position.copy_from_slice(&self.position);
        let reals = &mut position[..coordinates.count_up_to(Kind::Real)];
        if !self.direction.is_empty() {
            add_scaled(reals, (index + 1) as f64 * self.line_length(), &self.direction);
        } else if index > 0 {
            let size = self.probe_length() / (reals.len() as f64).sqrt();
            add_signs(reals, size, self.seeds[index - 1]);
        }
        coordinates.clamp(position);
    }

    fn absorb(&mut self, scores: &[Score], coordinates: &NormalizedCoordinates, _: Level) {
        let losses = Vec::from_iter(scores.iter().map(|&score| loss(score)));
        let reals = coordinates.count_up_to(Kind::Real);
        match self.direction.is_empty() {
            true => self.absorb_probes(&losses, reals),
            false => self.absorb_line([losses[0], losses[1]], coordinates),
        }
        let record = self.records.pop().unwrap_or(f64::INFINITY);
        let lowest = losses.into_iter().fold(record, f64::min);
        self.idle = if lowest < record { 0 } else { self.idle + usize::from(self.direction.is_empty()) };
        self.evaluations += scores.len();
        self.records.resize(2 + self.evaluations / reals, lowest);
    }
}
