//! A Python function as an objective, of one point or of many.

use std::ops::Range;

use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use popem_core::evaluation::objective::{Grain, Objective};
use popem_core::{Cpu, Points, Result, Score};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyType};

use crate::argument::Argument;
use crate::arrays::{Convert, Dtype, Layout};
use crate::host;

/// The largest array that a vectorized objective is handed.
const BATCH_BYTES: usize = 256 << 20;

pub struct Function {
    pub function: Py<PyAny>,
    pub layout: Layout,
    pub vectorized: bool,
    /// `popem._values`, which converts unusual return values and words the errors.
    pub values: Py<PyAny>,
    /// The last type that `values` vouched for as a plain number.
    pub number_type: Option<Py<PyType>>,
    pub spare: Option<Argument>,
}

impl Function {
    fn number(&mut self, value: &Bound<PyAny>) -> PyResult<f64> {
        if let Ok(float) = value.cast_exact::<PyFloat>() {
            return Ok(float.value());
        }
        if self
            .number_type
            .as_ref()
            .is_some_and(|known| known.as_ptr() == value.get_type_ptr().cast())
        {
            return value.extract();
        }
        let values = self.values.bind(value.py());
        if value.is_instance(&values.getattr("NUMBERS")?)? {
            self.number_type = Some(value.get_type().unbind());
        }
        values.call_method1("as_value", (value,))?.extract()
    }

    fn extend(&self, values: &Bound<PyAny>, count: usize, scores: &mut Vec<Score>) -> PyResult<()> {
        let fits =
            |array: &Bound<numpy::PyUntypedArray>| array.len() == count && array.is_aligned();
        if let Some(floats) =
            values.cast_exact::<PyArray1<f64>>().ok().filter(|a| fits(a.as_untyped()))
        {
            scores.extend(
                floats.try_readonly()?.as_array().iter().map(|&value| Score::reported(value)),
            );
        } else if let Some(integers) =
            values.cast_exact::<PyArray1<i64>>().ok().filter(|a| fits(a.as_untyped()))
        {
            let integers = integers.try_readonly()?;
            scores.extend(integers.as_array().iter().map(|&value| Score::new(value as f64)));
        } else {
            let floats =
                self.values.bind(values.py()).call_method1("as_values", (values, count))?;
            scores
                .extend(floats.cast::<PyArray1<f64>>()?.to_vec()?.into_iter().map(Score::reported));
        }
        Ok(())
    }
}

impl<G: Convert> Objective<G> for Function {
    fn grain(&self) -> Grain {
        let element = if matches!(self.layout.dtype, Dtype::Bool | Dtype::Uint8) { 1 } else { 8 };
        match self.vectorized {
            true => Grain::Whole((BATCH_BYTES / (element * self.layout.variables)).max(1)),
            false => Grain::Point,
        }
    }

    fn evaluate(
        &mut self,
        points: &Points<G>,
        rows: Range<usize>,
        scores: &mut Vec<Score>,
        _cpu: &Cpu,
    ) -> Result<()> {
        host::call(|py| {
            let function = self.function.bind(py).clone();
            if self.vectorized {
                let values =
                    function.call1((self.layout.matrix(py, points.slice(rows.clone())),))?;
                return self.extend(&values, rows.len(), scores);
            }
            for row in rows {
                let argument =
                    Argument::holding(py, self.spare.take(), self.layout, points.row(row))?;
                let value = function.call1(argument.tuple.bind(py))?;
                scores.push(Score::reported(self.number(&value)?));
                self.spare = Some(argument);
            }
            Ok(())
        })
    }
}
