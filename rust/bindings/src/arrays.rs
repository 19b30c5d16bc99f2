//! Converts between the core's points, which are packed bits or floats, and NumPy arrays.

use std::mem::MaybeUninit;

use numpy::ndarray::{Dimension, IntoDimension};
use numpy::{PyArray, PyArray1, PyArray2, PyArrayMethods};
use popem_core::numeric::bits;
use popem_core::numeric::cpu::SIMD;
use popem_core::search::Searchable;
use popem_core::{Points, Space};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pythonize::pythonize;
use serde::Deserialize;

use crate::host::parse;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Bool,
    Uint8,
    Int64,
    Float64,
}

/// How a space's points look in Python.
#[derive(Clone, Copy, FromPyObject)]
#[pyo3(from_item_all)]
pub struct Layout {
    pub variables: usize,
    #[pyo3(from_py_with = parse)]
    pub dtype: Dtype,
    pub packed: bool,
}

/// A matrix of points, and a number for each.
pub type Scored<'py> = (Bound<'py, PyAny>, Bound<'py, PyArray1<f64>>);

/// A number type that rows are written as.
pub trait Number: Copy + From<u8> {
    fn from_float(value: f64) -> Self;
}

macro_rules! numbers {
    ($($number:ty),+) => {
        $(impl Number for $number {
            fn from_float(value: f64) -> Self {
                value as Self
            }
        })+
    };
}
numbers!(u8, i64, f64);

/// An element of a new array, which may be written before it has ever held a value.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Unwritten<T: Copy>(MaybeUninit<T>);

impl<T: Number> From<u8> for Unwritten<T> {
    #[inline(always)]
    fn from(bit: u8) -> Self {
        Self(MaybeUninit::new(bit.into()))
    }
}

impl<T: Number> Number for Unwritten<T> {
    fn from_float(value: f64) -> Self {
        Self(MaybeUninit::new(T::from_float(value)))
    }
}

/// The conversions for one of the core's ways to store points: `u64` words of bits, or `f64`.
pub trait Convert: Searchable + numpy::Element {
    /// Fills `out` with whole rows, one element a variable.
    fn write<T: Number>(rows: &[Self], variables: usize, out: &mut [T]);

    /// Reads a C-ordered matrix whose width the caller has checked.
    fn read(matrix: &Bound<PyAny>, variables: usize) -> PyResult<Points<Self>>;
}

impl Convert for u64 {
    fn write<T: Number>(rows: &[u64], variables: usize, out: &mut [T]) {
        bits::unpack(SIMD.1, rows, variables, out);
    }

    fn read(matrix: &Bound<PyAny>, variables: usize) -> PyResult<Points<u64>> {
        let points = if let Ok(bytes) = matrix.cast::<PyArray2<u8>>() {
            bits::pack(SIMD.1, bytes.readonly().as_slice()?, variables)
        } else if let Ok(integers) = matrix.cast::<PyArray2<i64>>() {
            bits::pack(SIMD.1, integers.readonly().as_slice()?, variables)
        } else {
            return Err(PyTypeError::new_err("bits must come as uint8 or int64"));
        };
        points.ok_or_else(|| PyValueError::new_err("a point of bits may hold only 0 and 1"))
    }
}

impl Convert for f64 {
    fn write<T: Number>(rows: &[f64], _variables: usize, out: &mut [T]) {
        out.iter_mut().zip(rows).for_each(|(out, &value)| *out = T::from_float(value));
    }

    fn read(matrix: &Bound<PyAny>, variables: usize) -> PyResult<Points<f64>> {
        Ok(Points::from_genes(matrix.cast::<PyArray2<f64>>()?.to_vec()?, variables))
    }
}

impl Layout {
    /// One row as a new vector.
    pub fn point<'py, G: Convert>(self, py: Python<'py>, row: &[G]) -> Bound<'py, PyAny> {
        self.array(py, row, self.variables)
    }

    /// Whole rows as a new matrix.
    pub fn matrix<'py, G: Convert>(self, py: Python<'py>, rows: &[G]) -> Bound<'py, PyAny> {
        self.array(py, rows, [rows.len() / self.variables.div_ceil(G::VARIABLES), self.variables])
    }

    fn array<'py, G: Convert>(
        self,
        py: Python<'py>,
        rows: &[G],
        shape: impl IntoDimension,
    ) -> Bound<'py, PyAny> {
        let shape = shape.into_dimension();
        match self.dtype {
            Dtype::Bool => self.filled::<G, bool, u8, _>(py, rows, shape),
            Dtype::Uint8 => self.filled::<G, u8, u8, _>(py, rows, shape),
            Dtype::Int64 => self.filled::<G, i64, i64, _>(py, rows, shape),
            Dtype::Float64 => self.filled::<G, f64, f64, _>(py, rows, shape),
        }
    }

    /// A new array of `E`, written as the number type `T` of the same size.
    #[allow(unsafe_code)]
    fn filled<'py, G: Convert, E: numpy::Element, T: Number, D: Dimension>(
        self,
        py: Python<'py>,
        rows: &[G],
        shape: D,
    ) -> Bound<'py, PyAny> {
        const { assert!(size_of::<E>() == size_of::<T>()) };
        let length = shape.size();
        // SAFETY: the array is new, contiguous and unshared, and `Unwritten` may be uninitialized.
        // `write` sets all of it, booleans to 0 or 1. Zeroing it first would cost as much again.
        unsafe {
            let array = PyArray::<E, D>::new(py, shape, false);
            let elements =
                std::slice::from_raw_parts_mut(array.data().cast::<Unwritten<T>>(), length);
            G::write(rows, self.variables, elements);
            array.into_any()
        }
    }
}

/// Serializes a matrix as the core's `Points`.
#[pyfunction]
pub fn to_points<'py>(matrix: &Bound<'py, PyAny>, layout: Layout) -> PyResult<Bound<'py, PyAny>> {
    Ok(match layout.packed {
        true => pythonize(matrix.py(), &u64::read(matrix, layout.variables)?)?,
        false => pythonize(matrix.py(), &f64::read(matrix, layout.variables)?)?,
    })
}

/// The inverse of `to_points`.
#[pyfunction]
pub fn to_matrix<'py>(points: &Bound<'py, PyAny>, layout: Layout) -> PyResult<Bound<'py, PyAny>> {
    let py = points.py();
    Ok(match layout.packed {
        true => layout.matrix(py, parse::<Points<u64>>(points)?.genes()),
        false => layout.matrix(py, parse::<Points<f64>>(points)?.genes()),
    })
}

/// The nearest points of a space to a matrix of search coordinates.
#[pyfunction]
pub fn decode<'py>(
    matrix: &Bound<'py, PyAny>,
    space: &Bound<PyAny>,
    layout: Layout,
) -> PyResult<Bound<'py, PyAny>> {
    fn decoded<'py, G: Convert>(
        matrix: &Bound<'py, PyAny>,
        space: &Space,
        layout: Layout,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut points = G::read(matrix, layout.variables)?;
        space.decode(points.genes_mut());
        Ok(layout.matrix(matrix.py(), points.genes()))
    }
    let space = parse(space)?;
    if layout.packed {
        decoded::<u64>(matrix, &space, layout)
    } else {
        decoded::<f64>(matrix, &space, layout)
    }
}
