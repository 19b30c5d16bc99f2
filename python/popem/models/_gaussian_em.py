"""The mathematics of Gaussians and their mixtures: weighted EM (Eqs. 22-26) in NumPy.

A log-scaled variable is modelled by its logarithm.
"""

import functools
import math
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from .._checks import (
    finite,
    fits_in_memory,
    generator,
    one_of,
    read_only,
    settled_seed,
    weights_for,
    whole,
)
from .._types import Array, Floats, Seed
from ..spaces import Reals, Space
from ..spaces._reals import Box
from ._base import Model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Covariance = Literal["spherical", "diagonal", "full"]
_KINDS = ("spherical", "diagonal", "full")
_STATE = ("shares", "means", "covariances", "roots")

# These follow from the precision and range of float64.
#: The relative rounding error, and a variance that is safe to divide by.
_EPSILON, _MIN_VARIANCE = 2e-16, 1e-290
#: Variances grow by n times this share, so that Cholesky can factor a singular covariance.
_JITTER = 1e-14
#: Floors on arguments of `exp`. They keep subnormal numbers, which are very slow, out of a sum of
#: densities and out of the products of responsibilities.
_LOG_DENSITY_FLOOR, _LOG_RESPONSIBILITY_FLOOR = -700, -300

# These are rules of thumb.
#: A component with less of the weight than this has emptied.
_EMPTY = 1e-9
#: A component keeps this share of the mixture's variance, or on one point its density is infinite.
_MIN_VARIANCE_SHARE = 1e-12
#: A fit from scratch stops after this many steps, or once no mean moves by this many deviations.
_FIRST_FIT_STEPS, _TOLERANCE = 100, 1e-5
#: k-means++ takes the best of this many candidates for each mean.
_CANDIDATES = 4
#: The most that a long step of the mean multiplies a covariance by.
_MAX_INFLATION = 4
#: The number of points that the old variances count as; a full covariance counts as n + 1.
_DIAGONAL_PRIOR = 2
#: How many of a run's first standard deviations span the space, without `x0` and with it.
_SIGMAS_ACROSS, _SIGMAS_ACROSS_WITH_X0 = 4, 8
#: The halves of a split component lie this many standard deviations from its mean.
_SPLIT_OFFSET = 0.5


_unbounded = functools.lru_cache(maxsize=4)(Reals)


def diagonals(matrices: Array) -> Array:
    """A writable view of the variances."""
    return matrices if matrices.ndim == 2 else np.einsum("kii->ki", matrices)


class Gaussians(Model):
    """A mixture of k Gaussians in n variables, with weights `_shares` and `_means` (k, n).

    `_covariances` and their Cholesky factors `_roots` are (k, n, n) if full, and otherwise (k, n).
    """

    def __init__(self, components: int, covariance: Covariance, steps: int) -> None:
        one_of("covariance", covariance, _KINDS)
        self.covariance = covariance
        self._count, self._steps = components, steps
        self._shares: Floats = np.full(components, 1 / components)
        self._means: Any = None
        self._covariances: Any = None
        self._roots: Any = None
        #: True in a run, where each fit is widened so that the search does not converge too soon.
        self._is_guarded = False

    def _set(self, shares: Floats, means: Floats, covariances: Floats) -> Self:
        """Stores parameters in place. No deviation stays below the rounding error of its mean."""
        variances = diagonals(covariances)
        np.maximum(variances, np.maximum((_EPSILON * means) ** 2, _MIN_VARIANCE), out=variances)
        if self.covariance == "spherical":
            variances[:] = variances.mean(axis=1, keepdims=True)
        if covariances.ndim == 2:
            self._roots = np.sqrt(covariances)
        else:
            variances *= 1 + _JITTER * len(means.T)
            self._roots = np.linalg.cholesky(covariances)
        self._shares, self._means, self._covariances = map(read_only, (shares, means, covariances))
        return self

    def _set_checked(self, means: Any, covariances: Any, shares: Any = None) -> None:
        """Checks and stores the user's parameters; variances may stand for a full matrix."""
        shape = (*means.shape, means.shape[1])
        if covariances.shape not in (shape, shape[:2]) or not means.size:
            raise ValueError(
                f"means of shape {means.shape} do not fit spreads of {covariances.shape}"
            )
        if covariances.ndim == 3 and not np.allclose(covariances, covariances.mT, atol=0):
            raise ValueError("a covariance matrix must be symmetric")
        if (diagonals(covariances) < 0).any():
            raise ValueError("variances must be at least 0")
        try:
            self._set(weights_for(len(means), shares), means, self._in_own_shape(covariances))
        except np.linalg.LinAlgError:
            raise ValueError("a covariance matrix must be positive definite") from None

    def _in_own_shape(self, covariances: Floats) -> Floats:
        """A copy, as matrices if this model is full and as variances if not."""
        if self.covariance != "full":
            return diagonals(covariances).copy()
        count, n = covariances.shape[:2]
        what = f"a full covariance of {n:,} variables"
        fits_in_memory(what, 40 * count * n * n, 'use covariance="diagonal"')
        return covariances.copy() if covariances.ndim == 3 else covariances[:, None] * np.eye(n)

    def _if_fitted(self, value: Any) -> Floats:
        if value is None:
            raise self._unfitted()
        return np.asarray(value)

    def _matrix(self, points: "ArrayLike") -> Floats:
        array = finite("points", points)
        given = array.shape[1] if array.ndim == 2 else 1
        n = given if self._means is None else len(self._means.T)
        return _unbounded(n)._rows(array)

    def sample(self, n: int, seed: Seed = None) -> Array:
        means, count = self._if_fitted(self._means), whole("n", n, 0)
        fits_in_memory(f"{count:,} points", 16 * count * len(means.T), "sample them in parts")
        rng = generator(seed)
        return self._coloured(rng.standard_normal((count, len(means.T))), rng)

    def _coloured(self, points: Floats, rng: "np.random.Generator") -> Floats:
        """Turns standard normal rows, in place, into draws from random components."""
        means, ends = self._means, self._shares[:-1].cumsum()
        picks = ends.searchsorted(rng.random(len(points))) if len(ends) else None
        for k, (mean, root) in enumerate(zip(means, self._roots, strict=True)):
            rows = slice(None) if picks is None else picks == k
            points[rows] = mean + (points[rows] @ root.T if root.ndim == 2 else points[rows] * root)
        return points

    def _whitened(self, points: Floats) -> Floats:
        """The points in each component's standard normal coordinates, of shape (k, n, points)."""
        centre = self._shares @ self._means
        offsets, columns = self._means - centre, np.ones((len(centre) + 1, len(points)))
        np.subtract(points.T, centre[:, None], out=columns[:-1])
        if self._roots.ndim == 2:
            normals: Floats = columns[:-1] - offsets[:, :, None]
            normals /= self._roots[:, :, None]
            return normals
        # Scaling the rows first keeps variables of very different sizes from swamping the inverse.
        scales = np.sqrt(diagonals(self._covariances))
        inverses = np.linalg.inv(self._roots / scales[:, :, None]) / scales[:, None]
        maps = np.concatenate([inverses, -inverses @ offsets[:, :, None]], axis=2)
        return (maps.reshape(-1, len(columns)) @ columns).reshape(*offsets.shape, -1)

    def _log_peaks(self) -> Floats:
        """ln(weight * density) at each component's mean."""
        with np.errstate(divide="ignore"):
            logs: Floats = np.log(self._shares) - np.log(diagonals(self._roots)).sum(axis=1)
        return logs - 0.5 * math.log(2 * math.pi) * len(self._means.T)

    def _log_joint(self, normals: Floats) -> Floats:
        """ln(weight * density), by component and point."""
        logs: Floats = np.minimum(np.einsum("knm,knm->km", normals, normals), 1e300)
        logs *= -0.5
        logs += self._log_peaks()[:, None]
        return logs

    def log_prob(self, points: "ArrayLike") -> Floats:
        """The logarithm of each point's density; a scalar for a single point."""
        self._if_fitted(self._means)
        logs = self._log_joint(self._whitened(self._matrix(points)))
        top = logs.max(axis=0)
        total: Floats = top + np.log(np.exp(np.maximum(logs - top, _LOG_DENSITY_FLOOR)).sum(axis=0))
        return total[0] if np.ndim(points) < 2 and len(total) == 1 else total

    def fit(
        self, points: "ArrayLike", weights: "ArrayLike | None" = None, *, seed: Seed = 0
    ) -> Self:
        """A model fitted to the weighted points, starting from this one.

        `seed` serves the choice of starting means, where there are no parameters yet.
        """
        rows = self._matrix(points)
        shares = weights_for(len(rows), weights)
        model, steps = self, self._steps
        if self._means is None:
            model = self._kmeans_plus_plus(rows, shares, settled_seed(seed))
            steps = max(steps, _FIRST_FIT_STEPS)
        for _ in range(steps if self._count > 1 else 1):
            last, model = model, model._em_step(rows, shares, self if self._is_guarded else None)
            if steps > self._steps:
                tolerances = _TOLERANCE * np.sqrt(diagonals(model._covariances))
                if (np.abs(model._means - last._means) < tolerances).all():
                    break
        return model

    def _kmeans_plus_plus(self, points: Floats, weights: Floats, seed: int) -> Self:
        """A start for EM: means that lie far apart, each with a share of the points' spread."""
        rng, centred = np.random.default_rng(seed), points - weights @ points
        variances = weights @ centred**2
        scaled = centred / np.sqrt(variances + _MIN_VARIANCE)
        # Squared distances to the nearest mean. They stay finite and positive, to serve as odds.
        nearest, means = np.full(len(points), 1e30), []
        for _ in range(self._count):
            odds = weights * (nearest + 1e-30)
            trials = rng.choice(len(points), _CANDIDATES, p=odds / odds.sum())
            options = [np.minimum(nearest, ((scaled - scaled[i]) ** 2).sum(axis=1)) for i in trials]
            best = np.argmin([weights @ option for option in options])
            nearest = options[best]
            means.append(points[trials[best]])
        spreads = self._in_own_shape(np.tile(variances / self._count**2, (self._count, 1)))
        return self._with()._set(self._shares, np.array(means), spreads)

    def _em_step(self, points: Floats, weights: Floats, drawn_from: Self | None) -> Self:
        """One EM step (Eqs. 23-26). In a run, `drawn_from` is the model that drew the points."""
        # `shares` are the responsibilities times the points' weights, by component and point.
        if self._count == 1:
            offsets, shares = np.empty((1, *points.T.shape)), weights[None].copy()
        else:
            offsets = self._whitened(points)
            shares = self._log_joint(offsets)
            shares -= shares.max(axis=0)
            np.exp(np.maximum(shares, _LOG_RESPONSIBILITY_FLOOR, out=shares), out=shares)
            shares *= weights / shares.sum(axis=0)
        masses = shares.sum(axis=1)
        shares /= masses[:, None]
        means = shares @ points
        np.subtract(np.ascontiguousarray(points.T), means[:, :, None], out=offsets)
        offsets *= np.sqrt(shares)[:, None]
        is_full = self.covariance == "full"
        covariances = (
            offsets @ offsets.mT if is_full else np.einsum("knm,knm->kn", offsets, offsets)
        )
        if drawn_from is not None:
            drawn_from._resist_collapse(means, covariances, masses / (weights @ weights))
        elif self._count > 1:
            variances = diagonals(covariances)
            overall = masses @ (variances + (means - masses @ means) ** 2)
            np.maximum(variances, _MIN_VARIANCE_SHARE * overall, out=variances)
        _refill_empty(masses, means, covariances)
        return self._with()._set(masses, means, covariances)

    def _resist_collapse(self, means: Floats, covariances: Floats, counts: Floats) -> None:
        """Widens new covariances in place. `counts` are the components' effective sample sizes.

        Spread is measured about the old mean, so that a slope stretches a component where plain
        selection would shrink it. And the old covariance counts as a few points, so that few
        points cannot collapse it.
        """
        shifts, is_full = means - self._means, covariances.ndim == 3
        covariances += shifts[:, :, None] * shifts[:, None] if is_full else shifts**2
        # A step longer than sampling noise also widens the other directions, which would otherwise
        # fall far behind.
        if is_full:
            normals = np.linalg.solve(self._roots, shifts[:, :, None])[..., 0]
        else:
            normals = shifts / self._roots
        excess = (normals**2).sum(axis=1) - len(means.T) / np.maximum(counts, _EMPTY)
        covariances.T[...] *= np.minimum(np.maximum(excess, 1), _MAX_INFLATION)
        prior = len(means.T) + 1 if is_full else _DIAGONAL_PRIOR
        keep = (prior / (prior + counts)).reshape(-1, *[1] * (covariances.ndim - 1))
        covariances += keep * (self._covariances - covariances)

    def blend(self, other: Self, rate: float) -> Self:
        """The model whose parameters lie the share `rate` of the way from these to `other`'s."""
        pairs = zip(self._parameters(), other._parameters(), strict=True)
        return self._with()._set(*(old + rate * (new - old) for old, new in pairs))

    def _parameters(self) -> tuple[Floats, Floats, Floats]:
        return self._shares, self._if_fitted(self._means), self._covariances

    def state(self) -> dict[str, Array]:
        """The parameters, for a checkpoint."""
        return {name: self._if_fitted(getattr(self, f"_{name}")) for name in _STATE}

    def from_state(self, state: dict[str, Array]) -> Self:
        """This model with the parameters that `state` returned."""
        return self._with(**{f"_{name}": state[name] for name in _STATE})

    def _for_run(self, space: Space, starts: Array | None, seed: int) -> Self:
        if not (isinstance(space, Box) and space._is_real):
            raise ValueError(f"{type(self).__name__} is a model of reals, not of {space!r}")
        model = self._with(_is_guarded=True)
        if self._means is not None:
            self._check_size(len(self._means.T), space)
            return model
        means, scales = starting_spread(space, starts, self._count, seed)
        variances = np.tile(scales**2, (self._count, 1))
        return model._set(self._shares, means, self._in_own_shape(variances))


def starting_spread(
    space: Box, starts: Array | None, count: int, seed: int
) -> tuple[Floats, Floats]:
    """The means of `count` components, over the space or at `starts`, and their common scales."""
    origin, span = space._box(starts)
    sigmas = _SIGMAS_ACROSS if starts is None else _SIGMAS_ACROSS_WITH_X0
    scales = span / sigmas / count ** (1 / space.n)
    if starts is not None:
        centres = space._coordinates(starts)
        return np.resize(centres if count > 1 else centres.mean(axis=0), (count, space.n)), scales
    if count == 1:
        return (origin + span / 2)[None], scales
    # A Latin hypercube: no variable's range is left uncovered.
    ranks = np.random.default_rng(seed).random((count, space.n)).argsort(axis=0)
    return origin + span * (ranks + 0.5) / count, scales


def _refill_empty(masses: Floats, means: Floats, covariances: Floats) -> None:
    """Refills each emptied component with half of the heaviest, split along its widest variable."""
    for empty in (masses < _EMPTY).nonzero()[0]:
        heavy = masses.argmax()
        widest = diagonals(covariances)[heavy].argmax()
        spread = covariances[heavy]
        along = spread[widest] if spread.ndim == 2 else spread * (np.arange(len(spread)) == widest)
        shift = _SPLIT_OFFSET * along / np.sqrt(along[widest] + _MIN_VARIANCE)
        # The halves keep the whole's mean and covariance.
        spread -= np.outer(shift, shift) if spread.ndim == 2 else shift**2
        masses[[heavy, empty]] = (masses[heavy] + masses[empty]) / 2
        means[empty], means[heavy] = means[heavy] - shift, means[heavy] + shift
        covariances[empty] = spread
