"""Transport maps: changes of coordinates that straighten a curved ridge and even out a funnel.

A mixture follows such shapes only as far as its points reach, and chains get stuck beyond. A map
extrapolates: along one direction t, each other variable has a centre that is quadratic in t and a
scale that is exponential in t. Since t itself is left alone, the map is easy to invert.

The constants are rules of thumb. The banana and the funnel of benches/densities.py measure them.
"""

from typing import NamedTuple

import numpy as np

from ..._types import Floats

#: Limits on the cost of fitting: the maps in a composition, and the variables.
_MAX_MAPS, _MAX_VARIABLES = 3, 100
#: A map stops changing beyond this many standard deviations of t, and so do the weights of its fit.
#: With the limit on a log-scale's slope, they keep the exponentials in range.
_MAX_T, _MAX_WEIGHTED_T, _MAX_SLOPE = 12, 5, 4
#: The rounds that fit scales and centres in turn, and the steps that refine a direction.
_FIT_ROUNDS, _GAUSS_NEWTON_STEPS = 3, 4
#: A term that chance could explain would do harm far out, so it is dropped. A slope is kept if it
#: exceeds this many times 1 / sqrt(ess), or the size that always counts.
_SLOPE_SIGMAS, _SURE_SLOPE = 4, 0.3
#: A curved centre is kept if a constant one's squared error is larger by this share over the
#: effective sample size, or by the share that always counts.
_CURVE_EVIDENCE, _SURE_CURVE = 20, 0.2
#: The number of single variables that are tried as t.
_AXES = 2
#: A map must gain this much log-likelihood a point, plus this many times n / ess for overfitting.
_MIN_GAIN, _OVERFIT = 0.05, 4
#: A direction that was itself fitted must beat a single variable by a margin of the same form.
_DIRECTION_MIN_GAIN, _DIRECTION_OVERFIT = 0.02, 2


class TransportMap(NamedTuple):
    #: t is `x @ direction[1:] + direction[0]`, and takes the place of the variable `pivot`.
    direction: Floats
    pivot: int
    #: For each variable, the coefficients of 1, t and t^2, and the slope of the log-scale.
    centres: Floats
    slopes: Floats

    def _centres_and_log_scales(self, t: Floats) -> tuple[Floats, Floats]:
        t = t.clip(-_MAX_T, _MAX_T)[:, None]
        return self.centres[0] + t * (self.centres[1] + t * self.centres[2]), t * self.slopes

    def forward(self, points: Floats) -> tuple[Floats, Floats]:
        """The new coordinates, and the logarithm of the Jacobian up to a constant."""
        t = points @ self.direction[1:] + self.direction[0]
        centres, log_scales = self._centres_and_log_scales(t)
        straight = (points - centres) * np.exp(-log_scales)
        straight[:, self.pivot] = t
        return straight, -log_scales.sum(axis=1)

    def inverse(self, straight: Floats) -> Floats:
        t = straight[:, self.pivot]
        centres, log_scales = self._centres_and_log_scales(t)
        points = straight * np.exp(log_scales) + centres
        points[:, self.pivot] = 0
        rest = points @ self.direction[1:] + self.direction[0]
        points[:, self.pivot] = (t - rest) / self.direction[1 + self.pivot]
        return points


def _fit_map(points: Floats, direction: Floats, ess: float) -> TransportMap:
    """Weighted least squares for the centres, in turn with a regression for the log-scales."""
    pivot, raw = int(np.argmax(np.abs(direction) * points.std(axis=0))), points @ direction
    t, middle = (raw - raw.mean()) / raw.std(), np.median(points, axis=0)
    powers, centred = t[:, None] ** np.arange(5), points - middle
    # The normal equations of a quadratic hold the sum of t^(i + j) at (i, j).
    residuals, exponents = centred, np.add.outer(range(3), range(3))
    for _ in range(_FIT_ROUNDS):
        log_sizes = np.log(np.abs(residuals) + 1e-9 * np.abs(residuals).mean(axis=0) + 1e-300)
        slopes = (t @ log_sizes / len(t)).clip(-_MAX_SLOPE, _MAX_SLOPE)
        slopes[np.abs(slopes) < min(_SLOPE_SIGMAS / ess**0.5, _SURE_SLOPE)] = slopes[pivot] = 0
        weights = np.exp(np.outer(t.clip(-_MAX_WEIGHTED_T, _MAX_WEIGHTED_T), -2 * slopes))
        grams, sums = (weights.T @ powers)[:, exponents], (weights * centred).T @ powers[:, :3]
        centres = (np.linalg.pinv(grams, hermitian=True) @ sums[:, :, None])[..., 0].T
        residuals, flat = centred - powers[:, :3] @ centres, sums[:, 0] / weights.sum(axis=0)
        misfits = [(weights * errors**2).sum(axis=0) for errors in (residuals, centred - flat)]
        is_flat = misfits[1] < misfits[0] * (1 + min(_CURVE_EVIDENCE / ess, _SURE_CURVE))
        centres = np.where(is_flat, np.outer([1, 0, 0], flat), centres)
        residuals = centred - powers[:, :3] @ centres
    centres[0] += middle
    return TransportMap(np.append(-raw.mean(), direction) / raw.std(), pivot, centres, slopes)


def _candidate_directions(points: Floats) -> list[Floats]:
    """Directions to try as t: the most promising variables, and the axis of a rotated ridge."""
    n, centred = points.shape[1], points - points.mean(axis=0)
    units = centred / centred.std(axis=0)
    correlations = units.T @ units / len(units) + 1e-12 * np.eye(n)
    whitening = np.linalg.inv(np.linalg.cholesky(correlations)).T
    normals, log_sizes = units @ whitening, np.log(np.abs(units) + 1e-9)
    # A variable is promising if its square predicts the others, or its value predicts their sizes.
    curvature = ((units**2).T @ normals) ** 2 / (units**2).var(axis=0).clip(0.1)[:, None]
    evidence = curvature + (units.T @ log_sizes) ** 2
    axes = np.eye(n)[np.argsort(-(evidence.sum(axis=1) - np.diag(evidence)))[:_AXES]]

    # A parabolic ridge is skewed toward its opening. Its axis is the direction whose square best
    # explains the height along that skew: an eigenvector at first, refined by Gauss-Newton steps.
    skew = (normals**2).sum(axis=1) @ normals
    skew /= np.linalg.norm(skew)
    height, flat = normals @ skew, normals - np.outer(normals @ skew, skew)
    values, vectors = np.linalg.eigh((flat.T * height) @ flat)
    along = vectors[:, np.abs(values).argmax()]
    for _ in range(_GAUSS_NEWTON_STEPS):
        t = normals @ along
        level = along - skew * (along @ skew)
        across = flat - np.outer(flat @ level, level) / (level @ level)
        features = np.column_stack([t**2, t**3, t**0, flat @ level, across * t[:, None], across])
        gram = features.T @ features
        solution = np.linalg.solve(gram + 1e-9 * len(t) * np.eye(len(gram)), features.T @ height)
        along = along + (solution[4 : 4 + n] + skew * solution[1] / solution[0]) / (2 * solution[0])
        along /= np.linalg.norm(along)
    return [*axes, whitening @ along / centred.std(axis=0)]


def _entropy(points: Floats) -> float:
    """The entropy of a Gaussian fitted to the points, up to a constant."""
    scales = points.std(axis=0)
    return float(np.log(scales).sum() + np.linalg.slogdet(np.corrcoef(points.T))[1] / 2)


def fit_transport(points: Floats, ess: float) -> tuple[list[TransportMap], Floats]:
    """Maps, chosen greedily, that make the points clearly more Gaussian; and the mapped points."""
    maps: list[TransportMap] = []
    n = points.shape[1]
    while 1 < n <= _MAX_VARIABLES and len(maps) < _MAX_MAPS and points.std(axis=0).all():
        options = []
        for direction in _candidate_directions(points):
            if np.isfinite(direction).all():
                transport = _fit_map(points, direction, ess)
                straight, log_jacobians = transport.forward(points)
                constant = np.log(abs(transport.direction[1 + transport.pivot]))
                gain = _entropy(points) - _entropy(straight) + log_jacobians.mean() + constant
                if np.count_nonzero(direction) > 1:
                    gain -= _DIRECTION_MIN_GAIN + _DIRECTION_OVERFIT * n / ess
                options.append((gain if np.isfinite(gain) else 0, transport, straight))
        gain, transport, straight = max(options, key=lambda option: option[0])
        if gain < _MIN_GAIN + _OVERFIT * n / ess:
            break
        maps.append(transport)
        points = straight
    return maps, points
