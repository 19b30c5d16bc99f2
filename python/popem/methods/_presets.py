"""The classic methods, each a choice of model and weighting.

In all of them `population` is the number of points a generation, `keep` is the share of the best
that the model is fitted to, and `margin` keeps probabilities away from 0 and 1.
"""

from typing import Literal

from .._checks import positive, whole
from ..models import (
    Bernoulli,
    BernoulliMixture,
    Categorical,
    CategoricalMixture,
    Crossover,
    Gaussian,
    GaussianMixture,
    Kernel,
    Ordering,
)
from ..models._counting import is_categorical
from ..models._gaussian_em import Covariance
from ..spaces import Permutation, Space
from ..weights import Quantile, Rank
from ._em import EM, Preset, usual_population

# The default sizes are rules of thumb: a larger population fits better, in fewer generations.
#: PBIL averages over generations, so it divides the usual population by this, down to a minimum.
_PBIL_DIVISOR, _PBIL_MIN = 4, 50
#: The points a variable for models with n^2 parameters: orderings, and full covariances.
_ORDERING_PER_ITEM, _ORDERING_MIN, _FULL_PER_VARIABLE = 10, 100, 20
#: The populations of the methods that estimate no parameters.
_GA_POPULATION, _CLIMBING_POPULATION = 100, 10
#: The defaults that `Mixture` documents.
_KEEP_DISCRETE, _KEEP_REALS, _MAX_FULL_VARIABLES = 0.5, 0.25, 20


class _Univariate(Preset):
    """The base of the methods whose model treats the variables as independent."""

    def __init__(
        self, population: int | None, keep: float, learning_rate: float, margin: float | None
    ) -> None:
        super().__init__(population)
        self.keep = positive("keep", keep, 1)
        self.learning_rate = positive("learning_rate", learning_rate, 1)
        self.margin = Bernoulli(margin=margin).margin

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._packed or is_categorical(space)

    def _em(self, space: Space, population: int) -> EM:
        model = (Bernoulli if space._packed else Categorical)(margin=self.margin)
        return EM(model, Quantile(self.keep), population, learning_rate=self.learning_rate)


class UMDA(_Univariate):
    """Independent variables, fitted afresh to the best of each generation (Eq. 37)."""

    def __init__(
        self, population: int | None = None, *, keep: float = 0.5, margin: float | None = None
    ) -> None:
        super().__init__(population, keep, 1.0, margin)


class PBIL(_Univariate):
    """Baluja's incremental learning: independent variables, nudged toward the best few."""

    def __init__(
        self,
        population: int | None = None,
        *,
        keep: float = 0.05,
        learning_rate: float = 0.1,
        margin: float | None = None,
    ) -> None:
        super().__init__(population, keep, learning_rate, margin)

    def _usual_population(self, space: Space) -> int:
        return max(_PBIL_MIN, usual_population(space) // _PBIL_DIVISOR)


class CrossEntropy(_Univariate):
    """Rubinstein's cross-entropy method (Eq. 39): a small elite, and a smoothed update.

    On reals its model is a `models.Gaussian` with this kind of `covariance`, or `x0` if that is
    one. On permutations it is a `models.Ordering`.
    """

    def __init__(
        self,
        population: int | None = None,
        *,
        keep: float = 0.2,
        learning_rate: float = 0.7,
        margin: float | None = None,
        covariance: Covariance = "diagonal",
    ) -> None:
        super().__init__(population, keep, learning_rate, margin)
        self.covariance = Gaussian(covariance=covariance).covariance

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return super()._serves(space) or space._is_real or isinstance(space, Permutation)

    def _usual_population(self, space: Space) -> int:
        if isinstance(space, Permutation):
            return max(_ORDERING_MIN, _ORDERING_PER_ITEM * space.n)
        return _gaussian_population(space, self.covariance)

    def _em(self, space: Space, population: int) -> EM:
        if super()._serves(space):
            return super()._em(space, population)
        model = (
            Gaussian(covariance=self.covariance) if space._is_real else Ordering(margin=self.margin)
        )
        return EM(model, Quantile(self.keep), population, learning_rate=self.learning_rate)


def _gaussian_population(space: Space, covariance: Covariance) -> int:
    is_full = covariance == "full" and space._is_real
    return max(usual_population(space), _FULL_PER_VARIABLE * space.n if is_full else 0)


class ParticleFilter(Preset):
    """Bardenet's state-space view: filter by a quantile, project on a Gaussian, and resample."""

    def __init__(self, population: int | None = None, *, keep: float = 0.25) -> None:
        super().__init__(population)
        self.keep = positive("keep", keep, 1)

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._is_real

    def _usual_population(self, space: Space) -> int:
        return _gaussian_population(space, "full")

    def _em(self, space: Space, population: int) -> EM:
        return EM(Gaussian(), Quantile(self.keep), population)


class Mixture(Preset):
    """A mixture of `components`, which can hold several optima, fitted by `steps` EM steps.

    Discrete variables are independent within each, and `keep` is a half by default. On reals they
    are Gaussians, `keep` is a quarter, and `covariance` is full up to 20 variables and diagonal
    beyond.
    """

    def __init__(
        self,
        components: int = 5,
        population: int | None = None,
        *,
        keep: float | None = None,
        steps: int = 3,
        margin: float | None = None,
        covariance: Covariance | None = None,
    ) -> None:
        super().__init__(population)
        self.components = whole("components", components)
        self.keep = None if keep is None else positive("keep", keep, 1)
        self.steps = whole("steps", steps)
        self.margin = Bernoulli(margin=margin).margin
        self.covariance = covariance and Gaussian(covariance=covariance).covariance

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._packed or space._is_real or is_categorical(space)

    def _covariance(self, space: Space) -> Covariance:
        return self.covariance or ("full" if space.n <= _MAX_FULL_VARIABLES else "diagonal")

    def _usual_population(self, space: Space) -> int:
        return self.components * _gaussian_population(space, self._covariance(space))

    def _em(self, space: Space, population: int) -> EM:
        if space._is_discrete:
            kind = BernoulliMixture if space._packed else CategoricalMixture
            model = kind(self.components, steps=self.steps, margin=self.margin)
            return EM(model, Quantile(self.keep or _KEEP_DISCRETE), population)
        reals = GaussianMixture(self.components, self._covariance(space), steps=self.steps)
        return EM(reals, Quantile(self.keep or _KEEP_REALS), population)


class GeneticAlgorithm(Preset):
    """Crossover and mutation of the best points (Eqs. 27-29).

    Parents are the best share `keep` or, if `tournament` is given, the winners of tournaments
    of that size. The best `elites` points stay in the running. `crossover`, `mutation_rate` and
    `step` are as in `models.Crossover`.
    """

    def __init__(
        self,
        population: int | None = None,
        *,
        crossover: Literal["uniform", "one-point"] = "uniform",
        mutation_rate: float | None = None,
        step: float = 0.1,
        keep: float = 0.3,
        tournament: int | None = None,
        elites: int = 1,
    ) -> None:
        super().__init__(population)
        model = Crossover(crossover, mutation_rate, step=step)
        self.crossover, self.mutation_rate, self.step = model.kind, model.mutation_rate, model.step
        self.keep = positive("keep", keep, 1)
        self.tournament = None if tournament is None else whole("tournament", tournament)
        self.elites = whole("elites", elites, 0)

    def _usual_population(self, space: Space) -> int:
        return _GA_POPULATION

    def _em(self, space: Space, population: int) -> EM:
        model = Crossover(self.crossover, self.mutation_rate, step=self.step)
        weighting = Rank(self.tournament) if self.tournament else Quantile(self.keep)
        return EM(model, weighting, population, elites=self.elites)


class HillClimbing(Preset):
    """Mutation of the best points (Eq. 34).

    By default there is one parent, which a child has to match to replace. `keep=0.5` and
    `elitist=False` give the paper's population climber, whose parents are always replaced.
    `mutation_rate` and `step` are as in `models.Kernel`.
    """

    def __init__(
        self,
        population: int | None = None,
        *,
        mutation_rate: float | None = None,
        step: float = 0.1,
        keep: float | None = None,
        elitist: bool = True,
    ) -> None:
        super().__init__(population)
        model = Kernel(mutation_rate, step=step)
        self.mutation_rate, self.step = model.mutation_rate, model.step
        self.keep = None if keep is None else positive("keep", keep, 1)
        self.elitist = bool(elitist)

    def _usual_population(self, space: Space) -> int:
        return _CLIMBING_POPULATION

    def _em(self, space: Space, population: int) -> EM:
        parents = max(1, round((self.keep or 0) * population))
        elites = parents if self.elitist else 0
        model = Kernel(self.mutation_rate, step=self.step)
        return EM(model, Quantile(parents / (population + elites)), population, elites=elites)
