"""The default sampler's independent proposals: a Gaussian mixture, given heavy tails."""

import math
from typing import Any

import numpy as np

from .._types import Array, Floats
from ..methods._samplers import MOST_FOR_FULL
from ..models import GaussianMixture

#: This share of each component is a Student t of few degrees of freedom. A chain gets stuck
#: wherever the proposal's tails are lighter than the density's.
_HEAVY_SHARE = 0.1
_FREEDOM = 3
_MOST_COMPONENTS = 16


class Proposals:
    """What the core's adapter asks for samples and log-densities."""

    def __init__(self, mixture: GaussianMixture) -> None:
        self.mixture = mixture

    def sample(self, count: int, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        normals = rng.standard_normal((count, self.mixture.means.shape[1]))
        is_heavy = rng.random(count) < _HEAVY_SHARE
        normals[is_heavy] /= np.sqrt(rng.chisquare(_FREEDOM, (is_heavy.sum(), 1)) / _FREEDOM)
        return self.mixture._coloured(normals, rng)

    def log_prob(self, points: Array) -> Floats:
        """Up to a constant."""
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
        total: Floats = top + np.log(np.exp(np.maximum(logs - top, -60)).sum(axis=(0, 1)))
        return total


def mixture_of(means: Any, covariances: Any, weights: Any) -> GaussianMixture:
    kind: Any = "full" if np.ndim(covariances) == 3 else "diagonal"
    return GaussianMixture(covariance=kind, means=means, covariances=covariances, weights=weights)


def local_covariance(mixture: GaussianMixture) -> Floats:
    """The spread within a component, which is the scale for local steps."""
    return np.tensordot(mixture.weights, mixture.covariances, 1).ravel()


def refitted(
    points: Floats, ess: float, modes: GaussianMixture | None, seed: int
) -> GaussianMixture:
    """As many components as `ess` independent points can determine, beside those at the modes."""
    n = points.shape[1]
    kind: Any = "full" if n <= MOST_FOR_FULL else "diagonal"
    parameters = n * (n + 3) / 2 if kind == "full" else 2 * n
    count = max(
        modes.components if modes else 1, int(min(_MOST_COMPONENTS, ess / (parameters + 10)))
    )
    start = GaussianMixture(count, kind, steps=25)._seeded(
        points, np.full(len(points), 1 / len(points)), seed
    )
    fitted = (modes._with(_steps=10) if modes and count == modes.components else start).fit(points)
    # A component with few points leans on the others' spread.
    pooled = local_covariance(fitted).reshape(fitted.covariances.shape[1:])
    doubt = (n / (n + 4 * ess * fitted.weights)).reshape(-1, *[1] * pooled.ndim)
    covariances = (fitted.covariances + doubt * (pooled - fitted.covariances)) * (1 + 0.4 / n**0.5)
    # Rare components are the tails, where chains get stuck, so they are proposed more often.
    weights = fitted.weights**0.7
    if modes is None or modes.components == 1:
        return mixture_of(fitted.means, covariances, weights)
    return mixture_of(
        np.concatenate([fitted.means, modes.means]),
        np.concatenate([covariances, modes.covariances]),
        np.concatenate([weights / weights.sum(), 0.1 * modes.weights]),
    )
