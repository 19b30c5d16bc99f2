//! The one temperature estimator. Temperatures follow the losses of moves, so annealing needs no
//! knowledge of the objective's scale.

use serde::{Deserialize, Serialize};

/// An anneal starts at this multiple of a typical loss, which it then often accepts, and ends at
/// this multiple of a small one, which it then refuses. They are rules of thumb, which
/// the MaxCut, TSP and colouring benchmarks check.
const HOT_FACTOR: f64 = 0.6;
const COLD_FACTOR: f64 = 0.15;
/// Among the flips at a local optimum, the small loss is this quantile.
const SMALL_AT_AN_OPTIMUM: f64 = 0.01;
/// Among a chain's random moves, most of which are hopeless, the typical loss and the small one
/// are these quantiles.
const QUANTILES_OF_MOVES: [f64; 2] = [0.05, 0.005];
/// A running quantile falls by this factor at a smaller loss. At a larger one it rises by this
/// multiple of its share, which is about -ln 0.6, so that it holds still in the right place.
const FALL: f64 = 0.6;
const RISE: f64 = 0.5;
/// A loss below this share of the largest is rounding.
const ROUNDING: f64 = 1e-12;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Temperatures {
    pub hot: f64,
    pub cold: f64,
}

impl Temperatures {
    /// The geometric schedule, for `progress` from 0 to 1.
    pub fn at(self, progress: f64) -> f64 {
        self.hot * (self.cold / self.hot).powf(progress)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TemperatureEstimator {
    /// A typical loss and a small one, once any has been seen.
    losses: Option<[f64; 2]>,
}

impl TemperatureEstimator {
    /// From the losses of all flips at a local optimum. Their geometric mean is the typical one.
    pub fn at_an_optimum(mut losses: Vec<f64>) -> Self {
        let largest = losses.iter().copied().fold(0.0, f64::max);
        losses.retain(|&loss| loss > ROUNDING * largest);
        let count = losses.len() as f64;
        let typical = (losses.iter().map(|loss| loss.ln()).sum::<f64>() / count).exp();
        let rank = (SMALL_AT_AN_OPTIMUM * count) as usize;
        let small = (count > 0.0).then(|| *losses.select_nth_unstable_by(rank, f64::total_cmp).1);
        Self { losses: small.map(|small| [typical, small]) }
    }

    /// Takes the loss of one more random move.
    #[inline]
    pub fn observe(&mut self, loss: f64) {
        let estimates = self.losses.get_or_insert([loss; 2]);
        for (estimate, share) in estimates.iter_mut().zip(QUANTILES_OF_MOVES) {
            *estimate = match loss < *estimate {
                true => (FALL * *estimate).max(loss),
                false => (*estimate * (1.0 + RISE * share)).min(loss),
            };
        }
    }

    /// `heat` multiplies the starting temperature. With no loss seen, both are next to zero.
    #[inline]
    pub fn temperatures(self, heat: f64) -> Temperatures {
        let [typical, small] = self.losses.unwrap_or([1e-100; 2]);
        Temperatures { hot: heat * HOT_FACTOR * typical, cold: COLD_FACTOR * small }
    }
}
