"""The base of the NumPy models of discrete variables, which are fitted by counting frequencies.

Points are whole numbers. In a run on `Choices` they are the indices of the options.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._checks import fits_in_memory, generator, number, weights_for, whole
from .._types import Array, Floats, Seed
from ..spaces import Integers, Space
from ..spaces._reals import Box
from ._base import X0_LEARNING_RATE, Model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: Rules of thumb. A variable with more values than this has too many frequencies to learn.
MAX_OPTIONS = 1000
#: A run's default margin redraws one variable a point; this caps it where there are few.
_MAX_MARGIN = 0.05
#: Stands in for a probability of zero under a logarithm; it is near the smallest float.
TINY = 1e-300


def is_categorical(space: Space) -> bool:
    """Whether every variable is discrete with few values, and none is part of a permutation."""
    return (
        isinstance(space, Box)
        and space._is_discrete
        and bool((space.upper - space.lower < MAX_OPTIONS).all())
        and all(group["sizes"] for group in space._groups)
    )


def draw(weights: Floats, rng: "np.random.Generator") -> Array:
    """A random index along the last axis, with probability in proportion to its weight."""
    sums = weights.cumsum(axis=-1)
    indices: Array = (sums <= rng.random((*sums.shape[:-1], 1)) * sums[..., -1:]).sum(axis=-1)
    return indices


class Counting(Model):
    """A model whose parameters are named arrays of frequencies, over the space `_home`.

    `margin` is the share of each distribution that is spread evenly over its options. By default
    that is 0 on its own, and in a run `1 / n`, at most 0.05.
    """

    def __init__(self, *, margin: float | None = None) -> None:
        self.margin = None if margin is None else number("margin", margin, 0, 1)
        self._home: Any = None
        self._arrays: dict[str, Floats] = {}

    @abstractmethod
    def _initial_arrays(self, rng: "np.random.Generator") -> dict[str, Floats]: ...

    @abstractmethod
    def _fitted_arrays(self, indices: Array, weights: Floats) -> dict[str, Floats]: ...

    @abstractmethod
    def _sample_indices(self, count: int, rng: "np.random.Generator") -> Array: ...

    @abstractmethod
    def _log_probs(self, indices: Array) -> Floats: ...

    def _space_of(self, points: Array) -> Box:
        return Integers(points.shape[1], lower=0, upper=points.max(axis=0))

    def _serves(self, space: Space) -> bool:
        return is_categorical(space)

    def _sized(self, space: Space, seed: int) -> Self:
        model = self._with(_home=space)
        return model._with(_arrays=model._initial_arrays(generator(seed)))

    def _check_fitted(self) -> None:
        if not self._arrays:
            raise self._unfitted()

    def _array(self, name: str) -> Floats:
        self._check_fitted()
        return self._arrays[name]

    @property
    def _uniform(self) -> Floats:
        """Uniform probabilities by variable and option, padded with zeros to the most options."""
        sizes = (self._home.upper - self._home.lower + 1)[:, None]
        uniform: Floats = (np.arange(sizes.max()) < sizes) / sizes
        return uniform

    def _smooth(self, probabilities: Floats, uniform: Any) -> Floats:
        smoothed: Floats = probabilities + (self.margin or 0) * (uniform - probabilities)
        return smoothed

    def _indices(self, points: Any) -> Array:
        """The points counted from their lower bounds, as subclasses take and return them."""
        indices: Array = (Box._rows(self._home, points) - self._home.lower).astype(np.intp)
        return indices

    def _one_hot(self, indices: Array) -> Floats:
        options = self._uniform.shape[1]
        fits_in_memory("the points' indicators", 16 * indices.size * options, "use fewer points")
        return np.eye(options)[indices].reshape(len(indices), -1)

    def sample(self, n: int, seed: Seed = None) -> Array:
        self._check_fitted()
        indices = self._sample_indices(whole("n", n, 0), generator(seed))
        points: Array = indices + self._home.lower.astype(np.int64)
        return points

    def fit(
        self, points: "ArrayLike", weights: "ArrayLike | None" = None, *, seed: int = 0
    ) -> Self:
        model = self
        if not self._arrays:
            model = self._sized(self._space_of(np.atleast_2d(points)), seed)._for_first_fit()
        indices = model._indices(points)
        arrays = model._fitted_arrays(indices, weights_for(len(indices), weights))
        return self._with(_home=model._home, _arrays=arrays)

    def log_prob(self, points: "ArrayLike") -> Floats:
        """The logarithm of each point's probability; a scalar for a single point."""
        self._check_fitted()
        with np.errstate(divide="ignore"):
            logs = self._log_probs(self._indices(points))
        return logs[0] if np.ndim(points) == 1 and len(logs) == 1 else logs

    def blend(self, other: Self, rate: float) -> Self:
        """The model whose frequencies lie the share `rate` of the way from these to `other`'s."""
        return self._with(
            _arrays={k: old + rate * (other._arrays[k] - old) for k, old in self._arrays.items()}
        )

    def state(self) -> dict[str, Floats]:
        return dict(self._arrays)

    def from_state(self, state: dict[str, Floats]) -> Self:
        return self._with(_arrays=state)

    def _for_run(self, space: Space, starts: Array | None, seed: int) -> Self:
        if not self._serves(space):
            raise ValueError(f"{type(self).__name__} is not a model of {space!r}")
        model = self._sized(space, seed)
        if model.margin is None:
            model.margin = min(1 / space.n, _MAX_MARGIN)
        if not self._arrays:
            return model if starts is None else model.blend(model.fit(starts), X0_LEARNING_RATE)
        if any(array.shape != model._arrays[name].shape for name, array in self._arrays.items()):
            raise ValueError(f"{self!r} was fitted on {self._home!r}, not on {space!r}")
        return model.from_state(self._arrays)
