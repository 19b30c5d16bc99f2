"""Independent variables with a few options each, and mixtures of them."""

from typing import Self

import numpy as np

from .._checks import whole
from .._types import Array, Floats
from ._counting import TINY, Counting, draw

#: Rules of thumb. Components start uniform times a random factor in this range, as EM cannot
#: separate equal ones. A fit from there takes this many steps.
_INITIAL_RANGE, _FIRST_FIT_STEPS = (0.8, 1.2), 100
#: This floor on log-responsibilities leaves an emptied component a little of every point, from
#: which it recovers.
_LOG_FLOOR = -30


class CategoricalMixture(Counting):
    """A mixture of independent variables: `weights`, and `probabilities` by component, variable
    and option. A fit takes `steps` EM steps, or 100 where there are no parameters yet.
    """

    def __init__(self, components: int = 5, *, steps: int = 3, margin: float | None = None) -> None:
        self.components = whole("components", components, 1, 1000)
        self.steps = whole("steps", steps)
        super().__init__(margin=margin)

    @property
    def weights(self) -> Floats:
        return self._array("weights")

    @property
    def probabilities(self) -> Floats:
        return self._array("probabilities")

    def _for_first_fit(self) -> Self:
        return self._with(steps=_FIRST_FIT_STEPS)

    def _initial_arrays(self, rng: "np.random.Generator") -> dict[str, Floats]:
        factors = rng.uniform(*_INITIAL_RANGE, (self.components, *self._uniform.shape))
        odds = self._uniform * factors if self.components > 1 else self._uniform[None]
        return {
            "weights": np.full(self.components, 1 / self.components),
            "probabilities": odds / odds.sum(axis=2, keepdims=True),
        }

    def _fitted_arrays(self, indices: Array, weights: Floats) -> dict[str, Floats]:
        masses, probabilities = self.weights, self._array("probabilities")
        indicators = self._one_hot(indices)
        for _ in range(self.steps if self.components > 1 else 1):
            logs = np.log(np.maximum(probabilities, TINY)).reshape(self.components, -1)
            logs = logs @ indicators.T + np.log(masses)[:, None]
            responsibilities = np.exp(np.maximum(logs - logs.max(axis=0), _LOG_FLOOR))
            responsibilities *= weights / responsibilities.sum(axis=0)
            masses = responsibilities.sum(axis=1)
            frequencies = responsibilities @ indicators / masses[:, None]
            probabilities = self._smooth(frequencies.reshape(probabilities.shape), self._uniform)
        return {"weights": masses, "probabilities": probabilities}

    def _sample_indices(self, count: int, rng: "np.random.Generator") -> Array:
        components = rng.choice(self.components, count, p=self.weights)
        return draw(self._array("probabilities")[components], rng)

    def _log_probs(self, indices: Array) -> Floats:
        logs = np.log(self._array("probabilities")[:, range(indices.shape[1]), indices]).sum(axis=2)
        return np.asarray(np.logaddexp.reduce(logs + np.log(self.weights)[:, None], axis=0))


class Categorical(CategoricalMixture):
    """Independent variables, with `probabilities` by variable and option."""

    def __init__(self, *, margin: float | None = None) -> None:
        super().__init__(1, margin=margin)

    @property
    def probabilities(self) -> Floats:
        return np.asarray(self._array("probabilities")[0])
