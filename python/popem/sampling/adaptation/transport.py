"""Changes of coordinates that straighten a curved ridge and even out a funnel.

A mixture follows such shapes only as far as its points reach, and chains get stuck beyond. A bend
extrapolates: along one direction t, each other variable has a centre that is quadratic in t and a
scale that is exponential in t. Since t itself is left alone, the change is easy to undo.
"""

from typing import NamedTuple

import numpy as np

from ..._types import Floats

_MAX_BENDS = 3
MAX_VARIABLES = 100
#: Beyond this many standard deviations of t, a bend stays as it is.
_REACH = 12


class TransportMap(NamedTuple):
    #: t is `x @ direction[1:] + direction[0]`, and takes the place of the variable `pivot`.
    direction: Floats
    pivot: int
    #: For each variable, the coefficients of 1, t and t^2, and the slope of the log-scale.
    centres: Floats
    slopes: Floats

    def _terms(self, t: Floats) -> tuple[Floats, Floats]:
        t = t.clip(-_REACH, _REACH)[:, None]
        return self.centres[0] + t * (self.centres[1] + t * self.centres[2]), t * self.slopes

    def straighten(self, points: Floats) -> tuple[Floats, Floats]:
        """The new coordinates, and the logarithm of the Jacobian up to a constant."""
        t = points @ self.direction[1:] + self.direction[0]
        centres, log_scales = self._terms(t)
        straight = (points - centres) * np.exp(-log_scales)
        straight[:, self.pivot] = t
        return straight, -log_scales.sum(axis=1)

    def restore(self, straight: Floats) -> Floats:
        t = straight[:, self.pivot]
        centres, log_scales = self._terms(t)
        points = straight * np.exp(log_scales) + centres
        points[:, self.pivot] = 0
        rest = points @ self.direction[1:] + self.direction[0]
        points[:, self.pivot] = (t - rest) / self.direction[1 + self.pivot]
        return points


def _fitted(points: Floats, direction: Floats, ess: float) -> TransportMap:
    """Weighted least squares for the centres, in turn with a regression for the log-scales."""
    pivot, raw = int(np.argmax(np.abs(direction) * points.std(axis=0))), points @ direction
    t, middle = (raw - raw.mean()) / raw.std(), np.median(points, axis=0)
    powers, centred = t[:, None] ** np.arange(5), points - middle
    residuals, spans = centred, np.add.outer(range(3), range(3))
    for _ in range(3):
        slopes = (
            t @ np.log(np.abs(residuals) + 1e-9 * np.abs(residuals).mean(axis=0) + 1e-300) / len(t)
        ).clip(-4, 4)
        # A term that chance could explain would do harm far out, so it is dropped.
        slopes[np.abs(slopes) < min(4 / ess**0.5, 0.3)] = slopes[pivot] = 0
        weights = np.exp(np.outer(t.clip(-5, 5), -2 * slopes))
        sums = (weights * centred).T @ powers[:, :3]
        centres = (
            np.linalg.pinv((weights.T @ powers)[:, spans], hermitian=True) @ sums[:, :, None]
        )[..., 0].T
        residuals, flat = centred - powers[:, :3] @ centres, sums[:, 0] / weights.sum(axis=0)
        misfits = [(weights * errors**2).sum(axis=0) for errors in (residuals, centred - flat)]
        is_flat = misfits[1] < misfits[0] * (1 + min(20 / ess, 0.2))
        centres = np.where(is_flat, np.outer([1, 0, 0], flat), centres)
        residuals = centred - powers[:, :3] @ centres
    centres[0] += middle
    return TransportMap(np.append(-raw.mean(), direction) / raw.std(), pivot, centres, slopes)


def _directions(points: Floats) -> list[Floats]:
    """The two most promising variables, and the direction that bends the most skewed one."""
    n, centred = points.shape[1], points - points.mean(axis=0)
    units = centred / centred.std(axis=0)
    whitening = np.linalg.inv(
        np.linalg.cholesky(units.T @ units / len(units) + 1e-12 * np.eye(n))
    ).T
    normals, sizes = units @ whitening, np.log(np.abs(units) + 1e-9)
    evidence = ((units**2).T @ normals) ** 2 / (units**2).var(axis=0).clip(0.1)[:, None] + (
        units.T @ sizes
    ) ** 2
    axes = np.eye(n)[np.argsort(-(evidence.sum(axis=1) - np.diag(evidence)))[:2]]

    bent = (normals**2).sum(axis=1) @ normals
    bent /= np.linalg.norm(bent)
    height, flat = normals @ bent, normals - np.outer(normals @ bent, bent)
    values, vectors = np.linalg.eigh((flat.T * height) @ flat)
    along = vectors[:, np.abs(values).argmax()]
    for _ in range(4):
        # A Gauss-Newton step for the direction whose square best explains the height.
        t = normals @ along
        level = along - bent * (along @ bent)
        across = flat - np.outer(flat @ level, level) / (level @ level)
        features = np.column_stack([t**2, t**3, t**0, flat @ level, across * t[:, None], across])
        gram = features.T @ features
        solution = np.linalg.solve(gram + 1e-9 * len(t) * np.eye(len(gram)), features.T @ height)
        along = along + (solution[4 : 4 + n] + bent * solution[1] / solution[0]) / (2 * solution[0])
        along /= np.linalg.norm(along)
    return [*axes, whitening @ along / centred.std(axis=0)]


def _log_volume(points: Floats) -> float:
    scales = points.std(axis=0)
    return float(np.log(scales).sum() + np.linalg.slogdet(np.corrcoef(points.T))[1] / 2)


def straightened(points: Floats, ess: float) -> tuple[list[TransportMap], Floats]:
    """The bends that make the points clearly more Gaussian, and the points after them."""
    bends: list[TransportMap] = []
    n = points.shape[1]
    while 1 < n <= MAX_VARIABLES and len(bends) < _MAX_BENDS and points.std(axis=0).all():
        options = []
        for direction in _directions(points):
            if np.isfinite(direction).all():
                bend = _fitted(points, direction, ess)
                straight, log_jacobians = bend.straighten(points)
                constant = np.log(abs(bend.direction[1 + bend.pivot]))
                gain = _log_volume(points) - _log_volume(straight) + log_jacobians.mean() + constant
                # A direction that was itself fitted has to do clearly better than a variable.
                gain -= (np.count_nonzero(direction) > 1) * (0.02 + 2 * n / ess)
                options.append((gain if np.isfinite(gain) else 0, bend, straight))
        gain, bend, straight = max(options, key=lambda option: option[0])
        if gain < 0.05 + 4 * n / ess:
            break
        bends.append(bend)
        points = straight
    return bends, points
