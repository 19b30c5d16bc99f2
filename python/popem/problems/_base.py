"""What the built-in problems share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._checks import finite
from .._config import Config
from .._evaluation.objective import BuiltIn
from .._types import Data, Direction, Floats
from ..spaces import Bits

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Problem(Config, BuiltIn):
    """The base of the built-in problems."""

    direction: Direction = "maximize"
    #: The best value, where it is known.
    optimum: float | None = None

    def __init__(self, n: int) -> None:
        self.space = Bits(n)
        self.n = self.space.n

    def _define(self, name: str, **fields: Any) -> None:
        """Hands the core the problem that it knows by `name`."""
        data = {k: v.tobytes() if isinstance(v, np.ndarray) else v for k, v in fields.items()}
        self._data: Data = {name: data}
        self._problem = _core.Problem(self._data)

    def __call__(self, points: "ArrayLike") -> Any:
        """The value of a point, or an array of the values of a batch."""
        values = self._problem.values(self.space._rows(points))
        return float(values[0]) if np.ndim(points) == 1 and len(values) == 1 else values

    def __getstate__(self) -> Data:
        return {name: value for name, value in vars(self).items() if name != "_problem"}

    def __setstate__(self, state: Data) -> None:
        vars(self).update(state, _problem=_core.Problem(state["_data"]))


def summable(name: str, values: Any) -> Floats:
    """Finite numbers whose sums stay finite too."""
    array = finite(name, values)
    if array.size and np.abs(array).max() > 1e100:
        raise ValueError(f"{name} must lie within 1e100 of zero, not {np.abs(array).max()}")
    return array


def indices(name: str, values: Any, n: float) -> Any:
    """Whole numbers from 0 to `n - 1`, as the core stores them."""
    array = finite(name, values)
    wrong = (array < 0) | (array >= n) | (array != np.floor(array))
    if wrong.any():
        raise ValueError(f"{name} must be whole numbers from 0 to {n - 1}, not {array[wrong][0]:g}")
    return array.astype(np.uint32)
