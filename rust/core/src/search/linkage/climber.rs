//! Improves one solution for the population pyramid: first-improvement hill climbing, a search of
//! any plateau, and then optimal mixing with each level.
//!
//! To fill a batch, a climber proposes moves before it knows the scores of earlier ones. A move
//! that improved a point which the climber has since left is retried on the current point.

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

/// The most members of a level that are searched for a donor that differs on a cluster. This rule
/// of thumb bounds the time spent on clusters where the level has converged.
const DONORS: usize = 32;

/// A point with its fingerprint.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
struct Solution<G: Gene> {
    #[serde(with = "packed")]
    point: Vec<G>,
    key: u64,
}

impl<G: Gene> Solution<G> {
    fn new(point: Vec<G>) -> Self {
        Self { key: fingerprint(&point), point }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
struct Move<G: Gene> {
    solution: Solution<G>,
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
    /// Cycles through the single changes until all have failed since the last improvement.
    /// `neutral` collects the variables whose change left the score as it was.
    Singles {
        next: usize,
        left: usize,
        left_in_pass: usize,
        neutral: Vec<u32>,
    },
    /// Changes many neutral variables at once. If that fails, `Singles` resumes at `entrance`.
    Plateau {
        plateau: Plateau,
        entrance: Solution<G>,
        next: usize,
        left: usize,
    },
    /// Copies each cluster of variables from a donor in `level`, and keeps what is no worse.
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
    current: Solution<G>,
    pub score: Score,
    /// The point that results if all pending retries succeed. New moves start from it.
    speculative: Solution<G>,
    phase: Phase<G>,
    /// Each single change, as a variable and which of its other values to try, in random order.
    #[serde(with = "packed")]
    singles: Vec<[u32; 2]>,
    /// The moves that await their scores, oldest first.
    pending: VecDeque<Move<G>>,
    retries: VecDeque<Move<G>>,
}

impl<G: Gene> Climber<G> {
    pub fn new(point: Vec<G>) -> Self {
        let (current, score, phase) = (Solution::new(point), Score::default(), Phase::Starting);
        let (pending, retries) = Default::default();
        Self {
            speculative: current.clone(),
            current,
            score,
            phase,
            singles: Vec::new(),
            pending,
            retries,
        }
    }

    /// Climbs until the batch is full or `depth` moves are pending. Returns whether it is done.
    pub fn advance(
        &mut self,
        request: &mut Request<G>,
        levels: &mut Levels<G>,
        depth: usize,
        context: Context,
        rng: &mut Rng,
    ) -> bool {
        if let Phase::Starting = self.phase {
            let Some(score) = request.look(&self.current.point, self.current.key) else {
                return false;
            };
            (self.score, self.singles) = (score, context.space.single_changes());
            self.singles.shuffle(rng);
            self.phase = self.singles_phase(0, self.singles.len());
        }
        loop {
            while let Some(score) =
                self.pending.front().and_then(|m| request.look(&m.solution.point, m.solution.key))
            {
                self.judge(score, request);
            }
            if self.pending.len() >= depth || request.room() == 0 {
                return false;
            }
            if let Some(tried) = self.next_move(levels, depth, context.space, rng) {
                if !self.pending.is_empty() {
                    request.look(&tried.solution.point, tried.solution.key);
                }
                self.pending.push_back(tried);
            } else if !self.pending.is_empty() {
                return false;
            } else if !self.next_phase(levels, context, rng) {
                return true;
            }
        }
    }

    fn singles_phase(&self, next: usize, left: usize) -> Phase<G> {
        Phase::Singles { next, left, left_in_pass: self.singles.len(), neutral: Vec::new() }
    }

    /// Accepts or rejects the oldest pending move, or queues it for a retry.
    fn judge(&mut self, score: Score, request: &Request<G>) {
        let Some(tried) = self.pending.pop_front() else { return };
        let is_current = tried.parent == self.current.key;
        let parent = if is_current { Some(self.score) } else { request.cache().get(tried.parent) };
        let outcome = score.cmp(&parent.unwrap_or(self.score));
        let is_accepted = match &mut self.phase {
            Phase::Plateau { plateau, .. } => {
                if parent == Some(self.score) || outcome == Ordering::Less {
                    plateau.observe(&tried.changed, outcome);
                }
                if score > self.score {
                    plateau.improved_by(&tried.changed);
                }
                score > self.score || (is_current && outcome == Ordering::Equal)
            }
            _ if !is_current && outcome == Ordering::Greater => {
                return self.retries.push_back(tried);
            }
            Phase::Singles { left, neutral, .. } => {
                match outcome {
                    Ordering::Equal => neutral.extend(&tried.changed),
                    Ordering::Greater => *left = self.singles.len() - 1,
                    Ordering::Less => {}
                }
                outcome == Ordering::Greater
            }
            _ => is_current && outcome != Ordering::Less,
        };
        if is_accepted {
            (self.current, self.score) = (tried.solution, score);
        }
        // A failed retry or an accepted new move invalidates the speculative point.
        if is_accepted != tried.is_retry {
            self.speculative.clone_from(&self.current);
        }
    }

    fn next_move(
        &mut self,
        levels: &Levels<G>,
        depth: usize,
        space: &Space,
        rng: &mut Rng,
    ) -> Option<Move<G>> {
        let (mut point, parent) = (self.speculative.point.clone(), self.speculative.key);
        let retry = self.retries.pop_front();
        let changed = match (&retry, &mut self.phase) {
            (Some(retry), _) => copy(&retry.changed, &retry.solution.point, &mut point),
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
        let solution = Solution::new(point);
        if retry.is_some() {
            self.speculative.clone_from(&solution);
        }
        Some(Move { solution, changed, parent, is_retry: retry.is_some() })
    }

    /// Returns false after the last phase.
    fn next_phase(&mut self, levels: &mut Levels<G>, context: Context, rng: &mut Rng) -> bool {
        let variables = context.space.variables;
        let (level, has_improved) = match std::mem::replace(&mut self.phase, Phase::Starting) {
            Phase::Singles { next, left, mut neutral, .. } if neutral.len() > 1 => {
                neutral.sort_unstable();
                neutral.dedup();
                let (plateau, entrance) = (Plateau::new(neutral, variables), self.current.clone());
                self.phase = Phase::Plateau { plateau, entrance, next, left };
                return true;
            }
            Phase::Plateau { plateau, next, .. } if plateau.improvements > 0 => {
                self.phase = self.singles_phase(next, self.singles.len());
                return true;
            }
            phase @ (Phase::Singles { next, left, .. } | Phase::Plateau { next, left, .. }) => {
                // Back at the entrance, the single changes that failed there need no retest.
                if let Phase::Plateau { entrance, .. } = phase {
                    (self.current, self.speculative) = (entrance.clone(), entrance);
                }
                if left > 0 {
                    self.phase = self.singles_phase(next, left);
                    return true;
                }
                (0, true)
            }
            Phase::Mixing { level, before, .. } => (level + 1, self.score > before),
            Phase::Starting => return true,
        };
        if has_improved {
            levels.add(level, &self.current.point, variables, rng);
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
