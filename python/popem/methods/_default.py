"""The method that needs no choosing. It picks a composition of strategies by the space."""

import math

import numpy as np

from .._evaluation.options import Limits
from .._types import Data, Floats
from ..models._counting import is_categorical
from ..spaces import Reals, Space
from ..spaces._reals import ORDERED, Box
from ._annealing import Annealing
from ._base import Method, Plan, ProblemSetup, patience
from ._evolution import CMAES
from ._presets import PBIL, GeneticAlgorithm
from ._restarts import DISCRETE_CACHE, has_ordering, scheduled

#: On discrete spaces, each worker has this many points out, in this many parts, so that a slow
#: point holds up only its own part. Tuned for busy workers in `benches/test_long_runs.py`.
_PARTS = _POINTS_A_WORKER = 4
#: Rules of thumb for what suits the pyramid. An ordered variable with no more values than this
#: loses little by being taken as unordered.
_FEW_VALUES = 8
#: A space with no more points than this, and this many single changes, is searched in the way that
#: can exhaust it.
_FEW_POINTS, _FEW_CHANGES = 50_000, 100
#: The first round of annealing on options has this many steps for each single change, within this
#: share of the budget, and starts this much hotter than usual, since the tabu rule cools it.
#: Tuned on graph colouring.
_STEPS_A_CHANGE, _ANNEALING_SHARE, _TABU_HEAT = 60, 0.95, 4.0
#: The batch for a vectorized objective on permutations, where larger ones waste too many steps.
_PERMUTATION_BATCH = 16
#: A budget up to this suggests a costly objective, and allows this many seconds of fitting. The
#: allowance falls with this power of a larger one. A run with no `max_evals` counts as having the
#: last.
_COSTLY_BUDGET, _ALLOWANCE, _ALLOWANCE_POWER, _USUAL_BUDGET = 1000, 1.5, 0.75, 10_000
#: A run that is limited by time alone may spend this share of it, and no run more than the second.
_TIME_SHARE, _MAX_TIME_SHARE = 0.01, 0.2
#: On reals, each batch at first waits for the last, whose values shape it. Restarts need that less,
#: so after each `_RAMP` batches one more is kept out, and slow points no longer idle the workers.
_MAX_OVERLAP, _RAMP = 3, 100
#: More than the repeats that any run of an exact objective makes.
_ROOM_FOR_REPEATS = 10


def _widths(space: Box) -> Floats:
    return np.asarray((space.upper - space.lower)[space._kinds == ORDERED])


def _are_narrow(space: Box) -> bool:
    return bool((_widths(space) < _FEW_VALUES).all())


def _suits_the_pyramid(space: Space) -> bool:
    if not isinstance(space, Box):
        return True
    is_small = space._size() <= _FEW_POINTS and _widths(space).sum() < _FEW_CHANGES
    return space._is_discrete and (is_small or _are_narrow(space))


def _annealer(problem: ProblemSetup) -> Data | None:
    """The annealing that runs beside the pyramid where variables have more than two options."""
    space = problem.space
    if (
        not isinstance(space, Box)
        or (space.upper - space.lower).max() < 2
        or space._size() <= _FEW_POINTS
    ):
        return None
    budget = _ANNEALING_SHARE * (problem.limits.max_evals or math.inf) + 1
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
    return Plan(strategy, batch_size, wait, DISCRETE_CACHE)


def _allowance(limits: Limits) -> float:
    """The estimated seconds that a run may spend on fitting surrogates."""
    budget = max(limits.max_evals or _USUAL_BUDGET, _COSTLY_BUDGET)
    seconds: float = _ALLOWANCE * (_COSTLY_BUDGET / budget) ** _ALLOWANCE_POWER
    if limits.max_evals is None and limits.max_seconds is not None:
        seconds = max(seconds, _TIME_SHARE * limits.max_seconds)
    return min(seconds, _MAX_TIME_SHARE * (limits.max_seconds or math.inf))


def _restarts(problem: ProblemSetup) -> Plan:
    """The restart scheduler: with niching if all optima are wanted, and else with the portfolio."""
    space = problem.space
    if problem.archive and space._is_real:
        wait = patience(4000 * space.n, persistence=4)
        plan = scheduled("Niching", problem.archive, problem, wait)._replace(finds_optima=True)
    else:
        policy = {"descents": {"allowance": _allowance(problem.limits)}}
        plan = scheduled("Portfolio", policy, problem)
        plan = plan._replace(takes_gradient=isinstance(space, Reals))
    overlaps = problem.is_pointwise and plan.batch_size > 1
    return plan._replace(overlap=_MAX_OVERLAP, ramp=_RAMP) if overlaps else plan


def _single_changes(problem: ProblemSetup) -> Plan:
    """The pyramid, or annealing for permutations."""
    out = problem.batch_size or _POINTS_A_WORKER * (problem.workers or 0)
    if problem.is_pointwise and out >= _PARTS and out % _PARTS == 0:
        plan = _single_changes(problem._replace(batch_size=out // _PARTS, is_pointwise=False))
        return plan._replace(batch_size=out, parts=_PARTS, overlap=_PARTS)
    if _suits_the_pyramid(problem.space):
        return _pyramid(problem)
    batch_size, _ = problem.small_steps(_PERMUTATION_BATCH)
    plan = Annealing()._plan(problem._replace(batch_size=batch_size))
    # A built-in problem scores a point faster than the cache could find it.
    return plan._replace(cache=0 if problem.is_built_in else DISCRETE_CACHE)


def _suits_the_portfolio(problem: ProblemSetup) -> bool:
    space = problem.space
    if not space._is_discrete:
        return True
    if not isinstance(space, Box) or has_ordering(space):
        return False
    is_costly = (problem.limits.max_evals or math.inf) <= _COSTLY_BUDGET and not problem.archive
    return not _suits_the_pyramid(space) or (is_costly and not _are_narrow(space))


def _for_noise(problem: ProblemSetup, is_univariate: bool) -> Method:
    """A method that averages over many points, and as slow a one as the budget has time for.

    The sizes are rules of thumb, which the noisy rows of `benches/test_everyday.py` check.
    """
    space = problem.space
    budget = problem.limits.max_evals or 300 * space.n + 2000
    if is_univariate:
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
        if problem.is_noisy and space._is_discrete:
            has_options = space._packed or (is_categorical(space) and _suits_the_pyramid(space))
            return _for_noise(problem, has_options)._plan(problem)
        if problem.restore_model and space._is_real:
            # The file is of a noisy run that had a Gaussian, which it must not lose.
            return CMAES()._plan(problem)
        plan = _restarts(problem) if _suits_the_portfolio(problem) else _single_changes(problem)
        # A budget that just covers the space is meant to, and has no room for repeats.
        spare = (problem.limits.max_evals or math.inf) - space._size()
        if problem.is_built_in or problem.archive or 0 <= spare < _ROOM_FOR_REPEATS:
            return plan

        def averager() -> Plan:
            """It takes over inside the core, where PBIL has a model of bits only."""
            noisy = problem._replace(is_noisy=True, starts=None, start_model=None, workers=None)
            noisy = noisy._replace(batch_size=plan.batch_size, restore_model=None)
            return _for_noise(noisy, space._packed)._plan(noisy)

        return plan._replace(watches_noise=True, averager=averager if space._is_discrete else None)
