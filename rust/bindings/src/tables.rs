//! Trials and outputs, to and from the arrays that Python holds them in.

use std::sync::Arc;

use numpy::ndarray::Array2;
use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use popem_core::evaluation::{Details, Note, Outputs, Population, Purpose, Status, Tag, Trials};
use popem_core::{Points, Score};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Convert;

const STATUSES: [Status; 4] =
    [Status::Pending, Status::Complete, Status::Failed, Status::Cancelled];
const PURPOSES: [Purpose; 5] =
    [Purpose::Proposed, Purpose::Given, Purpose::Selection, Purpose::Estimate, Purpose::Repeat];

pub fn purpose(number: u8) -> PyResult<Purpose> {
    variant(&PURPOSES, number)
}

fn variant<T: Copy>(variants: &[T], number: u8) -> PyResult<T> {
    variants.get(usize::from(number)).copied().ok_or_else(damaged)
}

fn damaged() -> PyErr {
    PyValueError::new_err("a table of trials is damaged")
}

/// The details of some rows: inequalities, equalities and residuals, and then info. Each has an
/// entry a row, or is absent.
struct DetailColumns<'py>([Option<PyReadonlyArray2<'py, f64>>; 3], Option<Vec<Bound<'py, PyAny>>>);

impl DetailColumns<'_> {
    fn row(&self, row: usize) -> Option<Details> {
        let numbers = |column: &Option<PyReadonlyArray2<f64>>| {
            let matrix = column.as_ref().map(|it| it.as_array()).filter(|it| row < it.nrows());
            matrix.map_or(Vec::new(), |matrix| matrix.row(row).to_vec())
        };
        let info = self.1.as_ref().and_then(|info| info.get(row)).filter(|info| !info.is_none());
        let info = info.map(|info| Arc::new(info.clone().unbind()) as _);
        let [inequalities, equalities, residuals] = self.0.each_ref().map(numbers);
        let details = Details { inequalities, equalities, residuals, info };
        (details.size() > 0 || details.info.is_some()).then_some(details)
    }
}

/// Writes a list of `popem._evaluation.outputs.Block` to `outputs`, from the row `start` on. Rows
/// that are finished already keep their values.
pub fn write_blocks(blocks: &Bound<PyAny>, start: usize, outputs: &mut Outputs) -> PyResult<()> {
    let mut start = start;
    for block in blocks.try_iter()? {
        let (values, is_failed, inequalities, equalities, residuals, info): (
            PyReadonlyArray1<f64>,
            bool,
            _,
            _,
            _,
            _,
        ) = block?.extract()?;
        let (values, details) =
            (values.as_array(), DetailColumns([inequalities, equalities, residuals], info));
        if start == outputs.finished {
            outputs.extend(values.iter().copied());
        }
        if is_failed || details.0.iter().any(Option::is_some) || details.1.is_some() {
            let note = |row| {
                if is_failed { Some(Note::Failed) } else { details.row(row).map(Note::Details) }
            };
            outputs
                .notes
                .extend((0..values.len()).filter_map(|row| Some((start + row, note(row)?))));
        }
        start += values.len();
    }
    Ok(())
}

/// A `popem._evaluation.trials.Table`, with values in the user's sign.
pub fn to_table<'py, G: Convert>(
    py: Python<'py>,
    trials: &Trials<G>,
    sign: f64,
) -> PyResult<Bound<'py, PyDict>> {
    let (table, rows) = (PyDict::new(py), || 0..trials.len());
    let Population { points, scores } = &trials.population;
    let genes = PyArray1::from_slice(py, points.genes()).reshape([trials.len(), points.width()])?;
    table.set_item("ids", PyArray1::from_iter(py, rows().map(|row| trials.id(row))))?;
    table.set_item("points", genes)?;
    table.set_item("values", PyArray1::from_iter(py, scores.iter().map(|it| sign * it.value)))?;
    table.set_item("violations", PyArray1::from_iter(py, scores.iter().map(|it| it.violation)))?;
    table.set_item(
        "statuses",
        PyArray1::from_iter(py, trials.tags.iter().map(|it| it.status as u8)),
    )?;
    table.set_item(
        "purposes",
        PyArray1::from_iter(py, trials.tags.iter().map(|it| it.purpose as u8)),
    )?;
    type Column = fn(&Details) -> &[f64];
    let columns: [(_, Column); 3] = [
        ("inequalities", |it| &it.inequalities),
        ("equalities", |it| &it.equalities),
        ("residuals", |it| &it.residuals),
    ];
    for (name, column) in columns {
        if let Some(width @ 1..) = trials.details.iter().flatten().map(|it| column(it).len()).max()
        {
            let entry = |(row, at)| column(trials.details_of(row)?).get(at).copied();
            let matrix =
                Array2::from_shape_fn((trials.len(), width), |at| entry(at).unwrap_or(f64::NAN));
            table.set_item(name, PyArray2::from_owned_array(py, matrix))?;
        }
    }
    let info = |row| trials.details_of(row)?.info.as_ref()?.downcast_ref::<Py<PyAny>>();
    if rows().any(|row| info(row).is_some()) {
        table.set_item("info", rows().map(info).collect::<Vec<_>>())?;
    }
    Ok(table)
}

/// The inverse of `to_table`.
pub fn from_table<G: Convert>(
    table: &Bound<PyDict>,
    variables: usize,
    sign: f64,
) -> PyResult<Trials<G>> {
    fn column<T: numpy::Element>(table: &Bound<PyDict>, name: &str) -> PyResult<Vec<T>> {
        Ok(table.as_any().get_item(name)?.cast::<numpy::PyArrayDyn<T>>()?.to_vec()?)
    }
    let score = |(value, violation): (f64, f64)| Score { value: sign * value, violation };
    let tag = |(status, number)| {
        Ok(Tag { status: variant(&STATUSES, status)?, purpose: purpose(number)? })
    };
    let scores = column(table, "values")?.into_iter().zip(column(table, "violations")?);
    let tags = column(table, "statuses")?.into_iter().zip(column(table, "purposes")?);
    let points = Points::from_genes(column(table, "points")?, variables);
    let mut trials = Trials {
        listed_ids: column(table, "ids")?,
        population: Population { points, scores: scores.map(score).collect() },
        tags: tags.map(tag).collect::<PyResult<_>>()?,
        ..Trials::default()
    };
    let Population { points, scores } = &trials.population;
    let count = trials.len();
    if (trials.listed_ids.len(), scores.len(), points.genes().len())
        != (count, count, count * points.width())
    {
        return Err(damaged());
    }
    let optional = |name| table.call_method1("get", (name,));
    let details = DetailColumns(
        [
            optional("inequalities")?.extract()?,
            optional("equalities")?.extract()?,
            optional("residuals")?.extract()?,
        ],
        optional("info")?.extract()?,
    );
    (0..count).for_each(|row| trials.set_details(row, details.row(row).map(Arc::new)));
    Ok(trials)
}

/// A table of points with their scores alone.
pub fn population_table<'py, G: Convert>(
    py: Python<'py>,
    population: &Population<G>,
    sign: f64,
) -> PyResult<Bound<'py, PyDict>> {
    let tags = vec![Tag { status: Status::Complete, purpose: Purpose::Proposed }; population.len()];
    to_table(py, &Trials { population: population.clone(), tags, ..Trials::default() }, sign)
}
