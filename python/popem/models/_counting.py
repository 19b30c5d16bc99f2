"""What the NumPy models of whole numbers share: frequencies that are counted and blended.

Points are whole numbers. In a run on `Choices` they are the indices of the options.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._checks import fits_in_memory, generator, number, weights_for, whole
from .._types import Array, Floats, Seed
from ..spaces import Integers, Space
from ..spaces._reals import Box
from ._base import Model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_OPTIONS = 1000


def is_categorical(space: Space) -> bool:
    """Whether its variables are few-valued and, but for the sizes of subsets, unconstrained."""
    return (
        isinstance(space, Box)
        and space._is_discrete
        and bool((space.upper - space.lower < MAX_OPTIONS).all())
        and all(group["sizes"] for group in space._groups)
    )


def draw(weights: Floats, rng: "np.random.Generator") -> Array:
    """An index along the last axis, in proportion to the weights."""
    sums = weights.cumsum(axis=-1)
    indices: Array = (sums <= rng.random((*sums.shape[:-1], 1)) * sums[..., -1:]).sum(axis=-1)
    return indices


class Counting(Model):
    """A model whose parameters are arrays of frequencies, which blend and save alike.

    `margin` is the share of each distribution that is spread evenly over its options. By default
    that is 0 on its own, and in a run `1 / n`, at most 0.05.
    """

    def __init__(self, *, margin: float | None = None) -> None:
        self.margin = None if margin is None else number("margin", margin, 0, 1)
        self._home: Any = None
        self._arrays: dict[str, Floats] = {}

    @abstractmethod
    def _blank(self, rng: "np.random.Generator") -> dict[str, Floats]: ...

    @abstractmethod
    def _counted(self, indices: Array, weights: Floats) -> dict[str, Floats]: ...

    @abstractmethod
    def _sampled(self, count: int, rng: "np.random.Generator") -> Array: ...

    @abstractmethod
    def _logs(self, indices: Array) -> Floats: ...

    def _home_of(self, points: Array) -> Box:
        return Integers(points.shape[1], lower=0, upper=points.max(axis=0))

    def _serves(self, space: Space) -> bool:
        return is_categorical(space)

    def _at(self, home: Any, seed: int) -> Self:
        model = self._with(_home=home)
        return model._with(_arrays=model._blank(generator(seed)))

    def _check_fitted(self) -> None:
        if not self._arrays:
            raise self._unfitted()

    def _array(self, name: str) -> Floats:
        self._check_fitted()
        return self._arrays[name]

    @property
    def _uniform(self) -> Floats:
        """By variable and option; zero where a variable has no such option."""
        sizes = (self._home.upper - self._home.lower + 1)[:, None]
        uniform: Floats = (np.arange(sizes.max()) < sizes) / sizes
        return uniform

    def _smooth(self, probabilities: Floats, uniform: Any) -> Floats:
        smoothed: Floats = probabilities + (self.margin or 0) * (uniform - probabilities)
        return smoothed

    def _indices(self, points: Any) -> Array:
        indices: Array = (Box._rows(self._home, points) - self._home.lower).astype(np.intp)
        return indices

    def _one_hot(self, indices: Array) -> Floats:
        options = self._uniform.shape[1]
        fits_in_memory("the points' indicators", 16 * indices.size * options, "use fewer points")
        return np.eye(options)[indices].reshape(len(indices), -1)

    def sample(self, n: int, seed: Seed = None) -> Array:
        self._check_fitted()
        points: Array = self._sampled(whole("n", n, 0), generator(seed)) + self._home.lower.astype(
            np.int64
        )
        return points

    def fit(
        self, points: "ArrayLike", weights: "ArrayLike | None" = None, *, seed: int = 0
    ) -> Self:
        model = (
            self if self._arrays else self._at(self._home_of(np.atleast_2d(points)), seed)._first()
        )
        indices = model._indices(points)
        return self._with(
            _home=model._home, _arrays=model._counted(indices, weights_for(len(indices), weights))
        )

    def _first(self) -> Self:
        return self

    def log_prob(self, points: "ArrayLike") -> Floats:
        """The logarithm of each point's probability; a scalar for a single point."""
        self._check_fitted()
        with np.errstate(divide="ignore"):
            logs = self._logs(self._indices(points))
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
        model = self._at(space, seed)
        if model.margin is None:
            model.margin = min(1 / space.n, 0.05)
        if not self._arrays:
            return model if starts is None else model.blend(model.fit(starts), 0.9)
        if any(array.shape != model._arrays[name].shape for name, array in self._arrays.items()):
            raise ValueError(f"{self!r} was fitted on {self._home!r}, not on {space!r}")
        return model.from_state(self._arrays)
