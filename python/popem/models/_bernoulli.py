"""Independent bits, and mixtures of them."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._checks import finite, fits_in_memory, read_only, weights_for, whole
from .._types import Array, Data, Floats
from ..spaces import Bits, Space
from ._base import BitModel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: Rules of thumb. Components start near a half, but apart, as EM cannot separate equal ones. A fit
#: from there needs many more steps than one from the last generation's parameters.
_INITIAL_RANGE, _FIRST_FIT_STEPS = (0.4, 0.6), 200


def _probabilities(given: Any, dimensions: int) -> Floats | None:
    if given is None:
        return None
    array = finite("probabilities", given)
    if array.ndim != dimensions or array.size == 0:
        raise ValueError(f"probabilities must have {dimensions} axes, not shape {array.shape}")
    if array.min() < 0 or array.max() > 1:
        raise ValueError("probabilities must lie from 0 to 1")
    checked: Floats = read_only(array)
    return checked


class Bernoulli(BitModel):
    """Independent bits (Eq. 36), each 1 with its entry of `probabilities`; by default a half.

    A fit keeps probabilities `margin` away from 0 and 1. By default that is 0 on its own, and
    in a run `0.5 / n`, at most 0.02.
    """

    def __init__(
        self, probabilities: "ArrayLike | None" = None, *, margin: float | None = None
    ) -> None:
        self.probabilities = _probabilities(probabilities, 1)
        super().__init__(margin)

    def state(self) -> dict[str, Array]:
        return {"probabilities": np.asarray(self.probabilities)}

    def from_state(self, state: dict[str, Array]) -> Self:
        return self._with(probabilities=read_only(state["probabilities"]))

    def _space(self) -> Space | None:
        return None if self.probabilities is None else Bits(len(self.probabilities))

    def _sized(self, space: Space, seed: int) -> Self:
        return self._with(probabilities=np.full(space.n, 0.5, float))

    def _data(self) -> Data:
        probabilities = np.asarray(self.probabilities).tobytes()
        return {"Bernoulli": {"probabilities": probabilities, "margin": self.margin or 0.0}}

    def _with_data(self, data: Data) -> Self:
        return self._with(probabilities=np.frombuffer(data["Bernoulli"]["probabilities"]))


class BernoulliMixture(BitModel):
    """A mixture of `Bernoulli` models (Eq. 46): `weights`, and a row of `probabilities` each.

    Components start uniform in [0.4, 0.6]. A fit takes `steps` EM steps from the current
    parameters, or up to 200 where there are none yet. An emptied component is refilled by
    splitting the heaviest.
    """

    def __init__(
        self,
        components: int | None = None,
        *,
        probabilities: "ArrayLike | None" = None,
        weights: "ArrayLike | None" = None,
        steps: int = 3,
        margin: float | None = None,
    ) -> None:
        self.probabilities = _probabilities(probabilities, 2)
        rows = 5 if self.probabilities is None else len(self.probabilities)
        self.components = whole("components", rows if components is None else components, 1, 10_000)
        if self.probabilities is not None and rows != self.components:
            raise ValueError(f"{components} components need as many rows, not {rows}")
        self.weights: Floats = read_only(weights_for(self.components, weights))
        self.steps = whole("steps", steps)
        super().__init__(margin)

    def state(self) -> dict[str, Array]:
        return {"probabilities": np.asarray(self.probabilities), "weights": self.weights}

    def from_state(self, state: dict[str, Array]) -> Self:
        probabilities = read_only(state["probabilities"].reshape(self.components, -1))
        return self._with(probabilities=probabilities, weights=read_only(state["weights"]))

    def _space(self) -> Space | None:
        return None if self.probabilities is None else Bits(self.probabilities.shape[1])

    def _sized(self, space: Space, seed: int) -> Self:
        shape = (self.components, space.n)
        fits_in_memory(
            f"a mixture of shape {shape}", 32 * shape[0] * shape[1], "use fewer components"
        )
        return self._with(probabilities=np.random.default_rng(seed).uniform(*_INITIAL_RANGE, shape))

    def _data(self) -> Data:
        state = {
            "weights": self.weights.tobytes(),
            "probabilities": np.asarray(self.probabilities).tobytes(),
            "margin": self.margin or 0.0,
            "steps": self.steps,
        }
        return {"BernoulliMixture": state}

    def _for_first_fit(self) -> Self:
        return self._with(steps=max(self.steps, _FIRST_FIT_STEPS))

    def _with_data(self, data: Data) -> Self:
        state = data["BernoulliMixture"]
        probabilities = np.frombuffer(state["probabilities"]).reshape(self.components, -1)
        return self._with(probabilities=probabilities, weights=np.frombuffer(state["weights"]))
