"""The 0-1 knapsack."""

from typing import TYPE_CHECKING, Self

from .._checks import number, read_only
from .._types import Floats
from ._base import Problem, summable
from ._lines import FilePath, Lines

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Knapsack(Problem):
    """The total of the chosen `values`, to maximize, with their `weights` within `capacity`.

    An overweight choice is infeasible, and scores minus its excess.
    """

    def __init__(self, values: "ArrayLike", weights: "ArrayLike", capacity: float) -> None:
        self.values: Floats = read_only(summable("values", values))
        self.weights: Floats = read_only(summable("weights", weights))
        self.capacity = number("capacity", capacity, 0, 1e100)
        if self.values.ndim != 1 or self.values.shape != self.weights.shape:
            shapes = f"{self.values.shape} and {self.weights.shape}"
            raise ValueError(f"values and weights must be vectors of one length, not {shapes}")
        super().__init__(len(self.values))
        if min(self.values.min(), self.weights.min()) < 0:
            raise ValueError("values and weights must be at least 0")
        self._define("Knapsack", values=self.values, weights=self.weights, capacity=self.capacity)

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """From a file: `n capacity` on one line or two, then `value weight` for each item.

        Solutions may follow, as zeros and ones; they are not read.
        """
        lines = Lines(path)
        header = lines.next("the header 'n capacity'", 1, 2)
        n = lines.variables(header[0])
        limit = header[1] if len(header) == 2 else lines.next("the capacity", 1)[0]
        capacity, values, weights = lines.real(limit, "the capacity", 0), [], []
        for item in range(1, n + 1):
            value, weight = lines.next(f"item {item} of {n}, 'value weight'", 2)
            values.append(lines.real(value, "a value", 0))
            weights.append(lines.real(weight, "a weight", 0))
        if any(field not in ("0", "1") for fields in lines for field in fields):
            raise lines.error(f"the file goes on after the {n} items that its header announces")
        return cls(values, weights, capacity)
