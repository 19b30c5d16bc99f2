"""The user's objective and constraints, as one function of the core's rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._types import Array, Floats
from ..spaces import Space
from .options import EvaluationOptions
from .outputs import (
    Blocks,
    InvalidOutputError,
    constraint_rows,
    failures,
    read_many,
    read_one,
)


class Constraints:
    """The functions of `constraints=`, which are called like the objective."""

    def __init__(self, given: Any, space: Space, options: EvaluationOptions) -> None:
        self.functions = list(given) if isinstance(given, list | tuple) else [given]
        self.space, self.args, self.vectorized = space, options.args, options.vectorized
        for function in self.functions:
            if isinstance(function, Mapping) or hasattr(function, "lb"):
                raise TypeError(
                    "constraints are functions that are at most 0 where feasible. SciPy's have the "
                    "opposite sign: pass `lambda x: -fun(x)`, or use popem.scipy_method"
                )
            if not callable(function):
                raise TypeError(f"a constraint must be callable, not {function!r:.80}")

    def _call(self, rows: Array, count: int | None) -> Floats:
        # Each function gets a copy of its own, which it may change.
        returned = (each(self.space._points(rows.copy()), *self.args) for each in self.functions)
        parts = [constraint_rows(part, count) for part in returned]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def values(self, rows: Array) -> Floats:
        """A row of signed values for one row, or for each row of a matrix."""
        if rows.ndim == 1 or self.vectorized:
            return self._call(rows, None if rows.ndim == 1 else len(rows))
        each = [self._call(row, None)[0] for row in rows]
        # A function may return fewer values at some points. The rest then count as met.
        table = np.full((len(each), max(map(len, each), default=0)), -np.inf)
        for row, values in zip(table, each, strict=True):
            row[: len(values)] = values
        return table

    def added_to(self, blocks: Blocks, rows: Array) -> Blocks:
        values, joined = self.values(rows), Blocks()
        for block in blocks:
            own, values = values[: len(block.values)], values[len(block.values) :]
            both = own if block.inequalities is None else np.hstack([block.inequalities, own])
            joined.append(block._replace(inequalities=both))
        return joined


def constraints_of(given: Any, space: Space, options: EvaluationOptions) -> Constraints | None:
    is_empty = given is None or (isinstance(given, list | tuple) and not given)
    return None if is_empty else Constraints(given, space, options)


class Task:
    """Evaluates one row or, if `vectorized`, a matrix. It is what a worker is sent.

    Without a `function` it evaluates the constraints alone, for an objective that runs in the core.
    """

    def __init__(
        self,
        function: Callable[..., Any] | None,
        space: Space,
        options: EvaluationOptions,
        constraints: Constraints | None,
    ) -> None:
        self.function, self.space, self.args = function, space, options.args
        self.constraints, self.skips = constraints, options.skips_failures
        self.vectorized = options.vectorized or function is None
        #: Whether the rows are needed after the objective, which may change what it is given.
        self.copies = constraints is not None or (self.skips and self.vectorized)

    def __call__(self, rows: Array) -> Any:
        """What the objective returned, or `Blocks` if there was more to it than that."""
        try:
            if self.function is None:
                returned = np.zeros(len(rows))
            else:
                points = self.space._points(rows.copy() if self.copies else rows)
                returned = self.function(points, *self.args)
            if self.constraints is None:
                return returned
            return self.constraints.added_to(self.read(returned, rows), rows)
        except Exception as error:
            if not self.skips or isinstance(error, InvalidOutputError):
                raise
        if not self.vectorized or len(rows) == 1:
            return failures(1)
        halves = np.array_split(rows, 2)
        return Blocks(block for half in halves for block in self.read(self(half), half))

    def read(self, returned: Any, rows: Array) -> Blocks:
        return read_many(returned, len(rows)) if self.vectorized else read_one(returned)
