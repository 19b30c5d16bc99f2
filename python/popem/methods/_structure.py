"""Methods that learn which variables depend on which. Their parameters are as in `UMDA`."""

import math

from .._checks import positive, whole
from ..models import BayesianNetwork, CategoricalTree, Chain, Tree
from ..models._counting import is_categorical
from ..spaces import Space
from ..weights import Quantile, Tournament
from ._em import EM, Preset, usual_population

# The default sizes are rules of thumb: a small population mistakes chance for dependencies.
#: A chain or a tree takes this many times the population of independent variables.
_POPULATION_FACTOR = 4
#: BOA takes this many times n ln n. A test holds it to finding the blocks of a 100-bit trap.
_BOA_FACTOR, _BOA_MIN = 24, 200
#: BOA's default window is at most the population divided by this.
_WINDOW_DIVISOR = 20


class _Structured(Preset):
    def __init__(self, population: int | None, margin: float | None) -> None:
        super().__init__(population)
        self.margin = Tree(margin=margin).margin

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._packed

    def _usual_population(self, space: Space) -> int:
        return _POPULATION_FACTOR * usual_population(space)


class MIMIC(_Structured):
    """De Bonet, Isbell and Viola's method: each variable depends on the one before in a chain."""

    def __init__(
        self, population: int | None = None, *, keep: float = 0.3, margin: float | None = None
    ) -> None:
        super().__init__(population, margin)
        self.keep = positive("keep", keep, 1)

    def _em(self, space: Space, population: int) -> EM:
        return EM(Chain(margin=self.margin), Quantile(self.keep), population)


class DependencyTree(_Structured):
    """Baluja and Davies' method: a Chow-Liu tree on pair counts that decay at `learning_rate`."""

    def __init__(
        self,
        population: int | None = None,
        *,
        keep: float = 0.2,
        learning_rate: float = 0.5,
        margin: float | None = None,
    ) -> None:
        super().__init__(population, margin)
        self.keep = positive("keep", keep, 1)
        self.learning_rate = positive("learning_rate", learning_rate, 1)

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._packed or is_categorical(space)

    def _em(self, space: Space, population: int) -> EM:
        model = (Tree if space._packed else CategoricalTree)(margin=self.margin)
        return EM(model, Quantile(self.keep), population, learning_rate=self.learning_rate)


class BOA(_Structured):
    """Pelikan's Bayesian optimization algorithm, with niching replacement.

    The network is fitted to the winners of tournaments of size `tournament`. Each new point
    challenges the most similar of `window` members; by default one for each variable, up to a
    twentieth of the population. 0 replaces the whole population.
    """

    def __init__(
        self,
        population: int | None = None,
        *,
        tournament: int = 2,
        max_parents: int = 6,
        window: int | None = None,
        margin: float | None = None,
    ) -> None:
        super().__init__(population, margin)
        self.tournament = whole("tournament", tournament, 1, 1000)
        self.max_parents = BayesianNetwork(max_parents).max_parents
        self.window = None if window is None else whole("window", window, 0)

    def _usual_population(self, space: Space) -> int:
        return max(_BOA_MIN, round(_BOA_FACTOR * space.n * math.log(space.n)))

    def _em(self, space: Space, population: int) -> EM:
        usual = max(1, min(space.n, population // _WINDOW_DIVISOR))
        window = usual if self.window is None else self.window
        model = BayesianNetwork(self.max_parents, margin=self.margin)
        return EM(model, Tournament(self.tournament), population, niching=window)
