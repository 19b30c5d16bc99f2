"""The end of a noisy run: choose a point without trusting one value, then measure it afresh."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ._types import Array, Floats
from .spaces import Space
from .spaces._reals import LABEL, Box

#: The share of the limits that is held back for this.
RESERVE = 0.08
_RIVALS = 7


def reserved(max_evals: int | None) -> int:
    """The evaluations held back."""
    if max_evals is None:
        return 120
    return min(max(round(RESERVE * max_evals), min(10, max_evals // 2)), 2000)


def candidates(
    space: Space, rows: Array, merits: Floats, violations: Callable[[Array], Floats] | None
) -> Array:
    """The consensus of the better of the latest points, and then the luckiest few of them."""
    rows = rows.astype(space._raw_dtype()["dtype"])[np.argsort(-merits, kind="stable")]
    better = rows[: math.ceil(len(rows) * 0.7)]
    if isinstance(space, Box):
        centre = space._coordinates(better).mean(axis=0)
        for i in np.flatnonzero(space._kinds == LABEL):
            centre[i] = np.bincount(better[:, i].astype(np.intp)).argmax()
    else:
        centre = (better.mean(axis=0) > 0.5).astype(np.uint8)
    firsts = np.sort(np.unique(rows[: 8 * _RIVALS], axis=0, return_index=True)[1])
    consensus = space._decoded(centre[None])
    is_feasible = violations is None or violations(consensus.astype(space._row_dtype))[0] == 0
    return np.concatenate([consensus[: int(is_feasible)], rows[firsts[:_RIVALS]]])


class Estimate(NamedTuple):
    """A recommended row and what fresh evaluations say of it."""

    row: Array
    mean: float
    error: float
    #: Every evaluation made for this.
    rows: Array
    merits: Floats


def estimate_of(row: Array, fresh: Floats, rows: Array, merits: Floats) -> Estimate:
    fresh = fresh[~np.isnan(fresh)]
    with np.errstate(all="ignore"):
        error = fresh.std(ddof=1) / len(fresh) ** 0.5 if len(fresh) > 1 else math.nan
        return Estimate(
            row, float(fresh.mean()) if len(fresh) else math.nan, float(error), rows, merits
        )


class Assessment:
    """Spends `budget` evaluations, or the time to `deadline`, on choosing and then measuring."""

    def __init__(self, evaluate: Callable[[Array], Floats], budget: int, deadline: float) -> None:
        self.evaluate, self.budget, self.deadline = evaluate, budget, deadline
        self.rows: list[Array] = []
        self.merits: list[Floats] = []

    def _measure(self, rows: Array, repeats: int, until: float) -> Floats:
        """By repeat and row; at least one repeat."""
        taken: list[Floats] = []
        size = max(1, min(repeats, 64 // len(rows))) if until == math.inf else 1
        while len(taken) < repeats and not (taken and time.monotonic() > until):
            self.rows.append(np.tile(rows, (min(size, repeats - len(taken)), 1)))
            self.merits.append(self.evaluate(self.rows[-1]))
            taken.extend(self.merits[-1].reshape(-1, len(rows)))
        return np.array(taken)

    def _choose(self, rows: Array) -> Array:
        """The first candidate, unless another beats it by more than noise would explain."""
        rows = rows[: self.budget // 8] if self.budget >= 16 else rows[:1]
        if len(rows) == 1:
            return rows
        halfway = (time.monotonic() + self.deadline) / 2
        merits = self._measure(rows, self.budget // 2 // len(rows), halfway)
        counts = (~np.isnan(merits)).sum(axis=0)
        with np.errstate(all="ignore"):
            means = np.nansum(merits, axis=0) / counts
            variances = np.nansum((merits - means) ** 2, axis=0) / counts
            error = np.sqrt(np.median(np.nan_to_num(variances)) * 2 / max(counts.mean() - 1, 1))
        means[np.isnan(means)] = -np.inf
        means[0] += 3 * error if np.isfinite(error) else 0
        return rows[[means.argmax()]]

    def run(self, candidates: Array) -> Estimate:
        row = self._choose(candidates)
        fresh = self._measure(row, self.budget - sum(map(len, self.merits)), self.deadline).ravel()
        rows, merits = np.concatenate([row[:0], *self.rows]), np.concatenate([[], *self.merits])
        return estimate_of(row[0], fresh, rows, merits)
