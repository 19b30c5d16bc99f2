"""The MCMC methods for `sample`. Each names a kernel of the core, which adapts in warm-up only."""

import math
from abc import ABC, abstractmethod

from .._checks import number, whole
from .._config import Config
from .._types import Data
from ..spaces import Reals, Space

# These are rules of thumb.
#: Beyond this many variables, methods that would learn a covariance learn variances.
MAX_FOR_FULL = 300
#: The default numbers of chains. A tempered chain costs a walker at each temperature.
_CHAINS, _TEMPERED_CHAINS, _DEMC_CHAINS = 8, 4, 32
#: The default sampler evaluates this many independence proposals a chain in one batch. Its local
#: steps vary in log-size by this standard deviation, which suits densities of many scales.
_BLOCK, _JITTER = 64, 0.5
#: Parallel tempering adds temperatures to a base number, so many for each sqrt(n), up to a limit.
_BASE_TEMPERATURES, _PER_ROOT_BITS, _PER_ROOT_REALS, _MAX_TEMPERATURES = 4, 1, 2, 24


def _covariance_kind(space: Space) -> str:
    return "full" if space.n <= MAX_FOR_FULL else "diagonal"


def _random_walk(shape: str, jitter: float = 0.0) -> Data:
    return {"shape": shape, "jitter": jitter}


class Sampler(Config, ABC):
    """The base of all sampling methods."""

    #: The arguments of `sample` that this method requires.
    _needs: tuple[str, ...] = ()

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return isinstance(space, Reals)

    def _chain_counts(self, space: Space) -> tuple[int, int]:
        """The least and the usual number of chains."""
        return 1, _CHAINS

    def _temperatures(self, space: Space) -> int:
        """The number of temperatures in each chain."""
        return 1

    @abstractmethod
    def _kernel(self, space: Space) -> Data:
        """The kernel and its settings, as the core reads them."""


class DefaultSampler(Sampler):
    """What `method=None` runs on reals: proposals from a fitted mixture, between local steps."""

    def _kernel(self, space: Space) -> Data:
        walk = _random_walk(_covariance_kind(space), _JITTER)
        return {"Independent": {"walk": walk, "block": _BLOCK}}


class Metropolis(Sampler):
    """A Gaussian random walk, with a scale for each variable."""

    def _kernel(self, space: Space) -> Data:
        return {"Walk": _random_walk("diagonal")}


class AdaptiveMetropolis(Sampler):
    """Haario's random walk, shaped by the covariance of the chains so far."""

    def _kernel(self, space: Space) -> Data:
        return {"Walk": _random_walk(_covariance_kind(space))}


class MetropolisGaA(Sampler):
    """A random walk shaped by its accepted steps, as in Gaussian adaptation."""

    def _kernel(self, space: Space) -> Data:
        return {"Walk": _random_walk("accepted" if space.n <= MAX_FOR_FULL else "diagonal")}


class DEMC(Sampler):
    """Ter Braak's steps along the difference of two other chains; it needs many chains."""

    def _chain_counts(self, space: Space) -> tuple[int, int]:
        # Differences span the space only if there are more chains than variables.
        return max(4, space.n + 2), max(_DEMC_CHAINS, 2 * space.n + 4)

    def _kernel(self, space: Space) -> Data:
        return {"Differential": {"uses_past": False, "walk": _random_walk("diagonal")}}


class DEMCz(Sampler):
    """Ter Braak and Vrugt's steps along the difference of two points from warm-up."""

    def _chain_counts(self, space: Space) -> tuple[int, int]:
        return 2, _CHAINS

    def _kernel(self, space: Space) -> Data:
        return {"Differential": {"uses_past": True, "walk": _random_walk("diagonal")}}


class Evolutionary(Sampler):
    """Liang and Wong's tempered population, with mutation, crossover and exchange.

    Each chain is the coldest of `rungs` walkers in parallel tempering, by default more for more
    variables, whose temperatures adapt. The share `crossover_rate` of the steps are crossovers.
    """

    def __init__(self, rungs: int | None = None, *, crossover_rate: float = 0.2) -> None:
        self.rungs = None if rungs is None else whole("rungs", rungs, 2, 1000)
        self.crossover_rate = number("crossover_rate", crossover_rate, 0, 0.9)

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return super()._serves(space) or (space._packed and not space._groups)

    def _chain_counts(self, space: Space) -> tuple[int, int]:
        return 1, _TEMPERED_CHAINS

    def _temperatures(self, space: Space) -> int:
        added = math.ceil((_PER_ROOT_BITS if space._packed else _PER_ROOT_REALS) * space.n**0.5)
        return self.rungs or min(_MAX_TEMPERATURES, _BASE_TEMPERATURES + added)

    def _kernel(self, space: Space) -> Data:
        tempering = {
            "temperatures": self._temperatures(space),
            "crossover_rate": self.crossover_rate,
        }
        return {"ParallelTempering": tempering | {"shape": _covariance_kind(space)}}


class MALA(Sampler):
    """Langevin steps along the user's `gradient`, with a scale for each variable."""

    _needs: tuple[str, ...] = ("gradient",)

    def _kernel(self, space: Space) -> Data:
        return {"Langevin": {"shape": "diagonal", "is_truncated": False}}


class AdaptiveMALA(Sampler):
    """Atchade's Langevin steps: a learned covariance, and a truncated drift."""

    _needs = ("gradient",)

    def _kernel(self, space: Space) -> Data:
        return {"Langevin": {"shape": _covariance_kind(space), "is_truncated": True}}


class ManifoldMALA(Sampler):
    """Langevin steps in the user's `metric`: a matrix, or a function from a point to one."""

    _needs = ("gradient", "metric")

    def _kernel(self, space: Space) -> Data:
        return {"Langevin": {"shape": "fixed", "is_truncated": False}}
