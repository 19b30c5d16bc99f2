//! The scores of recent points, through which every part of the search asks and is told.
//!
//! A part that looks up an unknown point has thereby asked for it, and looks again later. So no
//! point is paid for twice, and answers may come in any order.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::numeric::points::fingerprint;
use crate::numeric::random::Rng;
use crate::{Gene, Points, Score, Space, packed};

/// At least this many of the latest points are remembered, and at most twice as many.
const CAPACITY: usize = 7 << 18;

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

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    recent: Table,
    older: Table,
    /// The points that are out, and whether this search asked for each.
    pending: ByFingerprint<bool>,
}

#[derive(Clone, Default)]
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

impl Memory {
    #[inline]
    pub fn get(&self, fingerprint: u64) -> Option<Score> {
        self.recent.0.get(&fingerprint).or_else(|| self.older.0.get(&fingerprint)).copied()
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Returns whether this search had asked for the point.
    pub fn insert<G: Gene>(&mut self, point: &[G], score: Score) -> bool {
        if self.recent.0.len() >= CAPACITY {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.0.clear();
        }
        let key = fingerprint(point);
        self.recent.0.insert(key, score);
        self.pending.remove(&key).unwrap_or(false)
    }

    pub fn expect_from_outside<G: Gene>(&mut self, point: &[G]) {
        let key = fingerprint(point);
        if self.get(key).is_none() {
            self.pending.entry(key).or_insert(false);
        }
    }

    /// Notes that a point is asked for; false if it is out already.
    pub fn send(&mut self, fingerprint: u64) -> bool {
        self.pending.insert(fingerprint, true).is_none()
    }

    pub fn covers(&self, space: &Space) -> bool {
        self.recent.0.len() as f64 >= space.size()
    }

    /// A random point that is neither known nor out, while there is one.
    pub fn unseen<G: Gene>(&self, space: &Space, rng: &mut Rng) -> Option<Vec<G>> {
        if (self.recent.0.len() + self.pending.len()) as f64 >= space.size() {
            return None;
        }
        let mut point = vec![G::default(); space.variables.div_ceil(G::VARIABLES)];
        loop {
            space.randomize(&mut point, rng);
            space.decode(&mut point);
            let key = fingerprint(&point);
            if !self.recent.0.contains_key(&key) && !self.pending.contains_key(&key) {
                return Some(point);
            }
        }
    }
}

/// The memory while one batch is being filled.
pub struct Oracle<'a, G: Gene> {
    pub memory: &'a mut Memory,
    batch: Points<G>,
    room: usize,
    asked: usize,
}

impl<'a, G: Gene> Oracle<'a, G> {
    pub fn new(memory: &'a mut Memory, count: usize, variables: usize) -> Self {
        Self { memory, batch: Points::new(variables), room: count, asked: 0 }
    }

    pub fn room(&self) -> usize {
        self.room
    }

    /// The number of points in the batch so far.
    pub fn asked(&self) -> usize {
        self.asked
    }

    /// The point's score if it is known. If not, the point joins the batch, given room.
    #[inline]
    pub fn look(&mut self, point: &[G], fingerprint: u64) -> Option<Score> {
        let score = self.memory.get(fingerprint);
        if score.is_none() && self.room > 0 && self.memory.send(fingerprint) {
            self.batch.push(point);
            (self.room, self.asked) = (self.room - 1, self.asked + 1);
        }
        score
    }

    pub fn into_points(self) -> Points<G> {
        self.batch
    }
}
