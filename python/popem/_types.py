"""Type names that the package shares."""

from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Direction: TypeAlias = Literal["maximize", "minimize"]
Seed: TypeAlias = "int | np.random.Generator | None"
#: Numbers, strings and bytes in dicts and lists: what the Rust core reads and writes.
Data: TypeAlias = dict[str, Any]
