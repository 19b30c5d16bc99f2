//! A table of trials. A trial is an id, a point, what the objective said of it, a status and a
//! purpose.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Details, Population, SharedDetails};
use crate::{Gene, Points, Result, Score, packed};

/// Checkpoints hold these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Pending = 0,
    /// The objective returned a value, which may be NaN.
    Complete = 1,
    /// The evaluation raised, timed out or killed its worker, and was skipped.
    Failed = 2,
    Cancelled = 3,
}

/// Why a point was evaluated. Checkpoints hold these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// A strategy or a sampler proposed it.
    Proposed = 0,
    /// The user gave it, as `x0` or by telling it unasked.
    Given = 1,
    /// At the end of a noisy run: to choose among the candidates, and to measure the one chosen.
    Selection = 2,
    Estimate = 3,
    /// It is the best point again, to see whether the objective is noisy.
    Repeat = 4,
    /// It is from a checkpoint's record, and is shown to a strategy that starts afresh.
    Recalled = 5,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tag {
    pub status: Status,
    pub purpose: Purpose,
}

impl Tag {
    pub fn is_finished(self) -> bool {
        matches!(self.status, Status::Complete | Status::Failed)
    }

    pub fn is_remeasurement(self) -> bool {
        matches!(self.purpose, Purpose::Selection | Purpose::Estimate)
    }
}

pub enum Note {
    Failed,
    Details(Details),
}

/// Where an objective writes its outputs. A plain value costs one store; all else is a note.
pub struct Outputs<'a> {
    /// A place for each row, of which the first `finished` are filled.
    pub scores: &'a mut [Score],
    pub finished: usize,
    /// Each with the index of its row.
    pub notes: Vec<(usize, Note)>,
}

impl Outputs<'_> {
    #[inline(always)]
    pub fn extend(&mut self, values: impl ExactSizeIterator<Item = f64>) {
        let places = &mut self.scores[self.finished..][..values.len()];
        self.finished += places.len();
        places.iter_mut().zip(values).for_each(|(place, value)| *place = Score::new(value));
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Trials<G: Gene> {
    /// The ids count up from this one, unless they are listed.
    pub first_id: u64,
    #[serde(with = "packed")]
    pub listed_ids: Vec<u64>,
    /// A trial's score is NaN until it is finished.
    pub population: Population<G>,
    pub tags: Vec<Tag>,
    /// It ends after the last trial that has any.
    pub details: Vec<SharedDetails>,
}

impl<G: Gene> Trials<G> {
    pub fn new(variables: usize) -> Self {
        Self { population: Population::new(variables), ..Self::default() }
    }

    pub fn pending(points: Points<G>, purpose: Purpose) -> Self {
        let tags = vec![Tag { status: Status::Pending, purpose }; points.len()];
        let population = Population { scores: vec![Score::default(); points.len()], points };
        Self { population, tags, ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    #[inline]
    pub fn id(&self, row: usize) -> u64 {
        self.listed_ids.get(row).copied().unwrap_or(self.first_id + row as u64)
    }

    #[inline]
    pub fn point(&self, row: usize) -> &[G] {
        self.population.points.row(row)
    }

    pub fn details_of(&self, row: usize) -> Option<&Arc<Details>> {
        self.details.get(row)?.as_ref()
    }

    pub fn set_details(&mut self, row: usize, details: SharedDetails) {
        if details.is_some() {
            self.details.resize(self.details.len().max(row + 1), None);
            self.details[row] = details;
        }
    }

    /// Has `evaluate` finish some of `rows`, from the first on, and returns how many it did.
    /// `sign` is 1 to maximize and -1 to minimize, so that a higher score is always better.
    #[inline]
    pub fn finish(
        &mut self,
        rows: Range<usize>,
        sign: f64,
        evaluate: impl FnOnce(&[G], &mut Outputs) -> Result<()>,
    ) -> (usize, Result<()>) {
        let Population { points, scores } = &mut self.population;
        let mut outputs =
            Outputs { scores: &mut scores[rows.clone()], finished: 0, notes: Vec::new() };
        let outcome = evaluate(points.slice(rows.clone()), &mut outputs);
        let Outputs { scores, finished, notes } = outputs;
        if sign < 0.0 {
            scores[..finished].iter_mut().for_each(|score| score.value = -score.value);
        }
        let tags = &mut self.tags[rows.start..][..finished];
        tags.iter_mut().for_each(|tag| tag.status = Status::Complete);
        for (index, note) in notes.into_iter().filter(|(index, _)| *index < finished) {
            self.annotate(rows.start + index, note);
        }
        (finished, outcome)
    }

    fn annotate(&mut self, row: usize, note: Note) {
        let score = &mut self.population.scores[row];
        match note {
            Note::Failed => (*score, self.tags[row].status) = (Score::default(), Status::Failed),
            Note::Details(details) => {
                score.violation += details.violation();
                self.set_details(row, Some(Arc::new(details)));
            }
        }
    }

    /// Appends some rows of another table.
    #[inline]
    pub fn extend(&mut self, other: &Self, rows: Range<usize>) {
        let (start, id) = (self.len(), other.id(rows.start));
        if start == 0 {
            self.first_id = id;
        }
        let is_range = self.listed_ids.is_empty() && other.listed_ids.is_empty();
        if !(is_range && id == self.first_id + start as u64 || rows.is_empty()) {
            let unlisted = self.listed_ids.len() as u64..start as u64;
            self.listed_ids.extend(unlisted.map(|row| self.first_id + row));
            self.listed_ids.extend(rows.clone().map(|row| other.id(row)));
        }
        let Population { points, scores } = &other.population;
        self.population.push(points.slice(rows.clone()), &scores[rows.clone()]);
        self.tags.extend_from_slice(&other.tags[rows.clone()]);
        for row in rows.start..rows.end.min(other.details.len()) {
            self.set_details(start + row - rows.start, other.details[row].clone());
        }
    }

    /// Appends the rows of another table that `is_wanted` accepts.
    pub fn extend_where(&mut self, other: &Self, is_wanted: impl Fn(Tag) -> bool) {
        let mut start = 0;
        for run in other.tags.chunk_by(|&a, &b| is_wanted(a) == is_wanted(b)) {
            if is_wanted(run[0]) {
                self.extend(other, start..start + run.len());
            }
            start += run.len();
        }
    }

    /// A table of some rows.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let mut part = Self::new(self.population.points.variables());
        part.extend(self, rows);
        part
    }

    /// Drops the residuals of the trials from a row on.
    pub fn forget_residuals(&mut self, from: usize) {
        for details in self.details.iter_mut().skip(from) {
            if let Some(whole) = details.take_if(|details| !details.residuals.is_empty()) {
                let rest = whole.without_residuals();
                *details = (rest.size() > 0 || rest.info.is_some()).then(|| Arc::new(rest));
            }
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.listed_ids.truncate(rows);
        self.population.truncate(rows);
        self.tags.truncate(rows);
        self.details.truncate(rows);
    }
}
