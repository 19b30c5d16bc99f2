//! The array that a per-point objective is called with.
//!
//! Making an array costs more than a cheap objective does, so one that the objective neither kept
//! nor altered is used again. No Python code can tell it from a new one at the same address.

use numpy::npyffi::PyArrayObject;
use pyo3::ffi::Py_REFCNT;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{Convert, Dtype, Layout};

pub struct Argument {
    pub tuple: Py<PyTuple>,
    array: Py<PyAny>,
    /// The header of the array when it was made, to detect any change.
    header: Header,
}

/// Everything that Python code can change about a vector, other than its elements.
#[derive(PartialEq)]
struct Header {
    data: usize,
    /// Length and stride, if it has one axis.
    axis: Option<(isize, isize)>,
    dtype: usize,
    flags: i32,
    has_weak_references: bool,
    /// The reference counts of the array and of the tuple.
    references: [isize; 2],
}

#[allow(unsafe_code)]
impl Header {
    fn of(array: &Py<PyAny>, tuple: &Py<PyTuple>, _attached: Python) -> Self {
        // SAFETY: both objects are alive, the GIL is held, and `array` is a NumPy array.
        unsafe {
            let fields = &(*array.as_ptr().cast::<PyArrayObject>()).fields;
            Self {
                data: fields.data as usize,
                axis: (fields.nd == 1).then(|| (*fields.dimensions, *fields.strides)),
                dtype: fields.descr as usize,
                flags: fields.flags,
                has_weak_references: !fields.weakreflist.is_null(),
                references: [Py_REFCNT(array.as_ptr()), Py_REFCNT(tuple.as_ptr())],
            }
        }
    }
}

impl Argument {
    /// An argument that holds `row`. It reuses `spare` if the objective left that untouched.
    #[allow(unsafe_code)]
    #[inline]
    pub fn holding<G: Convert>(
        py: Python,
        spare: Option<Self>,
        layout: Layout,
        row: &[G],
    ) -> PyResult<Self> {
        let is_untouched =
            |spare: &Self| Header::of(&spare.array, &spare.tuple, py) == spare.header;
        let Some(spare) = spare.filter(is_untouched) else {
            let array = layout.point(py, row).unbind();
            let tuple = PyTuple::new(py, [&array])?.unbind();
            return Ok(Self { header: Header::of(&array, &tuple, py), tuple, array });
        };
        let (data, n) = (spare.header.data, layout.variables);
        // SAFETY: the array is as `layout` made it, and nothing else refers to it.
        unsafe {
            use std::slice::from_raw_parts_mut as elements;
            match layout.dtype {
                Dtype::Bool | Dtype::Uint8 => G::write(row, n, elements(data as *mut u8, n)),
                Dtype::Int64 => G::write(row, n, elements(data as *mut i64, n)),
                Dtype::Float64 => G::write(row, n, elements(data as *mut f64, n)),
            }
        }
        Ok(spare)
    }
}
