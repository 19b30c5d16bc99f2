"""Evolution strategies: one Gaussian, adapted by a rule in the core and restarted when it stalls.

In all of them `sigma` is the first standard deviation, for all variables or for each; by default
a quarter of each range. `x0` sets the first mean or, as a `models.Gaussian`, both.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from .._checks import finite, fits_in_memory, whole
from .._types import Data
from ..models import Gaussian
from ..models._gaussian_em import starting_spread
from ..spaces import Space
from ..spaces._reals import Box
from ._base import Method, Plan, ProblemSetup, patience

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: A full covariance takes too long to learn beyond this many variables.
_MAX_FOR_FULL = 500
#: The peak memory of a run that resumes from a checkpoint and returns its model, as measured: in
#: covariance matrices, in copies of the population without and with them, and in further points.
_MATRICES, _DIAGONAL_POPULATIONS, _FULL_POPULATIONS, _POINTS = 13, 7, 9, 90
#: The core pads the rows of a matrix to a multiple of this many numbers.
_ROW_MULTIPLE = 16
_UNFITTED = Gaussian(covariance="diagonal")


def hansens_population(space: Space) -> int:
    """The default population of CMA-ES."""
    return 4 + int(3 * math.log(space.n))


def _check_memory(n: int, population: int, is_diagonal: bool) -> None:
    row_bytes = 8 * _ROW_MULTIPLE * math.ceil(n / _ROW_MULTIPLE)
    matrix_rows = 0 if is_diagonal else _MATRICES * n
    copies = _DIAGONAL_POPULATIONS if is_diagonal else _FULL_POPULATIONS
    point_rows = copies * population + _POINTS
    if matrix_rows > point_rows:
        what = f"a full covariance of {n:,} variables"
        alternative = "use CMAES(diagonal=True) or the default method"
    else:
        what = f"{population:,} points of {n:,} variables at once"
        alternative = "use a smaller population or batch, or the default method"
    fits_in_memory(what, row_bytes * (matrix_rows + point_rows), alternative)


class _Evolution(Method):
    _rule: str
    #: The factor on the population at each restart.
    _growth = 1
    population: int | None = None

    def __init__(self, *, sigma: "ArrayLike | None" = None) -> None:
        self.sigma = None if sigma is None else finite("sigma", sigma)
        if self.sigma is not None and (self.sigma.ndim > 1 or (self.sigma <= 0).any()):
            raise ValueError(f"sigma must be a number or a vector above 0, not {sigma!r}")

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._is_real

    def _is_diagonal(self, space: Space) -> bool:
        return False

    def _sizes(self, problem: ProblemSetup) -> tuple[int, int, int]:
        """The population, the batch size, and the least that a generation counts."""
        population = self.population or problem.whole_batches(hansens_population(problem.space))
        return population, min(problem.batch_size or population, population), 0

    def _plan(self, problem: ProblemSetup) -> Plan:
        space, given = problem.space, problem.start_model
        population, batch_size, generation = self._sizes(problem)
        _check_memory(space.n, population, self._is_diagonal(space))
        if self.sigma is not None and self.sigma.size not in (1, space.n):
            raise ValueError(f"sigma must be a scalar or have length {space.n}")
        takes_start = isinstance(given, Gaussian)
        if takes_start:
            start = given._for_run(space, problem.starts, problem.seed)
            mean, scales = start.mean, start.std
        else:
            assert isinstance(space, Box)
            start, (mean, scales) = _UNFITTED, starting_spread(space, problem.starts, 1, 0)
        if self.sigma is not None:
            scales = np.broadcast_to(self.sigma, space.n)
        growth = 0 if problem.is_noisy else self._growth
        strategy: Data = {
            "rule": {self._rule: {}},
            "population": population,
            "generation": generation,
            "growth": growth,
            "is_diagonal": self._is_diagonal(space),
            "mean": mean.tobytes(),
            "scales": scales.tobytes(),
        }
        if problem.restore_model:
            saved = problem.restore_model(_UNFITTED)
            spread = saved.std**2 if self._is_diagonal(space) else saved.cov
            strategy["saved"] = {"mean": saved.mean.tobytes(), "covariance": spread.tobytes()}
        # It waits for sixty generations of the population that two restarts lead to.
        later = min(population * max(growth, 1) ** 2, 100)
        wait = patience(max(500 + 10 * space.n * min(space.n, 30), 60 * later))
        return Plan({"Ipop": strategy}, batch_size, wait, model=start, took_start_model=takes_start)


class CMAES(_Evolution):
    """Hansen's CMA-ES with the active update. Each restart doubles the population (IPOP).

    `diagonal` learns variances only, in time and memory linear in the number of variables; by
    default it is on above 500 of them.
    """

    _rule = "Cma"
    _growth = 2

    def __init__(
        self,
        population: int | None = None,
        *,
        sigma: "ArrayLike | None" = None,
        diagonal: bool | None = None,
    ) -> None:
        self.population = None if population is None else whole("population", population, 2)
        self.diagonal = diagonal
        super().__init__(sigma=sigma)

    def _is_diagonal(self, space: Space) -> bool:
        return space.n > _MAX_FOR_FULL if self.diagonal is None else bool(self.diagonal)


class XNES(_Evolution):
    """The exponential natural evolution strategy of Glasmachers and others."""

    _rule = "Xnes"

    def __init__(self, population: int | None = None, *, sigma: "ArrayLike | None" = None) -> None:
        self.population = None if population is None else whole("population", population, 2)
        super().__init__(sigma=sigma)


class _OneAtATime(_Evolution):
    def _sizes(self, problem: ProblemSetup) -> tuple[int, int, int]:
        batch_size, generation = problem.small_steps(hansens_population(problem.space))
        return batch_size, batch_size, generation


class OnePlusOne(_OneAtATime):
    """The (1+1)-CMA-ES of Igel, Suttorp and Hansen; with batches, the (1+lambda) form."""

    _rule = "OnePlusOne"


class GaussianAdaptation(_OneAtATime):
    """Kjellstrom's Gaussian adaptation: the widest Gaussian that passes a tightening threshold."""

    _rule = "GaussianAdaptation"
