"""The user's objective and constraints, as one function of the core's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._types import Array
from ..spaces import Space
from .constraints import Constraints
from .options import EvaluationOptions
from .outputs import (
    NUMBERS,
    Block,
    Blocks,
    InvalidOutputError,
    Output,
    failures,
    read_many,
    read_one,
)


class Task:
    """Evaluates one row or, if `vectorized`, a matrix. It is what a worker is sent.

    Without a `function` it evaluates the constraints alone, for an objective that runs in the core.
    The value is then 0, unless they refuse the point.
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
        """What the objective returned, or more if there was more to it than that."""
        try:
            if self.constraints is None:
                return self._objective(rows)
            return self._constrained(rows, self.constraints)
        except Exception as error:
            if not self.skips or isinstance(error, InvalidOutputError):
                raise
        if not self.vectorized or len(rows) == 1:
            return failures(1)
        halves = np.array_split(rows, 2)
        return Blocks(block for half in halves for block in self.read(self(half), half))

    def _objective(self, rows: Array) -> Any:
        if self.function is None:
            return np.zeros(len(rows))
        return self.function(self.space._points(rows.copy() if self.copies else rows), *self.args)

    def _constrained(self, rows: Array, constraints: Constraints) -> Any:
        if constraints.are_guards:
            values = constraints.values(rows)
            returned = self._guarded(rows, values.is_refused, constraints.worst)
        else:
            returned = self._objective(rows)
            # A constraint may write to an array that the objective has returned.
            returned = returned if isinstance(returned, NUMBERS) else self.read(returned, rows)
            values = constraints.values(rows)
        if isinstance(returned, NUMBERS) and not self.vectorized:
            # The core reads this far faster than a block.
            return Output(float(returned), values.inequalities[0], values.equalities[0])
        return constraints.added_to(self.read(returned, rows), values)

    def _guarded(self, rows: Array, is_refused: Array, worst: float) -> Any:
        """Calls the objective on the points that are not refused."""
        if not is_refused.any():
            return self._objective(rows)
        if not self.vectorized:
            return worst
        allowed = rows[~is_refused]
        blocks = self.read(self._objective(allowed), allowed) if len(allowed) else []
        singles = (block.row(i) for block in blocks for i in range(len(block.values)))
        return Blocks(Block(np.array([worst])) if skip else next(singles) for skip in is_refused)

    def read(self, returned: Any, rows: Array) -> Blocks:
        return read_many(returned, len(rows)) if self.vectorized else read_one(returned)
