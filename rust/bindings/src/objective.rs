//! Objectives that call Python: a function of one point or of many, and constraints on native code.

use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use popem_core::evaluation::{Details, Grain, Note, Objective, Outputs};
use popem_core::{Cpu, Result};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList, PyType};

use crate::argument::Argument;
use crate::arrays::{Convert, Dtype, Layout};
use crate::host;
use crate::tables::write_blocks;

/// The largest array that a vectorized objective is handed. The manual states it.
const MAX_BATCH_BYTES: usize = 256 << 20;

pub struct Function {
    pub function: Py<PyAny>,
    pub layout: Layout,
    pub vectorized: bool,
    /// `popem._evaluation.outputs`, which reads unusual return values and words the errors.
    pub reader: Py<PyAny>,
    /// The last type that the reader vouched for as a plain number.
    pub number_type: Option<Py<PyType>>,
    pub spare: Option<Argument>,
}

impl Function {
    #[inline]
    fn read_one(&mut self, returned: &Bound<PyAny>, outputs: &mut Outputs) -> PyResult<()> {
        let is_known = |known: &Py<PyType>| known.as_ptr() == returned.get_type_ptr().cast();
        let value = match returned.cast_exact::<PyFloat>() {
            Ok(float) => float.value(),
            Err(_) if self.number_type.as_ref().is_some_and(is_known) => returned.extract()?,
            Err(_) if self.read_output(returned, outputs)?.is_some() => return Ok(()),
            Err(_) => {
                let reader = self.reader.bind(returned.py());
                if returned.is_instance(&reader.getattr("NUMBERS")?)? {
                    self.number_type = Some(returned.get_type().unbind());
                }
                let blocks = reader.call_method1("read_one", (returned,))?;
                return write_blocks(&blocks, outputs.finished, outputs);
            }
        };
        outputs.extend([value].into_iter());
        Ok(())
    }

    /// Reads an `Output` of plain floats with no info, which the reader would take far longer over.
    fn read_output(&self, returned: &Bound<PyAny>, outputs: &mut Outputs) -> PyResult<Option<()>> {
        let py = returned.py();
        if !returned.get_type().is(self.reader.getattr(py, intern!(py, "Output"))?) {
            return Ok(None);
        }
        let names =
            [intern!(py, "constraints"), intern!(py, "equalities"), intern!(py, "_residuals")];
        let mut fields: [Vec<f64>; 3] = Default::default();
        for (name, field) in names.into_iter().zip(&mut fields) {
            let given = returned.getattr(name)?;
            if !given.is_none() && append_floats(&given, field).is_none() {
                return Ok(None);
            }
        }
        let (value, info) =
            (returned.getattr(intern!(py, "value"))?, returned.getattr(intern!(py, "info"))?);
        let Some(value) = value.cast::<PyFloat>().ok().filter(|_| info.is_none()) else {
            return Ok(None);
        };
        let [inequalities, equalities, residuals] = fields;
        let details = Details { inequalities, equalities, residuals, info: None };
        outputs
            .notes
            .extend((details.size() > 0).then(|| (outputs.finished, Note::Details(details))));
        outputs.extend([value.value()].into_iter());
        Ok(Some(()))
    }
}

/// Appends a float, or a list or a vector of them.
fn append_floats(given: &Bound<PyAny>, floats: &mut Vec<f64>) -> Option<()> {
    if let Ok(float) = given.cast::<PyFloat>() {
        floats.push(float.value());
    } else if let Ok(list) = given.cast_exact::<PyList>() {
        for item in list {
            floats.push(item.cast::<PyFloat>().ok()?.value());
        }
    } else {
        let vector =
            given.cast_exact::<PyArray1<f64>>().ok().filter(|it| it.as_untyped().is_aligned())?;
        floats.extend(vector.try_readonly().ok()?.as_array());
    }
    Some(())
}

/// Takes a value for every place in `outputs`. `reader` is needed for all but plain arrays.
pub fn read_many(
    returned: &Bound<PyAny>,
    reader: &Py<PyAny>,
    outputs: &mut Outputs,
) -> PyResult<()> {
    let count = outputs.scores.len();
    let fits = |array: &Bound<numpy::PyUntypedArray>| array.len() == count && array.is_aligned();
    if let Some(floats) =
        returned.cast_exact::<PyArray1<f64>>().ok().filter(|it| fits(it.as_untyped()))
    {
        outputs.extend(floats.try_readonly()?.as_array().iter().copied());
    } else if let Some(integers) =
        returned.cast_exact::<PyArray1<i64>>().ok().filter(|it| fits(it.as_untyped()))
    {
        outputs.extend(integers.try_readonly()?.as_array().iter().map(|&value| value as f64));
    } else {
        let blocks = reader.bind(returned.py()).call_method1("read_many", (returned, count))?;
        write_blocks(&blocks, 0, outputs)?;
    }
    Ok(())
}

impl<G: Convert> Objective<G> for Function {
    fn grain(&self) -> Grain {
        let element = if matches!(self.layout.dtype, Dtype::Bool | Dtype::Uint8) { 1 } else { 8 };
        match self.vectorized {
            true => Grain::Whole((MAX_BATCH_BYTES / (element * self.layout.variables)).max(1)),
            false => Grain::Point,
        }
    }

    fn evaluate(&mut self, rows: &[G], outputs: &mut Outputs, _: &Cpu) -> Result<()> {
        host::call(|py| {
            let function = self.function.bind(py).clone();
            if self.vectorized {
                let returned = function.call1((self.layout.matrix(py, rows),))?;
                return read_many(&returned, &self.reader, outputs);
            }
            for row in rows.chunks_exact(self.layout.variables.div_ceil(G::VARIABLES)) {
                let argument = Argument::holding(py, self.spare.take(), self.layout, row)?;
                self.read_one(&function.call1(argument.tuple.bind(py))?, outputs)?;
                self.spare = Some(argument);
            }
            Ok(())
        })
    }
}

/// A built-in or compiled objective under the user's constraints.
pub struct Constrained<G> {
    pub objective: Box<dyn Objective<G>>,
    /// From a matrix to blocks that hold the constraints' values.
    pub constraints: Py<PyAny>,
    pub vectorized: bool,
    /// Whether they come first. They then give the value 0 to each row that may be evaluated.
    pub are_guards: bool,
    pub layout: Layout,
}

impl<G: Convert> Constrained<G> {
    fn write_constraints(&self, rows: &[G], outputs: &mut Outputs) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let outcome = host::call(|py| {
            let blocks = self.constraints.bind(py).call1((self.layout.matrix(py, rows),))?;
            write_blocks(&blocks, 0, outputs)
        });
        outcome.inspect_err(|_| outputs.finished = 0)
    }

    fn evaluate_allowed(&mut self, rows: &[G], outputs: &mut Outputs, cpu: &Cpu) -> Result<()> {
        let (mut start, width) = (0, self.layout.variables.div_ceil(G::VARIABLES));
        for scores in outputs.scores.chunk_by_mut(|a, b| (a.value == 0.0) == (b.value == 0.0)) {
            let end = start + scores.len();
            if scores[0].value == 0.0 {
                let mut own = Outputs { scores, finished: 0, notes: Vec::new() };
                let outcome =
                    self.objective.evaluate(&rows[start * width..end * width], &mut own, cpu);
                outputs.notes.extend(own.notes.into_iter().map(|(row, note)| (start + row, note)));
                outcome.inspect_err(|_| outputs.finished = start + own.finished)?;
            }
            start = end;
        }
        Ok(())
    }
}

impl<G: Convert> Objective<G> for Constrained<G> {
    fn grain(&self) -> Grain {
        match self.objective.grain() {
            // A built-in problem is cheap, but a constraint on each of its points may not be.
            Grain::Whole(_) if !self.vectorized => Grain::Block,
            grain => grain,
        }
    }

    fn evaluate(&mut self, rows: &[G], outputs: &mut Outputs, cpu: &Cpu) -> Result<()> {
        if self.are_guards {
            self.write_constraints(rows, outputs)?;
            return self.evaluate_allowed(rows, outputs, cpu);
        }
        let outcome = self.objective.evaluate(rows, outputs, cpu);
        // Rows that were finished before an error count too, once they have their constraints.
        let (count, width) = (outputs.finished, self.layout.variables.div_ceil(G::VARIABLES));
        outcome.and(self.write_constraints(&rows[..count * width], outputs))
    }
}
