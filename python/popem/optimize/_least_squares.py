"""`least_squares`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._evaluation.outputs import InvalidOutputError, Output, as_floats
from .._result import Result
from ..spaces import Reals, Space
from ._minimize import check_keywords, joined_signature, search
from ._search import Goal


class _SumOfSquares:
    """The objective. Its `Output` carries the residuals to the core."""

    def __init__(self, residuals: Callable[..., Any], vectorized: bool) -> None:
        self.residuals, self.vectorized = residuals, vectorized

    def __call__(self, points: Any, *args: Any) -> Output:
        given = self.residuals(points, *args)
        own = given if isinstance(given, Output) else Output(given)
        residuals = as_floats(own.value, "the residuals to be real numbers")
        if residuals.size == 0 or (self.vectorized and residuals.ndim == 0):
            raise InvalidOutputError(f"expected residuals for each point, not {own.value!r:.80}")
        residuals = residuals.reshape(len(residuals), -1) if self.vectorized else residuals.ravel()
        # Unlike a product, einsum does not warn of a sum that overflows.
        squares = np.einsum("...i,...i", residuals, residuals)
        output = Output(squares, own.constraints, own.equalities, own.info)
        output._residuals = residuals
        return output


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
    check_keywords("least_squares", keywords)
    if not callable(residuals):
        raise TypeError(f"residuals must be callable, not {residuals!r:.80}")
    if space is None and keywords.get("x0") is not None:
        space = Reals(np.atleast_1d(keywords["x0"]).shape[-1])
    objective = _SumOfSquares(residuals, bool(keywords.get("vectorized")))
    return search(Goal("minimize"), objective, space, **keywords)


least_squares.__signature__ = joined_signature(least_squares, search)  # type: ignore[attr-defined]
