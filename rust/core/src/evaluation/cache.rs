//! The evaluation cache: the store's index from a point's fingerprint to its score.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::{Details, SharedDetails};
use crate::numeric::points::fingerprint;
use crate::numeric::random::Rng;
use crate::{Gene, Score, Space, packed};

/// A point that has been handed out this often, and never told, counts as NaN. One loss in ten
/// then costs one point in a thousand, and a point that can never be evaluated is given up.
const MAX_LOSSES: u8 = 3;
/// A space too large to count is taken to be used up when this many draws in a row are known.
/// Only bounds that are a few floats apart get there.
const MAX_DRAWS: usize = 1000;
/// Room for this many scores is taken at once, which spares a short run all rehashing.
const FIRST_ROOM: usize = 3000;
/// Details are forgotten sooner than scores: once newer ones take this many numbers, with this many
/// more for each trial.
const DETAILS_CAPACITY: usize = 1 << 18;
const DETAILS_OVERHEAD: usize = 24;

/// Fingerprints are hashes already.
#[derive(Default)]
pub struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _bytes: &[u8]) {
        unreachable!("the keys are u64");
    }

    fn write_u64(&mut self, fingerprint: u64) {
        self.0 = fingerprint;
    }
}

pub type ByFingerprint<T> = HashMap<u64, T, BuildHasherDefault<Unhashed>>;

#[derive(Default, Serialize, Deserialize)]
pub struct Cache {
    /// The size at which `recent` replaces `older`. With 0, the cache is off.
    capacity: usize,
    recent: Table,
    older: Table,
    /// The points that are out.
    pending: ByFingerprint<()>,
    /// How often each point was handed out in vain.
    losses: ByFingerprint<u8>,
    details: Option<DetailsCache>,
}

#[derive(Default, Serialize, Deserialize)]
struct DetailsCache {
    recent: ByFingerprint<Arc<Details>>,
    older: ByFingerprint<Arc<Details>>,
    /// The numbers that the recent ones take.
    size: usize,
}

#[derive(Default)]
struct Table(ByFingerprint<Score>);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry(u64, Score);

/// A table is saved this many entries at a time, so that it is never copied whole.
const PART: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Part(#[serde(with = "packed")] Vec<Entry>);

impl Serialize for Table {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries = self.0.iter().map(|(&key, &score)| Entry(key, score));
        let part = |_| Part(entries.by_ref().take(PART).collect());
        serializer.collect_seq((0..self.0.len().div_ceil(PART)).map(part))
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = Vec::<Part>::deserialize(deserializer)?.into_iter().flat_map(|part| part.0);
        Ok(Self(entries.map(|Entry(key, score)| (key, score)).collect()))
    }
}

impl Cache {
    pub fn new(capacity: usize, keeps_details: bool) -> Self {
        let table = HashMap::with_capacity_and_hasher(capacity.min(FIRST_ROOM), Default::default());
        let details = keeps_details.then(DetailsCache::default);
        Self { capacity, recent: Table(table), details, ..Self::default() }
    }

    pub fn is_on(&self) -> bool {
        self.capacity > 0
    }

    #[inline]
    pub fn get(&self, fingerprint: u64) -> Option<Score> {
        self.recent.0.get(&fingerprint).or_else(|| self.older.0.get(&fingerprint)).copied()
    }

    /// A known point's details, unless they have been forgotten.
    #[inline]
    pub fn details(&self, fingerprint: u64) -> SharedDetails {
        let DetailsCache { recent, older, .. } = self.details.as_ref()?;
        recent.get(&fingerprint).or_else(|| older.get(&fingerprint)).cloned()
    }

    pub(super) fn insert_details(&mut self, fingerprint: u64, details: Option<&Arc<Details>>) {
        if let Some((kept, details)) = self.details.as_mut().zip(details.filter(|it| it.size() > 0))
        {
            kept.recent.insert(fingerprint, details.clone());
            kept.size += details.size() + DETAILS_OVERHEAD;
        }
    }

    /// The number of points that are out.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn is_pending(&self, fingerprint: u64) -> bool {
        self.pending.contains_key(&fingerprint)
    }

    /// Whether every point of the space is known.
    pub fn covers(&self, space: &Space) -> bool {
        self.is_on() && !self.recent.0.is_empty() && self.recent.0.len() as f64 >= space.size()
    }

    /// A random point that is neither known nor out, while there is one.
    pub fn unseen<G: Gene>(&self, space: &Space, rng: &mut Rng) -> Option<Vec<G>> {
        if (self.recent.0.len() + self.pending.len()) as f64 >= space.size() {
            return None;
        }
        let mut point = vec![G::default(); space.variables.div_ceil(G::VARIABLES)];
        for _ in 0..if space.size().is_finite() { usize::MAX } else { MAX_DRAWS } {
            space.randomize(&mut point, rng);
            space.decode(&mut point);
            let key = fingerprint(&point);
            if !self.recent.0.contains_key(&key) && !self.is_pending(key) {
                return Some(point);
            }
        }
        None
    }

    /// Notes that a point is out; false if it was already.
    #[inline]
    pub(super) fn await_score(&mut self, fingerprint: u64) -> bool {
        self.pending.insert(fingerprint, ()).is_none()
    }

    #[inline]
    pub(super) fn insert(&mut self, fingerprint: u64, score: Score) {
        self.recent.0.insert(fingerprint, score);
        self.pending.remove(&fingerprint);
    }

    /// Stops waiting for a point, so that it can be asked again. Returns whether it was out.
    pub(super) fn forget(&mut self, fingerprint: u64) -> bool {
        self.pending.remove(&fingerprint).is_some()
    }

    /// The same for a point that the user did not bring back.
    pub(super) fn lose(&mut self, fingerprint: u64) {
        if self.forget(fingerprint) {
            let losses = self.losses.entry(fingerprint).or_default();
            *losses += 1;
            if *losses >= MAX_LOSSES {
                self.losses.remove(&fingerprint);
                self.insert(fingerprint, Score::default());
            }
        }
    }

    /// Forgets the older half if the pending points would not fit. It is called only after a
    /// strategy has asked, so no score is forgotten before the strategy could look at it.
    #[inline]
    pub(super) fn make_room(&mut self) {
        if self.recent.0.len() + self.pending.len() > self.capacity && !self.recent.0.is_empty() {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.0.clear();
        }
        if let Some(kept) = self.details.as_mut().filter(|kept| kept.size > DETAILS_CAPACITY) {
            (kept.older, kept.size) = (std::mem::take(&mut kept.recent), 0);
        }
    }
}
