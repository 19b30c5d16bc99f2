"""`least_squares`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._evaluation.outputs import InvalidOutputError, Output, as_floats
from .._result import Result
from .._types import Data
from ..spaces import Reals, Space
from ._minimize import check_keywords, joined_signature, search
from ._search import Goal


class _SumOfSquares:
    """The objective. Its `Output` carries the residuals to the core."""

    def __init__(self, residuals: Callable[..., Any], vectorized: bool) -> None:
        self.residuals, self.vectorized = residuals, vectorized
        self.count = 0

    def __call__(self, points: Any, *args: Any) -> Output:
        given = self.residuals(points, *args)
        own = given if isinstance(given, Output) else Output(given)
        residuals = as_floats(own.value, "the residuals to be real numbers")
        if residuals.size == 0 or (self.vectorized and residuals.ndim == 0):
            raise InvalidOutputError(f"expected residuals for each point, not {own.value!r:.80}")
        residuals = residuals.reshape(len(residuals), -1) if self.vectorized else residuals.ravel()
        self.count = self.count or residuals.shape[-1]
        if residuals.shape[-1] != self.count:
            raise InvalidOutputError(
                f"expected {self.count} residuals as before, not {residuals.shape[-1]}"
            )
        # Unlike a product, einsum does not warn of a sum that overflows.
        squares = np.einsum("...i,...i", residuals, residuals)
        output = Output(squares, own.constraints, own.equalities, own.info)
        output._residuals = residuals
        return output


def _refuse_scipys_arguments(space: Any, keywords: Data) -> None:
    """With two variables, SciPy's `(lower, upper)` would pass for a pair for each variable."""
    is_sequence = isinstance(space, list | tuple | np.ndarray) and len(space) > 0
    is_start = is_sequence and np.ndim(space[0]) == 0
    are_ends = isinstance(space, tuple) and len(space) == 2 and not isinstance(space[0], tuple)
    if is_start or are_ends or "bounds" in keywords:
        raise TypeError(
            "least_squares takes its start as x0=, and any bounds as its space: "
            "least_squares(residuals, popem.Reals(n, lower=lower, upper=upper), x0=x0)"
        )


def least_squares(
    residuals: Callable[..., Any],
    space: Space | Mapping[Any, Any] | None = None,
    **keywords: Any,
) -> Result:
    """Search a space for the point with the lowest sum of squared residuals.

    The default method models each residual, which takes far fewer evaluations than minimizing
    their sum. The result's `fun` is that sum, not half of it, and its `residuals` are those at `x`.
    The keywords are as for `minimize`.

    Args:
        residuals: A function from a point to an array of numbers, or to an `Output` with those as
            its value. If `vectorized`, it returns a row of them for each point.
        space: What the function receives. By default it is unbounded `Reals` of the size of `x0`.
    """
    _refuse_scipys_arguments(space, keywords)
    check_keywords("least_squares", keywords)
    if not callable(residuals):
        raise TypeError(f"residuals must be callable, not {residuals!r:.80}")
    if space is None and keywords.get("x0") is not None:
        space = Reals(np.atleast_1d(keywords["x0"]).shape[-1])
    objective = _SumOfSquares(residuals, bool(keywords.get("vectorized")))
    fit = search(Goal("minimize"), objective, space, **keywords)
    if fit.success and fit.fun == np.inf:
        fit.success, fit.message = False, f"{fit.message}; every sum of squares was infinite"
    return fit


least_squares.__signature__ = joined_signature(least_squares, search)  # type: ignore[attr-defined]
