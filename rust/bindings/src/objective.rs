//! Objectives that call Python: a function of one point or of many, and constraints on native code.

use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use popem_core::evaluation::{Grain, Objective, Outputs};
use popem_core::{Cpu, Result};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyType};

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
    pub layout: Layout,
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
        let outcome = self.objective.evaluate(rows, outputs, cpu);
        // Rows that were finished before an error count too, once they have their constraints.
        let (count, width) = (outputs.finished, self.layout.variables.div_ceil(G::VARIABLES));
        let constrained = host::call(|py| {
            let matrix = self.layout.matrix(py, &rows[..count * width]);
            if count > 0 {
                write_blocks(&self.constraints.bind(py).call1((matrix,))?, 0, outputs)?;
            }
            Ok(())
        });
        outcome.and(constrained.inspect_err(|_| outputs.finished = 0))
    }
}
