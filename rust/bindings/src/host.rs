//! The core's link to the interpreter: converts errors, checks for Ctrl-C, and serializes state.

use std::io::{self, Write};
use std::sync::LazyLock;

use popem_core::{Cpu, Error};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};

/// The bytes that are buffered for a Python file, and the most that one write copies. These rules
/// of thumb trade calls into Python against memory.
const BUFFER_BYTES: usize = 1 << 16;
const MAX_WRITE_BYTES: usize = 1 << 18;

/// Turns an error of the core into the exception that Python should see.
pub fn raise<T>(result: popem_core::Result<T>) -> PyResult<T> {
    result.map_err(|error| match error {
        Error::Invalid(reason) => PyValueError::new_err(reason),
        Error::Foreign(error) => error
            .downcast::<PyErr>()
            .map_or_else(|other| PyRuntimeError::new_err(other.to_string()), |error| *error),
    })
}

/// Runs Python code for the core; its exception travels back through `raise` unchanged.
pub fn call<T>(code: impl FnOnce(Python) -> PyResult<T>) -> popem_core::Result<T> {
    Python::attach(code).map_err(|error| Error::Foreign(Box::new(error)))
}

/// All cores unless `threads` is given; long work stops for Ctrl-C.
pub fn cpu(threads: Option<usize>) -> Cpu {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    Cpu::new(threads.unwrap_or_else(|| *CORES), || call(|py| py.check_signals()))
}

/// Deserializes a core type from dicts of numbers, strings and bytes.
pub fn parse<T: DeserializeOwned>(data: &Bound<PyAny>) -> PyResult<T> {
    Ok(pythonize::depythonize(data)?)
}

/// The SIMD level in use.
#[pyfunction]
pub fn simd_level() -> &'static str {
    popem_core::numeric::cpu::SIMD.0
}

struct PythonFile<'a, 'py>(&'a Bound<'py, PyAny>);

impl io::Write for PythonFile<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = PyBytes::new(self.0.py(), &bytes[..bytes.len().min(MAX_WRITE_BYTES)]);
        self.0.call_method1("write", (&part,)).map_err(io::Error::other)?;
        Ok(part.as_bytes().len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes state to a Python file as CBOR, in parts: a whole copy would cost more than the writing.
pub fn encode(file: &Bound<PyAny>, state: &impl Serialize) -> PyResult<()> {
    let mut writer = io::BufWriter::with_capacity(BUFFER_BYTES, PythonFile(file));
    ciborium::into_writer(state, &mut writer).map_err(|error| match error {
        ciborium::ser::Error::Io(error) => error.into(),
        ciborium::ser::Error::Value(reason) => PyValueError::new_err(reason),
    })?;
    Ok(writer.flush()?)
}

/// Reads what `encode` wrote, and refuses a field that it does not know.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> PyResult<T> {
    let Strict(state) = ciborium::from_reader(bytes)
        .map_err(|error| PyValueError::new_err(format!("its state cannot be read: {error}")))?;
    Ok(state)
}

struct Strict<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Strict<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut unknown = None;
        let state =
            serde_ignored::deserialize(deserializer, |path| unknown = Some(path.to_string()))?;
        unknown.map_or(Ok(Self(state)), |path| Err(de::Error::custom(format!("{path} is unknown"))))
    }
}

/// Any CBOR as dicts, lists, numbers, strings and bytes.
#[pyfunction]
pub fn read_cbor<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    Ok(pythonize::pythonize(py, &decode::<ciborium::Value>(bytes)?)?)
}
