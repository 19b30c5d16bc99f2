"""The base classes of the built-in models, and the bridge to those that run in the Rust core."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import _core
from .._checks import fits_in_memory, number, positive, settled_seed, weights_for, whole
from .._config import Config, changed
from .._types import Array, Data, Floats, Seed
from ..spaces import Bits, Space

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# These are rules of thumb.
#: A run's first model moves this share of the way to `x0`, and keeps the rest for exploring.
X0_LEARNING_RATE = 0.9
#: A run's default margin flips this many bits a point, enough to undo a wrong choice and too few
#: to spoil the rest. The cap is for short strings.
_STRAY_BITS, _MAX_MARGIN = 0.5, 0.02
#: If the middle of a subset's allowed sizes is further than this share of n from n / 2, the first
#: model is fitted to this many random subsets of that size.
_SIZE_TOLERANCE, _SIZE_SAMPLES = 0.1, 256


class Model(Config, ABC):
    """A built-in model. It never changes: fitting returns another."""

    #: Whether a fit can move only part of the way, as a learning rate needs.
    _blends = True

    @abstractmethod
    def sample(self, n: int, seed: Seed = None) -> Array:
        """`n` independent points, one a row."""

    @abstractmethod
    def fit(self, points: "ArrayLike", weights: "ArrayLike | None" = None) -> Self:
        """A model fitted to the weighted points, starting from this one."""

    @abstractmethod
    def _for_run(self, space: Space, starts: Array | None, seed: int) -> Self:
        """The model that a run starts from: sized for `space`, and moved toward any `starts`."""

    def _for_first_fit(self) -> Self:
        """This model with the settings for a fit from scratch, which may need more EM steps."""
        return self

    def _with(self, **changes: Any) -> Self:
        return changed(self, **changes)

    def _check_size(self, variables: int, space: Space) -> None:
        if variables != space.n:
            raise ValueError(f"{self!r} has {variables} variables, but the space has {space.n}")

    def _unfitted(self) -> ValueError:
        return ValueError(f"{self!r} has no parameters yet: fit it, or give them")


class CoreModel(Model):
    """A model that the Rust core samples and fits."""

    @abstractmethod
    def _space(self) -> Space | None:
        """The space of the model's points, or None until it has parameters."""

    @abstractmethod
    def _sized(self, space: Space, seed: int) -> Self:
        """This model with starting parameters for a space."""

    @abstractmethod
    def _data(self) -> Data:
        """The state as the core reads it, under the model's name there."""

    @abstractmethod
    def _with_data(self, data: Data) -> Self:
        """This model with the state that the core wrote."""

    @abstractmethod
    def state(self) -> dict[str, Array]:
        """The parameters, for a checkpoint. Every later release reads these names."""

    @abstractmethod
    def from_state(self, state: dict[str, Array]) -> Self:
        """This model with the parameters that `state` returned."""

    def sample(self, n: int, seed: Seed = None) -> Array:
        core, space = self._core()
        count = whole("n", n, 0)
        fits_in_memory(f"{count:,} points", 8 * count * space.n, "sample them in parts")
        points: Array = space._points(core.sample(count, settled_seed(seed)))
        return points

    def fit(
        self,
        points: "ArrayLike",
        weights: "ArrayLike | None" = None,
        *,
        learning_rate: float = 1.0,
        seed: Seed = 0,
    ) -> Self:
        """A model fitted to the weighted points, starting from this one.

        It moves the share `learning_rate` of the way. `seed` serves a random start, if any.
        """
        if positive("learning_rate", learning_rate, 1) < 1 and not self._blends:
            raise ValueError(f"{type(self).__name__} has no learning rate")
        key = settled_seed(seed)
        start, space = self, self._space()
        if space is None:
            start = self._sized(space := self._space_of(np.asarray(points)), key)
        core = _in_core((self if start is self else start._for_first_fit())._data(), space)
        rows = space._rows(points)
        return start._with_data(core.fit(rows, weights_for(len(rows), weights), learning_rate, key))

    def log_prob(self, points: "ArrayLike") -> Floats:
        """The logarithm of each point's probability; a scalar for a single point."""
        core, space = self._core()
        logs = core.log_prob(space._rows(points))
        return logs[0] if np.ndim(points) == 1 and len(logs) == 1 else logs

    def _space_of(self, points: Array) -> Space:
        if points.ndim not in (1, 2):
            raise ValueError(f"points must have one row a point, not shape {points.shape}")
        return Bits(points.shape[-1])

    def _core(self) -> tuple[_core.Model, Space]:
        space = self._space()
        if space is None:
            raise self._unfitted()
        return _in_core(self._data(), space), space


def _in_core(data: Data, space: Space) -> _core.Model:
    return _core.Model(data, space._data(None), space._layout())


class BitModel(CoreModel):
    """A model of bits whose probabilities keep `margin` away from 0 and 1."""

    def __init__(self, margin: float | None) -> None:
        self.margin = None if margin is None else number("margin", margin, 0, 0.5)

    def _for_run(self, space: Space, starts: Array | None, seed: int) -> Self:
        if not space._packed:
            raise ValueError(f"{type(self).__name__} is a model of bits, not of {space!r}")
        fitted_on = self._space()
        if fitted_on:
            self._check_size(fitted_on.n, space)
        model = self._with() if fitted_on else self._sized(space, seed)
        if model.margin is None:
            model.margin = min(_STRAY_BITS / space.n, _MAX_MARGIN)
        if fitted_on:
            return model
        if starts is not None:
            rate = X0_LEARNING_RATE if self._blends else 1
            return model.fit(starts, learning_rate=rate, seed=seed)
        density = np.mean(space._groups[0]["sizes"]) / space.n if space._groups else 0.5
        if abs(density - 0.5) <= _SIZE_TOLERANCE:
            return model
        subsets = np.random.default_rng(seed).random((_SIZE_SAMPLES, space.n)) < density
        return model.fit(subsets, seed=seed)
