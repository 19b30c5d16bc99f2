"""The discrete spaces other than bits: `Integers`, `Choices` and `Permutation`."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._checks import whole
from .._types import Array
from ._base import MAX_VARIABLES
from ._reals import CATEGORICAL, ORDERED, Box

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: The core holds whole numbers as floats, which are exact only up to 2^53.
_MAX_BOUND = 10**15
_MAX_OPTIONS = 100_000


class Integers(Box):
    """`n` ordered int64 values within bounds, ends included: scalars, or of length `n`."""

    _row_dtype = "int64"

    def __init__(self, n: int, *, lower: "ArrayLike", upper: "ArrayLike") -> None:
        super().__init__(n, lower=lower, upper=upper)
        for bound in self.lower, self.upper:
            is_whole = (np.abs(bound) <= _MAX_BOUND) & (bound == bound.round())
            self._refuse(~is_whole, "needs whole bounds within 1e15 of zero")
        self._kinds = np.full(self.n, ORDERED, np.uint8)


class Choices(Box):
    """Unordered: `n` variables that each take one of `options`, or indices below `sizes`."""

    _row_dtype = "int64"

    def __init__(
        self,
        options: Iterable[Any] | None = None,
        n: int = 1,
        *,
        sizes: Sequence[int] | None = None,
    ) -> None:
        if (options is None) == (sizes is None) or isinstance(options, str | set | frozenset | int):
            raise TypeError("give a list of options, in a fixed order, or sizes=")
        self.options = None if options is None else list(options)
        counts = (
            np.ravel(np.asarray(sizes)).tolist() if self.options is None else [len(self.options)]
        )
        self.sizes = np.array(
            [whole("the number of options", count, 1, _MAX_OPTIONS) for count in counts]
        )
        super().__init__(len(counts) if self.options is None else n, lower=0, upper=self.sizes - 1)
        self.sizes = np.resize(self.sizes, self.n)
        whole("the number of options in all", self.sizes.sum(), 1, 2 * MAX_VARIABLES)
        self._kinds = np.full(self.n, CATEGORICAL, np.uint8)
        if self.options is not None:
            self._rows_are_points, self._table = False, _lookup_table(self.options)
        #: Whether each point gets its own copies of the options, which the objective might change.
        self._copies = any(map(_is_mutable, self.options or ()))

    def __repr__(self) -> str:
        if self.options is None:
            return f"Choices(sizes={np.array2string(self.sizes, separator=', ', threshold=8)})"
        return f"Choices({self.options!r:.200}, n={self.n})"

    def _points(self, rows: Array) -> Any:
        if self.options is None:
            return rows
        points = self._table[rows.astype(np.intp, copy=False)]
        if self._copies:
            return np.fromiter(map(_copied, points.flat), object, rows.size).reshape(rows.shape)
        return points

    def _index(self, value: Any, name: str) -> int:
        """The index of the option that is `value`, else equals it in type too, else equals it."""
        options = self.options or []
        same = [i for i, option in enumerate(options) if option is value]
        equal = same or [i for i, option in enumerate(options) if _is_equal(option, value)]
        if not equal:
            raise ValueError(f"{name} must be among {self.options!r:.200}, not {value!r}")
        return min(equal, key=lambda i: type(options[i]) is not type(value))

    def _indices(self, points: Any, name: str) -> Any:
        """Nested lists of points, with indices for options. An option may itself be a sequence."""
        is_option = not isinstance(points, list | tuple | np.ndarray) or any(
            type(option) is type(points) and _is_equal(option, points)
            for option in self.options or ()
        )
        if is_option:
            return self._index(points, name)
        if isinstance(points, np.ndarray):
            if points.dtype != object or points.ndim == 0:
                return self._indices(points.tolist(), name)
            points = points.tolist()
        return [self._indices(part, name) for part in points]

    def _rows(self, points: Any, name: str = "points") -> Array:
        return super()._rows(points if self.options is None else self._indices(points, name), name)


def _is_mutable(option: Any) -> bool:
    """Whether an option is a plain container that the objective could change."""
    if type(option) is tuple:
        return any(map(_is_mutable, option))
    return type(option) in (list, dict, set, np.ndarray)


def _copied(option: Any) -> Any:
    """Plain containers are copied at every depth; other objects keep their identity."""
    if not _is_mutable(option):
        return option
    if isinstance(option, dict):
        return {key: _copied(value) for key, value in option.items()}
    return type(option)(map(_copied, option)) if isinstance(option, list | tuple) else option.copy()


def _is_equal(option: Any, value: Any) -> bool:
    """Equality under which a copy matches its option, even if ragged or holding arrays or NaN."""
    if option is value:
        return True
    if isinstance(option, dict) and isinstance(value, dict):
        return option.keys() == value.keys() and all(_is_equal(option[k], value[k]) for k in option)
    if isinstance(option, list | tuple) and isinstance(value, list | tuple):
        return len(option) == len(value) and all(map(_is_equal, option, value))
    try:
        option, value = np.asarray(option), np.asarray(value)
    except ValueError:
        return False
    return np.array_equal(option, value, equal_nan=option.dtype.kind == value.dtype.kind == "f")


def _lookup_table(options: list[Any]) -> Array:
    """The options as an array: of objects, unless they are numbers or strings of one type."""
    if len(set(map(type, options))) == 1 and isinstance(options[0], int | float | str | np.generic):
        return np.array(options)
    return np.fromiter(options, object, len(options))


class Permutation(Box):
    """An ordering of `range(n)`, as int64."""

    _row_dtype = "int64"

    def __init__(self, n: int) -> None:
        super().__init__(n, lower=0, upper=whole("the number of items", n, 1, MAX_VARIABLES) - 1)
        self._kinds = np.full(self.n, ORDERED, np.uint8)
        self._groups = [{"start": 0, "end": self.n, "sizes": None}]

    def __repr__(self) -> str:
        return f"Permutation({self.n})"

    def _size(self) -> float:
        return float(math.factorial(self.n)) if self.n < 100 else math.inf

    def _rows(self, points: Any, name: str = "points") -> Array:
        rows = super()._rows(points, name)
        if (np.sort(rows) != np.arange(self.n)).any():
            raise ValueError(f"{name} must hold each of 0 to {self.n - 1} once")
        return rows
