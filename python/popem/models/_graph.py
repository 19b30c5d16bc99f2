"""Bayesian networks on bits: chains, trees and general graphs, all learned in the core."""

from typing import Self

import numpy as np

from .._checks import whole
from .._types import Array, Data, Floats
from ..spaces import Bits, Space
from ._base import BitModel

#: Learning structure takes time and memory in the square of the number of variables.
MAX_VARIABLES = 5000
_ARRAYS = {"order": np.int32, "parent_counts": np.int32, "parents": np.int32, "tables": np.float64}


class _Graph(BitModel):
    """`margin` is as in `Bernoulli`. The structure can be read once the model is fitted."""

    #: The model's name in the core, where a chain is a kind of tree.
    _name = "Tree"

    def __init__(self, *, margin: float | None = None) -> None:
        super().__init__(margin)
        self._state: Data = {}

    def _array(self, name: str, dtype: type) -> Array:
        if not self._state:
            raise self._unfitted()
        return np.frombuffer(self._state["graph"][name], dtype)

    def _by_variable(self, values: Array, lengths: Array) -> list[Array]:
        """Splits an array that the core lays out in `order` into a part for each variable."""
        parts = np.split(values, np.cumsum(lengths)[:-1])
        return [parts[place] for place in np.argsort(self.order)]

    @property
    def order(self) -> Array:
        """The variables, parents before their children."""
        return self._array("order", np.int32).astype(np.int64)

    @property
    def edges(self) -> Array:
        """A row (parent, child) for each dependency."""
        children = np.repeat(self.order, self._array("parent_counts", np.int32))
        return np.column_stack([self._array("parents", np.int32), children])

    @property
    def parents(self) -> list[Array]:
        """Each variable's parents."""
        return self._by_variable(self.edges[:, 0], self._array("parent_counts", np.int32))

    @property
    def tables(self) -> list[Floats]:
        """Each variable's probability of a one, with an axis for each of its parents."""
        sizes = 1 << self._array("parent_counts", np.int32)
        tables = self._by_variable(self._array("tables", np.float64), sizes)
        return [table.reshape((2,) * (table.size.bit_length() - 1)) for table in tables]

    def state(self) -> dict[str, Array]:
        return {name: self._array(name, dtype) for name, dtype in _ARRAYS.items()}

    def from_state(self, state: dict[str, Array]) -> Self:
        graph = {name: state[name].tobytes() for name in _ARRAYS}
        return self._with(_state={"graph": graph, "pairs": b""})

    def _space(self) -> Space | None:
        return Bits(len(self.order)) if self._state else None

    def _sized(self, space: Space, seed: int) -> Self:
        if space.n > MAX_VARIABLES:
            raise ValueError(
                f"{type(self).__name__} takes at most {MAX_VARIABLES:,} variables, not "
                f"{space.n:,}; the default method and 'umda' have no such limit"
            )
        graph = {
            "order": np.arange(space.n, dtype=np.int32).tobytes(),
            "parent_counts": bytes(4 * space.n),
            "parents": b"",
            "tables": np.full(space.n, 0.5).tobytes(),
        }
        return self._with(_state={"graph": graph, "pairs": b""})

    def _data(self) -> Data:
        return {self._name: self._state | {"margin": self.margin or 0.0} | self._settings()}

    def _settings(self) -> Data:
        return {"is_chain": isinstance(self, Chain)}

    def _with_data(self, data: Data) -> Self:
        return self._with(_state=data[self._name])


class Chain(_Graph):
    """MIMIC's chain (Eq. 42), which greedily appends the variable that is least uncertain."""


class Tree(_Graph):
    """The Chow-Liu tree: the most likely model in which each bit has one parent.

    With a learning rate, the pair counts that it is built from decay.
    """


class BayesianNetwork(_Graph):
    """A network with up to `max_parents` a bit (Eq. 43).

    Edges are added greedily while they shorten the description length: the log-likelihood, less
    BIC's penalty for each parameter and `1.5 ln n` for each edge.
    """

    _name = "Network"
    _blends = False

    def __init__(self, max_parents: int = 6, *, margin: float | None = None) -> None:
        self.max_parents = whole("max_parents", max_parents, 0, 12)
        super().__init__(margin=margin)

    def _settings(self) -> Data:
        return {"max_parents": self.max_parents}
