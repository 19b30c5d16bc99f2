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
_RESERVE, _MIN_RESERVE, _MAX_RESERVE, _USUAL_RESERVE = 0.08, 5, 2000, 120
#: The rest are rules of thumb. The consensus averages this share of the recent points, best first.
_CONSENSUS_SHARE = 0.7
#: A point may be the best if its value is within this many standard deviations of the luckiest.
_SHORTLIST_WITHIN = 4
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


def reserve(limits: Limits) -> tuple[int, float]:
    """The evaluations and the seconds that the search has to leave."""
    return _reserved(limits.max_evals), _RESERVE * (limits.max_seconds or 0)


class Remeasurement:
    def __init__(self, runner: Runner, search: _core.Search, is_declared: bool) -> None:
        self.runner, self.space, self.search = runner, runner.space, search
        #: Whether the user said that there is noise, and so expects no value but a fresh one.
        self.is_declared = is_declared
        #: The last provisional recommendation, and the evaluations up to which it serves.
        self._provisional: tuple[Recommendation | None, float] = None, 0

    def _shortlist(self) -> tuple[Array, Floats]:
        """The latest points or, where the noise is measured, those that may be best; best first."""
        space, recent = self.space, self.runner.core.table("recent")
        losses, (_, noise) = -self.runner.sign * recent["values"], self.search.noise()
        order = np.argsort(losses, kind="stable")
        if noise is not None and len(order):
            order = order[losses[order] <= losses[order[0]] + _SHORTLIST_WITHIN * noise]
        return rows_of(recent, space, space._core_dtype)[order], recent["values"][order]

    def _candidates(self, rows: Array) -> Array:
        """The consensus of the better part of the shortlist, and then its luckiest points."""
        space = self.space
        better = rows[: math.ceil(len(rows) * _CONSENSUS_SHARE)]
        if isinstance(space, Box):
            centre = space._coordinates(better).mean(axis=0)
            for i in np.flatnonzero(space._kinds == CATEGORICAL):
                centre[i] = np.bincount(better[:, i].astype(np.intp)).argmax()
        else:
            centre = (better.mean(axis=0) > 0.5).astype(np.uint8)
        distinct = list({row.tobytes(): row for row in rows[: 8 * _RIVALS]}.values())
        return np.vstack([space._decoded(centre[None]), *distinct[:_RIVALS]])

    def _measured(self) -> Table:
        """Its points stay packed, as thousands of long bitstrings take seconds to unpack."""
        return self.runner.core.table("remeasured")

    def run(self, max_evals: int | None, deadline: float, is_spent: bool) -> None:
        """Makes the evaluations that are left to make. The store must have no open batch."""
        core = self.runner.core
        shortlist, _ = self._shortlist()
        if len(shortlist) == 0:
            return
        candidates = self._candidates(shortlist)
        core.lift_limits()
        measured = self._measured()
        selected, estimated = map(measured["purposes"].tolist().count, (SELECTION, ESTIMATE))
        room = (max_evals or math.inf) - core.evaluations + selected + estimated
        budget = int(room if is_spent else min(room, _reserved(max_evals)))
        if estimated == 0:
            # The luckiest points may lie in several basins, so their consensus is always tested.
            least = 2 if self.search.noise()[1] is not None and budget >= 4 else 0
            rivals = candidates[: max(budget // _EVALUATIONS_A_CANDIDATE, least)]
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
        residuals = self.runner.core.table("best").get("residuals", rows[:0])
        most = (
            _MAX_BATCH_BYTES // (rows[0].nbytes + residuals.nbytes) if deadline == math.inf else 1
        )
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
            return bool(
                runner.constraints.values(row.astype(self.space._row_dtype)).violations() == 0
            )
        return not runner.core.counts()["infeasible"]

    def recommendation(self, evaluations: int | None) -> Recommendation | None:
        """None until the run has a feasible point. `evaluations` is given while the run goes on."""
        if evaluations is not None and evaluations < self._provisional[1]:
            provisional = self._provisional[0]
            return provisional and provisional._replace(row=provisional.row.copy())
        shortlist, values = self._shortlist()
        if (window := len(shortlist)) == 0:
            return None
        candidates, measured = self._candidates(shortlist), self._measured()
        row = self._choice(candidates, measured).astype(self.space._row_dtype)
        is_fresh = measured["purposes"] == ESTIMATE
        fresh, violations = _numbers(measured["values"][is_fresh]), measured["violations"][is_fresh]
        with np.errstate(all="ignore"):
            error = fresh.std(ddof=1) / len(fresh) ** 0.5 if len(fresh) > 1 else math.nan
            mean = fresh.mean() if len(fresh) else math.nan
        chosen = Recommendation(row, float(mean), float(error), _is_violated(violations))
        chosen = chosen._replace(trial=self.runner.core.table("last_remeasured"))
        if not (len(fresh) or self.is_declared):
            chosen = self._nearest_trial(row, shortlist, values)
        if evaluations is not None and window > _LARGE_WINDOW:
            kept = chosen._replace(row=chosen.row.copy())
            self._provisional = kept, evaluations + _STALE_SHARE * window
        return chosen

    def _nearest_trial(self, row: Array, shortlist: Array, values: Floats) -> Recommendation:
        """Stands in for a point that has no fresh value, with the mean of its own values."""
        offsets = shortlist - row.astype(float)
        with np.errstate(all="ignore"):
            distances = np.nansum((offsets / offsets.std(axis=0).clip(1e-300)) ** 2, axis=1)
        nearest = shortlist[distances.argmin()]
        own = values[(shortlist == nearest).all(axis=1)]
        noise = self.search.noise()[1] or (own if len(own) > 1 else values).std()
        return Recommendation(nearest.astype(row.dtype), own.mean(), noise / len(own) ** 0.5)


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
