//! The tops of the hills that have been climbed, and the ways to further hills that they suggest.

use serde::{Deserialize, Serialize};

use super::solvers::{Spot, nearest};
use crate::Score;
use crate::numeric::matrix::squared_distance;
use crate::numeric::random::{Draw, Rng};
use crate::space::NormalizedCoordinates;

/// Points that one hop chooses among.
const HOPS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
struct Summit {
    spot: Spot,
    /// How often it has been started from.
    visits: u32,
    /// The distances to the nearest higher summit, and to the nearest optimum.
    prominence: f64,
    room: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EliteArchive {
    /// Best first.
    list: Vec<Summit>,
    /// How many optima each summit's room was measured against.
    optima: Option<usize>,
}

/// A summit that falls short, and its distance from the nearest that does not.
pub struct Leader {
    pub position: Vec<f64>,
    pub room: f64,
}

impl EliteArchive {
    pub fn all(&self) -> impl Iterator<Item = &Spot> + Clone {
        self.list.iter().map(|summit| &summit.spot)
    }

    pub fn reaching(&self, bar: Score) -> impl Iterator<Item = &Spot> + Clone {
        self.all().take_while(move |spot| spot.score >= bar)
    }

    pub fn index_of(&self, spot: Option<&Spot>) -> Option<usize> {
        spot.and_then(|spot| self.all().position(|old| old.position == spot.position))
    }

    /// Takes a summit, unless its `twin` on the same hill is as high. Returns whether it is new.
    pub fn keep(&mut self, spot: Spot, twin: Option<&Spot>, capacity: usize) -> bool {
        let twin = self.index_of(twin);
        let visits = match twin {
            Some(twin) if self.list[twin].spot.score >= spot.score => return false,
            Some(twin) => self.list.remove(twin).visits,
            None => 0,
        };
        let place = self.list.partition_point(|other| other.spot.score >= spot.score);
        let distance =
            |other: &Summit| squared_distance(&spot.position, &other.spot.position).sqrt();
        let nearest = |others: &[Summit]| others.iter().map(distance).reduce(f64::min);
        let prominence = nearest(&self.list[..place]).unwrap_or(f64::MAX);
        let room = nearest(&self.list[..self.optima.unwrap_or(0).min(place)]).unwrap_or(1.0);
        self.list[place..]
            .iter_mut()
            .for_each(|lower| lower.prominence = lower.prominence.min(distance(lower)));
        self.list.insert(place, Summit { spot, visits, prominence, room });
        self.list.truncate(capacity);
        twin.is_none()
    }

    /// Visits a summit below `bar`, preferring the high, the remote and the seldom visited.
    pub fn visit(&mut self, bar: Score) -> Option<Leader> {
        let count = self.reaching(bar).count();
        let (optima, lesser) = self.list.split_at_mut(count);
        if self.optima.replace(count) != Some(count) {
            for summit in &mut *lesser {
                let near =
                    nearest(&summit.spot.position, optima.iter().map(|other| &other.spot), 1);
                summit.room = near.first().map_or(1.0, |near| near.0);
            }
        }
        // A rugged hill has many summits, for which its highest speaks.
        let leaders = lesser.iter_mut().filter(|summit| summit.prominence > 0.3 * summit.room);
        let cost = |summit: &Summit| {
            // A shortfall that the slope of a known optimum would not explain is promising.
            let steepness = (bar.value - summit.spot.score.value) / summit.room.powi(2);
            steepness * f64::from(1 + summit.visits).sqrt()
        };
        let (_, chosen) =
            leaders.map(|summit| (cost(summit), summit)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        chosen.visits += 1;
        Some(Leader { position: chosen.spot.position.clone(), room: chosen.room })
    }

    /// New points that lie from `origin` as one of the `guides` does from another, wholly or along
    /// some axes: hills often repeat, as differential evolution also assumes.
    pub fn hops(
        &self,
        origin: &[f64],
        guides: &[&Spot],
        coordinates: &NormalizedCoordinates,
        rng: &mut Rng,
    ) -> Vec<f64> {
        let mut positions = Vec::new();
        for _ in 0..if guides.len() < 2 { 0 } else { 3 * HOPS } {
            let [from, to] = [(); 2].map(|()| &guides[rng.below(guides.len())].position);
            let is_whole = rng.uniform() < 0.7;
            let hop = |(i, x): (usize, &f64)| match is_whole {
                true => x + to[i] - from[i],
                false => [*x, to[i]][rng.below(2)],
            };
            let position: Vec<_> = origin.iter().enumerate().map(hop).collect();
            let length = squared_distance(&position, origin).sqrt();
            let is_inside =
                coordinates.axes().iter().zip(&position).all(|(axis, &x)| axis.clamp(x) == x);
            let is_new =
                || nearest(&position, self.all(), 1).iter().all(|near| near.0 > 0.02 * length);
            if is_inside && is_new() && positions.len() < HOPS * origin.len() {
                positions.extend(position);
            }
        }
        positions
    }
}
