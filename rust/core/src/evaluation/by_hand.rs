//! The store's side of ask and tell. The user names trials by their points, perhaps rounded, in any
//! order, and may never come back with some.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::{ByFingerprint, Purpose, Status, Summary, TrialStore, Trials};
use crate::numeric::points::fingerprint;
use crate::space::Kind;
use crate::{Gene, Points, Space};

/// A trial is overdue once it has waited this many times as long as any that came back, and this
/// many trials more. Waits with an exponential tail pass twice their record about once a run.
const OVERDUE_FACTOR: u64 = 2;
const OVERDUE_MARGIN: u64 = 4;
/// Rounding moves a variable by at most this share of its span: two decimals on a unit range.
/// A point that is further from the one asked is another point.
const MAX_ROUNDING: f64 = 0.0051;
/// Printing fifteen digits changes a number by less than this share of itself.
const PRINTING_ERROR: f64 = 1e-14;
/// Twice the error of float32, which may itself have been printed.
const SINGLE_ERROR: f64 = 2.0 * f32::EPSILON as f64;
/// Trailing zeros make a rounded point fit several trials. The nearest is sought among this many
/// from the oldest that fits, which keeps a long tell linear.
const MAX_RIVALS: usize = 256;

/// The trials that no strategy waits for any more, though they may still be told.
#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Stragglers<G: Gene> {
    batch: Batch<G>,
    /// Waits are measured in trials asked. This is the longest of any trial that came back.
    longest_wait: u64,
    next_id_at_last_tell: u64,
}

impl<G: Gene> Stragglers<G> {
    pub(super) fn add(&mut self, trials: &Trials<G>, rows: Range<usize>) {
        if self.batch.pending == 0 {
            self.batch = Batch { trials: trials.part(0..0), ..Batch::default() };
        }
        self.batch.pending += rows.len();
        self.batch.trials.extend(trials, rows);
    }
}

/// A pending trial's row in the open batch of an index. One past the last stands for the
/// stragglers.
type Place = (usize, usize);

/// Whether `told` could be `asked` written with fewer decimals.
fn is_decimal_rounding(told: f64, asked: f64, reach: f64) -> bool {
    let gap = (told - asked).abs();
    gap <= PRINTING_ERROR * asked.abs()
        || gap <= reach && {
            let digits = told / 10_f64.powf(gap.log10().ceil());
            (digits - digits.round()).abs() <= PRINTING_ERROR * digits.abs()
        }
}

/// The largest change of a variable, if `told` is `asked` with its reals rounded: to decimals, to
/// float32, or onto a bound.
fn rounding<G: Gene>(told: &[G], asked: &[G], space: &Space) -> Option<f64> {
    if space.is_packed() {
        return (told == asked).then_some(0.0);
    }
    (0..space.variables).try_fold(0.0, |largest, i| {
        let (told, asked) = (G::get(told, i), G::get(asked, i));
        let unit = if space.logs.binary_search(&(i as u32)).is_ok() { asked } else { 1.0 };
        let (gap, range) = ((told - asked).abs(), space.span[i] * unit);
        // A number that was rounded past a bound has been moved back onto it.
        let is_clipped = told == space.lower[i] || told == space.upper[i];
        let fits = gap == 0.0
            || space.kind(i) == Kind::Real
                && (gap <= SINGLE_ERROR * asked.abs().max(range)
                    || is_clipped && gap <= MAX_ROUNDING * range
                    || is_decimal_rounding(told, asked, MAX_ROUNDING * range));
        fits.then(|| gap.max(largest))
    })
}

impl<G: Gene> TrialStore<G> {
    fn batch_at(&self, index: usize) -> &Batch<G> {
        self.open.get(index).map_or(&self.stragglers.batch, |batch| batch)
    }

    fn pending_places(&self, batches: Range<usize>) -> impl Iterator<Item = Place> {
        batches.flat_map(|index| {
            let batch = self.batch_at(index);
            let rows = (batch.dispatched..batch.trials.len()).filter(|&row| batch.is_pending(row));
            rows.map(move |row| (index, row))
        })
    }

    /// The trials that were asked and are not finished, oldest first.
    pub fn pending(&self) -> Trials<G> {
        let mut pending = Trials::new(self.variables);
        for index in [self.open.len()].into_iter().chain(0..self.open.len()) {
            pending.extend_where(&self.batch_at(index).trials, |tag| tag.status == Status::Pending);
        }
        pending
    }

    /// The pending trial that each point stands for, if any. An exact copy comes before a rounded
    /// one, a near trial before a far one, and an old trial before a young one.
    fn identify(&self, points: &Points<G>, space: &Space) -> Vec<Option<Place>> {
        let point_at = |(index, row): Place| self.batch_at(index).trials.point(row);
        let in_order = self.pending_places(0..self.open.len()).zip(points.rows());
        let in_order = in_order.take_while(|&(place, point)| point_at(place) == point);
        let mut found: Vec<_> = in_order.map(|(place, _)| Some(place)).collect();
        let matched = found.len();
        found.resize(points.len(), None);
        let (open, stragglers) = (0..self.open.len(), self.open.len()..self.open.len() + 1);
        for (batches, taken) in [(open, matched), (stragglers, 0)] {
            if !found.contains(&None) {
                break;
            }
            let mut copies = ByFingerprint::<VecDeque<Place>>::default();
            for place in self.pending_places(batches).skip(taken) {
                copies.entry(fingerprint(point_at(place))).or_default().push_back(place);
            }
            for (found, point) in found.iter_mut().zip(points.rows()) {
                *found = found.or_else(|| copies.get_mut(&fingerprint(point))?.pop_front());
            }
            let mut left = Vec::from_iter(copies.into_values().flatten());
            left.sort_unstable();
            let mut left = VecDeque::from(left);
            for (found, point) in found.iter_mut().zip(points.rows()) {
                let gap = |at: usize| rounding(point, point_at(left[at]), space);
                if found.is_none()
                    && let Some(first) = (0..left.len()).position(|at| gap(at).is_some())
                {
                    let rivals = (first..left.len()).take(MAX_RIVALS);
                    let gaps = rivals.filter_map(|at| Some((gap(at)?.to_bits(), at)));
                    *found = gaps.min().and_then(|(_, nearest)| left.remove(nearest));
                }
            }
        }
        found
    }

    /// Takes a pending trial out, and returns its id, its purpose and any fingerprint.
    fn withdraw(&mut self, (index, row): Place) -> (u64, Purpose, Option<u64>) {
        let batch = self.open.get_mut(index).map_or(&mut self.stragglers.batch, |batch| batch);
        let key = batch.withdraw(row);
        batch.next_rows(0);
        self.unfinished -= 1;
        (batch.trials.id(row), batch.trials.tags[row].purpose, key)
    }

    /// Releases finished trials at once, in the order told. Each takes the id and the purpose of
    /// the pending trial that it stands for, or else a new id.
    pub fn tell(&mut self, told: &mut Trials<G>, space: &Space) -> Summary {
        let (next_id, mut oldest) = (self.next_id, self.next_id);
        let is_whole_batch = self.open.front().is_some_and(|batch| {
            batch.pending == told.len() && batch.trials.population.points == told.population.points
        });
        let keys = if let Some(mut batch) = is_whole_batch.then(|| self.open.pop_front()).flatten()
        {
            (told.first_id, oldest) = (batch.trials.first_id, batch.trials.first_id);
            told.tags
                .iter_mut()
                .zip(&batch.trials.tags)
                .for_each(|(to, tag)| to.purpose = tag.purpose);
            let keys = std::mem::take(&mut batch.keys);
            (self.spare, self.unfinished) = (Some(batch), self.unfinished - told.len());
            keys
        } else {
            for (row, place) in
                self.identify(&told.population.points, space).into_iter().enumerate()
            {
                let withdrawn = place.map(|place| self.withdraw(place));
                let (id, purpose, key) = withdrawn.unwrap_or((self.next_id, Purpose::Given, None));
                (self.next_id, oldest) = (self.next_id.max(id + 1), oldest.min(id));
                told.listed_ids.push(id);
                told.tags[row].purpose = purpose;
                // A strategy looks for the point that it asked, and the log has the one evaluated.
                if let Some(key) = key {
                    self.cache.insert(key, told.population.scores[row]);
                    self.cache.insert_details(key, told.details_of(row));
                }
            }
            told.population.points.rows().filter(|_| self.cache.is_on()).map(fingerprint).collect()
        };
        let Stragglers { longest_wait, next_id_at_last_tell, .. } = &mut self.stragglers;
        *longest_wait = (*longest_wait).max(next_id - oldest.min(*next_id_at_last_tell));
        *next_id_at_last_tell = self.next_id;
        let summary = self.retain(told, &keys, true);
        self.stop_waiting();
        summary
    }

    /// Gives up pending trials. If a point is not pending, nothing changes and its index is
    /// returned.
    pub fn cancel(&mut self, points: &Points<G>, space: &Space) -> Option<usize> {
        let places = self.identify(points, space);
        let unknown = places.iter().position(Option::is_none);
        for (index, row) in places.into_iter().flatten().filter(|_| unknown.is_none()) {
            self.withdraw((index, row)).2.inspect(|&key| self.cache.lose(key));
            self.add_to_log(&self.batch_at(index).trials.part(row..row + 1));
        }
        self.stop_waiting();
        unknown
    }

    /// Drops the batches with nothing left to tell, and makes stragglers of overdue trials.
    fn stop_waiting(&mut self) {
        let patience = OVERDUE_FACTOR * self.stragglers.longest_wait + OVERDUE_MARGIN;
        let is_overdue = |batch: &Batch<G>| self.next_id - batch.trials.first_id > patience;
        let overdue = self.open.iter().take_while(|batch| is_overdue(batch)).count();
        for (index, row) in self.pending_places(0..overdue).collect::<Vec<_>>() {
            self.stragglers.add(&self.open[index].trials, row..row + 1);
            self.unfinished += 1;
            self.withdraw((index, row)).2.inspect(|&key| self.cache.lose(key));
        }
        while self.can_release() {
            self.open.pop_front();
        }
    }
}
