//! How the trial store goes on from a checkpoint: from its snapshot or its record, and its journal.

use std::sync::{Arc, Mutex};

use super::{Counts, TrialStore, Trials};
use crate::Gene;
use crate::numeric::points::fingerprint;

impl<G: Gene> TrialStore<G> {
    /// Completes a store that a snapshot gave with what only the record holds: the log, and the
    /// user's notes on trials.
    pub fn complete(&mut self, mut log: Trials<G>, best: &Trials<G>) {
        let sources = (self.logged..log.len()).map(|row| (&log, row));
        for (source, row) in sources.chain((0..best.len()).map(|row| (best, row))) {
            let id = source.id(row);
            let info = source.details_of(row).and_then(|details| details.info.as_ref());
            let annotate = |trials: &mut Trials<G>, row: usize| {
                if let Some(Some(details)) = trials.details.get_mut(row) {
                    Arc::make_mut(details).info = info.cloned();
                }
            };
            if !self.best.is_empty() && self.best.id(0) == id {
                annotate(&mut self.best, 0);
            }
            for batch in &mut self.open {
                batch.row_of(id).inspect(|&row| annotate(&mut batch.trials, row));
            }
        }
        log.truncate(self.logged);
        (self.logged, self.log) = (log.len(), Arc::new(Mutex::new(log)));
    }

    /// Fills an empty store from a record alone.
    pub fn inherit(
        &mut self,
        counts: Counts,
        best: Trials<G>,
        log: &Trials<G>,
        pending: &Trials<G>,
    ) {
        for trials in [log, &best, pending] {
            let next_id = (0..trials.len()).map(|row| trials.id(row) + 1).max();
            self.next_id = self.next_id.max(next_id.unwrap_or(0));
        }
        for trials in self.cache.is_on().then_some([log, &best]).into_iter().flatten() {
            for row in (0..trials.len()).filter(|&row| trials.tags[row].is_finished()) {
                let key = fingerprint(trials.point(row));
                self.cache.insert(key, trials.population.scores[row]);
                self.cache.insert_details(key, trials.details_of(row));
            }
        }
        self.add_to_log(log);
        (self.counts, self.best) = (counts, best);
        self.next_id = self.next_id.max(counts.evaluations);
        self.stragglers.add(pending, 0..pending.len());
        self.unfinished = pending.len();
    }

    /// Takes the trials that finished after the snapshot was written. A run is deterministic, so
    /// it asks for the same points under the same ids, which are then finished at once.
    pub fn recover(&mut self, journal: &Trials<G>) {
        self.recovered.extend((0..journal.len()).map(|row| journal.part(row..row + 1)));
        self.recovered.make_contiguous().sort_by_key(|trial| trial.id(0));
        self.adopt_recovered(self.next_id);
    }

    pub fn is_recovering(&self) -> bool {
        !self.recovered.is_empty()
    }

    /// Finishes the open trials that were recovered with an id below `end`. One that the run has
    /// not asked for again, as on another processor, is still counted and kept.
    #[inline]
    pub fn adopt_recovered(&mut self, end: u64) {
        let is_due = |trial: &Trials<G>| trial.id(0) < end || trial.tags[0].is_remeasurement();
        while self.recovered.front().is_some_and(is_due) {
            let Some(mut trial) = self.recovered.pop_front() else { break };
            let place = self.find_pending(trial.id(0));
            match place.filter(|&(index, row)| self.open[index].trials.point(row) == trial.point(0))
            {
                Some((index, row)) => {
                    let trials = &mut self.open[index].trials;
                    trials.population.scores[row] = trial.population.scores[0];
                    trials.tags[row] = trial.tags[0];
                    trials.set_details(row, trial.details_of(0).cloned());
                    self.count_finished(index, row..row + 1);
                }
                None => {
                    (trial.listed_ids, self.next_id) = (vec![self.next_id], self.next_id + 1);
                    let key = self.cache.is_on().then(|| fingerprint(trial.point(0)));
                    self.retain(&trial, key.as_slice(), true);
                }
            }
        }
    }
}
