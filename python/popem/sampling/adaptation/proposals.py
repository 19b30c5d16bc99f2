"""The default sampler's independent proposals: a Gaussian mixture, given heavy tails."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..._types import Array, Data, Floats
from ...methods._samplers import MAX_FOR_FULL
from ...models import GaussianMixture
from .transport import TransportMap, straightened

#: This share of each component is a Student t of few degrees of freedom. A chain gets stuck
#: wherever the proposal's tails are lighter than the density's.
_HEAVY_SHARE = 0.1
_FREEDOM = 3
_MAX_COMPONENTS = 16


class Proposals:
    """What the core's adapter asks for samples and log-densities."""

    def __init__(self, mixture: GaussianMixture, bends: Sequence[TransportMap] = ()) -> None:
        self.mixture, self.bends = mixture, bends

    def state(self) -> Data:
        return {"mixture": self.mixture.state(), "bends": [list(bend) for bend in self.bends]}

    @classmethod
    def from_state(cls, state: Data) -> Self:
        arrays = state["mixture"]
        mixture = mixture_of(arrays["means"], arrays["covariances"], None).from_state(arrays)
        return cls(mixture, [TransportMap(*bend) for bend in state["bends"]])

    def sample(self, count: int, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        normals = rng.standard_normal((count, self.mixture.means.shape[1]))
        is_heavy = rng.random(count) < _HEAVY_SHARE
        normals[is_heavy] /= np.sqrt(rng.chisquare(_FREEDOM, (is_heavy.sum(), 1)) / _FREEDOM)
        points = self.mixture._coloured(normals, rng)
        for bend in reversed(self.bends):
            points = bend.restore(points)
        return points

    def local_covariance(self) -> Floats:
        """For local steps: the spread within a component, taken through any bends at the middle."""
        pooled = _pooled(self.mixture)
        if not self.bends:
            return pooled.ravel()
        middle = self.mixture.weights @ self.mixture.means
        ends = np.vstack([middle, middle + 0.1 * np.linalg.cholesky(pooled).T])
        for bend in reversed(self.bends):
            ends = bend.restore(ends)
        steps = 10 * (ends[1:] - ends[0])
        return np.ravel(steps.T @ steps)

    def log_prob(self, points: Array) -> Floats:
        """Up to a constant."""
        jacobians: Any = 0
        for bend in self.bends:
            points, logs = bend.straighten(points)
            jacobians += logs
        normals, n = self.mixture._whitened(points), points.shape[1]
        squares, power = np.einsum("knm,knm->km", normals, normals), (_FREEDOM + n) / 2
        constant = math.lgamma(power) - math.lgamma(_FREEDOM / 2) - n / 2 * math.log(_FREEDOM / 2)
        heavy = (
            math.log(_HEAVY_SHARE / (1 - _HEAVY_SHARE))
            + constant
            - power * np.log1p(squares / _FREEDOM)
        )
        logs = np.stack([-squares / 2, heavy]) + self.mixture._log_heights()[:, None]
        top = logs.max(axis=(0, 1))
        total: Floats = (
            jacobians + top + np.log(np.exp(np.maximum(logs - top, -60)).sum(axis=(0, 1)))
        )
        return total


def mixture_of(means: Any, covariances: Any, weights: Any) -> GaussianMixture:
    kind: Any = "full" if np.ndim(covariances) == 3 else "diagonal"
    return GaussianMixture(covariance=kind, means=means, covariances=covariances, weights=weights)


def _pooled(mixture: GaussianMixture) -> Floats:
    return np.tensordot(mixture.weights, mixture.covariances, 1)


def refitted(points: Floats, ess: float, modes: GaussianMixture | None, seed: int) -> Proposals:
    """As many components as `ess` independent points can determine, beside those at the modes."""
    n = points.shape[1]
    modes = modes if modes and modes.components > 1 else None
    bends, points = ([], points) if modes else straightened(points, ess)
    kind: Any = "full" if n <= MAX_FOR_FULL else "diagonal"
    parameters = n * (n + 3) / 2 if kind == "full" else 2 * n
    count = max(
        modes.components if modes else 1, int(min(_MAX_COMPONENTS, ess / (3 * parameters + 30)))
    )
    start = GaussianMixture(count, kind, steps=25)._seeded(
        points, np.full(len(points), 1 / len(points)), seed
    )
    fitted = (modes._with(_steps=10) if modes and count == modes.components else start).fit(points)
    # A component with few points leans on the others' spread.
    pooled = _pooled(fitted)
    doubt = (n / (n + 4 * ess * fitted.weights)).reshape(-1, *[1] * pooled.ndim)
    covariances = (fitted.covariances + doubt * (pooled - fitted.covariances)) * (1 + 0.4 / n**0.5)
    # Rare components are the tails, where chains get stuck, so they are proposed more often.
    weights = fitted.weights**0.7
    if modes is None and not bends:
        return Proposals(mixture_of(fitted.means, covariances, weights))
    if modes is None:
        # A bend is least certain at its ends, which a longer, wider component goes on visiting.
        stretch = np.full(n, (1 + 2 / n**0.5) ** 0.5)
        stretch[[bend.pivot for bend in bends]] = 2
        wide = np.cov(points.T) * np.outer(stretch, stretch)
        means, shares = (
            np.vstack([fitted.means, points.mean(axis=0)]),
            np.append(weights / weights.sum(), 0.25),
        )
        return Proposals(mixture_of(means, [*covariances, wide], shares), bends)
    means = np.concatenate([fitted.means, modes.means])
    shares = np.concatenate([weights / weights.sum(), 0.1 * modes.weights])
    return Proposals(mixture_of(means, np.concatenate([covariances, modes.covariances]), shares))
