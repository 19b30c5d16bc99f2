//! One L-BFGS ascent from each of some starts, and no more. Sampling looks for modes with it.

use serde::{Deserialize, Serialize};

use super::lbfgs::Lbfgs;
use crate::search::scheduler::{BatchSolver, PolicyContext, RestartPolicy};
use crate::{Points, Score};

/// A log-density that rises by less than this in three iterations is as good as at its mode: the
/// density then changes by a tenth of a per cent.
const NEGLIGIBLE_GAIN: f64 = 1e-3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Multistart {
    /// In search coordinates.
    starts: Points<f64>,
    #[serde(default)]
    ends: Vec<(Vec<f64>, Score)>,
}

impl RestartPolicy for Multistart {
    type Job = Lbfgs;

    fn start(&mut self, context: &mut PolicyContext) -> Option<Lbfgs> {
        let start = self.starts.take_front(1);
        let start = context.coordinates.normalize(start.rows().next()?);
        let scales = vec![1.0; start.len()];
        Some(Lbfgs::new(start, scales, context.batch_size, context.has_gradient))
    }

    fn solver(job: &mut Lbfgs) -> &mut dyn BatchSolver {
        job
    }

    fn review(&mut self, job: &mut Lbfgs, spent: usize, _: &mut PolicyContext) -> bool {
        let goes_on = spent > 0 && !job.has_slowed_to(NEGLIGIBLE_GAIN);
        if !goes_on {
            self.ends.push((job.position.clone(), Score::new(-job.loss)));
        }
        goes_on
    }

    fn optima(&self, _best: Score) -> Vec<(&[f64], Score)> {
        self.ends.iter().map(|(position, score)| (&position[..], *score)).collect()
    }
}
