"""Weightings turn a generation's values into the weights that the model is fitted to.

Any function from values (higher is better, none NaN) to non-negative weights can serve as one.
"""

from typing import TYPE_CHECKING

import numpy as np

from . import _core
from ._checks import number, positive, settled_seed, whole
from ._config import Config
from ._types import Data, Floats, Seed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Boltzmann", "Proportional", "Quantile", "Rank", "Tournament", "Weighting"]


class Weighting(Config):
    """A weighting that runs in the core."""

    def __call__(self, values: "ArrayLike", *, seed: Seed = None) -> Floats:
        """Weights that sum to 1; NaN gets none. `seed` breaks ties."""
        array = np.array(values, dtype=np.float64)
        if array.ndim != 1:
            raise ValueError(f"values must be a vector, not of shape {array.shape}")
        return _core.weigh(self._data(), array, settled_seed(seed))

    def _data(self) -> Data:
        return {type(self).__name__: vars(self)}


class Proportional(Weighting):
    """The values themselves (Algorithm 1), for maximizing an objective that is never negative."""


class Quantile(Weighting):
    """Equal weights on the best share `keep` (Algorithm 2): at least one point, ties at random."""

    def __init__(self, keep: float = 0.5) -> None:
        self.keep = positive("keep", keep, 1)


class Rank(Weighting):
    """Each point's chance of winning a tournament of `pressure`; 2 is linear in the rank."""

    def __init__(self, pressure: float = 2.0) -> None:
        self.pressure = number("pressure", pressure, 1, 1e6)


class Tournament(Weighting):
    """Each point's wins in `size` random tournaments of `size` points."""

    def __init__(self, size: int = 2) -> None:
        self.size = whole("size", size, 1, 1000)


class Boltzmann(Weighting):
    """`exp(value / temperature)`. By default each generation's standard deviation serves."""

    def __init__(self, temperature: float | None = None) -> None:
        self.temperature = None if temperature is None else positive("temperature", temperature)
