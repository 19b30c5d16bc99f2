"""The base class of spaces, which converts between the user's points and the core's rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._checks import whole
from .._types import Array, Data

#: A guard against a mistaken size: one point of this many floats already takes 80 MB.
MAX_VARIABLES = 10_000_000


class Space(ABC):
    """A set of points of `n` variables each."""

    #: Whether the core holds points as packed bits, and not as floats.
    _packed = False
    _is_discrete = True
    _is_real = False
    #: Runs of variables that form a subset or a permutation, as the core reads them.
    _groups: Sequence[Data] = ()
    #: The dtype in which the core hands out rows, and whether those rows are already points.
    _row_dtype = "float64"
    _rows_are_points = True

    def __init__(self, n: int) -> None:
        self.n = whole("the number of variables", n, 1, MAX_VARIABLES)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._identity() == self._identity()

    def __hash__(self) -> int:
        return hash((type(self), self.n))

    def _identity(self) -> Data:
        return self._data(None)

    def _layout(self) -> Data:
        return {"variables": self.n, "dtype": self._row_dtype, "packed": self._packed}

    @property
    def _core_dtype(self) -> str:
        """The dtype in which the core takes rows in."""
        return "uint8" if self._packed else "float64"

    @abstractmethod
    def _size(self) -> float:
        """The number of points, which may round or be infinite."""

    def _row_bytes(self) -> int:
        return 8 * (-(-self.n // 64) if self._packed else self.n)

    def _data(self, starts: Array | None) -> Data:
        """The space as the core reads it; starting rows set the scale of unbounded variables."""
        return {"variables": self.n, "groups": list(self._groups)}

    @abstractmethod
    def _rows(self, points: Any, name: str = "points") -> Array:
        """A point or points as a matrix for the core; an error if any lies outside the space."""

    def _told_rows(self, points: Any, name: str = "points") -> Array:
        """Like `_rows`, but forgives rounding that points underwent between `ask` and `tell`."""
        return self._rows(points, name)

    def _decoded(self, coordinates: Array) -> Array:
        """The nearest rows of the space to a model's samples."""
        layout = self._layout() | {"dtype": self._core_dtype}
        return _core.decode(np.ascontiguousarray(coordinates), self._data(None), layout)

    def _points(self, rows: Array) -> Any:
        """The core's row or rows as the user's point or points."""
        return rows

    def _matrix(self, points: Any, name: str) -> Array:
        """Points as a numeric matrix with one row each. It checks the shape, not the bounds."""
        try:
            array = np.asarray(points)
        except ValueError:
            raise ValueError(f"{name} must all have {self.n} variables") from None
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be numbers, not {array.dtype.name}: {points!r:.80}")
        if array.ndim < 2 and (array.size in (0, self.n) or self.n == 1):
            array = array.reshape(-1, self.n)
        if array.ndim != 2 or array.shape[1] != self.n:
            raise ValueError(
                f"{name} must have shape ({self.n},) or (count, {self.n}), not {array.shape}"
            )
        return array


def for_core(array: Array, dtype: Any) -> Array:
    """The array as contiguous, aligned `dtype`, which the core needs; copied only if it is not."""
    is_ready = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    return array if is_ready else np.array(array, dtype, order="C")
