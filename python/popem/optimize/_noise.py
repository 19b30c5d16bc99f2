"""The end of a noisy run: choose a point without trusting one value, then measure it afresh.

What is left to do follows from the trial store alone, so a resumed run goes on where it was.
"""

import math
import time

import numpy as np

from .. import _core
from .._evaluation.options import Limits
from .._evaluation.runner import BY_HAND, Runner
from .._evaluation.trials import ESTIMATE, SELECTION, Table, rows_of
from .._result import Recommendation
from .._types import Array, Floats
from ..spaces._reals import CATEGORICAL, Box

#: The share of the limits that is held back for this, within these numbers of evaluations, and the
#: number held back with no limit. The manual states the first and the third.
_RESERVE, _MIN_RESERVE, _MAX_RESERVE, _USUAL_RESERVE = 0.08, 10, 2000, 120
#: The rest are rules of thumb. The consensus averages this share of the recent points, best first.
_CONSENSUS_SHARE = 0.7
#: The luckiest points that may challenge it, and the evaluations that each candidate needs.
_RIVALS, _EVALUATIONS_A_CANDIDATE = 7, 8
#: A rival has to win by this many standard errors.
_MARGIN = 3
#: While a run goes on, a consensus of more points than this is reused until the run has made this
#: share as many further evaluations. A callback then costs time in proportion to the run's length.
_LARGE_WINDOW, _STALE_SHARE = 1024, 0.25
#: Ctrl-C has to wait while a batch is built, so a batch holds about this many bytes at most.
_MAX_BATCH_BYTES = 32 << 20


def _reserved(max_evals: int | None) -> int:
    if max_evals is None:
        return _USUAL_RESERVE
    least = min(_MIN_RESERVE, max_evals // 2)
    return min(max(round(_RESERVE * max_evals), least), _MAX_RESERVE)


def less_reserve(limits: Limits) -> Limits:
    """The limits of the search itself."""
    evals, seconds = limits.max_evals, limits.max_seconds
    return limits._replace(
        max_evals=evals and evals - _reserved(evals),
        max_seconds=seconds and seconds * (1 - _RESERVE),
    )


class Remeasurement:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.space = runner, runner.space
        #: The last provisional recommendation, and the evaluations up to which it serves.
        self._provisional: tuple[Recommendation | None, float] = None, 0

    def _candidates(self) -> tuple[Array, int]:
        """The consensus of the better recent points, then the luckiest; and how many there were."""
        space, recent = self.space, self.runner.core.table("recent")
        order = np.argsort(-self.runner.sign * recent["values"], kind="stable")
        rows = rows_of(recent, space, space._core_dtype)[order]
        if len(rows) == 0:
            return rows, 0
        better = rows[: math.ceil(len(rows) * _CONSENSUS_SHARE)]
        if isinstance(space, Box):
            centre = space._coordinates(better).mean(axis=0)
            for i in np.flatnonzero(space._kinds == CATEGORICAL):
                centre[i] = np.bincount(better[:, i].astype(np.intp)).argmax()
        else:
            centre = (better.mean(axis=0) > 0.5).astype(np.uint8)
        distinct = list({row.tobytes(): row for row in rows[: 8 * _RIVALS]}.values())
        return np.vstack([space._decoded(centre[None]), *distinct[:_RIVALS]]), len(rows)

    def _measured(self) -> Table:
        """Its points stay packed, as thousands of long bitstrings take seconds to unpack."""
        return self.runner.core.table("remeasured")

    def run(self, max_evals: int | None, deadline: float, is_spent: bool) -> None:
        """Makes the evaluations that are left to make. The store must have no open batch."""
        core = self.runner.core
        candidates, _ = self._candidates()
        if len(candidates) == 0:
            return
        core.lift_limits()
        measured = self._measured()
        selected, estimated = map(measured["purposes"].tolist().count, (SELECTION, ESTIMATE))
        room = (max_evals or math.inf) - core.evaluations + selected + estimated
        budget = int(room if is_spent else min(room, _reserved(max_evals)))
        if estimated == 0:
            rivals = candidates[: budget // _EVALUATIONS_A_CANDIDATE]
            halfway = (time.monotonic() + deadline) / 2
            if len(rivals) > 1:
                self._measure(rivals, budget // 2 // len(rivals), selected, SELECTION, halfway)
            elif core.counts()["infeasible"] and budget > 1:
                # Feasible points may have an infeasible consensus.
                self._measure(candidates[:1], 1, selected, SELECTION, halfway)
            measured = self._measured()
        left = budget - (len(measured["ids"]) - estimated)
        self._measure(self._choice(candidates, measured)[None], left, estimated, ESTIMATE, deadline)

    def _measure(self, rows: Array, repeats: int, made: int, purpose: int, deadline: float) -> None:
        """Evaluates the rows `repeats` times in all, or to the deadline but at least once.

        An earlier call has `made` some of these evaluations.
        """
        total = repeats * len(rows)
        most = _MAX_BATCH_BYTES // rows[0].nbytes if deadline == math.inf else 1
        step = max(most, len(rows), self.runner.options.workers or 1)
        for done in range(made, total, step):
            if done >= len(rows) and time.monotonic() > deadline:
                break
            turns = np.arange(done, min(done + step, total)) % len(rows)
            self.runner.evaluate(rows[turns], purpose)

    def _choice(self, candidates: Array, measured: Table) -> Array:
        """The first feasible candidate, unless another beats it by more than noise would."""
        space, points = self.space, measured["points"]
        if len(chosen := np.flatnonzero(measured["purposes"] == ESTIMATE)):
            return np.asarray(rows_of({"points": points[chosen[0]]}, space, space._core_dtype)[0])
        genes = _core.to_points(candidates, space._layout())["genes"]
        packed = np.frombuffer(genes, points.dtype).reshape(len(candidates), -1)
        own = [(points == candidate).all(axis=1) for candidate in packed]
        eligible = [
            i for i, mask in enumerate(own) if not _is_violated(measured["violations"][mask])
        ]
        if len(points) == 0 and not self._is_presumably_feasible(candidates[0]):
            eligible = eligible[1:]
        values = [_numbers(self.runner.sign * measured["values"][own[i]]) for i in eligible]
        return np.asarray(candidates[eligible[_winner(values)] if eligible else 1])

    def _is_presumably_feasible(self, row: Array) -> bool:
        runner = self.runner
        if runner.objective is BY_HAND and runner.constraints:
            return bool((runner.constraints.values(row.astype(self.space._row_dtype)) <= 0).all())
        return not runner.core.counts()["infeasible"]

    def recommendation(self, evaluations: int | None) -> Recommendation | None:
        """None until the run has a feasible point. `evaluations` is given while the run goes on."""
        if evaluations is not None and evaluations < self._provisional[1]:
            provisional = self._provisional[0]
            return provisional and provisional._replace(row=provisional.row.copy())
        candidates, window = self._candidates()
        if window == 0:
            return None
        measured = self._measured()
        row = self._choice(candidates, measured).astype(self.space._row_dtype)
        is_fresh = measured["purposes"] == ESTIMATE
        fresh, violations = _numbers(measured["values"][is_fresh]), measured["violations"][is_fresh]
        with np.errstate(all="ignore"):
            error = fresh.std(ddof=1) / len(fresh) ** 0.5 if len(fresh) > 1 else math.nan
            mean = fresh.mean() if len(fresh) else math.nan
        if evaluations is not None and window > _LARGE_WINDOW:
            self._provisional = Recommendation(row.copy()), evaluations + _STALE_SHARE * window
        return Recommendation(row, float(mean), float(error), _is_violated(violations))


def _numbers(values: Floats) -> Floats:
    return np.asarray(values[~np.isnan(values)])


def _is_violated(violations: Floats) -> bool:
    """Constraints may be noisy too, so the majority decides."""
    return bool(2 * np.count_nonzero(violations) > len(violations))


def _winner(samples: list[Floats]) -> int:
    """The index of the sample with the highest mean. The first has the benefit of the doubt."""
    measured = [sample for sample in samples if len(sample)]
    if not measured:
        return 0
    with np.errstate(all="ignore"):
        means = np.array([sample.mean() if len(sample) else np.nan for sample in samples])
        variance = np.median(np.nan_to_num([sample.var() for sample in measured]))
        error = np.sqrt(2 * variance / max(np.mean([len(sample) for sample in measured]) - 1, 1))
    means[np.isnan(means)] = -np.inf
    means[0] += _MARGIN * error if np.isfinite(error) else 0
    return int(means.argmax())
