"""The one loop, and the base of the methods that are presets of it."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from .._checks import positive, weights_for, whole
from .._types import Floats
from ..models import Model
from ..models._adapter import Adapter
from ..models._base import CoreModel
from ..spaces import Space
from ..weights import Boltzmann, Proportional, Quantile, Weighting
from ._base import Method, Plan, ProblemSetup, patience


def usual_population(space: Space) -> int:
    """A few times sqrt(n) ln n, below which drift fixes bits before selection has judged them."""
    return max(50, round(4 * math.sqrt(space.n) * math.log(space.n)))


#: These tilt a Gaussian without narrowing it, so it needs no guard on a slope.
_TILTS = (Proportional, Boltzmann)


class EM(Method):
    """Sample a model, evaluate, weight, fit; repeat.

    Args:
        model: One of `popem.models`, or any object with `sample` and `fit`.
        weighting: One of `popem.weights`, or a function from values to weights. By default the
            best half gets equal weights.
        population: Points a generation. By default it grows with the number of variables.
        learning_rate: The share of the way that each fit moves the model.
        elites: How many of the best points are weighted again with the next generation.
        niching: If positive, new points join a lasting population by beating the most similar
            of this many members, and the model is fitted to that population.
    """

    def __init__(
        self,
        model: Any,
        weighting: Callable[[Floats], Any] | None = None,
        population: int | None = None,
        *,
        learning_rate: float = 1.0,
        elites: int = 0,
        niching: int = 0,
    ) -> None:
        if weighting is not None and (not callable(weighting) or isinstance(weighting, type)):
            raise TypeError(f"weighting must be a function of values, not {weighting!r}")
        self.model = model
        self.weighting = Quantile() if weighting is None else weighting
        self.population = None if population is None else whole("population", population)
        self.learning_rate = positive("learning_rate", learning_rate, 1)
        self.elites = whole("elites", elites, 0)
        self.niching = whole("niching", niching, 0, 100_000)
        if self.learning_rate < 1 and isinstance(model, Model) and not model._blends:
            raise ValueError(f"{type(model).__name__} has no learning rate")

    def _plan(self, problem: ProblemSetup) -> Plan:
        if problem.direction == "minimize" and isinstance(self.weighting, Proportional):
            raise ValueError(
                "Proportional weights cannot minimize; use Rank, Quantile or Boltzmann"
            )
        space = problem.space
        population = self.population or problem.whole_batches(usual_population(space))
        problem.check_room(population + self.elites)

        takes_start = type(problem.start_model) is type(self.model)
        model = problem.start_model if takes_start else self.model
        is_built_in = isinstance(model, Model)
        if is_built_in:
            model = model._for_run(space, problem.starts, problem.seed)
        if problem.restore_model:
            model = problem.restore_model(model)
        if is_built_in and isinstance(self.weighting, _TILTS):
            model = model._with(_is_guarded=False)
        if not _keeps_core_methods(model):
            model = Adapter(model, space, self.learning_rate)

        core_weighting: Any = self.weighting if _is_core_weighting(self.weighting) else None
        update = {
            "weighting": {"Foreign": {}} if core_weighting is None else core_weighting._data(),
            "learning_rate": self.learning_rate,
            # Under noise, a point that outlived its generation would do so on its luck.
            "elites": 0 if problem.is_noisy else self.elites,
            "niching": 0 if problem.is_noisy else self.niching,
        }
        state = {"Foreign": {}} if isinstance(model, Adapter) else model._data()
        wait = max(int(30 + 5 / self.learning_rate) * population, 40 * space.n + 200)
        return Plan(
            {"Em": {"model": state, "update": update, "population": population}},
            min(problem.batch_size or population, population),
            patience(min(wait, 2**62)),
            model=model,
            took_start_model=takes_start,
            weigh=None if core_weighting else partial(_checked_weights, self.weighting),
        )


def _keeps_core_methods(model: Any) -> bool:
    """A subclass that overrides sampling or fitting has to be called in Python."""
    kind = type(model)
    return getattr(kind, "sample", None) is CoreModel.sample and kind.fit is CoreModel.fit


def _is_core_weighting(weighting: Any) -> bool:
    return type(weighting).__module__ == Weighting.__module__


def _checked_weights(weighting: Callable[[Floats], Any], values: Floats) -> Floats:
    weights = weighting(values)
    name = f"the weights from {getattr(weighting, '__name__', type(weighting).__name__)}"
    if weights is None:
        raise TypeError(f"{name} must be numbers, not None")
    # On a plateau, a threshold selects nothing; every point then counts equally.
    is_empty = hasattr(weights, "__len__") and len(weights) == len(values) and not any(weights)
    return weights_for(len(values), None if is_empty else weights, name)


class Preset(Method):
    """A named choice of the parts of `EM`."""

    def __init__(self, population: int | None) -> None:
        self.population = None if population is None else whole("population", population)

    def _usual_population(self, space: Space) -> int:
        return usual_population(space)

    @abstractmethod
    def _em(self, space: Space, population: int) -> EM: ...

    def _plan(self, problem: ProblemSetup) -> Plan:
        population = self.population or problem.whole_batches(self._usual_population(problem.space))
        return self._em(problem.space, population)._plan(problem)
