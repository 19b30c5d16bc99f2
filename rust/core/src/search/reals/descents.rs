//! One Newton descent from each of some starts, and no more: how sampling looks for modes.

use serde::{Deserialize, Serialize};

use super::lanes::{Plan, Rounds, Scene};
use super::newton::Newton;
use crate::{Points, Score};

#[derive(Clone, Serialize, Deserialize)]
pub struct Descents {
    /// In search coordinates.
    starts: Points<f64>,
    #[serde(default)]
    ends: Vec<(Vec<f64>, Score)>,
}

impl Plan for Descents {
    type Job = Newton;

    fn start(&mut self, scene: &mut Scene) -> Option<Newton> {
        let start = self.starts.take_front(1);
        start.rows().next().map(|start| Newton::new(scene.frame.locate(start), scene.batch_size))
    }

    fn rounds(job: &mut Newton) -> &mut dyn Rounds {
        job
    }

    fn review(&mut self, job: &mut Newton, spent: usize, _scene: &mut Scene) -> bool {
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
