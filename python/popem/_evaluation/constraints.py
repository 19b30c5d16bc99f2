"""The user's constraints, as one measure of violation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._types import Array, Floats
from ..spaces import Space
from .options import EvaluationOptions
from .outputs import as_floats


class Violations:
    """For each row, the sum of the amounts by which constraints exceed 0; NaN is infinitely bad."""

    def __init__(self, constraints: Any, space: Space, options: EvaluationOptions) -> None:
        self.functions = (
            list(constraints) if isinstance(constraints, list | tuple) else [constraints]
        )
        self.space, self.args, self.vectorized = space, options.args, options.vectorized
        for function in self.functions:
            if isinstance(function, Mapping) or hasattr(function, "lb"):
                raise TypeError(
                    "constraints are functions that are at most 0 where feasible. SciPy's have the "
                    "opposite sign: pass `lambda x: -fun(x)`, or use popem.scipy_method"
                )
            if not callable(function):
                raise TypeError(f"a constraint must be callable, not {function!r:.80}")

    def _excess(self, returned: Any) -> Floats:
        if np.asarray(returned).dtype == bool:
            raise TypeError(
                "a constraint must return a number that is at most 0 where feasible, not a bool"
            )
        return np.maximum(as_floats(returned, "a constraint to return numbers"), 0)

    def __call__(self, rows: Array) -> Floats:
        totals = np.zeros(len(rows))
        for function in self.functions:
            if not self.vectorized:
                totals += [
                    self._excess(function(point, *self.args)).sum()
                    for point in self.space._each(rows)
                ]
                continue
            excess = self._excess(function(self.space._points(rows.copy()), *self.args))
            if excess.shape[:1] != (len(rows),):
                raise ValueError(
                    f"a vectorized constraint must return one row a point, not shape {excess.shape}"
                )
            totals += excess.reshape(len(rows), -1).sum(axis=1)
        totals[np.isnan(totals)] = np.inf
        return totals


def violations_of(constraints: Any, space: Space, options: EvaluationOptions) -> Violations | None:
    is_empty = constraints is None or (isinstance(constraints, list | tuple) and not constraints)
    return None if is_empty else Violations(constraints, space, options)
