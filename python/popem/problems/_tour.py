"""The travelling salesman problem, on permutations of the cities."""

from typing import TYPE_CHECKING, Self

import numpy as np

from .._checks import fits_in_memory, read_only
from .._types import Floats
from ..spaces import Permutation
from ._base import Problem, summable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class TSP(Problem):
    """The length of the closed tour that visits the cities in order, to minimize.

    Give a square matrix of `distances`, which need not be symmetric, or `coordinates` with a row
    for each city. A lone argument that is not square is taken for coordinates.
    """

    direction = "minimize"

    def __init__(
        self, distances: "ArrayLike | None" = None, *, coordinates: "ArrayLike | None" = None
    ) -> None:
        if (distances is None) == (coordinates is None):
            raise TypeError("give either distances or coordinates")
        array = summable("the cities", coordinates if distances is None else distances)
        if array.ndim != 2:
            raise ValueError(f"expected a matrix with a row for each city, not shape {array.shape}")
        self.space = Permutation(len(array))
        self.n = self.space.n
        fits_in_memory(f"the distances of {self.n:,} cities", 32 * self.n**2, "write the objective")
        if distances is None or array.shape != (self.n, self.n):
            array = np.sqrt(sum((axis[:, None] - axis) ** 2 for axis in array.T))
        self.distances: Floats = read_only(array)
        self._define("Tour", cities=self.n, distances=array)

    @classmethod
    def from_coordinates(cls, coordinates: "ArrayLike") -> Self:
        return cls(coordinates=coordinates)
