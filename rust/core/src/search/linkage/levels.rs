//! The levels of the population pyramid: each is a population, with the linkage tree learned from
//! it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tree::Clusters;
use crate::evaluation::ByFingerprint;
use crate::numeric::points::fingerprint;
use crate::numeric::random::{Draw, Rng};
use crate::{Context, Gene, Points};

/// Rules of thumb that bound memory. A level holds up to `MAX_GENES` genes (4 MB), within the
/// limits on its members. Once it is full, a new point replaces a random member.
const MAX_LEVELS: usize = 64;
const MIN_MEMBERS: usize = 8;
const MAX_MEMBERS: usize = 2048;
const MAX_GENES: usize = 1 << 19;
/// A tree is relearned once one member in this many is new. A rule of thumb that saves time.
const RELEARN_RATIO: usize = 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Levels<G: Gene> {
    levels: Vec<Level<G>>,
    /// The points on all levels, so that none is added twice.
    members: ByFingerprint<()>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
struct Level<G: Gene> {
    members: Points<G>,
    clusters: Arc<Clusters>,
    /// Members that came after the clusters were learned.
    newcomers: usize,
}

impl<G: Gene> Levels<G> {
    pub fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    /// One of the lowest level's members.
    pub fn first(&self) -> &[G] {
        self.levels[0].members.row(0)
    }

    pub fn members(&self, level: usize) -> &Points<G> {
        &self.levels[level].members
    }

    pub fn add(&mut self, level: usize, point: &[G], variables: usize, rng: &mut Rng) {
        if level >= MAX_LEVELS || self.members.insert(fingerprint(point), ()).is_some() {
            return;
        }
        if level >= self.levels.len() {
            let members = Points::new(variables);
            self.levels.push(Level { members, clusters: Arc::default(), newcomers: 0 });
        }
        let top = self.levels.len() - 1;
        let Level { members, newcomers, .. } = &mut self.levels[level.min(top)];
        *newcomers += 1;
        if members.len() < (MAX_GENES / members.width()).clamp(MIN_MEMBERS, MAX_MEMBERS) {
            return members.push(point);
        }
        let evicted = members.row_mut(rng.below(members.len()));
        self.members.remove(&fingerprint(evicted));
        evicted.copy_from_slice(point);
    }

    /// A level's clusters, relearned if they are stale, or `None` above the top level.
    pub fn clusters(
        &mut self,
        level: usize,
        context: Context,
        rng: &mut Rng,
    ) -> Option<Arc<Clusters>> {
        let level = self.levels.get_mut(level)?;
        if RELEARN_RATIO * level.newcomers >= level.members.len() {
            level.clusters = Arc::new(Clusters::learn(&level.members, context.cpu.simd, rng));
            level.newcomers = 0;
        }
        Some(level.clusters.clone())
    }
}
