//! Increasing transforms of losses. A surrogate fits the one that makes its data most likely, so it
//! matters little whether an objective returns an error, its square or its logarithm.

use serde::{Deserialize, Serialize};

use crate::numeric::random::{Draw, Rng};

/// The powers that a random warping has. The largest is as good as an exponential.
const POWERS: [f64; 6] = [0.0, 0.25, 0.5, 2.0, 4.0, 64.0];
/// A random warping's knee lies within this many powers of e of the typical gap.
const KNEE_RANGE: f64 = 4.0;

/// Box and Cox's transform of `1 + gap / knee`, where the gap is a loss less the lowest one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Warping {
    power: f64,
    knee: f64,
}

impl Warping {
    pub const IDENTITY: Self = Self { power: 1.0, knee: 1.0 };

    pub fn random(typical_gap: f64, rng: &mut Rng) -> Self {
        let power = POWERS[rng.below(POWERS.len())];
        let knee = typical_gap * (KNEE_RANGE * (2.0 * rng.uniform() - 1.0)).exp();
        Self { power, knee: knee * power.max(1.0) }
    }

    /// A small change, of a size that is log-uniform over three decades.
    pub fn nudged(self, rng: &mut Rng) -> Self {
        let size = 1e-3_f64.powf(rng.uniform());
        let power =
            if rng.below(2) == 0 { self.power } else { self.power + size * rng.normal() / 4.0 };
        Self { power: power.max(0.0), knee: self.knee * (size * rng.normal()).exp() }
    }

    /// The same transform after the lowest loss has fallen by `gain`.
    pub fn after(self, gain: f64) -> Self {
        match self == Self::IDENTITY {
            true => self,
            false => Self { knee: (self.knee - gain).max(self.knee / 8.0), ..self },
        }
    }

    /// The warped gap, whose slope is 1 at zero, and the logarithm of its slope here.
    pub fn apply(self, gap: f64) -> (f64, f64) {
        if self == Self::IDENTITY {
            return (gap, 0.0);
        }
        let log = (gap / self.knee).ln_1p();
        let warped = if self.power == 0.0 { log } else { (self.power * log).exp_m1() / self.power };
        (self.knee * warped, (self.power - 1.0) * log)
    }
}
