"""Methods that are one solver in the core, which is started again whenever it ends."""

from .. import _core
from .._types import Data
from ..spaces import Space
from ..spaces._reals import Box
from ._base import Method, Plan, ProblemSetup, patience
from ._evolution import hansens_population

#: The scores that are remembered, so that no point is paid for twice. Each number fills a hash
#: table exactly. Reals seldom come up again, and their table stays within a processor's cache.
DISCRETE_CACHE, REAL_CACHE = 7 << 18, 7 << 12
#: For this many evaluations each batch is a generation, as the manual states.
_PROMPT_EVALUATIONS = 256
#: A surrogate of more variables than this takes seconds to fit.
_MAX_VARIABLES = 500
#: The first run of differential evolution has this many evaluations a variable, as in the default.
#: A `max_evals` above the second number is planned as one run.
_EVALUATIONS_A_VARIABLE, _MIN_PLANNED = 300, 10_000


def scheduled(name: str, policy: Data, problem: ProblemSetup, wait: Data | None = None) -> Plan:
    """The plan of the core's restart scheduler with one of its policies."""
    space, n = problem.space, problem.space.n
    batch_size, generation = problem.small_steps(hansens_population(space))
    scheduler: Data = {"policy": policy, "generation": generation, "batch_size": batch_size}
    if problem.limits.max_generations is None:
        scheduler["prompt_trials"] = _PROMPT_EVALUATIONS
    if problem.starts is not None:
        scheduler["start"] = _core.to_points(problem.starts[:1], space._layout())
    cache = DISCRETE_CACHE if space._is_discrete else REAL_CACHE
    wait = wait or patience(1000 + 20 * n * min(n, 50))
    return Plan({name: scheduler}, batch_size, wait, cache, reads_details=True, roams=True)


def has_ordering(space: Space) -> bool:
    """Whether any of a box's variables form a permutation."""
    return any(group["sizes"] is None for group in space._groups)


def _check_size(method: Method, space: Space) -> None:
    if space.n > _MAX_VARIABLES:
        raise ValueError(
            f"{type(method).__name__} takes at most {_MAX_VARIABLES} variables, not {space.n:,}; "
            "use the default method"
        )


class _OnBoxes(Method):
    @classmethod
    def _serves(cls, space: Space) -> bool:
        return isinstance(space, Box) and not space._groups


class TrustRegion(Method):
    """A trust-region method on a quadratic surrogate, in the manner of Powell's BOBYQA.

    The surrogate is a regression that allows for rounding and noise, and for an increasing
    transform of the values. Once it has converged, the search starts again from a random point.
    """

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._is_real

    def _plan(self, problem: ProblemSetup) -> Plan:
        _check_size(self, problem.space)
        return scheduled("TrustRegions", {}, problem)


class Bayesian(_OnBoxes):
    """Bayesian optimization: expected improvement under a Gaussian process (Jones and others).

    It suits up to a few hundred evaluations, since the process is fitted to 128 trials at most.
    """

    def _plan(self, problem: ProblemSetup) -> Plan:
        _check_size(self, problem.space)
        return scheduled("Bayesian", {}, problem, patience(100 + 50 * problem.space.n))


class DifferentialEvolution(_OnBoxes):
    """Tanabe and Fukunaga's L-SHADE, which adapts its own scale and rate of crossover.

    Its population shrinks over a run. A `max_evals` above 10,000 is planned as one run; otherwise
    each run is twice as long as the last.
    """

    def _plan(self, problem: ProblemSetup) -> Plan:
        budget, usual = problem.limits.max_evals or 0, _EVALUATIONS_A_VARIABLE * problem.space.n
        length = budget if budget > _MIN_PLANNED else usual
        return scheduled("Evolutions", {"length": length}, problem, patience(1000 + 3 * usual))
