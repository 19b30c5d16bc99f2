"""Wraps the user's gradient or metric for the core, and checks what it returns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._checks import finite
from .._types import Array, Floats
from ..spaces import Space
from .options import EvaluationOptions


class Derivative:
    """Maps a matrix of points to their gradients or metrics, end to end in one flat array.

    The user's function is vectorized if the objective is. A metric may be a constant matrix.
    """

    def __init__(
        self, name: str, given: Any, space: Space, options: EvaluationOptions, sign: float = 1
    ) -> None:
        self.name, self.sign = name, sign
        self.args, self.vectorized = options.args, options.vectorized
        self.shape = (space.n,) * (2 if name == "metric" else 1)
        self.function: Callable[..., Any] | None = given if callable(given) else None
        if self.function is None:
            if name != "metric":
                raise TypeError(f"{name} must be callable, not {given!r:.80}")
            self.constant = self._checked(finite(name, given), self.shape)

    def _checked(self, returned: Any, shape: tuple[int, ...]) -> Floats:
        array = np.asarray(returned)
        fits = array.shape == shape or array.squeeze().shape == np.empty(shape).squeeze().shape
        if array.dtype.kind not in "biuf" or not fits:
            raise ValueError(f"the {self.name} must have shape {shape}, not {returned!r:.80}")
        return array.astype(np.float64).ravel()

    def __call__(self, points: Array) -> Floats:
        if self.function is None:
            return np.tile(self.constant, len(points))
        if self.vectorized:
            returned = self.function(points.copy(), *self.args)
            flat = self._checked(returned, (len(points), *self.shape))
        else:
            each = (self.function(point.copy(), *self.args) for point in points)
            flat = np.concatenate([self._checked(returned, self.shape) for returned in each])
        if np.isnan(flat).any():
            point = points[np.isnan(flat).argmax() * len(points) // len(flat)]
            raise ValueError(f"the {self.name} is NaN at {point.tolist()}")
        return self.sign * flat
