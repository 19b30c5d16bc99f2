"""The user's constraints, in any of their forms, as signed inequalities and equalities."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._types import Array, Data, Floats
from ..spaces import Space
from ..spaces._reals import CATEGORICAL, Box
from .options import EvaluationOptions
from .outputs import Blocks, InvalidOutputError, constraint_rows, side_by_side

#: As in the core's `details.rs`.
EQUALITY_TOLERANCE = 1e-6
#: With more variables than this, moving a point into linear constraints takes longer than it saves.
_MAX_PROJECTED = 300
#: A linear constraint is met exactly if it is off by this share of its terms. Rows that leave no
#: room between them could not be met otherwise.
_ROUNDING = 2e-13
#: Some constraints, as the values that they are about, their signs and their limits.
_Sides: TypeAlias = tuple[Array, Floats | float, Floats]


class ConstraintOptions(NamedTuple):
    """The keywords, as the user gave them."""

    constraints: Any = None
    equalities: Any = None
    keep_feasible: bool = False


class Values(NamedTuple):
    """A row for each point."""

    inequalities: Floats
    equalities: Floats
    #: Whether a constraint that has to be kept is broken, so that the objective may not be called.
    is_refused: Array

    def violations(self) -> Floats:
        excess = np.hstack([self.inequalities, abs(self.equalities) - EQUALITY_TOLERANCE])
        return np.asarray(np.where(np.isnan(excess), np.inf, excess.clip(0)).sum(axis=1))


def listed(given: Any) -> list[Any]:
    items = given if isinstance(given, list | tuple) else [given]
    return [item for item in items if item is not None]


class _Function:
    """A function that is called like the objective."""

    keeps_feasible = False

    def __init__(self, function: Any, is_equality: bool, options: EvaluationOptions) -> None:
        if not callable(function):
            raise TypeError(
                f"a constraint must be callable or one of SciPy's, not {function!r:.80}"
            )
        self.function, self.is_equality, self.args = function, is_equality, options.args
        self.is_vectorized = options.vectorized

    def __call__(self, rows: Array, space: Space) -> tuple[Floats, Floats]:
        # Each function gets a copy of its own, which it may change.
        returned = self.function(space._points(rows.copy()), *self.args)
        values = constraint_rows(returned, None if rows.ndim == 1 else len(rows))
        return (values[:, :0], values) if self.is_equality else (values, values[:, :0])


class _Range:
    """Any of SciPy's forms: values that must lie between two limits."""

    def __init__(self, given: Any, space: Space) -> None:
        self.function: Callable[..., Any]
        self.matrix: Floats | None = None
        self.args = ()
        if isinstance(given, Mapping):
            kind = str(given.get("type")).lower()
            if kind not in ("eq", "ineq") or not callable(given.get("fun")):
                raise ValueError(
                    "a dict of SciPy's needs the 'type' 'eq' or 'ineq', and a function as 'fun', "
                    f"not {given!r:.200}"
                )
            limits = 0, 0 if kind == "eq" else np.inf
            self.function, self.args = given["fun"], given.get("args", ())
        elif hasattr(given, "fun"):
            limits, self.function = (given.lb, given.ub), given.fun
        else:
            limits, self.matrix = (given.lb, given.ub), _matrix(given, space)
        self.lower, self.upper = np.broadcast_arrays(*(np.ravel(it).astype(float) for it in limits))
        if not ((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)).all():
            raise ValueError(f"no number lies between lb={self.lower} and ub={self.upper}")
        self.keeps_feasible = bool(np.any(getattr(given, "keep_feasible", False)))
        self.is_vectorized = self.matrix is not None
        #: For each number of values, the inequalities and the equalities.
        self._sides: dict[int, list[_Sides]] = {}

    def __call__(self, rows: Array, space: Space) -> tuple[Floats, Floats]:
        if self.matrix is None:
            values = constraint_rows(self.function(space._points(rows.copy()), *self.args), None)
        else:
            # Unlike a matrix product, this rounds alike however many rows there are.
            points = np.atleast_2d(rows).astype(np.float64)
            values = np.einsum("ki,ji->kj", points, self.matrix)
            errors = _ROUNDING * np.einsum("ki,ji->kj", abs(points), abs(self.matrix))
        if (count := values.shape[1]) not in self._sides:
            self._sides[count] = self._sides_for(count)
        both = []
        for own, signs, levels in self._sides[count]:
            both.append(signs * (values[:, own] - levels))
            if self.matrix is not None:
                both[-1][abs(both[-1]) <= errors[:, own]] = 0
        return both[0], both[1]

    def limits(self, count: int) -> Floats:
        """A row with the lower and the upper limit of each value."""
        if len(self.lower) not in (1, count):
            raise InvalidOutputError(
                f"a constraint has {len(self.lower)} limits for {count} values"
            )
        return np.broadcast_to(np.column_stack([self.lower, self.upper]), (count, 2))

    def _sides_for(self, count: int) -> list[_Sides]:
        limits = self.limits(count)
        is_equal = limits[:, 0] == limits[:, 1]
        rows, sides = np.nonzero(np.isfinite(limits) & ~is_equal[:, None])
        equal = np.flatnonzero(is_equal)
        return [(rows, 2.0 * sides - 1, limits[rows, sides]), (equal, 1.0, limits[equal, 0])]


def _matrix(given: Any, space: Space) -> Floats:
    """That of a `LinearConstraint`, dense or sparse, or the identity for `Bounds`."""
    matrix = given.A if hasattr(given, "A") else np.eye(space.n)
    matrix = np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, float, ndmin=2)
    if matrix.shape[1:] != (space.n,) or not np.isfinite(matrix).all():
        raise ValueError(
            f"a linear constraint needs finite numbers in a column for each of {space.n} "
            f"variables, not {matrix!r:.200}"
        )
    return np.asarray(matrix)


class Constraints:
    def __init__(
        self, given: ConstraintOptions, space: Space, options: EvaluationOptions, sign: float
    ) -> None:
        self.space, self.keeps_all = space, bool(given.keep_feasible)
        self.parts: list[_Function | _Range] = [
            _Range(each, space)
            if isinstance(each, Mapping) or hasattr(each, "lb")
            else _Function(each, is_equality, options)
            for is_equality, some in [(False, given.constraints), (True, given.equalities)]
            for each in listed(some)
        ]
        #: Whether they are evaluated first, and the value of a point that they refuse.
        self.are_guards = self.keeps_all or any(part.keeps_feasible for part in self.parts)
        self.worst = -sign * np.inf

    def _part_values(self, part: _Function | _Range, rows: Array) -> tuple[Floats, Floats]:
        if rows.ndim == 1 or part.is_vectorized:
            return part(rows, self.space)
        each = [part(row, self.space) for row in rows]
        # A function may return fewer values at some points. The rest then count as met.
        widths = [max((own[side].size for own in each), default=0) for side in range(2)]
        tables = np.full((len(rows), widths[0]), -np.inf), np.zeros((len(rows), widths[1]))
        for row, own in enumerate(each):
            for table, values in zip(tables, own, strict=True):
                table[row, : values.size] = values[0]
        return tables

    def values(self, rows: Array) -> Values:
        """At one row, or at each row of a matrix."""
        each = [self._part_values(part, rows) for part in self.parts]
        below, equal = map(side_by_side, zip(*each, strict=True))
        is_refused = np.zeros(len(below), bool)
        for part, (own, gaps) in zip(self.parts, each, strict=True) if self.are_guards else ():
            if self.keeps_all or part.keeps_feasible:
                is_refused |= ~(own <= 0).all(axis=1)
            # SciPy's own keep_feasible does not apply to equalities.
            if self.keeps_all:
                is_refused |= ~(abs(gaps) <= EQUALITY_TOLERANCE).all(axis=1)
        return Values(below, equal, is_refused)

    def joined(self, own: Floats | None, ours: Floats) -> Floats:
        """An `Output`'s own constraints come first, unless refused points would lack them."""
        return (
            ours if own is None else side_by_side([ours, own] if self.are_guards else [own, ours])
        )

    def added_to(self, blocks: Blocks, values: Values) -> Blocks:
        joined, start = Blocks(), 0
        for block in blocks:
            rows = slice(start, start := start + len(block.values))
            inequalities = self.joined(block.inequalities, values.inequalities[rows])
            equalities = self.joined(block.equalities, values.equalities[rows])
            joined.append(block._replace(inequalities=inequalities, equalities=equalities))
        return joined

    def linear(self) -> list[Data]:
        """The rows that the core can move points into. It has to learn any others."""
        space = self.space
        if not isinstance(space, Box) or space._is_discrete or space.n > _MAX_PROJECTED:
            return []
        is_plain = ~space.log & (space._kinds != CATEGORICAL)
        return [
            {"coefficients": row.tobytes(), "lower": float(lower), "upper": float(upper)}
            for part in self.parts
            if isinstance(part, _Range) and part.matrix is not None
            for row, (lower, upper) in zip(part.matrix, part.limits(len(part.matrix)), strict=True)
            if row.any() and is_plain[row != 0].all()
        ]


def constraints_of(
    given: ConstraintOptions, space: Space, options: EvaluationOptions, sign: float
) -> Constraints | None:
    if listed(given.constraints) or listed(given.equalities):
        return Constraints(given, space, options, sign)
    if given.keep_feasible:
        raise ValueError(
            "keep_feasible needs constraints= or equalities=, as the constraints of an Output are "
            "known only once the objective has been called"
        )
    return None
