"""The end of a noisy run: choose a point without trusting one value, then measure it afresh."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._evaluation.options import Limits
from .._types import Array, Floats
from ..spaces import Space
from ..spaces._reals import CATEGORICAL, Box

#: The share of the limits that is held back for this.
_RESERVE = 0.08
_RIVALS = 7


def reserved(max_evals: int | None) -> int:
    """The evaluations held back."""
    if max_evals is None:
        return 120
    return min(max(round(_RESERVE * max_evals), min(10, max_evals // 2)), 2000)


def less_reserve(limits: Limits) -> Limits:
    """The limits of the search itself."""
    evals, seconds = limits.max_evals, limits.max_seconds
    return limits._replace(
        max_evals=evals and evals - reserved(evals),
        max_seconds=seconds and seconds * (1 - _RESERVE),
    )


def candidates(
    space: Space, rows: Array, merits: Floats, violations: Callable[[Array], Floats] | None
) -> Array:
    """The consensus of the better of the latest points, and then the luckiest few of them."""
    rows = rows.astype(space._core_dtype)[np.argsort(-merits, kind="stable")]
    better = rows[: math.ceil(len(rows) * 0.7)]
    if isinstance(space, Box):
        centre = space._coordinates(better).mean(axis=0)
        for i in np.flatnonzero(space._kinds == CATEGORICAL):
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


class Assessment:
    """Chooses among `candidates`, and then measures the one chosen.

    `known` holds rows and their values from before a resume, which serve for as long as the same
    rows come in the same order.
    """

    def __init__(
        self, candidates: Array, evaluate: Callable[[Array], Floats], known: tuple[Array, Floats]
    ) -> None:
        self.candidates, self.evaluate, self.known = candidates, evaluate, known
        self.batches, self.merits = [candidates[:0]], np.empty(0)
        #: The row chosen, and how many evaluations went into choosing it.
        self.choice: tuple[Array, int] | None = None

    def run(self, budget: int, deadline: float, at_once: int) -> None:
        """About `at_once` rows are evaluated together, which an interruption may cost."""
        at_once = at_once if deadline == math.inf else 1
        rows = self.candidates[: budget // 8 if budget >= 16 else 1]
        if len(rows) > 1:
            self._measure(
                rows, budget // 2 // len(rows), (time.monotonic() + deadline) / 2, at_once
            )
            rows = rows[[_winner(self.merits.reshape(-1, len(rows)))]]
        self.choice = rows[0], len(self.merits)
        self._measure(rows, budget - len(self.merits), deadline, at_once)

    def estimate(self) -> Estimate:
        row, first = self.choice or (self.candidates[0], len(self.merits))
        fresh = self.merits[first:][~np.isnan(self.merits[first:])]
        with np.errstate(all="ignore"):
            error = fresh.std(ddof=1) / len(fresh) ** 0.5 if len(fresh) > 1 else math.nan
            mean = fresh.mean() if len(fresh) else math.nan
        return Estimate(row, float(mean), float(error), np.concatenate(self.batches), self.merits)

    def _measure(self, rows: Array, repeats: int, until: float, at_once: int) -> None:
        """At least one repeat."""
        size = max(1, at_once // len(rows))
        for done in range(0, repeats, size):
            if done and time.monotonic() > until:
                break
            batch = np.tile(rows, (min(size, repeats - done), 1))
            earlier, merits = (part[len(self.merits) :][: len(batch)] for part in self.known)
            if not np.array_equal(earlier, batch[: len(earlier)]):
                self.known, merits = (earlier[:0], merits[:0]), merits[:0]
            if len(merits) < len(batch):
                merits = np.append(merits, self.evaluate(batch[len(merits) :]))
            self.batches.append(batch)
            self.merits = np.append(self.merits, merits)


def _winner(merits: Floats) -> int:
    """The first column, unless another beats it by more than noise would explain."""
    counts = (~np.isnan(merits)).sum(axis=0)
    with np.errstate(all="ignore"):
        means = np.nansum(merits, axis=0) / counts
        variances = np.nansum((merits - means) ** 2, axis=0) / counts
        error = np.sqrt(np.median(np.nan_to_num(variances)) * 2 / max(counts.mean() - 1, 1))
    means[np.isnan(means)] = -np.inf
    means[0] += 3 * error if np.isfinite(error) else 0
    return int(means.argmax())
