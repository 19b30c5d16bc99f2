//! Which trials and which outputs the models are fitted to.

use std::rc::Rc;

use faer::{Col, ColRef, Mat, Side};

use super::Sqp;
use super::merit::Trial;
use super::model::{Constraint, Fits};
use crate::evaluation::Details;
use crate::numeric::matrix::{add_scaled, dot};
use crate::numeric::random::Rng;
use crate::surrogates::{Design, OutputModels, Smoother};

/// A fit takes a trial for each term of a full quadratic, and this many more. To keep it fast it
/// takes no more than the second number, or so many for each variable if that is more.
const SPARE_TRIALS: usize = 2;
const MAX_TRIALS: usize = 33;
const TRIALS_A_VARIABLE: f64 = 2.4;
/// Trials further than this in squared local distance would overflow the fit.
const MAX_DISTANCE: f64 = 1e30;
/// Residuals are compressed if there are more than this many for each trial.
const RESIDUALS_A_TRIAL: usize = 3;

/// Orders trials for a fit of `most`: the centre, then some that span the space, then the nearest.
fn order(local: &Mat<f64>, mut rows: Vec<usize>, most: usize) -> Vec<usize> {
    let (n, offset) = (local.nrows(), |k: usize| local.col_as_slice(k));
    let distances = Vec::from_iter((0..local.ncols()).map(|k| dot(offset(k), offset(k))));
    rows.retain(|&k| distances[k] < MAX_DISTANCE);
    rows.sort_unstable_by(|&a, &b| distances[a].total_cmp(&distances[b]));
    if rows.len() <= most {
        return rows;
    }
    // A gradient's error grows with a point's squared distance, and falls with its reach.
    let mut rests = Vec::with_capacity(rows.len() * n);
    rows.iter().for_each(|&k| rests.extend(offset(k).iter().map(|z| z / (1.0 + distances[k]))));
    let mut is_spanning = vec![false; local.ncols()];
    is_spanning[rows[0]] = true;
    for _ in 0..n {
        let lengths = rests.chunks_exact(n).map(|rest| dot(rest, rest)).enumerate();
        let Some((best, length)) = lengths.max_by_key(|(_, length)| length.to_bits()) else {
            break;
        };
        let pivot = rests[best * n..][..n].to_vec();
        for rest in rests.chunks_exact_mut(n) {
            add_scaled(rest, -dot(rest, &pivot) / length.max(f64::MIN_POSITIVE), &pivot);
        }
        is_spanning[rows[best]] = true;
    }
    rows.sort_by_key(|&k| !is_spanning[k]);
    rows
}

/// Whether a constraint that has `value` at the centre is constant on each side of its boundary.
fn is_flat(value: f64, values: impl Iterator<Item = f64>, dimension: usize) -> bool {
    let (mut equal, mut across) = (0, Vec::new());
    for other in values {
        match other == value {
            true => equal += 1,
            false if (other <= 0.0) == (value <= 0.0) => return false,
            false => across.push(other),
        }
    }
    // A probe changes one variable, so a few values may be equal by chance.
    (equal > dimension || equal > 1 && across.len() > 1) && across.iter().all(|it| *it == across[0])
}

/// A square matrix whose rows have the same inner products as these columns.
fn compressed(columns: &Mat<f64>) -> Option<Mat<f64>> {
    let mut products = columns.transpose() * columns;
    (0..products.nrows()).for_each(|k| products[(k, k)] += 1e-13 * products[(k, k)] + 1e-300);
    Some(products.llt(Side::Lower).ok()?.L().to_owned())
}

impl Sqp {
    /// The trials' offsets from the centre in local coordinates, one a column.
    pub(super) fn localized(&self, trials: &[Trial]) -> Mat<f64> {
        let offset = |i: usize, k: usize| trials[k].position[i] - self.centre.position[i];
        let mut local = Mat::from_fn(self.region.variables, trials.len(), offset);
        self.region.localize(&mut local);
        local
    }

    fn most_trials(&self) -> usize {
        let n = self.region.dimension;
        let full = (n + 1) * (n + 2) / 2 + SPARE_TRIALS;
        full.min(MAX_TRIALS).max((TRIALS_A_VARIABLE * n as f64) as usize)
    }

    fn rows_where(&self, test: impl Fn(&Trial, &Details) -> bool) -> Vec<usize> {
        let passes = |trial: &Trial| trial.details.as_ref().is_some_and(|own| test(trial, own));
        (0..self.trials.len()).filter(|&k| passes(&self.trials[k])).collect()
    }

    /// The constraints whose values say how far away their boundary is, unlike a pass or a fail.
    fn smooth_constraints(&self, own: &Details) -> Vec<Constraint> {
        let alike = self.trials.iter().filter_map(|it| it.details.as_deref());
        let alike = alike.filter(|details| details.is_like(own));
        let constraint = |index: usize| {
            let (value, is_equality) = (own.constraint(index), index >= own.inequalities.len());
            let values = alike.clone().map(|details| details.constraint(index));
            let is_smooth = value.is_finite() && !is_flat(value, values, self.region.dimension);
            is_smooth.then_some(Constraint { index, value, is_equality })
        };
        (0..own.constraints()).filter_map(constraint).collect()
    }

    /// The changes in the loss or else in the residuals, and any residuals at the centre.
    fn objective_values(
        &self,
        rows: &[usize],
        own: &Details,
    ) -> Option<(Mat<f64>, Option<Col<f64>>)> {
        let (count, centre) = (rows.len(), ColRef::from_slice(&own.residuals));
        if own.residuals.is_empty() {
            let change = |k: usize, _| self.centre.score.value - self.trials[rows[k]].score.value;
            return Some((Mat::from_fn(count, 1, change), None));
        }
        let mut columns = Mat::zeros(centre.nrows(), count + 1);
        columns.col_mut(count).copy_from(centre);
        for (column, &row) in columns.col_iter_mut().zip(rows) {
            let residuals = ColRef::from_slice(&self.trials[row].details.as_ref()?.residuals);
            faer::zip!(column, residuals, centre).for_each(|faer::unzip!(to, a, b)| *to = a - b);
        }
        // The search depends on the residuals only through their inner products.
        let values = match centre.nrows() > RESIDUALS_A_TRIAL * count {
            true => compressed(&columns)?,
            false => columns.transpose().to_owned(),
        };
        Some((values.subrows(0, count).to_owned(), Some(values.row(count).transpose().to_owned())))
    }

    fn constraint_values(&self, rows: &[usize], constraints: &[Constraint]) -> Mat<f64> {
        Mat::from_fn(rows.len(), constraints.len(), |k, j| {
            let Constraint { index, value, .. } = constraints[j];
            self.trials[rows[k]].details.as_ref().map_or(0.0, |own| own.constraint(index) - value)
        })
    }

    /// Fits the nearest trials, and forgets distant ones. Noise may be why a step was poor, so the
    /// level of noise is then reviewed.
    pub(super) fn fit(&mut self, rng: &mut Rng) -> Option<Fits> {
        let (own, n, most) =
            (self.centre.details.clone()?, self.region.dimension, self.most_trials());
        let (local, constraints) = (self.localized(&self.trials), self.smooth_constraints(&own));
        let valued = self.rows_where(|trial, details| {
            trial.loss().is_some() && details.residuals.len() == own.residuals.len()
        });
        let limited = self.rows_where(|_, details| {
            details.is_like(&own)
                && constraints.iter().all(|it| details.constraint(it.index).is_finite())
        });
        let limited = (limited != valued).then(|| order(&local, limited, most));
        let valued = order(&local, valued, most);
        let mut cost = 0.0;
        let mut smoother = |rows: &[usize], assumed| {
            let points = Mat::from_fn(rows.len(), n, |k, i| local[(i, rows[k])]);
            // With no point to spare, a curvature would be fitted at the gradient's expense.
            let curvatures = if rows.len() > n + 1 { &self.curvatures } else { &vec![0.0; n] };
            let design = Design::new(points, curvatures, self.region.to_variables());
            cost += design.cost();
            Smoother::new(Rc::new(design), assumed)
        };

        let mut fits = Fits { constraints, ..Fits::default() };
        if self.centre.loss().is_some() {
            let rows = &valued[..most.min(valued.len())];
            let values;
            (values, fits.residuals) = self.objective_values(rows, &own)?;
            let review = self.was_poor.then(|| (Col::ones(values.ncols()), &mut *rng));
            fits.objective =
                Some(OutputModels::fit(smoother(rows, self.assumed[0])?, values, review)?);
        }
        if !fits.constraints.is_empty() {
            let rows = limited.as_ref().unwrap_or(&valued);
            let rows = &rows[..most.min(rows.len())];
            let smoother = match fits.objective.as_ref().filter(|_| limited.is_none()) {
                Some(objective) => objective.smoother.assuming(self.assumed[1])?,
                None => smoother(rows, self.assumed[1])?,
            };
            let nearness =
                fits.constraints.iter().map(|it| self.merit.nearness(it.index, it.value));
            let review = self.was_poor.then(|| (Col::from_iter(nearness), rng));
            let values = self.constraint_values(rows, &fits.constraints);
            fits.limits = Some(OutputModels::fit(smoother, values, review)?);
        }
        for (assumed, fit) in self.assumed.iter_mut().zip([&fits.objective, &fits.limits]) {
            fit.iter().for_each(|fit| *assumed = fit.smoother.assumed);
        }
        // Each step then solves several quadratic programs.
        self.cost += cost
            + 1e-9
                * (n * n * fits.constraints.len() + most * most * own.residuals.len() / 10) as f64;
        if self.trials.len() > 3 * most / 2 + n {
            let nearest = [&valued]
                .into_iter()
                .chain(&limited)
                .flat_map(|rows| rows.iter().take(most + n / 2));
            let mut kept = Vec::from_iter(
                nearest.copied().chain(self.trials.len() - n / 2..self.trials.len()),
            );
            kept.sort_unstable();
            kept.dedup();
            self.trials = kept.into_iter().map(|k| self.trials[k].clone()).collect();
        }
        Some(fits)
    }
}
