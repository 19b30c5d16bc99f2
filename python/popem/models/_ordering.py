"""The cross-entropy model of permutations."""

import numpy as np

from .._checks import fits_in_memory
from .._types import Array, Floats
from ..spaces import Permutation, Space
from ..spaces._reals import Box
from ._counting import Counting, draw

#: Added to every free item's weight, so that one can be drawn even if none was ever seen there.
_MIN_WEIGHT = 1e-100


class Ordering(Counting):
    """A permutation built item by item, by how often each stood at that place (`places`) and how
    often it followed the item before (`successors`). Tours teach the one, assignments the other.
    """

    @property
    def places(self) -> Floats:
        return self._array("places")

    @property
    def successors(self) -> Floats:
        return self._array("successors")

    def _serves(self, space: Space) -> bool:
        return isinstance(space, Permutation)

    def _space_of(self, points: Array) -> Box:
        return Permutation(points.shape[1])

    def _initial_arrays(self, rng: "np.random.Generator") -> dict[str, Floats]:
        fits_in_memory(
            f"an ordering of {self._home.n:,} items", 64 * self._home.n**2, "use the default method"
        )
        return {"places": self._uniform, "successors": self._uniform}

    def _fitted_arrays(self, indices: Array, weights: Floats) -> dict[str, Floats]:
        n = indices.shape[1]
        arrays = {}
        for name, rows in ("places", np.arange(n)), ("successors", np.roll(indices, 1, axis=1)):
            counts = np.bincount((rows * n + indices).ravel(), weights.repeat(n), n * n)
            arrays[name] = self._smooth(counts.reshape(n, n).astype(float), 1 / n)
        return arrays

    def _odds(self, indices: Array, place: int, is_free: Array) -> Floats:
        """Each item's weight for `place`. By a rule of thumb, a square root softens `places`."""
        after = self.successors[indices[:, place - 1]] if place else 1
        odds: Floats = (np.sqrt(self.places[place]) * after + _MIN_WEIGHT) * is_free
        return odds

    def _sample_indices(self, count: int, rng: "np.random.Generator") -> Array:
        indices = np.zeros((count, self._home.n), np.int64)
        is_free = np.ones(indices.shape, bool)
        for place in range(self._home.n):
            indices[:, place] = draw(self._odds(indices, place, is_free), rng)
            is_free[range(count), indices[:, place]] = False
        return indices

    def _log_probs(self, indices: Array) -> Floats:
        logs, rows = np.zeros(len(indices)), range(len(indices))
        is_free = np.ones(indices.shape, bool)
        for place in range(self._home.n):
            odds = self._odds(indices, place, is_free)
            logs += np.log(odds[rows, indices[:, place]] / odds.sum(axis=1))
            is_free[rows, indices[:, place]] = False
        return logs
