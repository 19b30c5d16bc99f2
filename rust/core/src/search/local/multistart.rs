//! One Newton descent from each of some starts, and no more: how sampling looks for modes.

use serde::{Deserialize, Serialize};

use super::lbfgs::Lbfgs;
use crate::search::scheduler::{BatchSolver, PolicyContext, RestartPolicy};
use crate::{Points, Score};

#[derive(Clone, Serialize, Deserialize)]
pub struct Multistart {
    /// In search coordinates.
    starts: Points<f64>,
    #[serde(default)]
    ends: Vec<(Vec<f64>, Score)>,
}

impl RestartPolicy for Multistart {
    type Job = Lbfgs;

    fn start(&mut self, scene: &mut PolicyContext) -> Option<Lbfgs> {
        let start = self.starts.take_front(1);
        start.rows().next().map(|start| Lbfgs::new(scene.frame.locate(start), scene.batch_size))
    }

    fn rounds(job: &mut Lbfgs) -> &mut dyn BatchSolver {
        job
    }

    fn review(&mut self, job: &mut Lbfgs, spent: usize, _scene: &mut PolicyContext) -> bool {
        // A log-density that has all but stopped rising is as good as at its mode.
        let goes_on = spent > 0 && !job.has_slowed_to(1e-3);
        if !goes_on {
            self.ends.push((job.position.clone(), Score::new(-job.loss)));
        }
        goes_on
    }

    fn patience(&self, _dimension: u64) -> u64 {
        u64::MAX
    }

    fn optima(&self, _best: Score) -> Vec<(&[f64], Score)> {
        self.ends.iter().map(|(position, score)| (&position[..], *score)).collect()
    }
}
