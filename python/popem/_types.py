"""Types that the package shares."""

import io
from collections.abc import Callable
from typing import IO, Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
#: What a report of the core covers; `View` in `run/search.rs` explains each.
View: TypeAlias = Literal["full", "quick", "released"]
Direction: TypeAlias = Literal["maximize", "minimize"]
Seed: TypeAlias = "int | np.random.Generator | None"
#: Numbers, strings and bytes in dicts and lists: what the Rust core reads and writes.
Data: TypeAlias = dict[str, Any]
Writer: TypeAlias = Callable[[IO[bytes]], object]


class Streamed:
    """Bytes that `write_to` streams to a file, so that a large state is never copied whole."""

    def __init__(self, write_to: Writer) -> None:
        self.write_to = write_to

    def __bytes__(self) -> bytes:
        self.write_to(file := io.BytesIO())
        return file.getvalue()
