//! How a strategy asks for evaluations, and reads the trials while it does.

use super::batch::Batch;
use super::{Cache, Purpose, Status, Tag, TrialStore};
use crate::numeric::points::fingerprint;
use crate::{Gene, Points, Score};

/// A batch that is being filled. Nothing is out until it is submitted.
pub struct Request<'a, G: Gene> {
    store: &'a mut TrialStore<G>,
    /// Its points may run on past its tags: a recycled buffer is not cleared, to save the time.
    batch: Box<Batch<G>>,
    room: usize,
    /// The purpose of the points that are added from now on.
    pub purpose: Purpose,
    /// Set by a strategy that has made progress of its own kind, such as finding another optimum.
    pub has_progressed: bool,
    /// The standard deviation of the noise around the best point; 0 if none has been seen.
    pub noise: f64,
}

impl<G: Gene> TrialStore<G> {
    /// Begins a batch of at most `room` points.
    #[inline]
    pub fn request(&mut self, room: usize, purpose: Purpose) -> Request<'_, G> {
        let mut batch = self.spare.take().unwrap_or_default();
        let trials = &mut batch.trials;
        if trials.population.points.variables() != self.variables {
            trials.population.points = Points::new(self.variables);
        }
        trials.first_id = self.next_id;
        trials.listed_ids.clear();
        trials.tags.clear();
        trials.details.clear();
        batch.keys.clear();
        Request { store: self, batch, room, purpose, has_progressed: false, noise: 0.0 }
    }

    /// Submits points as one batch, whether or not they are known.
    pub fn submit(&mut self, points: Points<G>, purpose: Purpose) {
        let mut request = self.request(points.len(), purpose);
        request.extend(points);
        request.submit();
    }
}

impl<G: Gene> Request<'_, G> {
    pub fn cache(&self) -> &Cache {
        &self.store.cache
    }

    /// How many more points the batch takes.
    pub fn room(&self) -> usize {
        self.room
    }

    /// How many points it has.
    pub fn asked(&self) -> usize {
        self.batch.trials.len()
    }

    /// The id that the next point will get.
    pub fn next_id(&self) -> u64 {
        self.store.next_id + self.asked() as u64
    }

    /// The point's score if it is known. If not, it joins the batch, unless it is out already or
    /// there is no room. A strategy that only ever looks, and looks again later, therefore pays
    /// for no point twice, takes answers in any order, and asks again for any that was lost.
    #[inline]
    pub fn look(&mut self, point: &[G], fingerprint: u64) -> Option<Score> {
        let score = self.store.cache.get(fingerprint);
        if score.is_none() && self.room > 0 && self.store.cache.await_score(fingerprint) {
            self.batch.keys.push(fingerprint);
            self.push(point);
        }
        score
    }

    /// Adds the best point again, and returns the value that it had.
    pub fn repeat_best(&mut self) -> Option<f64> {
        let (point, score) = self.store.best().map(|(point, score)| (point.to_vec(), score))?;
        self.batch.keys.extend(self.store.cache.is_on().then(|| fingerprint(&point)));
        let purpose = std::mem::replace(&mut self.purpose, Purpose::Repeat);
        self.push(&point);
        self.purpose = purpose;
        Some(score.value)
    }

    /// Drops the batch, so that its points can be asked again.
    pub fn discard(self) {
        self.batch.keys.iter().for_each(|&key| _ = self.store.cache.forget(key));
    }

    /// Adds a point without a look at the cache.
    #[inline]
    pub fn push(&mut self, point: &[G]) {
        let (asked, points) = (self.asked(), &mut self.batch.trials.population.points);
        points.truncate(asked);
        points.push(point);
        self.tag(1);
    }

    /// Memory for as many points as there is room for, to overwrite and then `extend` with.
    #[inline]
    pub fn buffer(&mut self) -> Points<G> {
        let spare = match self.asked() {
            0 => std::mem::take(&mut self.batch.trials.population.points),
            _ => Points::default(),
        };
        spare.reuse(self.room, self.store.variables)
    }

    /// Adds points without a look at the cache.
    #[inline]
    pub fn extend(&mut self, new: Points<G>) {
        let (asked, count) = (self.asked(), new.len());
        let points = &mut self.batch.trials.population.points;
        points.truncate(asked);
        points.append(new);
        self.tag(count);
    }

    #[inline]
    fn tag(&mut self, count: usize) {
        let tags = &mut self.batch.trials.tags;
        tags.resize(tags.len() + count, Tag { status: Status::Pending, purpose: self.purpose });
        self.room -= count;
    }

    /// Puts the batch out, and returns its size.
    #[inline]
    pub fn submit(self) -> usize {
        let Self { store, mut batch, .. } = self;
        let (count, population) = (batch.trials.len(), &mut batch.trials.population);
        if count > 0 {
            population.points.truncate(count);
            population.scores.clear();
            population.scores.resize(count, Score::default());
            (batch.pending, batch.finished, batch.dispatched) = (count, 0, 0);
            store.open(batch);
        }
        count
    }
}
