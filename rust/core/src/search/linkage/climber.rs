//! One point's way up: single changes, plateaus, and then optimal mixing with each level.
//!
//! To fill a batch, a climber tries moves before it knows how earlier ones went. A move that
//! helped a point which the climber has since left is simply tried again.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::levels::Levels;
use super::plateau::Plateau;
use super::tree::Clusters;
use crate::evaluation::Request;
use crate::numeric::points::fingerprint;
use crate::numeric::random::{Draw, Rng};
use crate::{Context, Gene, Score, Space, packed};

/// Members of a level to look through for one that differs on a cluster.
const DONORS: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
struct Spot<G: Gene> {
    #[serde(with = "packed")]
    point: Vec<G>,
    key: u64,
}

impl<G: Gene> Spot<G> {
    fn new(point: Vec<G>) -> Self {
        Self { key: fingerprint(&point), point }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
struct Trial<G: Gene> {
    spot: Spot<G>,
    #[serde(with = "packed")]
    changed: Vec<u32>,
    /// The fingerprint of the point that it changed.
    parent: u64,
    is_retry: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
enum Phase<G: Gene> {
    Starting,
    /// Goes round the single changes until all have failed since the last improvement.
    Singles {
        next: usize,
        left: usize,
        left_in_pass: usize,
        neutral: Vec<u32>,
    },
    /// Remembers where it began, and how many single changes had yet to fail there.
    Plateau {
        plateau: Plateau,
        entrance: Spot<G>,
        next: usize,
        left: usize,
    },
    Mixing {
        level: usize,
        clusters: Arc<Clusters>,
        next: usize,
        before: Score,
    },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Climber<G: Gene> {
    here: Spot<G>,
    pub score: Score,
    /// Where it will be if the retries that are out all succeed; new trials start there.
    ahead: Spot<G>,
    phase: Phase<G>,
    /// Each single change, as a variable and which of its other values to try, in random order.
    #[serde(with = "packed")]
    singles: Vec<[u32; 2]>,
    trials: VecDeque<Trial<G>>,
    retries: VecDeque<Trial<G>>,
}

impl<G: Gene> Climber<G> {
    pub fn new(point: Vec<G>) -> Self {
        let (here, score, phase) = (Spot::new(point), Score::default(), Phase::Starting);
        let (trials, retries) = Default::default();
        Self { ahead: here.clone(), here, score, phase, singles: Vec::new(), trials, retries }
    }

    /// Goes on until it is done, which it returns, or has to wait with `depth` trials out.
    pub fn advance(
        &mut self,
        request: &mut Request<G>,
        levels: &mut Levels<G>,
        depth: usize,
        context: Context,
        rng: &mut Rng,
    ) -> bool {
        if let Phase::Starting = self.phase {
            let Some(score) = request.look(&self.here.point, self.here.key) else { return false };
            (self.score, self.singles) = (score, context.space.single_changes());
            self.singles.shuffle(rng);
            self.phase = self.pass(0, self.singles.len());
        }
        loop {
            while let Some(score) =
                self.trials.front().and_then(|t| request.look(&t.spot.point, t.spot.key))
            {
                self.judge(score, request);
            }
            if self.trials.len() >= depth || request.room() == 0 {
                return false;
            }
            if let Some(trial) = self.next_trial(levels, depth, context.space, rng) {
                if !self.trials.is_empty() {
                    request.look(&trial.spot.point, trial.spot.key);
                }
                self.trials.push_back(trial);
            } else if !self.trials.is_empty() {
                return false;
            } else if !self.next_phase(levels, context, rng) {
                return true;
            }
        }
    }

    fn pass(&self, next: usize, left: usize) -> Phase<G> {
        Phase::Singles { next, left, left_in_pass: self.singles.len(), neutral: Vec::new() }
    }

    /// Acts on the oldest trial's score.
    fn judge(&mut self, score: Score, request: &Request<G>) {
        let Some(trial) = self.trials.pop_front() else { return };
        let is_current = trial.parent == self.here.key;
        let parent = if is_current { Some(self.score) } else { request.cache().get(trial.parent) };
        let outcome = score.cmp(&parent.unwrap_or(self.score));
        let is_accepted = match &mut self.phase {
            Phase::Plateau { plateau, .. } => {
                if parent == Some(self.score) || outcome == Ordering::Less {
                    plateau.observe(&trial.changed, outcome);
                }
                if score > self.score {
                    plateau.improved_by(&trial.changed);
                }
                score > self.score || (is_current && outcome == Ordering::Equal)
            }
            _ if !is_current && outcome == Ordering::Greater => {
                return self.retries.push_back(trial);
            }
            Phase::Singles { left, neutral, .. } => {
                match outcome {
                    Ordering::Equal => neutral.extend(&trial.changed),
                    Ordering::Greater => *left = self.singles.len() - 1,
                    Ordering::Less => {}
                }
                outcome == Ordering::Greater
            }
            _ => is_current && outcome != Ordering::Less,
        };
        if is_accepted {
            (self.here, self.score) = (trial.spot, score);
        }
        // Only a successful retry leaves the chain of retries behind it standing.
        if is_accepted != trial.is_retry {
            self.ahead.clone_from(&self.here);
        }
    }

    fn next_trial(
        &mut self,
        levels: &Levels<G>,
        depth: usize,
        space: &Space,
        rng: &mut Rng,
    ) -> Option<Trial<G>> {
        let (mut point, parent) = (self.ahead.point.clone(), self.ahead.key);
        let retry = self.retries.pop_front();
        let changed = match (&retry, &mut self.phase) {
            (Some(retry), _) => copy(&retry.changed, &retry.spot.point, &mut point),
            (None, Phase::Starting) => return None,
            (None, Phase::Singles { next, left, left_in_pass, .. }) => {
                (*left, *left_in_pass) =
                    (left.checked_sub(1).filter(|_| *left_in_pass > 0)?, *left_in_pass - 1);
                let [variable, other] = self.singles[*next];
                *next = (*next + 1) % self.singles.len();
                space.change(&mut point, variable as usize, other as usize);
                vec![variable]
            }
            (None, Phase::Plateau { plateau, .. }) => {
                let changed = plateau.choose(depth, rng)?;
                for &variable in &changed {
                    let others = space.options(variable as usize) - 1;
                    space.change(&mut point, variable as usize, rng.below(others));
                }
                changed
            }
            (None, Phase::Mixing { level, clusters, next, .. }) => loop {
                let (cluster, members) = (clusters.get(*next)?, levels.members(*level));
                *next += 1;
                let first = rng.below(members.len());
                let donors =
                    (first..members.len()).chain(0..first).take(DONORS).map(|row| members.row(row));
                let differs = |donor: &&[G]| {
                    cluster.iter().any(|&i| G::get(donor, i as usize) != G::get(&point, i as usize))
                };
                if let Some(donor) = { donors }.find(differs) {
                    break copy(cluster, donor, &mut point);
                }
            },
        };
        space.repair(&mut point, &changed, rng);
        let spot = Spot::new(point);
        if retry.is_some() {
            self.ahead.clone_from(&spot);
        }
        Some(Trial { spot, changed, parent, is_retry: retry.is_some() })
    }

    /// Returns false after the last phase.
    fn next_phase(&mut self, levels: &mut Levels<G>, context: Context, rng: &mut Rng) -> bool {
        let variables = context.space.variables;
        let (level, has_improved) = match std::mem::replace(&mut self.phase, Phase::Starting) {
            Phase::Singles { next, left, mut neutral, .. } if neutral.len() > 1 => {
                neutral.sort_unstable();
                neutral.dedup();
                let (plateau, entrance) = (Plateau::new(neutral, variables), self.here.clone());
                self.phase = Phase::Plateau { plateau, entrance, next, left };
                return true;
            }
            Phase::Plateau { plateau, next, .. } if plateau.improvements > 0 => {
                self.phase = self.pass(next, self.singles.len());
                return true;
            }
            phase @ (Phase::Singles { next, left, .. } | Phase::Plateau { next, left, .. }) => {
                // Back at the entrance, the single changes that failed there need no second look.
                if let Phase::Plateau { entrance, .. } = phase {
                    (self.here, self.ahead) = (entrance.clone(), entrance);
                }
                if left > 0 {
                    self.phase = self.pass(next, left);
                    return true;
                }
                (0, true)
            }
            Phase::Mixing { level, before, .. } => (level + 1, self.score > before),
            Phase::Starting => return true,
        };
        if has_improved {
            levels.add(level, &self.here.point, variables, rng);
        }
        let Some(clusters) = levels.clusters(level, context, rng) else { return false };
        self.phase = Phase::Mixing { level, clusters, next: 0, before: self.score };
        true
    }
}

/// Gives `point` the donor's values on `variables`, and returns those that changed.
fn copy<G: Gene>(variables: &[u32], donor: &[G], point: &mut [G]) -> Vec<u32> {
    let takes = |&variable: &u32| {
        let (variable, value) = (variable as usize, G::get(donor, variable as usize));
        let differs = G::get(point, variable) != value;
        G::set(point, variable, value);
        differs
    };
    variables.iter().copied().filter(takes).collect()
}
