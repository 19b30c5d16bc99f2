"""MaxCut, QUBO and Ising, each handed to the core as a weighted cut plus a linear term."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._checks import read_only
from .._types import Array, Floats
from ..spaces._base import MAX_VARIABLES
from ._base import Problem, indices, summable
from ._lines import FilePath, Lines

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class _Pairwise(Problem):
    def _define_cuts(self, edges: Array, weights: Floats, linear: Floats, constant: float) -> None:
        """The value is `constant + linear @ x`, plus the weights of edges whose ends differ."""
        not_loop = edges[:, 0] != edges[:, 1]
        self._define(
            "Pairwise",
            sign=1.0 if self.direction == "maximize" else -1.0,
            constant=float(constant),
            linear=linear,
            edges=edges[not_loop],
            weights=weights[not_loop],
        )

    @classmethod
    def _from_entries(cls, n: int, edges: Array, weights: Floats) -> Self:
        problem = cls.__new__(cls)
        problem._set_terms(n, edges, weights)
        return problem

    def _set_terms(self, n: int, edges: Array, weights: Floats) -> None:
        Problem.__init__(self, n)
        self.edges: Array = read_only(edges)
        self.weights: Floats = read_only(weights)


def _read_entries(path: FilePath) -> tuple[int, Array, Floats]:
    """`n m`, then `m` lines `i j value`, counted from 1. A pair may stand only once."""
    lines = Lines(path)
    header = lines.next("the header 'n m'", 2)
    n, count = lines.variables(header[0]), lines.count(header[1], "entries")
    entries: dict[tuple[int, int], float] = {}
    for _ in range(count):
        i, j, value = lines.next(f"entry {len(entries) + 1} of {count}, 'i j value'", 3)
        a, b = lines.whole(i, "an index", 1, n) - 1, lines.whole(j, "an index", 1, n) - 1
        if (a, b) in entries or (b, a) in entries:
            raise lines.error(f"the pair {i} {j} was listed before; list each pair once")
        entries[a, b] = lines.real(value, "a value")
    lines.end(f"the {count} entries that its header announces")
    return n, np.array(list(entries), np.uint32).reshape(-1, 2), np.array(list(entries.values()))


def _matrix_entries(name: str, matrix: Any) -> tuple[int, Array, Floats]:
    """The size and the non-zero entries of a square matrix, dense or from SciPy."""
    if not hasattr(matrix, "tocoo"):
        matrix = summable(name, matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix, not of shape {matrix.shape}")
    if hasattr(matrix, "tocoo"):
        sparse = matrix.tocoo()
        pairs, values = np.column_stack([sparse.row, sparse.col]), summable(name, sparse.data)
    else:
        pairs, values = np.argwhere(matrix), matrix[matrix != 0]
    # Both triangles add to one term.
    n = matrix.shape[0]
    keys, term = np.unique(np.sort(pairs.astype(np.int64)) @ [n, 1], return_inverse=True)
    edges = np.column_stack(np.divmod(keys, n)).astype(np.uint32)
    return n, edges, np.bincount(term, values, len(keys)).astype(np.float64)


class MaxCut(_Pairwise):
    """The weight of the edges whose ends differ, to maximize.

    Args:
        edges: Rows `(i, j)` or `(i, j, weight)`, with vertices counted from 0.
        weights: One for each edge, if the rows have none; by default 1.
        n: The number of vertices; by default one more than the largest named.
    """

    def __init__(
        self, edges: "ArrayLike", weights: "ArrayLike | None" = None, *, n: int | None = None
    ) -> None:
        rows = summable("edges", edges if hasattr(edges, "shape") else list(edges))  # type: ignore[arg-type]
        rows = rows if rows.size else rows.reshape(0, 2)
        if rows.ndim != 2 or rows.shape[1] not in ((2, 3) if weights is None else (2,)):
            raise ValueError(f"edges must be rows (i, j) or (i, j, weight), not shape {rows.shape}")
        if weights is None:
            weights = rows[:, 2] if rows.shape[1] == 3 else np.ones(len(rows))
        if np.shape(weights) != (len(rows),):
            raise ValueError(f"{len(rows)} edges need as many weights, not {np.shape(weights)}")
        pairs = indices("vertices", rows[:, :2], MAX_VARIABLES if n is None else n)
        size = int(pairs.max(initial=0)) + 1 if n is None else n
        self._set_terms(size, pairs, summable("weights", weights))

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """From a Gset file: `n m`, then `i j weight` for each edge, counted from 1."""
        return cls._from_entries(*_read_entries(path))

    def _set_terms(self, n: int, edges: Array, weights: Floats) -> None:
        super()._set_terms(n, edges, weights)
        self._define_cuts(edges, weights, np.zeros(self.n), 0)


class QUBO(_Pairwise):
    """`x @ Q @ x`, to minimize, for any square `Q`, dense or sparse.

    `edges` and `weights` list its terms: each pair once, and the diagonal as loops.
    """

    direction = "minimize"

    def __init__(self, Q: Any) -> None:
        self._set_terms(*_matrix_entries("Q", Q))

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """From a Biq Mac file: `n m`, then `i j q` for one triangle of a symmetric Q, from 1."""
        n, edges, values = _read_entries(path)
        return cls._from_entries(n, edges, values * (1 + (edges[:, 0] != edges[:, 1])))

    def _set_terms(self, n: int, edges: Array, weights: Floats) -> None:
        super()._set_terms(n, edges, weights)
        # x y = (x + y - [x != y]) / 2, which holds for a loop too.
        linear = np.bincount(edges.ravel(), np.repeat(weights / 2, 2), self.n).astype(np.float64)
        self._define_cuts(edges, -weights / 2, linear, 0)


class Ising(_Pairwise):
    """The energy `-s @ J @ s - h @ s` of the spins `s = 2 * x - 1`, to minimize.

    Every entry of `J`, dense or sparse, counts: give one triangle for each bond to count once.
    `edges` and `weights` list the bonds.
    """

    direction = "minimize"

    def __init__(self, J: Any, h: "ArrayLike | None" = None) -> None:
        n, edges, weights = _matrix_entries("J", J)
        fields = np.zeros(n) if h is None else summable("h", h)
        if fields.shape != (n,):
            raise ValueError(f"h must have shape ({n},), not {fields.shape}")
        self._set_bonds(n, edges, weights, fields)

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """From a file: `n m`, then `i j J` for each bond and `i i h` for each field, from 1."""
        n, edges, values = _read_entries(path)
        is_bond, fields = edges[:, 0] != edges[:, 1], np.zeros(n)
        fields[edges[~is_bond, 0]] = values[~is_bond]
        problem = cls.__new__(cls)
        problem._set_bonds(n, edges[is_bond], values[is_bond], fields)
        return problem

    def _set_bonds(self, n: int, edges: Array, weights: Floats, fields: Floats) -> None:
        self._set_terms(n, edges, weights)
        self.h: Floats = read_only(fields)
        # s t = 1 - 2 [x != y], and s = 2 x - 1.
        self._define_cuts(edges, 2 * weights, -2 * fields, fields.sum() - weights.sum())
