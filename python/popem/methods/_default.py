"""The method that needs no choosing."""

import math

from .._types import Data
from ..models._counting import is_categorical
from ..spaces import Space
from ..spaces._reals import ORDERED, Box
from ._annealing import Annealing
from ._base import Method, Plan, ProblemSetup
from ._evolution import CMAES, hansens_population
from ._presets import PBIL, GeneticAlgorithm

_PARTS = _POINTS_A_WORKER = 4
#: An ordered variable with no more values than this loses little by being taken as unordered.
_FEW_VALUES = 8
#: A space with no more points than this is searched in the way that can exhaust it.
_FEW_POINTS = 50_000


def _suits_the_pyramid(space: Space) -> bool:
    if not isinstance(space, Box):
        return True
    widths = (space.upper - space.lower)[space._kinds == ORDERED]
    is_small = space._size() <= _FEW_POINTS and widths.sum() < 100
    return space._is_discrete and (is_small or bool((widths < _FEW_VALUES).all()))


def _annealer(problem: ProblemSetup) -> Data | None:
    """A first round of 60 steps for each single change, within 95% of the budget."""
    space = problem.space
    if (
        not isinstance(space, Box)
        or (space.upper - space.lower).max() < 2
        or space._size() <= _FEW_POINTS
    ):
        return None
    budget = 0.95 * (problem.max_evals or math.inf) + 1
    steps = int(min(60 * (space.upper - space.lower).sum(), budget))
    annealing = Annealing(steps=steps)._plan(problem).strategy["Annealing"]
    # Resting the changes that lost cools the search, so it starts hotter.
    return {"annealing": annealing | {"heat": 4.0}, "steps": steps}


def _for_noise(problem: ProblemSetup) -> Method:
    """A method that averages over many points, and as slow a one as the budget has time for."""
    space = problem.space
    budget = problem.max_evals or 300 * space.n + 2000
    if space._is_real:
        size = min(budget // (40 + 8 * space.n), 2**21 // space.n, 2000)
        return CMAES(problem.whole_batches(max(hansens_population(space), size)))
    if space._packed or (is_categorical(space) and _suits_the_pyramid(space)):
        # Points over learning rate: convergence takes about 12 sqrt(n) times as many.
        inertia = max(budget / (16 * space.n**0.5), 10)
        size = problem.whole_batches(round(min(max(20, inertia / 10), 1000)))
        return PBIL(size, keep=0.4, learning_rate=min(1, size / inertia))
    return GeneticAlgorithm(problem.whole_batches(min(max(20, round(budget**0.5)), 1000)))


class Default(Method):
    """What `method=None` runs; it has no parameters. `docs/methods.md` explains it."""

    def _plan(self, problem: ProblemSetup) -> Plan:
        space = problem.space
        if problem.is_noisy:
            return _for_noise(problem)._plan(problem)
        # Workers stay busy if a slow point holds up only a part of what is out.
        out = problem.batch_size or _POINTS_A_WORKER * (problem.workers or 0)
        if problem.is_pointwise and out >= _PARTS and out % _PARTS == 0:
            plan = self._plan(problem._replace(batch_size=out // _PARTS, is_pointwise=False))
            return plan._replace(batch_size=out, overlap=_PARTS)
        if _suits_the_pyramid(space):
            batch_size, generation = problem.small_steps()
            return Plan(
                {"Pyramid": {"generation": generation, "annealer": _annealer(problem)}}, batch_size
            )
        if space._is_discrete and any(group["sizes"] is None for group in space._groups):
            return Annealing()._plan(problem._replace(batch_size=problem.small_steps(16)[0]))
        batch_size, generation = problem.small_steps(hansens_population(space))
        finds_optima = bool(problem.archive) and space._is_real
        settings = problem.archive if finds_optima else {}
        lanes = {"plan": settings, "generation": generation, "batch_size": batch_size}
        return Plan(
            {"Niching" if finds_optima else "Portfolio": lanes},
            batch_size,
            finds_optima=finds_optima,
        )
