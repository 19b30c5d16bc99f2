"""The classic test problems on bits: OneMax, LeadingOnes, the peaks, traps and NK landscapes."""

from typing import TYPE_CHECKING, Self

import numpy as np

from .._checks import fits_in_memory, read_only, settled_seed, whole
from .._types import Array, Floats, Seed
from ._base import Problem, indices, summable
from ._lines import FilePath, Lines

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: An NK table has 2^(k + 1) values, so one takes 256 MiB at this limit.
_MAX_K = 24


class OneMax(Problem):
    """The number of ones."""

    def __init__(self, n: int) -> None:
        super().__init__(n)
        self.optimum = self.n
        self._define("OneMax", variables=self.n)


class LeadingOnes(Problem):
    """The number of ones before the first zero."""

    def __init__(self, n: int) -> None:
        super().__init__(n)
        self.optimum = self.n
        self._define("LeadingOnes", variables=self.n)


class _Peaks(Problem):
    _symmetric: bool

    def __init__(self, n: int, threshold: int | None = None) -> None:
        super().__init__(n)
        self.threshold = whole("threshold", self.n // 10 if threshold is None else threshold, 0)
        has_bonus = 2 * (self.threshold + 1) <= self.n
        self.optimum = 2 * self.n - self.threshold - 1 if has_bonus else self.n
        self._define("Peaks", variables=self.n, threshold=self.threshold, symmetric=self._symmetric)


class FourPeaks(_Peaks):
    """The longer of the leading zeros and the trailing ones (Eq. 44).

    It earns a bonus of `n` if both are longer than `threshold`, by default a tenth of `n`.
    """

    _symmetric = False


class SixPeaks(_Peaks):
    """Four Peaks, in which leading ones and trailing zeros count too (Eq. 45)."""

    _symmetric = True


class Trap(Problem):
    """Blocks of `k` bits in a row, each worth `k` if all are ones, else its zeros less one."""

    def __init__(self, n: int, k: int = 5) -> None:
        super().__init__(n)
        self.k = whole("k", k, 1, 64)
        if self.n % self.k:
            raise ValueError(f"n must be a multiple of k, but {self.n} is not one of {self.k}")
        self.optimum = self.n
        self._define("Trap", variables=self.n, order=self.k)


class NK(Problem):
    """Kauffman's landscape: the mean of `n` random tables, each read by a bit and `k` others.

    The others are the next `k` around a ring if `adjacent`, and otherwise drawn at random.
    `inputs` lists each table's bits, the most significant first, and `tables` its values.
    """

    def __init__(self, n: int, k: int, *, adjacent: bool = False, seed: Seed = 0) -> None:
        super().__init__(n)
        n, k = self.n, whole("k", k, 0, min(self.n - 1, _MAX_K))
        fits_in_memory(f"NK({n}, {k})", 32 * n * 2 ** (k + 1), "use a smaller k")
        rng = np.random.default_rng(settled_seed(seed))
        offsets = np.zeros((n, k + 1), np.int64)
        offsets[:, 1:] = [
            np.arange(1, k + 1) if adjacent else 1 + rng.choice(n - 1, k, replace=False)
            for _ in range(n)
        ]
        self._set_tables((np.arange(n)[:, None] + offsets) % n, rng.random((n, 2 ** (k + 1))))

    @classmethod
    def from_tables(cls, inputs: "ArrayLike", tables: "ArrayLike") -> Self:
        """From `inputs` of shape (n, k + 1), counted from 0, and `tables` (n, 2 ** (k + 1))."""
        problem = cls.__new__(cls)
        Problem.__init__(problem, len(np.atleast_2d(inputs)))
        problem._set_tables(inputs, tables)
        return problem

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """From a file: `n k`, then a line for each table: `k + 1` bits, from 1, and values."""
        lines = Lines(path)
        header = lines.next("the header 'n k'", 2)
        n = lines.variables(header[0])
        order = 1 + lines.whole(header[1], "k", 0, min(n - 1, _MAX_K))
        inputs, tables = [], []
        for _ in range(n):
            fields = lines.next(f"{order} bits and {2**order} values", order + 2**order)
            inputs.append([lines.whole(field, "a bit", 1, n) - 1 for field in fields[:order]])
            tables.append([lines.real(field, "a value") for field in fields[order:]])
            if len(set(inputs[-1])) < order:
                raise lines.error("a table names a bit twice")
        lines.end(f"the {n} tables that its header announces")
        return cls.from_tables(inputs, tables)

    def _set_tables(self, inputs: "ArrayLike", tables: "ArrayLike") -> None:
        self.inputs: Array = read_only(indices("inputs", inputs, self.n))
        self.tables: Floats = read_only(summable("tables", tables))
        order = self.inputs.shape[-1]
        if self.inputs.ndim != 2 or order == 0 or self.tables.shape != (self.n, 2**order):
            shapes = f"{self.inputs.shape} and {self.tables.shape}"
            raise ValueError(f"expected shapes (n, k + 1) and (n, 2 ** (k + 1)), not {shapes}")
        if (np.diff(np.sort(self.inputs), axis=1) == 0).any():
            raise ValueError("a table names a bit twice")
        self.k = order - 1
        self._define("Nk", variables=self.n, order=order, inputs=self.inputs, tables=self.tables)
