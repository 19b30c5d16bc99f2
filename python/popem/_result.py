"""What a search returns."""

import math
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _core
from ._evaluation.worker import is_failed
from ._types import Array, Direction, Floats
from .models._adapter import Adapter

if TYPE_CHECKING:
    from .optimize._noise import Estimate
    from .optimize._search import Run

_HISTORY_ROW = np.dtype(
    [
        ("generation", np.int64),
        ("evaluations", np.int64),
        ("seconds", np.float64),
        ("best", np.float64),
        ("mean", np.float64),
        ("improved", np.int64),
    ]
)


class Stop(StrEnum):
    """Why a run ended. Each member equals its lower-case name."""

    TARGET = "target"
    MAX_EVALS = "max_evals"
    MAX_SECONDS = "max_seconds"
    MAX_GENERATIONS = "max_generations"
    CONVERGED = "converged"
    EXHAUSTED = "exhausted"
    CALLBACK = "callback"
    INTERRUPTED = "interrupted"


_MESSAGES = {
    None: "still running",
    Stop.TARGET: "reached the target",
    Stop.MAX_EVALS: "used all of max_evals",
    Stop.MAX_SECONDS: "used all of max_seconds",
    Stop.MAX_GENERATIONS: "used all of max_generations",
    Stop.CONVERGED: "stopped improving",
    Stop.EXHAUSTED: "evaluated every point of the space",
    Stop.CALLBACK: "stopped by the callback",
    Stop.INTERRUPTED: "interrupted",
}


class Evaluations(NamedTuple):
    """Evaluated points, in order, and their values."""

    points: Any
    values: Floats


class Result:
    """A search's outcome.

    Attributes:
        x: The best point evaluated or, under `noisy`, the one recommended; None before the first
            evaluation.
        fun: Its value or, under `noisy`, the mean of fresh evaluations of it.
        nfev: The number of points evaluated.
        nit: The number of generations, an unfinished one included.
        success: Whether `x` is feasible, has a value that is not NaN, and meets any target.
        message: Why the run ended, and what is lacking if it did not succeed.
        stop: Why the run ended; None while it goes on.
        direction: "maximize" or "minimize".
        seed: With `batch_size`, what it takes to repeat the run.
        batch_size: The number of points asked at a time.
        fun_error: Under `noisy`, the standard error of `fun`; otherwise 0.
        nfail: The number of evaluations that failed and were skipped.
    """

    def __init__(
        self,
        run: "Run",
        report: _core.Report,
        stop: Stop | None,
        estimate: "Estimate | None" = None,
    ) -> None:
        self._report, self._space, self._sign = report, run.space, run.sign
        self._start_model, self._logs, self._estimate = run.model, run.logs, estimate
        row, merit, violation = report.best()
        self.nfev, self.nfail, self.nit = report.counts()
        self.fun_error = 0.0
        if estimate is not None:
            row, merit, violation = estimate.row.astype(run.space._row_dtype), estimate.mean, 0
            self.nfev, self.fun_error = self.nfev + len(estimate.merits), estimate.error
            self.nfail += int(is_failed(estimate.merits).sum())
        self._is_feasible = not violation > 0
        self.x: Any = None if row is None else run.space._points(row)
        self.fun: Any = run.sign * merit
        self.stop = stop
        self.direction: Direction = run.direction
        self.seed, self.batch_size = run.seed, run.batch_size
        if row is None:
            lack = "nothing has been evaluated"
        elif math.isnan(merit) and estimate is not None:
            lack = "x has no fresh value that is a number"
        elif math.isnan(merit):
            lack = "every evaluation failed" if self.nfail == self.nfev else "every value was NaN"
        elif violation > 0:
            lack = "no feasible point was found"
        elif run.limits.target is not None and merit < run.sign * run.limits.target:
            lack = "the target was not reached"
        else:
            lack = ""
        self.success = not lack
        self.message = _MESSAGES[stop] + (f"; {lack}" if lack else "")

    @cached_property
    def model(self) -> Any:
        """The method's model, fitted up to the last evaluation; None if it has none."""
        state = self._report.model()
        if isinstance(state, Adapter):
            return state.model
        return state and self._start_model._with_data(state)

    @cached_property
    def history(self) -> dict[str, Array]:
        """Arrays with an entry a generation: generation, evaluations, seconds, best and mean.

        Long runs are thinned to 2,048 generations besides those that improved on the best, and
        to 32,768 of those.
        """
        rows = np.frombuffer(self._report.history(), _HISTORY_ROW)
        counts = {name: rows[name].copy() for name in ("generation", "evaluations", "seconds")}
        return counts | {name: self._sign * rows[name] for name in ("best", "mean")}

    @cached_property
    def evaluations(self) -> Evaluations | None:
        """The first 100,000 evaluations, or 32 MB of them, of a Python objective; else None."""
        if not self._logs:
            return None
        rows, merits = self._report.evaluations()
        if self._estimate is not None and len(merits) + len(self._estimate.merits) == self.nfev:
            rows = np.concatenate([rows, self._estimate.rows.astype(rows.dtype)])
            merits = np.concatenate([merits, self._estimate.merits])
        return Evaluations(self._space._points(rows), self._sign * merits)

    def _include(self, rows: Array, values: Floats) -> None:
        """Counts evaluations that workers finished out of turn, before a run was cut short."""
        if log := self.evaluations:
            logged, _ = self._report.evaluations()
            points = self._space._points(np.concatenate([logged, rows]))
            self.evaluations = Evaluations(points, np.append(log.values, values))
        self.nfev, self.nfail = self.nfev + len(values), self.nfail + int(is_failed(values).sum())

    def __getstate__(self) -> dict[str, Any]:
        names = [*vars(self), "model", "history", "evaluations"]
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    def __repr__(self) -> str:
        with np.printoptions(threshold=12, linewidth=1000):
            x = repr(self.x)
        return (
            f"Result(fun={self.fun:.12g}, nfev={self.nfev}, nit={self.nit}, success={self.success},"
            f" seed={self.seed},\n       message={self.message!r},\n       x={x})"
        )


class Optima(Result):
    """What `find_optima` returns: a `Result` whose `x` and `fun` list the optima, best first."""

    def __init__(
        self, run: "Run", report: _core.Report, stop: Stop | None, estimate: None = None
    ) -> None:
        super().__init__(run, report, stop)
        rows, merits = run.driver.optima()
        self.x, self.fun = run.space._points(rows), run.sign * merits

    def __repr__(self) -> str:
        values = np.array2string(self.fun, threshold=8)
        return f"Optima({len(self.fun)} found, fun={values}, nfev={self.nfev}, {self.message!r})"
