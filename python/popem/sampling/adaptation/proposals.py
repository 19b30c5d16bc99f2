"""The default sampler's independence proposal: a Gaussian mixture with heavy tails.

It is fitted to warm-up draws, after any transport maps. A chain gets stuck wherever the proposal's
tails are lighter than the density's, so most of the constants widen it, at a cost in acceptance.
They are rules of thumb, which the densities of benches/densities.py measure.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..._types import Array, Data, Floats
from ...methods._samplers import MAX_FOR_FULL
from ...models import GaussianMixture
from .transport import TransportMap, fit_transport

#: This share of each component is a Student t with these degrees of freedom.
_HEAVY_SHARE, _FREEDOM = 0.1, 3
#: A component needs this many effective draws for each of its parameters, and this many more.
_DRAWS_PER_PARAMETER, _DRAWS_PER_COMPONENT, _MAX_COMPONENTS = 3, 30, 16
#: The EM steps from a k-means++ start, and from the mixture at the modes.
_COLD_STEPS, _WARM_STEPS = 25, 10
#: Covariances are shrunk toward the pooled one, which counts as n / `_SHRINKAGE_DIVISOR` draws.
_SHRINKAGE_DIVISOR = 4
#: Covariances are widened by this share over sqrt(n), as width costs more among many variables.
_INFLATION = 0.4
#: Weights are raised to this power, so that the rare components in the tails are proposed more.
_WEIGHT_POWER = 0.7
#: A map is least certain at its ends, which one wide component goes on visiting. These are its
#: weight beside the others' total, its stretch along t, and its inflation elsewhere.
_WIDE_WEIGHT, _WIDE_STRETCH, _WIDE_INFLATION = 0.25, 2, 2
#: The components at the modes keep this weight, so that no mode is lost.
_MODES_WEIGHT = 0.1
#: The step, in standard deviations, of the finite differences that linearize the maps.
_DIFFERENCE_STEP = 0.1
#: A floor on the arguments of `exp`, far below the rounding of their sum, against slow subnormals.
_LOG_FLOOR = -60


class Proposals:
    """The proposal as the core calls it: draws of `mixture`, taken back through the `maps`."""

    def __init__(self, mixture: GaussianMixture, maps: Sequence[TransportMap] = ()) -> None:
        self.mixture, self.maps = mixture, maps

    def state(self) -> Data:
        return {"mixture": self.mixture.state(), "bends": [list(each) for each in self.maps]}

    @classmethod
    def from_state(cls, state: Data) -> Self:
        arrays = state["mixture"]
        mixture = mixture_of(arrays["means"], arrays["covariances"], None).from_state(arrays)
        return cls(mixture, [TransportMap(*fields) for fields in state["bends"]])

    def sample(self, count: int, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        normals = rng.standard_normal((count, self.mixture.means.shape[1]))
        is_heavy = rng.random(count) < _HEAVY_SHARE
        normals[is_heavy] /= np.sqrt(rng.chisquare(_FREEDOM, (is_heavy.sum(), 1)) / _FREEDOM)
        points = self.mixture._coloured(normals, rng)
        for transport in reversed(self.maps):
            points = transport.inverse(points)
        return points

    def local_covariance(self) -> Floats:
        """The random walk's covariance: the pooled one, through the maps linearized at the mean."""
        pooled = _pooled_covariance(self.mixture)
        if not self.maps:
            return pooled.ravel()
        middle = self.mixture.weights @ self.mixture.means
        ends = np.vstack([middle, middle + _DIFFERENCE_STEP * np.linalg.cholesky(pooled).T])
        for transport in reversed(self.maps):
            ends = transport.inverse(ends)
        steps = 1 / _DIFFERENCE_STEP * (ends[1:] - ends[0])
        return np.ravel(steps.T @ steps)

    def log_prob(self, points: Array) -> Floats:
        """The proposal's log-density, up to a constant."""
        log_jacobians: Any = 0
        for transport in self.maps:
            points, logs = transport.forward(points)
            log_jacobians += logs
        normals, n = self.mixture._whitened(points), points.shape[1]
        squares, power = np.einsum("knm,knm->km", normals, normals), (_FREEDOM + n) / 2
        constant = math.lgamma(power) - math.lgamma(_FREEDOM / 2) - n / 2 * math.log(_FREEDOM / 2)
        log_odds = math.log(_HEAVY_SHARE / (1 - _HEAVY_SHARE))
        heavy = log_odds + constant - power * np.log1p(squares / _FREEDOM)
        logs = np.stack([-squares / 2, heavy]) + self.mixture._log_peaks()[:, None]
        top = logs.max(axis=(0, 1))
        sums = np.exp(np.maximum(logs - top, _LOG_FLOOR)).sum(axis=(0, 1))
        total: Floats = log_jacobians + top + np.log(sums)
        return total


def mixture_of(means: Any, covariances: Any, weights: Any) -> GaussianMixture:
    kind: Any = "full" if np.ndim(covariances) == 3 else "diagonal"
    return GaussianMixture(covariance=kind, means=means, covariances=covariances, weights=weights)


def _pooled_covariance(mixture: GaussianMixture) -> Floats:
    return np.tensordot(mixture.weights, mixture.covariances, 1)


def fit_proposals(
    points: Floats, ess: float, modes: GaussianMixture | None, seed: int
) -> Proposals:
    """A proposal fitted to draws whose effective sample size is `ess`.

    Several `modes` each keep a component. Without them, transport maps are fitted first.
    """
    n = points.shape[1]
    modes = modes if modes and modes.components > 1 else None
    maps, points = ([], points) if modes else fit_transport(points, ess)
    kind: Any = "full" if n <= MAX_FOR_FULL else "diagonal"
    parameters = n * (n + 3) / 2 if kind == "full" else 2 * n
    affordable = ess / (_DRAWS_PER_PARAMETER * parameters + _DRAWS_PER_COMPONENT)
    count = max(modes.components if modes else 1, int(min(_MAX_COMPONENTS, affordable)))
    if modes and count == modes.components:
        start = modes._with(_steps=_WARM_STEPS)
    else:
        start = GaussianMixture(count, kind, steps=_COLD_STEPS)
        start = start._kmeans_plus_plus(points, np.full(len(points), 1 / len(points)), seed)
    fitted = start.fit(points)
    pooled = _pooled_covariance(fitted)
    shrinkage = n / (n + _SHRINKAGE_DIVISOR * ess * fitted.weights)
    shifts = shrinkage.reshape(-1, *[1] * pooled.ndim) * (pooled - fitted.covariances)
    covariances = (fitted.covariances + shifts) * (1 + _INFLATION / n**0.5)
    weights = fitted.weights**_WEIGHT_POWER
    if modes is None and not maps:
        return Proposals(mixture_of(fitted.means, covariances, weights))
    if modes is None:
        stretch = np.full(n, (1 + _WIDE_INFLATION / n**0.5) ** 0.5)
        stretch[[transport.pivot for transport in maps]] = _WIDE_STRETCH
        wide = np.cov(points.T) * np.outer(stretch, stretch)
        means = np.vstack([fitted.means, points.mean(axis=0)])
        shares = np.append(weights / weights.sum(), _WIDE_WEIGHT)
        return Proposals(mixture_of(means, [*covariances, wide], shares), maps)
    means = np.concatenate([fitted.means, modes.means])
    shares = np.concatenate([weights / weights.sum(), _MODES_WEIGHT * modes.weights])
    return Proposals(mixture_of(means, np.concatenate([covariances, modes.covariances]), shares))
