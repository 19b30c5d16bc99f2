"""Rare events by the cross-entropy method (Section 3.4 of Andrews)."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._checks import number, settled_seed, whole
from .._evaluation.compiled import Compiled
from .._evaluation.objective import Evaluation
from .._evaluation.options import evaluation_options
from .._types import Array, Floats, Seed
from ..models import Bernoulli, BernoulliMixture, Gaussian, GaussianMixture
from ..spaces import Bits, Reals

#: Each level keeps this share of its points, and takes this share of the budget.
_KEEP, _LEVEL_SHARE = 0.1, 0.04
_MAX_LEVELS = 18
#: The numbers of components to choose from.
_COUNTS = (0, 1, 2, 3, 4, 6, 9, 14, 21, 32, 48, 72)
#: The scouts' share of a level's points, and of the final sample.
_SCOUTING, _LAST_SCOUTING = 0.25, 0.1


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


def _log_prob(model: Any, points: Array) -> Floats:
    """In parts, as a Gaussian mixture takes memory for every component, variable and point."""
    step = max(1, 2**22 // (points.shape[1] * getattr(model, "components", 1)))
    return np.concatenate(
        [model.log_prob(points[first : first + step]) for first in range(0, len(points), step)]
    )


def _gaussians(nominal: Gaussian, means: Floats, widths: Floats, shares: Any = None) -> Any:
    """Copies of the nominal model, moved to whitened `means`, with `widths` times its variance."""
    covariances = np.multiply.outer(widths, nominal._covariances[0])
    return GaussianMixture(
        len(means),
        "full" if covariances.ndim == 3 else "diagonal",
        means=nominal._coloured(means.copy(), np.random.default_rng(0)),
        covariances=covariances,
        weights=shares,
    )


def _shifted(nominal: Gaussian, points: Floats, weights: Floats, count: int, seed: int) -> Any:
    """EM for `count` shifted copies of the nominal model, and a widened one that stays in place.

    The widened copy serves an event that lies all around. A freely fitted Gaussian would get too
    narrow for a finite variance.
    """
    normals = nominal._whitened(points)[0].T
    n, squares = normals.shape[1], (normals**2).sum(axis=1)
    means = np.zeros((count + 1, n))
    if count:
        means[1:] = GaussianMixture(count, "spherical")._seeded(normals, weights, seed).means
    masses, width = np.full(count + 1, 1 / (count + 1)), max(1, weights @ squares / n)
    for _ in range(15 if count else 1):
        logs = means @ normals.T + (np.log(masses) - (means**2).sum(axis=1) / 2)[:, None]
        logs[0] += (squares * (1 - 1 / width) - n * math.log(width)) / 2
        shares = np.exp(np.maximum(logs - logs.max(axis=0), -100))
        shares *= weights / shares.sum(axis=0)
        masses = shares.sum(axis=1)
        shares /= masses[:, None]
        means[1:] = shares[1:] @ normals
        # A coordinate that is within its noise of zero is better left at zero.
        noise = 4 * (shares[1:] ** 2).sum(axis=1, keepdims=True)
        sparse = means[1:] * (means[1:] ** 2 > noise)
        is_sparse = ((means[1:] - sparse) ** 2).sum(axis=1) < 0.3 * n * noise[:, 0]
        means[1:][is_sparse] = sparse[is_sparse]
    # A region that is minor at this level may be the main one at the last.
    masses[1:] = 0.7 * masses[1:] + 0.3 * masses[1:].sum() / max(count, 1)
    return _gaussians(nominal, means, np.r_[width, np.ones(count)], masses)


def _tilted(nominal: Bernoulli, points: Array, weights: Floats, count: int, seed: int) -> Any:
    fitted = BernoulliMixture(count, margin=1e-4).fit(points, weights, seed=seed)
    # The nominal model counts as a few points, so that no possible value is ruled out.
    doubt = (2 / (2 + fitted.weights / (weights @ weights)))[:, None].clip(0.01)
    probabilities = np.asarray(fitted.probabilities)
    return fitted._with(
        probabilities=probabilities + doubt * (nominal.probabilities - probabilities),
        weights=0.7 * fitted.weights + 0.3 / count,
    )


def _fit(nominal: Any, points: Array, log_ratios: Floats, seed: int) -> Any:
    """A mixture with as many components as held-out points favour, one for each region."""
    fit: Any = _shifted if isinstance(nominal, Gaussian) else _tilted
    # No single point may take over the fit (Ionides' truncation).
    weights = np.exp(np.maximum(log_ratios - log_ratios.max(), -100))
    weights = np.minimum(weights, weights.mean() * len(weights) ** 0.5)
    # Where that still leaves few points that count, some bias is better than the noise.
    for _ in range(8):
        if weights.sum() ** 2 < 0.2 * len(weights) * (weights @ weights):
            weights **= 0.85

    def held_out(count: int) -> float:
        total = 0.0
        for train, test in (np.s_[::2], np.s_[1::2]), (np.s_[1::2], np.s_[::2]):
            model = fit(nominal, points[train], weights[train] / weights[train].sum(), count, seed)
            total += weights[test] @ _log_prob(model, points[test]) / weights.sum()
        return total - 0.02 * math.log1p(count)

    count, best, misses = 1, -math.inf, 0
    for trial in _COUNTS[0 if fit is _shifted else 1 :]:
        if len(points) < max(32, 4 * trial) or misses == 4:
            break
        misses += 1
        if (merit := held_out(trial)) > best:
            count, best, misses = trial, merit, 0
    return fit(nominal, points, weights / weights.sum(), count, seed)


def _scouts(nominal: Any, fitted: Any, points: Array, log_ratios: Floats, seed: int) -> Any:
    """A broad mixture, to find regions that the `fitted` one leaves out."""
    if isinstance(nominal, Bernoulli):
        ones, powers = np.asarray(nominal.probabilities), np.array([[0.5], [0.25], [0.1]])
        # Fair bits cannot be made any fairer, so some scouts go opposite to each fitted component.
        odds = ones.clip(1e-12, 1 - 1e-12) / (1 - ones).clip(1e-12)
        mirrored = odds**2 * (1 / fitted.probabilities.clip(1e-12) - 1)
        every = np.vstack([odds**powers, mirrored]) * (ones > 0)
        return BernoulliMixture(
            probabilities=np.where(ones == 1, 1, every / (1 + every)),
            weights=np.r_[1, 1, 1, 2 * fitted.weights],
        )
    normals = nominal._whitened(points)[0].T
    # How far off a half-space would be, were it as likely as this level.
    chance = float(np.exp(log_ratios).sum().clip(1e-300, 0.1))
    reach = -NormalDist().inv_cdf(chance)
    means, widths = np.zeros((2, normals.shape[1])), 1 + reach**2 / np.array([8, 3])
    # Among many variables a scout's find weighs next to nothing, but it shows the way to look.
    gains = _log_prob(fitted, points) - nominal.log_prob(points)
    missed = normals[gains < -math.log(chance) - 4]
    if count := min(math.ceil(len(missed) / 8), 8):
        shares = np.full(len(missed), 1 / len(missed))
        ways = GaussianMixture(count, "spherical")._seeded(missed, shares, seed).means
        for _ in range(5):
            ways = (np.arange(count)[:, None] == (ways @ missed.T).argmax(axis=0)) @ missed
            ways *= (reach + 1) / (np.linalg.norm(ways, axis=1, keepdims=True) + 1e-300)
        means, widths = np.vstack([means, ways]), np.r_[widths, np.ones(count)]
    return _gaussians(nominal, means, widths, np.r_[1, 1, np.full(count, 2 / max(count, 1))])


def _joined(fitted: Any, scouts: Any, share: float) -> Any:
    """One mixture, in which the scouts have this `share`."""
    names = ["means", "covariances"] if isinstance(fitted, GaussianMixture) else ["probabilities"]
    parts = {name: np.concatenate([getattr(fitted, name), getattr(scouts, name)]) for name in names}
    weights = np.r_[(1 - share) * fitted.weights, share * scouts.weights]
    kind = [fitted.covariance] if isinstance(fitted, GaussianMixture) else []
    return type(fitted)(len(weights), *kind, weights=weights, **parts)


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
    evaluator = Evaluation(
        score, space, 1.0, evaluation_options(args, vectorized, threads)
    ).evaluator
    rng, proposal, level, spent = np.random.default_rng(key), model, -math.inf, 0

    def draw(count: int) -> tuple[Array, Floats, Floats]:
        points = proposal.sample(count, rng)
        scores = np.nan_to_num(evaluator.values(points), nan=-np.inf, neginf=-np.inf, posinf=np.inf)
        return points, scores, model.log_prob(points) - _log_prob(proposal, points)

    size = min(int(_LEVEL_SHARE * budget), max(4000, 100 * space.n), 2**26 // space.n)
    arrivals, fitted, scouts = 0, model, None
    recent: list[tuple[Any, Array, Floats]] = []
    while spent < _MAX_LEVELS * size:
        points, scores, log_ratios = draw(size)
        scores[log_ratios == -np.inf] = -np.inf
        spent += size
        # The fitted model sets the pace: a scout's lucky score would leave too little to fit.
        order = np.argsort(-scores)
        counts = np.exp(_log_prob(fitted, points) - _log_prob(proposal, points))[order].cumsum()
        quantile = scores[order[min(counts.searchsorted(max(2, _KEEP * size)), size - 1)]]
        # Whole-number scores tie, and the level must rise all the same.
        higher = scores[scores > level]
        level = min(goal, max(quantile, higher.min()) if len(higher) else level)
        if not (chosen := (scores >= level) & (scores > -np.inf)).any():
            continue
        # The last few levels count as one sample from the mixture of their proposals.
        recent = [*recent[-3:], (proposal, points[chosen], scores[chosen])]
        pool = np.concatenate([rows[values >= level] for _, rows, values in recent])
        densities = np.logaddexp.reduce([_log_prob(source, pool) for source, _, _ in recent])
        pooled = model.log_prob(pool) - densities - math.log(size)
        fitted = _fit(model, pool, pooled, int(rng.integers(2**62)))
        scouts = _scouts(model, fitted, pool, pooled, int(rng.integers(2**62)))
        proposal = _joined(fitted, scouts, _SCOUTING)
        arrivals += level == goal
        # The threshold itself is fitted again, for longer while weights are uneven or scouts have
        # leads, which are the components beyond their two broad ones.
        weights = np.exp(log_ratios[chosen] - log_ratios[chosen].max())
        is_even = weights.sum() ** 2 > 0.04 * size * (weights @ weights)
        is_covered = isinstance(model, Bernoulli) or scouts.components == 2
        if arrivals >= (3 if is_even and is_covered else 8):
            break
    if scouts is not None:
        proposal = _joined(fitted, scouts, _LAST_SCOUTING)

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
