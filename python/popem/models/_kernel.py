"""Mutation and crossover as models: each keeps the fitted points, and samples their children."""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from .. import _core
from .._checks import number, one_of, positive
from .._types import Array, Data, Floats
from ..spaces import Bits, Reals, Space
from ._base import CoreModel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def mutation_data(rate: float | None, step: float, space: Space) -> Data:
    """The core's settings for mutation. By default it changes one variable a point on average."""
    return {"rate": min(1 / space.n, 0.5) if rate is None else rate, "step": step}


class Kernel(CoreModel):
    """Mutations of weighted `centres` (Eq. 34): the model of stochastic hill-climbing.

    Each bit flips with probability `mutation_rate`, by default `1 / n`. Each real variable gets
    Gaussian noise of `step` times its range; a run adapts the step. Until it is fitted, the model
    is uniform.
    """

    _blends = False

    def __init__(self, mutation_rate: float | None = None, *, step: float = 0.1) -> None:
        if mutation_rate is not None:
            mutation_rate = number("mutation_rate", mutation_rate, 0, 1)
        self.mutation_rate = mutation_rate
        self.step = positive("step", step)
        #: The space that the centres lie in.
        self._home: Space | None = None
        self._centres: Data = {"variables": 0, "genes": b""}
        self._weights = b""

    @property
    def centres(self) -> Array:
        """The points that samples come from, one a row."""
        if self._home is None:
            raise self._unfitted()
        return _core.to_matrix(self._centres, self._home._layout())

    @property
    def weights(self) -> Floats:
        return np.frombuffer(self._weights)

    def log_prob(self, points: "ArrayLike") -> Floats:
        if not self._weights:
            raise self._unfitted()
        return super().log_prob(points)

    def state(self) -> dict[str, Array]:
        genes = np.frombuffer(self._centres["genes"], np.uint64)
        return {"centres": genes, "weights": self.weights, "step": np.array(self.step)}

    def from_state(self, state: dict[str, Array]) -> Self:
        if self._home is None:
            raise self._unfitted()
        centres = {"variables": self._home.n, "genes": state["centres"].tobytes()}
        weights, step = state["weights"].tobytes(), float(state["step"])
        return self._with(_centres=centres, _weights=weights, step=step)

    def _space(self) -> Space | None:
        return self._home

    def _space_of(self, points: Array) -> Space:
        n = super()._space_of(points).n
        return Bits(n) if np.isin(points, (0, 1)).all() else Reals(n)

    def _sized(self, space: Space, seed: int) -> Self:
        return self._with(_home=space)

    def _for_run(self, space: Space, starts: Array | None, seed: int) -> Self:
        if self._home and self._weights:
            self._check_size(self._home.n, space)
            if self._home._packed != space._packed:
                raise ValueError(f"{self!r} was fitted on {self._home!r}, not on {space!r}")
            starts = None
        model = self._sized(space, seed)
        return model if starts is None else model.fit(space._points(starts))

    def _kernel_data(self) -> Data:
        assert self._home is not None
        mutation = mutation_data(self.mutation_rate, self.step, self._home)
        return {"centres": self._centres, "weights": self._weights, "mutation": mutation}

    def _with_kernel_data(self, data: Data) -> Self:
        step = data["mutation"]["step"]
        return self._with(_centres=data["centres"], _weights=data["weights"], step=step)

    def _data(self) -> Data:
        return {"Kernel": self._kernel_data()}

    def _with_data(self, data: Data) -> Self:
        return self._with_kernel_data(data["Kernel"])


class Crossover(Kernel):
    """Mutated crosses of two different `centres` (Eq. 27): the model of the genetic algorithm.

    `kind` is "uniform", which takes each variable from either parent, or "one-point". Mutation
    is as in `Kernel`. It has no `log_prob`.
    """

    def __init__(
        self,
        kind: Literal["uniform", "one-point"] = "uniform",
        mutation_rate: float | None = None,
        *,
        step: float = 0.1,
    ) -> None:
        one_of("the kind of crossover", kind, ("uniform", "one-point"))
        self.kind = kind
        super().__init__(mutation_rate, step=step)

    def _data(self) -> Data:
        return {"Crossover": {"parents": self._kernel_data(), "cut": self.kind}}

    def _with_data(self, data: Data) -> Self:
        return self._with_kernel_data(data["Crossover"]["parents"])
