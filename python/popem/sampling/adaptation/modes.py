"""The default sampler's first look: climb to the modes, and fit a Gaussian to each (Laplace)."""

from collections.abc import Callable

import numpy as np

from ... import _core
from ..._evaluation import outputs
from ..._types import Floats
from ...methods._base import patience
from ...methods._default import REAL_CACHE
from ...models import Gaussian, GaussianMixture
from ...spaces import Reals
from .proposals import mixture_of

#: The log-density at unconstrained positions. It raises when its share of the budget is spent.
LogTarget = Callable[[Floats], Floats]

#: A Hessian takes the square of this many evaluations.
MAX_VARIABLES = 300
_MAX_MODES = 24
#: Draws that test each Gaussian, and how many of them must count for it to be kept.
_TRIAL_DRAWS, _TRIAL_ESS = 256, 8


def _climb(target: LogTarget, starts: Floats) -> tuple[Floats, Floats]:
    """Where ascents from the starts end, best first, and the values there."""
    n = starts.shape[1]
    space, layout = Reals(n), Reals(n)._layout()
    policy = {"starts": _core.to_points(starts, layout)}
    scheduler = {"policy": policy, "generation": 1 << 40, "batch_size": 3}
    config = {"space": space._data(None), "seed": 0, "batch_size": 1, "overlap": 1}
    config |= {"strategy": {"Multistart": scheduler}, "patience": patience(0)}
    # This search only chooses positions; `target` has the run's own runner evaluate them.
    search = _core.Search(_core.Runner(layout, 1, {"cache": REAL_CACHE}, {}, 1), config)
    while len(points := search.ask(min(len(starts) * (2 * n + 3), 4096))):
        search.tell(points, target(points), outputs)
    optima = search.report(False).optima()
    ends, values = optima["points"], optima["values"]
    order = np.argsort(-values)
    return ends[order], values[order]


def _laplace(target: LogTarget, mode: Floats, top: float) -> Gaussian | None:
    """From differences over about a standard deviation, which rounding cannot disturb."""
    n, steps = len(mode), np.full(len(mode), 1e-2)

    def drops(offsets: Floats) -> Floats:
        values = target(np.concatenate([mode + offsets, mode - offsets]))
        total: Floats = 2 * top - values.reshape(2, -1).sum(axis=0)
        return total

    for _ in range(12):
        own = drops(np.diag(steps))
        if ((own > 0.3) & (own < 3)).all():
            break
        steps /= np.sqrt(own.clip(1e-4, 1e4))
    else:
        return None
    first, second = np.triu_indices(n, 1)
    hessian = np.diag(own)
    for part in np.array_split(np.arange(len(first)), 1 + len(first) // 2048) if n > 1 else ():
        i, j = first[part], second[part]
        joint = drops((np.eye(n)[i] + np.eye(n)[j]) * steps)
        hessian[i, j] = hessian[j, i] = (joint - own[i] - own[j]) / 2
    if not np.isfinite(hessian).all():
        return None
    curvatures, axes = np.linalg.eigh(hessian)
    root = steps[:, None] * axes / np.sqrt(np.abs(curvatures).clip(1e-10))
    # The ascent stopped a little short; one Newton step makes up the rest.
    values = target(np.concatenate([mode + np.diag(steps), mode - np.diag(steps)]))
    slopes = (values[:n] - values[n:]) / (2 * steps)
    shift = root @ np.clip(slopes @ root, -1, 1) if curvatures[0] > 1e-3 else 0
    return Gaussian(mode + shift, cov=root @ root.T)


def find_modes(
    target: LogTarget, starts: Floats, chains: int, rng: np.random.Generator
) -> tuple[GaussianMixture, Floats] | None:
    """A Gaussian for each mode that one describes, weighted by its mass; and starts for chains."""
    fitted: list[Gaussian] = []
    kept, draws, log_weights = [], [], []
    ends, values = _climb(target, starts)
    for mode, top in zip(ends, values, strict=True):
        if len(fitted) == _MAX_MODES or not top > values[0] - 30 - 5 * len(mode):
            break
        if any(known.log_prob(known.mean) - known.log_prob(mode) < 2 for known in fitted):
            continue
        # On a long, gentle ridge the ascents stall in different places, with no valley between.
        paths = [
            mode + np.outer([0.03, 0.2, 0.5, 0.8, 0.97], known.mean - mode) for known in fitted
        ]
        if paths and (target(np.concatenate(paths)).reshape(-1, 5).min(axis=1) > top - 0.5).any():
            continue
        gaussian = _laplace(target, mode, top)
        fitted.append(gaussian or Gaussian(mode, 1e-3))
        if gaussian is None:
            continue
        points = gaussian.sample(_TRIAL_DRAWS, rng)
        logs = target(points) - gaussian.log_prob(points)
        weights = np.exp(logs - max(logs.max(), -1e300))
        if weights.sum() ** 2 > _TRIAL_ESS * weights @ weights:
            kept.append(gaussian)
            draws.append(points)
            log_weights.append(logs)
    if not kept:
        return None
    weights = np.exp(np.array(log_weights) - np.max(log_weights))
    # A lone mode has to do better, as local steps manage without it; a funnel's is in its neck.
    if len(kept) == 1 and weights.sum() ** 2 < 5 * _TRIAL_ESS * (weights**2).sum():
        return None
    masses = weights.sum(axis=1) / weights.sum()
    matters = masses > 1e-6
    means, covariances = np.array([one.mean for one in kept]), np.array([one.cov for one in kept])
    picks = rng.choice(weights.size, chains, p=weights.ravel() / weights.sum())
    mixture = mixture_of(means[matters], covariances[matters], masses[matters] + 0.01)
    return mixture, np.concatenate(draws)[picks]
