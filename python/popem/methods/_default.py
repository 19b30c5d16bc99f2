"""The method that needs no choosing. It picks a composition of strategies by the space."""

import math

from .. import _core
from .._types import Data
from ..models._counting import is_categorical
from ..spaces import Space
from ..spaces._reals import ORDERED, Box
from ._annealing import Annealing
from ._base import Method, Plan, ProblemSetup, patience
from ._evolution import CMAES, hansens_population
from ._presets import PBIL, GeneticAlgorithm

#: Each worker has this many points out, in this many parts, so that a slow point holds up only its
#: own part. Tuned for busy workers in `benches/test_long_runs.py`.
_PARTS = _POINTS_A_WORKER = 4
#: Rules of thumb for what suits the pyramid. An ordered variable with no more values than this
#: loses little by being taken as unordered.
_FEW_VALUES = 8
#: A space with no more points than this, and this many single changes, is searched in the way that
#: can exhaust it.
_FEW_POINTS, _FEW_CHANGES = 50_000, 100
#: The scores that are remembered, so that no point is paid for twice. Each number fills a hash
#: table exactly. Reals seldom come up again, and their table stays within a processor's cache.
_DISCRETE_CACHE, REAL_CACHE = 7 << 18, 7 << 12
#: The first round of annealing on options has this many steps for each single change, within this
#: share of the budget, and starts this much hotter than usual, since the tabu rule cools it.
#: Tuned on graph colouring.
_STEPS_A_CHANGE, _ANNEALING_SHARE, _TABU_HEAT = 60, 0.95, 4.0
#: The batch for a vectorized objective on permutations, where larger ones waste too many steps.
_PERMUTATION_BATCH = 16


def _suits_the_pyramid(space: Space) -> bool:
    if not isinstance(space, Box):
        return True
    widths = (space.upper - space.lower)[space._kinds == ORDERED]
    is_small = space._size() <= _FEW_POINTS and widths.sum() < _FEW_CHANGES
    return space._is_discrete and (is_small or bool((widths < _FEW_VALUES).all()))


def _annealer(problem: ProblemSetup) -> Data | None:
    """The annealing that runs beside the pyramid where variables have more than two options."""
    space = problem.space
    if (
        not isinstance(space, Box)
        or (space.upper - space.lower).max() < 2
        or space._size() <= _FEW_POINTS
    ):
        return None
    budget = _ANNEALING_SHARE * (problem.max_evals or math.inf) + 1
    steps = int(min(_STEPS_A_CHANGE * (space.upper - space.lower).sum(), budget))
    annealing = Annealing(steps=steps)._plan(problem).strategy["Annealing"]
    return {"annealing": annealing | {"heat": _TABU_HEAT}, "steps": steps}


def _pyramid(problem: ProblemSetup) -> Plan:
    (batch_size, generation), annealer, n = (
        problem.small_steps(),
        _annealer(problem),
        problem.space.n,
    )
    wait = patience(max(100 * n + 200, annealer["steps"] if annealer else 0), 30_000 * n + 200)
    strategy = {"Pyramid": {"generation": generation, "annealer": annealer}}
    return Plan(strategy, batch_size, wait, _DISCRETE_CACHE)


def _restarts(problem: ProblemSetup) -> Plan:
    """The restart scheduler: with niching if all optima are wanted, and else with the portfolio."""
    space, n = problem.space, problem.space.n
    batch_size, generation = problem.small_steps(hansens_population(space))
    scheduler: Data = {"policy": {}, "generation": generation, "batch_size": batch_size}
    if problem.starts is not None:
        scheduler["start"] = _core.to_points(problem.starts[:1], space._layout())
    cache = _DISCRETE_CACHE if space._is_discrete else REAL_CACHE
    if problem.archive and space._is_real:
        strategy, wait = (
            {"Niching": scheduler | {"policy": problem.archive}},
            patience(4000 * n, persistence=4),
        )
        return Plan(strategy, batch_size, wait, cache, finds_optima=True)
    return Plan({"Portfolio": scheduler}, batch_size, patience(1000 + 20 * n * min(n, 50)), cache)


def _for_noise(problem: ProblemSetup) -> Method:
    """A method that averages over many points, and as slow a one as the budget has time for.

    The sizes are rules of thumb, which the noisy rows of `benches/test_everyday.py` check.
    """
    space = problem.space
    budget = problem.max_evals or 300 * space.n + 2000
    if space._is_real:
        size = min(budget // (40 + 8 * space.n), 2**21 // space.n, 2000)
        return CMAES(problem.whole_batches(max(hansens_population(space), size)))
    if space._packed or (is_categorical(space) and _suits_the_pyramid(space)):
        # The inertia is the population over the learning rate. Converging takes about 12 sqrt(n)
        # times that many evaluations.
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
        out = problem.batch_size or _POINTS_A_WORKER * (problem.workers or 0)
        if problem.is_pointwise and out >= _PARTS and out % _PARTS == 0:
            plan = self._plan(problem._replace(batch_size=out // _PARTS, is_pointwise=False))
            return plan._replace(batch_size=out, overlap=_PARTS)
        if _suits_the_pyramid(space):
            return _pyramid(problem)
        if space._is_discrete and any(group["sizes"] is None for group in space._groups):
            batch_size, _ = problem.small_steps(_PERMUTATION_BATCH)
            plan = Annealing()._plan(problem._replace(batch_size=batch_size))
            # A built-in problem scores a point faster than the cache could find it.
            return plan._replace(cache=0 if problem.is_built_in else _DISCRETE_CACHE)
        return _restarts(problem)
