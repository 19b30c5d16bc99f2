"""Finds the modes for the default sampler, and fits a Gaussian to each by Laplace's method.

Importance sampling then checks each Gaussian, and estimates its mode's mass. The constants are
rules of thumb, which trade evaluations against the risk of a missed or spurious mode.
"""

from collections.abc import Callable

import numpy as np

from ... import _core
from ..._evaluation import outputs
from ..._evaluation.options import Limits, Retention
from ..._types import Floats
from ...methods._base import patience
from ...methods._restarts import REAL_CACHE
from ...models import Gaussian, GaussianMixture
from ...spaces import Reals
from .proposals import mixture_of

#: The log-density at unconstrained positions. It raises when its share of the budget is spent.
LogTarget = Callable[[Floats], Floats]

#: Modes are sought in this many variables at most, as a Hessian takes about n^2 evaluations.
MAX_VARIABLES, _MAX_MODES = 300, 24
#: The most ascent points, and entries of a Hessian, that are evaluated in one batch.
_MAX_BATCH, _MAX_PAIRS = 4096, 2048
#: Difference steps are rescaled until the second difference of the log-density lies in this range.
_MIN_DROP, _MAX_DROP = 0.3, 3
_FIRST_STEP, _MAX_RESCALINGS, _MAX_RESCALE = 1e-2, 12, 1e4
#: The floor on curvatures in units of those steps, and the least that allows a Newton step.
_MIN_CURVATURE, _NEWTON_CURVATURE = 1e-10, 1e-3
#: A mode is ignored this far below the best log-density, plus the second number for each variable.
_MAX_DEPTH, _DEPTH_PER_VARIABLE = 30, 5
#: A mode repeats a known one if it lies within 2 standard deviations, or if the log-density dips by
#: less than `_MIN_VALLEY` at these shares of the way to it.
_SAME_MODE_DROP, _MIN_VALLEY, _PATH = 2, 0.5, (0.03, 0.2, 0.5, 0.8, 0.97)
#: The standard deviation that marks a mode as known when no Gaussian fits it.
_UNFITTED_SCALE = 1e-3
#: The draws that check a Gaussian, and the effective sample size that it needs to be kept. A lone
#: mode needs more: local steps manage without it, and a funnel's mode lies in its neck.
_CHECK_DRAWS, _MIN_ESS, _MIN_LONE_ESS = 256, 8, 40
#: Modes with less mass are dropped. The rest get extra weight, as their masses are rough estimates.
_MIN_MASS, _EXTRA_WEIGHT = 1e-6, 0.01


def _climb(target: LogTarget, starts: Floats) -> tuple[Floats, Floats]:
    """Where ascents from the starts end, best first, and the values there."""
    n = starts.shape[1]
    space, layout = Reals(n), Reals(n)._layout()
    policy = {"starts": _core.to_points(starts, layout)}
    scheduler = {"policy": policy, "generation": 1 << 40, "batch_size": 3}
    config = {"space": space._data(None), "seed": 0, "batch_size": 1, "overlap": 1}
    config |= {"strategy": {"Multistart": scheduler}, "patience": patience(0)}
    # This search only chooses positions; `target` has the run's own runner evaluate them.
    search = _core.Search(_core.Runner(layout, 1, Retention(cache=REAL_CACHE), Limits(), 1), config)
    while len(points := search.ask(min(len(starts) * (2 * n + 3), _MAX_BATCH))):
        search.tell(points, target(points), outputs)
    optima = search.report("quick").optima()
    ends, values = optima["points"], optima["values"]
    order = np.argsort(-values)
    return ends[order], values[order]


def _laplace(target: LogTarget, mode: Floats, top: float) -> Gaussian | None:
    """The Gaussian at a mode. Differences span about a standard deviation, to outweigh rounding."""
    n, steps = len(mode), np.full(len(mode), _FIRST_STEP)

    def second_differences(offsets: Floats) -> Floats:
        values = target(np.concatenate([mode + offsets, mode - offsets]))
        total: Floats = 2 * top - values.reshape(2, -1).sum(axis=0)
        return total

    for _ in range(_MAX_RESCALINGS):
        diagonal = second_differences(np.diag(steps))
        if ((diagonal > _MIN_DROP) & (diagonal < _MAX_DROP)).all():
            break
        steps /= np.sqrt(diagonal.clip(1 / _MAX_RESCALE, _MAX_RESCALE))
    else:
        return None
    first, second = np.triu_indices(n, 1)
    hessian = np.diag(diagonal)
    batches = 1 + len(first) // _MAX_PAIRS
    for part in np.array_split(np.arange(len(first)), batches) if n > 1 else ():
        i, j = first[part], second[part]
        joint = second_differences((np.eye(n)[i] + np.eye(n)[j]) * steps)
        hessian[i, j] = hessian[j, i] = (joint - diagonal[i] - diagonal[j]) / 2
    if not np.isfinite(hessian).all():
        return None
    curvatures, axes = np.linalg.eigh(hessian)
    root = steps[:, None] * axes / np.sqrt(np.abs(curvatures).clip(_MIN_CURVATURE))
    # The ascent stopped a little short; one Newton step makes up the rest.
    values = target(np.concatenate([mode + np.diag(steps), mode - np.diag(steps)]))
    slopes = (values[:n] - values[n:]) / (2 * steps)
    shift = root @ np.clip(slopes @ root, -1, 1) if curvatures[0] > _NEWTON_CURVATURE else 0
    return Gaussian(mode + shift, cov=root @ root.T)


def find_modes(
    target: LogTarget, starts: Floats, chains: int, rng: np.random.Generator
) -> tuple[GaussianMixture, Floats] | None:
    """A mixture of the Gaussians that pass the check, and the chains' starts; None if none does."""
    fitted: list[Gaussian] = []
    kept, draws, log_weights = [], [], []
    ends, values = _climb(target, starts)
    for mode, top in zip(ends, values, strict=True):
        cutoff = values[0] - _MAX_DEPTH - _DEPTH_PER_VARIABLE * len(mode)
        if len(fitted) == _MAX_MODES or not top > cutoff:
            break
        if any(old.log_prob(old.mean) - old.log_prob(mode) < _SAME_MODE_DROP for old in fitted):
            continue
        # On a long, gentle ridge the ascents stall in different places, with no valley between.
        paths = [mode + np.outer(_PATH, old.mean - mode) for old in fitted]
        floors = target(np.concatenate(paths)).reshape(-1, len(_PATH)).min(axis=1) if paths else []
        if any(floor > top - _MIN_VALLEY for floor in floors):
            continue
        gaussian = _laplace(target, mode, top)
        fitted.append(gaussian or Gaussian(mode, _UNFITTED_SCALE))
        if gaussian is None:
            continue
        points = gaussian.sample(_CHECK_DRAWS, rng)
        logs = target(points) - gaussian.log_prob(points)
        weights = np.exp(logs - max(logs.max(), -1e300))
        if weights.sum() ** 2 > _MIN_ESS * weights @ weights:
            kept.append(gaussian)
            draws.append(points)
            log_weights.append(logs)
    if not kept:
        return None
    weights = np.exp(np.array(log_weights) - np.max(log_weights))
    if len(kept) == 1 and weights.sum() ** 2 < _MIN_LONE_ESS * (weights**2).sum():
        return None
    masses = weights.sum(axis=1) / weights.sum()
    is_heavy = masses > _MIN_MASS
    means, covariances = np.array([one.mean for one in kept]), np.array([one.cov for one in kept])
    picks = rng.choice(weights.size, chains, p=weights.ravel() / weights.sum())
    mixture = mixture_of(means[is_heavy], covariances[is_heavy], masses[is_heavy] + _EXTRA_WEIGHT)
    return mixture, np.concatenate(draws)[picks]
