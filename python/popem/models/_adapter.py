"""How the core calls a model that is written in Python."""

import copy
from typing import Any

import numpy as np

from .._checks import finite, parameters_of
from .._config import changed
from .._types import Array, Data, Floats
from ..spaces import Space
from ._base import Model


class Adapter:
    """An unchanging view of a model, which checks what the model returns."""

    def __init__(self, model: Any, space: Space, learning_rate: float = 1.0) -> None:
        needs = {"sample": "", "fit": ""} | (
            {"blend": " and a learning rate"} if learning_rate < 1 else {}
        )
        for name, reason in needs.items():
            if not callable(getattr(model, name, None)) or isinstance(model, type):
                raise TypeError(
                    f"a model{reason} needs an object with a {name} method, not {model!r}"
                )
        self.model = copy.deepcopy(model)
        self.space = space
        self.takes_seed_by_name = "seed" in parameters_of(model.sample)
        #: A `fit` may change the model in place, until it is seen to return another.
        self.fits_in_place = not isinstance(model, Model)

    def holding(self, model: Any) -> "Adapter":
        return changed(self, model=model)

    def layout(self) -> Data:
        """Bits come as the objective gets them, and all else as floats in search coordinates."""
        return self.space._layout() | ({} if self.space._packed else {"dtype": "float64"})

    def sample(self, count: int, seed: int) -> Array:
        rng, space = np.random.default_rng(seed), self.space
        sample = self.model.sample
        points = sample(count, seed=rng) if self.takes_seed_by_name else sample(count, rng)
        name = f"the points from {type(self.model).__name__}.sample"
        rows = (
            space._rows(points, name)
            if space._packed
            else finite(name, space._matrix(points, name))
        )
        if len(rows) != count:
            raise ValueError(f"{name} must number {count}, not {len(rows)}")
        return rows

    def fit(self, rows: Array, weights: Floats, learning_rate: float) -> "Adapter":
        start = copy.deepcopy(self.model) if self.fits_in_place else self.model
        fitted = start.fit(self.space._points(rows) if self.space._packed else rows, weights)
        if not hasattr(fitted, "sample"):
            raise TypeError(f"{type(start).__name__}.fit must return the model, not {fitted!r}")
        is_in_place = fitted is start and not isinstance(start, Model)
        if learning_rate < 1:
            old = self.model if isinstance(start, Model) else copy.deepcopy(self.model)
            fitted = old.blend(fitted, learning_rate)
        return changed(self, model=fitted, fits_in_place=is_in_place)
