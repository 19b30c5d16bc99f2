"""The spaces of zeros and ones: `Bits`, and `Subset`, which limits the number of ones."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._checks import whole
from .._types import Array, Data
from ._base import Space, for_core

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

#: The dtypes that the core can unpack bits into; any other is converted from uint8.
_ROW_DTYPES = {np.dtype(name): name for name in ("bool", "uint8", "int64", "float64")}


class Bits(Space):
    """`n` zeros and ones.

    The default, int64, is safe for arithmetic such as `2 * x - 1` and `x @ x`. `dtype=bool` is
    an eighth of the size.
    """

    _packed = True

    def __init__(self, n: int, *, dtype: "DTypeLike" = np.int64) -> None:
        super().__init__(n)
        self.dtype = np.dtype(dtype)
        if self.dtype.kind not in "biuf":
            raise TypeError(f"the dtype of bits must be boolean or numeric, not {self.dtype}")
        self._rows_are_points = self.dtype in _ROW_DTYPES
        self._row_dtype = _ROW_DTYPES.get(self.dtype, "uint8")

    def __repr__(self) -> str:
        dtype = "" if self.dtype == np.int64 else f", dtype={self.dtype.name!r}"
        return f"Bits({self.n}{dtype})"

    def _size(self) -> float:
        return 2.0**self.n if self.n < 1000 else math.inf

    def _rows(self, points: Any, name: str = "points") -> Array:
        array = self._matrix(points, name)
        # The core checks these two dtypes as it packs them.
        if array.dtype == np.int64 or array.dtype == np.uint8:
            return for_core(array, array.dtype)
        bits = np.ascontiguousarray(array != 0 if array.dtype != bool else array)
        if array.dtype != bool and (bits != array).any():
            raise ValueError(f"{name} may hold only 0 and 1, not {array[bits != array][0]}")
        return bits.view(np.uint8)

    def _points(self, rows: Array) -> Any:
        return rows.astype(self.dtype, copy=False)


class Subset(Bits):
    """A boolean mask over `n` items, safe for indexing, with `min_size` to `max_size` set."""

    def __init__(self, n: int, *, min_size: int = 1, max_size: int | None = None) -> None:
        super().__init__(n, dtype=bool)
        self.min_size = whole("min_size", min_size, 0, self.n)
        self.max_size = (
            self.n if max_size is None else min(whole("max_size", max_size, self.min_size), self.n)
        )
        if (self.min_size, self.max_size) != (0, self.n):
            self._groups = [{"start": 0, "end": self.n, "sizes": (self.min_size, self.max_size)}]

    def __repr__(self) -> str:
        return f"Subset({self.n}, min_size={self.min_size}, max_size={self.max_size})"

    def _size(self) -> float:
        sizes = range(self.min_size, self.max_size + 1)
        # Past these limits there are over 2^60 subsets, which no run exhausts.
        if len(sizes) > 64 or any(min(size, self.n - size) > 32 for size in sizes):
            return math.inf
        return float(sum(math.comb(self.n, size) for size in sizes))

    def _data(self, starts: Array | None) -> Data:
        return super()._data(starts) | {"size": self._size()}

    def _rows(self, points: Any, name: str = "points") -> Array:
        rows = super()._rows(points, name)
        for size in np.unique(np.count_nonzero(rows, axis=1)):
            if not self.min_size <= size <= self.max_size:
                raise ValueError(f"{name} must lie in {self!r}, but one has {size} items")
        return rows
