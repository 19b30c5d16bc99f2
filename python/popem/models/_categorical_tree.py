"""The Chow-Liu tree on variables with a few options each.

Its one array, `pairs[i, a, j, b]`, is the frequency with which variable i takes option a and j
takes b. The tree is the maximum spanning tree of the mutual information in those frequencies.
"""

import numpy as np

from .._checks import fits_in_memory
from .._types import Array, Floats
from ._counting import TINY, Counting, draw

#: The weight of a child's marginal in its conditionals. It rounds away unless the parent's option
#: was never seen, and then takes over.
_MARGINAL_WEIGHT = 1e-200


class CategoricalTree(Counting):
    """The Chow-Liu tree, whose `edges` are rows (parent, child), parents first."""

    def _initial_arrays(self, rng: "np.random.Generator") -> dict[str, Floats]:
        uniform = self._uniform
        fits_in_memory(
            f"pair counts of {uniform.size:,} options", 40 * uniform.size**2, 'use "umda"'
        )
        pairs = uniform[:, :, None, None] * uniform
        n, options = uniform.shape
        pairs[range(n), :, range(n)] = uniform[:, None] * np.eye(options)
        return {"pairs": pairs}

    def _fitted_arrays(self, indices: Array, weights: Floats) -> dict[str, Floats]:
        indicators = self._one_hot(indices)
        return {"pairs": ((indicators.T * weights) @ indicators).reshape(self._uniform.shape * 2)}

    @property
    def edges(self) -> Array:
        pairs = self._array("pairs")
        joint = -(pairs * np.log(np.maximum(pairs, TINY))).sum(axis=(1, 3))
        entropies = np.diag(joint)
        information = entropies[:, None] + entropies - joint
        # Prim's algorithm, from the variable of least entropy.
        order = [int(entropies.argmin())]
        best, parents = np.full(len(joint), -np.inf), np.zeros(len(joint), np.int64)
        for _ in range(len(joint) - 1):
            information[:, order[-1]] = best[order[-1]] = -np.inf
            parents[information[order[-1]] > best] = order[-1]
            best = np.maximum(best, information[order[-1]])
            order.append(int(best.argmax()))
        return np.column_stack([parents[order[1:]], order[1:]]).astype(np.int64)

    def _tables(self) -> list[tuple[int, int, Floats]]:
        """Each variable, its parent, and its probabilities by the parent's option."""
        pairs, edges, uniform, tables = self._array("pairs"), self.edges.tolist(), self._uniform, []
        root = edges[0][0] if edges else 0
        for parent, child in [(root, root), *edges]:
            counts = pairs[parent, :, child] * (parent != child)
            counts += _MARGINAL_WEIGHT * np.diag(pairs[child, :, child])
            conditionals = counts / counts.sum(axis=1, keepdims=True)
            tables.append((child, parent, self._smooth(conditionals, uniform[child])))
        return tables

    def _sample_indices(self, count: int, rng: "np.random.Generator") -> Array:
        indices = np.zeros((count, self._home.n), np.int64)
        for child, parent, table in self._tables():
            indices[:, child] = draw(table[indices[:, parent]], rng)
        return indices

    def _log_probs(self, indices: Array) -> Floats:
        logs = (np.log(table[indices[:, j], indices[:, i]]) for i, j, table in self._tables())
        return np.asarray(sum(logs))
