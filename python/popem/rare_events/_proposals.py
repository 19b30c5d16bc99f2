"""Fits the importance-sampling proposals of `rare_event` to the points that reached a level.

A proposal is a mixture in two parts. The fitted components cover the event, one for each region.
The defensive components look for regions that those leave out. The nominal model is the user's,
and `log_ratios` are the logarithms of the points' importance weights.

The constants are rules of thumb. tests/test_rare_regions.py holds events that they have to serve.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from .._types import Array, Floats
from ..models import Bernoulli, BernoulliMixture, Gaussian, GaussianMixture

#: `log_prob` holds at most about this many floats at once.
_CHUNK_FLOATS = 2**22
#: A floor on log-weights and log-responsibilities, so that no sum of them is zero.
_LOG_FLOOR = -100
#: Weights are raised to this power, up to so many times, while their effective sample size is
#: below this share of the points. That trades noise for bias.
_TEMPERING_POWER, _MAX_TEMPERINGS, _MIN_ESS_SHARE = 0.85, 8, 0.2
#: Cross-validation tries these numbers of components, until so many in a row fail to improve. The
#: penalty on the logarithm of the number settles near ties.
_COMPONENT_COUNTS, _PATIENCE, _PENALTY = (0, 1, 2, 3, 4, 6, 9, 14, 21, 32, 48, 72), 4, 0.02
#: Cross-validation needs this many points in all, and this many for each component.
_MIN_POINTS, _POINTS_PER_COMPONENT = 32, 4
#: The iterations that fit the shifted Gaussians, and that place the aimed ones.
_EM_STEPS, _KMEANS_STEPS = 15, 5
#: The shares of the components' weights that follow the fit and that are spread evenly, since a
#: region that is minor at this level may be the main one at the last.
_FITTED_SHARE, _EVEN_SHARE = 0.7, 0.3
#: A mean's coordinates within this many standard errors of zero are set to zero, provided that
#: their squares average under this share of that bound's square, as noise would.
_NOISE_SIGMAS, _NOISE_SHARE = 2, 0.3
#: Bits are fitted with this margin. The nominal model then counts as this many points, and as at
#: least this share, so that no possible value is ruled out.
_MARGIN, _PRIOR_POINTS, _MIN_PRIOR_SHARE = 1e-4, 2, 0.01
#: The broad defensive components. On bits, each raises the nominal odds to one of the powers. On
#: reals, each has 1 + beta^2 / divisor times the nominal variance, for a reliability index beta.
_ODDS_POWERS, WIDTH_DIVISORS = (0.5, 0.25, 0.1), (8, 3)
#: The other defensive components are aimed. Their total weight is this, where a broad one has 1.
_AIMED_WEIGHT = 2
#: A point is missed if the fitted log-density there is this far below the ideal proposal's. Every
#: so many missed points earn an aimed component, up to a limit.
_MISSED_GAP, _POINTS_PER_AIMED, _MAX_AIMED = 4, 8, 8
#: The range in which a level's probability is kept, so that its beta is finite and positive.
_PROBABILITY_RANGE = (1e-300, 0.1)


def log_prob(model: Any, points: Array) -> Floats:
    """Works in chunks, as a mixture takes memory for every component, variable and point."""
    step = max(1, _CHUNK_FLOATS // (points.shape[1] * getattr(model, "components", 1)))
    return np.concatenate(
        [model.log_prob(points[first : first + step]) for first in range(0, len(points), step)]
    )


def _copies(nominal: Gaussian, means: Floats, widths: Floats, weights: Floats) -> Any:
    """Copies of the nominal model, moved to whitened `means`, with `widths` times its variance."""
    covariances = np.multiply.outer(widths, nominal._covariances[0])
    kind: Any = "full" if covariances.ndim == 3 else "diagonal"
    means = nominal._coloured(means.copy(), np.random.default_rng(0))
    return GaussianMixture(len(means), kind, means=means, covariances=covariances, weights=weights)


def _spread_means(points: Floats, weights: Floats, count: int, seed: int) -> Floats:
    return GaussianMixture(count, "spherical")._kmeans_plus_plus(points, weights, seed).means


def _fit_reals(nominal: Gaussian, points: Floats, weights: Floats, count: int, seed: int) -> Any:
    """EM for `count` shifted copies of the nominal model, and a widened one that stays in place.

    The widened copy serves an event that lies all around. A freely fitted Gaussian would get too
    narrow for the estimate to have a finite variance.
    """
    normals = nominal._whitened(points)[0].T
    n, squares = normals.shape[1], (normals**2).sum(axis=1)
    means = np.zeros((count + 1, n))
    if count:
        means[1:] = _spread_means(normals, weights, count, seed)
    masses, width = np.full(count + 1, 1 / (count + 1)), max(1, weights @ squares / n)
    for _ in range(_EM_STEPS if count else 1):
        logs = means @ normals.T + (np.log(masses) - (means**2).sum(axis=1) / 2)[:, None]
        logs[0] += (squares * (1 - 1 / width) - n * math.log(width)) / 2
        responsibilities = np.exp(np.maximum(logs - logs.max(axis=0), _LOG_FLOOR))
        responsibilities *= weights / responsibilities.sum(axis=0)
        masses = responsibilities.sum(axis=1)
        responsibilities /= masses[:, None]
        means[1:] = responsibilities[1:] @ normals
        noise = _NOISE_SIGMAS**2 * (responsibilities[1:] ** 2).sum(axis=1, keepdims=True)
        sparse = means[1:] * (means[1:] ** 2 > noise)
        is_sparse = ((means[1:] - sparse) ** 2).sum(axis=1) < _NOISE_SHARE * n * noise[:, 0]
        means[1:][is_sparse] = sparse[is_sparse]
    masses[1:] = _FITTED_SHARE * masses[1:] + _EVEN_SHARE * masses[1:].sum() / max(count, 1)
    return _copies(nominal, means, np.r_[width, np.ones(count)], masses)


def _fit_bits(nominal: Bernoulli, points: Array, weights: Floats, count: int, seed: int) -> Any:
    """A Bernoulli mixture of `count` components, each shrunk toward the nominal model."""
    fitted = BernoulliMixture(count, margin=_MARGIN).fit(points, weights, seed=seed)
    ess = fitted.weights / (weights @ weights)
    shrinkage = (_PRIOR_POINTS / (_PRIOR_POINTS + ess))[:, None].clip(_MIN_PRIOR_SHARE)
    probabilities = np.asarray(fitted.probabilities)
    return fitted._with(
        probabilities=probabilities + shrinkage * (nominal.probabilities - probabilities),
        weights=_FITTED_SHARE * fitted.weights + _EVEN_SHARE / count,
    )


def fit_mixture(nominal: Any, points: Array, log_ratios: Floats, seed: int) -> Any:
    """The fitted components, as many as two-fold cross-validation favours."""
    fit: Any = _fit_reals if isinstance(nominal, Gaussian) else _fit_bits
    # No single point may take over the fit (Ionides' truncation).
    weights = np.exp(np.maximum(log_ratios - log_ratios.max(), _LOG_FLOOR))
    weights = np.minimum(weights, weights.mean() * len(weights) ** 0.5)
    for _ in range(_MAX_TEMPERINGS):
        if weights.sum() ** 2 < _MIN_ESS_SHARE * len(weights) * (weights @ weights):
            weights **= _TEMPERING_POWER

    def held_out_score(count: int) -> float:
        total = 0.0
        for train, test in (np.s_[::2], np.s_[1::2]), (np.s_[1::2], np.s_[::2]):
            model = fit(nominal, points[train], weights[train] / weights[train].sum(), count, seed)
            total += weights[test] @ log_prob(model, points[test]) / weights.sum()
        return total - _PENALTY * math.log1p(count)

    best_count, best_score, failures = 1, -math.inf, 0
    for count in _COMPONENT_COUNTS[0 if fit is _fit_reals else 1 :]:
        if len(points) < max(_MIN_POINTS, _POINTS_PER_COMPONENT * count) or failures == _PATIENCE:
            break
        failures += 1
        if (score := held_out_score(count)) > best_score:
            best_count, best_score, failures = count, score, 0
    return fit(nominal, points, weights / weights.sum(), best_count, seed)


def defensive_mixture(
    nominal: Any, fitted: Any, points: Array, log_ratios: Floats, seed: int
) -> Any:
    """Broadened copies of the nominal model, and components aimed where `fitted` is thin."""
    if isinstance(nominal, Bernoulli):
        ones = np.asarray(nominal.probabilities)
        odds = ones.clip(1e-12, 1 - 1e-12) / (1 - ones).clip(1e-12)
        # Fair bits cannot be broadened, so each fitted component is also mirrored in log-odds.
        mirrored = odds**2 * (1 / fitted.probabilities.clip(1e-12) - 1)
        odds = np.vstack([odds ** np.array(_ODDS_POWERS)[:, None], mirrored]) * (ones > 0)
        return BernoulliMixture(
            probabilities=np.where(ones == 1, 1, odds / (1 + odds)),
            weights=np.r_[np.ones(len(_ODDS_POWERS)), _AIMED_WEIGHT * fitted.weights],
        )
    normals = nominal._whitened(points)[0].T
    # The reliability index: the distance to a half-space that is as likely as this level.
    probability = float(np.exp(log_ratios).sum().clip(*_PROBABILITY_RANGE))
    beta = -NormalDist().inv_cdf(probability)
    widths = 1 + beta**2 / np.array(WIDTH_DIVISORS)
    means, weights = np.zeros((len(widths), normals.shape[1])), np.ones(len(widths))
    # Among many variables, a point from a broad component weighs too little to move the fit. Its
    # direction still shows a region, so spherical k-means aims components along missed points.
    gains = log_prob(fitted, points) - nominal.log_prob(points)
    missed = normals[gains < -math.log(probability) - _MISSED_GAP]
    if count := min(math.ceil(len(missed) / _POINTS_PER_AIMED), _MAX_AIMED):
        aims = _spread_means(missed, np.full(len(missed), 1 / len(missed)), count, seed)
        for _ in range(_KMEANS_STEPS):
            aims = (np.arange(count)[:, None] == (aims @ missed.T).argmax(axis=0)) @ missed
            aims *= (beta + 1) / (np.linalg.norm(aims, axis=1, keepdims=True) + 1e-300)
        means, widths = np.vstack([means, aims]), np.r_[widths, np.ones(count)]
        weights = np.r_[weights, np.full(count, _AIMED_WEIGHT / count)]
    return _copies(nominal, means, widths, weights)


def joined(fitted: Any, defensive: Any, share: float) -> Any:
    """One mixture, in which the defensive components have this `share` of the weight."""
    names = ["means", "covariances"] if isinstance(fitted, GaussianMixture) else ["probabilities"]
    parts = {k: np.concatenate([getattr(fitted, k), getattr(defensive, k)]) for k in names}
    weights = np.r_[(1 - share) * fitted.weights, share * defensive.weights]
    kind = [fitted.covariance] if isinstance(fitted, GaussianMixture) else []
    return type(fitted)(len(weights), *kind, weights=weights, **parts)
