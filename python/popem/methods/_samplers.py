"""Methods for `sample`. Each adapts during warm-up and is frozen afterwards."""

import math
from abc import ABC, abstractmethod

from .._checks import number, whole
from .._config import Config
from .._types import Data
from ..spaces import Reals, Space

#: Beyond this many variables, methods that would learn a covariance learn variances.
MAX_FOR_FULL = 300


def _shape(space: Space) -> str:
    return "full" if space.n <= MAX_FOR_FULL else "diagonal"


def _walk(shape: str, jitter: float = 0.0) -> Data:
    return {"shape": shape, "jitter": jitter}


class Sampler(Config, ABC):
    """The base of all sampling methods."""

    _needs: tuple[str, ...] = ()

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return isinstance(space, Reals)

    def _chains(self, space: Space) -> tuple[int, int]:
        """The least and the usual number of chains."""
        return 1, 8

    def _rungs(self, space: Space) -> int:
        return 1

    @abstractmethod
    def _move(self, space: Space) -> Data: ...


class DefaultSampler(Sampler):
    """What `method=None` runs on reals: proposals from a fitted mixture, between local steps."""

    def _move(self, space: Space) -> Data:
        return {"Independent": {"walk": _walk(_shape(space), jitter=0.5), "block": 64}}


class Metropolis(Sampler):
    """A Gaussian random walk, with a scale for each variable."""

    def _move(self, space: Space) -> Data:
        return {"Walk": _walk("diagonal")}


class AdaptiveMetropolis(Sampler):
    """Haario's random walk, shaped by the covariance of the chains so far."""

    def _move(self, space: Space) -> Data:
        return {"Walk": _walk(_shape(space))}


class MetropolisGaA(Sampler):
    """A random walk shaped by its accepted steps, as in Gaussian adaptation."""

    def _move(self, space: Space) -> Data:
        return {"Walk": _walk("accepted" if space.n <= MAX_FOR_FULL else "diagonal")}


class DEMC(Sampler):
    """Ter Braak's steps along the difference of two other chains; it needs many chains."""

    def _chains(self, space: Space) -> tuple[int, int]:
        # Differences span the space only if there are more chains than variables.
        return max(4, space.n + 2), max(32, 2 * space.n + 4)

    def _move(self, space: Space) -> Data:
        return {"Differential": {"uses_past": False, "walk": _walk("diagonal")}}


class DEMCz(Sampler):
    """Ter Braak and Vrugt's steps along the difference of two points from warm-up."""

    def _chains(self, space: Space) -> tuple[int, int]:
        return 2, 8

    def _move(self, space: Space) -> Data:
        return {"Differential": {"uses_past": True, "walk": _walk("diagonal")}}


class Evolutionary(Sampler):
    """Liang and Wong's tempered population, with mutation, crossover and exchange.

    Each chain heads a ladder of `rungs` walkers, by default more for more variables, whose
    temperatures adapt. The share `crossover_rate` of the steps are crossovers.
    """

    def __init__(self, rungs: int | None = None, *, crossover_rate: float = 0.2) -> None:
        self.rungs = None if rungs is None else whole("rungs", rungs, 2, 1000)
        self.crossover_rate = number("crossover_rate", crossover_rate, 0, 0.9)

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return super()._serves(space) or (space._packed and not space._groups)

    def _chains(self, space: Space) -> tuple[int, int]:
        return 1, 4

    def _rungs(self, space: Space) -> int:
        return self.rungs or min(24, 4 + math.ceil((1 if space._packed else 2) * space.n**0.5))

    def _move(self, space: Space) -> Data:
        ladder = {"rungs": self._rungs(space), "crossover_rate": self.crossover_rate}
        return {"Ladder": ladder | {"shape": _shape(space)}}


class MALA(Sampler):
    """Langevin steps along the user's `gradient`, with a scale for each variable."""

    _needs: tuple[str, ...] = ("gradient",)

    def _move(self, space: Space) -> Data:
        return {"Langevin": {"shape": "diagonal", "is_truncated": False}}


class AdaptiveMALA(Sampler):
    """Atchade's Langevin steps: a learned covariance, and a truncated drift."""

    _needs = ("gradient",)

    def _move(self, space: Space) -> Data:
        return {"Langevin": {"shape": _shape(space), "is_truncated": True}}


class ManifoldMALA(Sampler):
    """Langevin steps in the user's `metric`: a matrix, or a function from a point to one."""

    _needs = ("gradient", "metric")

    def _move(self, space: Space) -> Data:
        return {"Langevin": {"shape": "fixed", "is_truncated": False}}
