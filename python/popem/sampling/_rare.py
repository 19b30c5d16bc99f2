"""Rare events by the cross-entropy method (Section 3.4 of Andrews)."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._checks import number, settled_seed, whole
from .._compiled import Compiled
from .._objective import Evaluation
from .._types import Array, Floats, Seed
from ..models import Bernoulli, BernoulliMixture, Gaussian, GaussianMixture
from ..spaces import Bits, Reals

#: Each level keeps this share of its points, and takes this share of the budget.
_KEEP, _LEVEL_SHARE = 0.1, 0.04
_MOST_LEVELS = 18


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
        reach = self.standard_error * NormalDist().inv_cdf(
            (1 + number("confidence", confidence, 0, 1)) / 2
        )
        return max(self.probability - reach, 0), min(self.probability + reach, 1)


def _shifted(nominal: Gaussian, points: Floats, weights: Floats, count: int, seed: int) -> Any:
    """EM for the means alone: a freely fitted Gaussian gets too narrow for a finite variance."""
    normals = nominal._whitened(points)[0].T
    means = GaussianMixture(count, "spherical")._seeded(normals, weights, seed).means
    masses = np.full(count, 1 / count)
    for _ in range(20 if count > 1 else 1):
        logs = means @ normals.T + (np.log(masses) - (means**2).sum(axis=1) / 2)[:, None]
        shares = np.exp(np.maximum(logs - logs.max(axis=0), -300))
        shares *= weights / shares.sum(axis=0)
        masses = shares.sum(axis=1)
        means = shares @ normals / masses[:, None]
    covariances = nominal._covariances.repeat(count, axis=0)
    centres = nominal._coloured(means, np.random.default_rng(seed))
    return GaussianMixture(
        count,
        "full" if covariances.ndim == 3 else "diagonal",
        means=centres,
        covariances=covariances,
        weights=masses,
    )


def _tilted(nominal: Bernoulli, points: Array, weights: Floats, count: int, seed: int) -> Any:
    fitted = BernoulliMixture(count, margin=1e-4).fit(points, weights, seed=seed)
    # The nominal model counts as a few points, so that no possible value is ruled out.
    doubt = (2 / (2 + fitted.weights / (weights @ weights)))[:, None].clip(0.01)
    probabilities = np.asarray(fitted.probabilities)
    return fitted._with(
        probabilities=probabilities + doubt * (nominal.probabilities - probabilities)
    )


def _fit(nominal: Any, points: Array, log_ratios: Floats, seed: int) -> Any:
    """A mixture with as many components as held-out points favour, one for each region."""
    fit: Any = _shifted if isinstance(nominal, Gaussian) else _tilted
    # No single point may take over the fit (Ionides' truncation).
    weights = np.exp(log_ratios - log_ratios.max())
    weights = np.minimum(weights, weights.mean() * len(weights) ** 0.5)

    def held_out(count: int) -> float:
        total = 0.0
        for train, test in (np.s_[::2], np.s_[1::2]), (np.s_[1::2], np.s_[::2]):
            model = fit(nominal, points[train], weights[train] / weights[train].sum(), count, seed)
            total += weights[test] @ model.log_prob(points[test]) / weights.sum()
        return total - 0.01 * count

    count = max([1, 2, 3, 4, 6, 8], key=held_out) if len(points) >= 32 else 1
    model = fit(nominal, points, weights / weights.sum(), count, seed)
    # A region that is minor at this level may be the main one at the last.
    shares = 0.7 * model.weights + 0.3 / count
    return model._with(**{"_shares" if isinstance(nominal, Gaussian) else "weights": shares})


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
    that there is something to climb. A NaN score is not the event.
    """
    if isinstance(model, Gaussian):
        space: Any = Reals(len(model.mean))
    elif isinstance(model, Bernoulli) and model.probabilities is not None:
        space = Bits(len(model.probabilities))
    else:
        raise TypeError(f"model must be a Gaussian or a Bernoulli with parameters, not {model!r}")
    goal, budget, key = (
        number("threshold", threshold),
        whole("max_evals", max_evals, 500),
        settled_seed(seed),
    )
    evaluator = Evaluation(score, space, 1.0, args, vectorized, threads).evaluator
    rng, proposal, level, spent = np.random.default_rng(key), model, -math.inf, 0

    def draw(count: int) -> tuple[Array, Floats, Floats]:
        points = proposal.sample(count, rng)
        scores = np.nan_to_num(evaluator.values(points), nan=-np.inf, neginf=-np.inf, posinf=np.inf)
        return points, scores, model.log_prob(points) - proposal.log_prob(points)

    size = min(int(_LEVEL_SHARE * budget), max(4000, 100 * space.n), 2**26 // space.n)
    arrivals = 0
    # The threshold itself is fitted twice, as the first fit rests on few points.
    while arrivals < 2 and spent < _MOST_LEVELS * size:
        points, scores, log_ratios = draw(size)
        scores[log_ratios == -np.inf] = -np.inf
        spent += size
        # Whole-number scores tie, and the level must rise all the same.
        higher = scores[scores > level]
        quantile = np.sort(scores)[-max(2, int(_KEEP * size))]
        level = min(goal, max(quantile, higher.min()) if len(higher) else level)
        if (chosen := (scores >= level) & (scores > -np.inf)).any():
            proposal = _fit(model, points[chosen], log_ratios[chosen], int(rng.integers(2**62)))
            arrivals += level == goal

    total, moments = budget - spent, []
    for first in range(0, total, 4 * size):
        _, scores, log_ratios = draw(min(4 * size, total - first))
        moments.append(np.exp(log_ratios[scores >= goal]))
    ratios = np.concatenate(moments)
    scale = ratios.max(initial=1e-300)
    mean, square = (ratios / scale).sum() / total, ((ratios / scale) ** 2).sum() / total
    error = scale * math.sqrt(max(square - mean**2, 0) / (total - 1))
    return RareEvent(
        min(float(scale * mean), 1.0), float(error), budget, bool(arrivals), proposal, key
    )
