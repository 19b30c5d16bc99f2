"""Rare events by the cross-entropy method (Section 3.4 of Andrews).

Each level samples the proposal, raises an intermediate threshold to a high quantile of the scores,
and refits the proposal to the points above it. The estimate comes from one last importance sample.
"""

import math
from collections.abc import Callable
from contextlib import closing
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._checks import number, settled_seed, whole
from .._evaluation.compiled import Compiled
from .._evaluation.options import Limits, Retention, evaluation_options
from .._evaluation.runner import Runner
from .._types import Array, Floats, Seed
from ..models import Bernoulli, Gaussian
from ..spaces import Bits, Reals
from ._proposals import WIDTH_DIVISORS, defensive_mixture, fit_mixture, joined, log_prob

# These are rules of thumb. tests/test_rare_regions.py holds events that they have to serve.
#: Each level keeps this share of its points as its elite.
_KEEP = 0.1
#: A level takes this share of the budget at most, so over a quarter is left for the estimate.
_LEVEL_SHARE, _MAX_LEVELS = 0.04, 18
#: However large the budget, a level has at most this many points, or this many for each variable.
_ENOUGH_POINTS, _ENOUGH_PER_VARIABLE = 4000, 100
#: To bound memory, a level holds at most this many numbers, and a final batch this many levels.
_MAX_LEVEL_NUMBERS, _BATCH_LEVELS = 2**26, 4
#: Each fit pools the elites of this many levels.
_POOLED_LEVELS = 4
#: The defensive components' share of a level's points, and of the final sample.
_DEFENSIVE_SHARE, _FINAL_DEFENSIVE_SHARE = 0.25, 0.1
#: The fewest and the most levels at the threshold itself. They go on while some points are missed
#: by the fit, or the elite's effective sample size is below this share of the level.
_MIN_FINAL_LEVELS, _MAX_FINAL_LEVELS, _MIN_ESS_SHARE = 3, 8, 0.04


class RareEvent(NamedTuple):
    """An estimate from one final, independent sample of the tilted `model`."""

    probability: float
    standard_error: float
    nfev: int
    #: Whether the levels reached the threshold. If not, the estimate is not to be trusted.
    success: bool
    model: Any
    seed: int

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The normal confidence interval."""
        z = NormalDist().inv_cdf((1 + number("confidence", confidence, 0, 1)) / 2)
        margin = self.standard_error * z
        return max(self.probability - margin, 0), min(self.probability + margin, 1)


def rare_event(
    score: Callable[..., Any] | Compiled,
    threshold: float,
    model: Gaussian | Bernoulli,
    *,
    max_evals: int = 100_000,
    args: tuple[Any, ...] = (),
    seed: Seed = None,
    vectorized: bool = False,
    threads: int | None = None,
) -> RareEvent:
    """Estimate the probability that `score(x) >= threshold` when `x` follows `model`.

    Levels raise the threshold step by step and tilt the model toward the event; what is left of
    `max_evals` goes to one importance sample. The score has to grade points that fall short, so
    that there is something to climb. A NaN score is not the event, nor is an `Output` that breaks
    its constraints.
    """
    if isinstance(model, Gaussian):
        space: Any = Reals(len(model.mean))
    elif isinstance(model, Bernoulli) and model.probabilities is not None:
        space = Bits(len(model.probabilities))
    else:
        raise TypeError(f"model must be a Gaussian or a Bernoulli with parameters, not {model!r}")
    goal, budget = number("threshold", threshold), whole("max_evals", max_evals, 500)
    key = settled_seed(seed)
    options = evaluation_options(args, vectorized, threads)
    with closing(Runner(score, space, options, Limits(budget), Retention())) as runner:
        return _estimate(runner, model, goal, budget, key)


def _estimate(
    runner: Runner, model: Gaussian | Bernoulli, goal: float, budget: int, key: int
) -> RareEvent:
    space, rng, proposal, level = runner.space, np.random.default_rng(key), model, -math.inf

    def draw(count: int) -> tuple[Array, Floats, Floats]:
        points = proposal.sample(count, rng)
        scores = np.nan_to_num(runner.evaluate(points), nan=-np.inf, neginf=-np.inf, posinf=np.inf)
        return points, scores, model.log_prob(points) - log_prob(proposal, points)

    enough = max(_ENOUGH_POINTS, _ENOUGH_PER_VARIABLE * space.n)
    size = min(int(_LEVEL_SHARE * budget), enough, _MAX_LEVEL_NUMBERS // space.n)
    final_levels, fitted, defensive = 0, model, None
    recent: list[tuple[Any, Array, Floats]] = []
    while runner.core.evaluations < _MAX_LEVELS * size:
        points, scores, log_ratios = draw(size)
        scores[log_ratios == -np.inf] = -np.inf
        # The quantile is taken under the fitted components alone. Lucky scores from the defensive
        # ones would raise the level so fast that too few points were left to fit.
        order = np.argsort(-scores)
        counts = np.exp(log_prob(fitted, points) - log_prob(proposal, points))[order].cumsum()
        quantile = scores[order[min(int(counts.searchsorted(max(2, _KEEP * size))), size - 1)]]
        # Whole-number scores tie, and the level must rise all the same.
        higher = scores[scores > level]
        level = min(goal, max(quantile, higher.min()) if len(higher) else level)
        if not (elite := (scores >= level) & (scores > -np.inf)).any():
            continue
        # The last few levels count as one sample from the mixture of their proposals.
        recent = [*recent, (proposal, points[elite], scores[elite])][-_POOLED_LEVELS:]
        pool = np.concatenate([rows[values >= level] for _, rows, values in recent])
        densities = np.logaddexp.reduce([log_prob(source, pool) for source, _, _ in recent])
        pooled = model.log_prob(pool) - densities - math.log(size)
        fitted = fit_mixture(model, pool, pooled, int(rng.integers(2**62)))
        defensive = defensive_mixture(model, fitted, pool, pooled, int(rng.integers(2**62)))
        proposal = joined(fitted, defensive, _DEFENSIVE_SHARE)
        final_levels += level == goal
        weights = np.exp(log_ratios[elite] - log_ratios[elite].max())
        is_even = weights.sum() ** 2 > _MIN_ESS_SHARE * size * (weights @ weights)
        # Defensive components beyond the broad ones are aimed at points that the fit missed.
        is_covered = isinstance(model, Bernoulli) or defensive.components == len(WIDTH_DIVISORS)
        if final_levels >= (_MIN_FINAL_LEVELS if is_even and is_covered else _MAX_FINAL_LEVELS):
            break
    if defensive is not None:
        proposal = joined(fitted, defensive, _FINAL_DEFENSIVE_SHARE)

    total, moments = budget - runner.core.evaluations, []
    for first in range(0, total, _BATCH_LEVELS * size):
        _, scores, log_ratios = draw(min(_BATCH_LEVELS * size, total - first))
        moments.append(np.exp(log_ratios[scores >= goal]))
    ratios = np.concatenate(moments)
    # Dividing by the largest weight keeps the squares from underflowing.
    scale = ratios.max(initial=1e-300)
    mean, square = (ratios / scale).sum() / total, ((ratios / scale) ** 2).sum() / total
    error = scale * math.sqrt(max(square - mean**2, 0) / (total - 1))
    return RareEvent(
        min(float(scale * mean), 1.0),
        float(error),
        runner.core.evaluations,
        bool(final_levels),
        proposal,
        key,
    )
