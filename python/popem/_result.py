"""What a search returns."""

import math
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._evaluation.constraints import EQUALITY_TOLERANCE
from ._evaluation.trials import CANCELLED, COMPLETE, Table, rows_of, to_dataframe
from ._types import Array, Data, Direction, Floats
from .models._adapter import Adapter
from .spaces import Space

HISTORY_ROW = np.dtype(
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
    UNBOUNDED = "unbounded"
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
    Stop.UNBOUNDED: "kept improving as x ran toward a missing bound",
    Stop.CALLBACK: "stopped by the callback",
    Stop.INTERRUPTED: "interrupted",
}
#: A message names this many broken constraints at most.
_MAX_NAMED = 10
_OUTPUTS = "constraints", "equalities", "residuals"


class Evaluations(NamedTuple):
    """Evaluated points, in order, and their values."""

    points: Any
    values: Floats


class Setup(NamedTuple):
    """What a result needs to know of its search."""

    space: Space
    direction: Direction
    seed: int
    batch_size: int
    target: float | None
    #: The model that the method began with, if it has one: built in, or in an `Adapter`.
    model: Any
    has_log: bool


class Recommendation(NamedTuple):
    """The row that a noisy run chose, and what fresh evaluations say of it."""

    row: Array
    mean: float = math.nan
    error: float = math.nan
    violation: float = 0.0
    #: The latest fresh evaluation.
    trial: Table | None = None


def history_of(report: _core.Report, direction: Direction) -> dict[str, Array]:
    rows = np.frombuffer(report.history(), HISTORY_ROW)
    signs = dict.fromkeys(("best", "mean"), 1 if direction == "maximize" else -1)
    return {name: signs.get(name, 1) * rows[name] for name in rows.dtype.names or ()}


def model_of(report: _core.Report, start: Any) -> Any:
    state = report.model()
    if isinstance(start, Adapter):
        return (state or start).model
    return state and start and start._with_data(state)


class Result:
    """A search's outcome.

    Attributes:
        x: The best point evaluated or, under `noisy`, the one recommended; None before the first
            evaluation.
        fun: Its value or, under `noisy`, the mean of fresh evaluations of it.
        nfev: The number of points evaluated.
        nit: The number of generations, an unfinished one included.
        success: Whether `x` is feasible, has a value that is not NaN, and meets any target.
            It is false if the problem looks unbounded.
        message: Why the run ended, what is lacking if it did not succeed, and what failed.
        stop: Why the run ended; None while it goes on.
        direction: "maximize" or "minimize".
        seed: With `batch_size`, what it takes to repeat the run.
        batch_size: The number of points asked at a time.
        fun_error: Under `noisy`, the standard error of `fun`; otherwise 0.
        nfail: The number of evaluations without a value: those that failed and were skipped, and
            those that returned NaN. `message` tells them apart.
        constraints: The value of each inequality at `x`, which is at most 0 if it holds.
        equalities: The value of each equality at `x`.
        residuals: After `least_squares`, the residuals at `x`; otherwise empty.
    """

    def __init__(
        self,
        setup: Setup,
        report: _core.Report,
        stop: Stop | None,
        recommendation: Recommendation | None = None,
    ) -> None:
        self._setup, self._report = setup, report
        row, value, violation = report.best()
        self.nfev, failures, nans, self.nit = report.counts()
        self.nfail, self.fun_error = failures + nans, 0.0
        if recommendation:
            row, value, self.fun_error, violation, _ = recommendation
        self._recommendation = recommendation
        self._is_feasible = not violation > 0
        self.x: Any = None if row is None else setup.space._points(row)
        self.fun: Any = value
        self.stop = stop
        self.direction: Direction = setup.direction
        self.seed, self.batch_size = setup.seed, setup.batch_size
        if row is None:
            lack = "nothing has been evaluated"
        elif math.isnan(value) and recommendation:
            lack = "x has no fresh value that is a number"
        elif math.isnan(value):
            lack = "every value was NaN" if nans else "every evaluation failed"
        elif violation > 0:
            lack = "no feasible point was found" + self._broken()
        elif stop is Stop.UNBOUNDED:
            lack = "the problem looks unbounded, so give the space bounds"
        elif setup.target is not None and (
            value < setup.target if setup.direction == "maximize" else value > setup.target
        ):
            lack = "the target was not reached"
        else:
            lack = ""
        self.success = not lack
        self.message = _MESSAGES[stop] + (f"; {lack}" if lack else "")
        if stop is Stop.TARGET and recommendation and lack:
            self.message = f"the search's own values met the target; on fresh ones, {lack}"
        if stop is Stop.EXHAUSTED and self.nfev < setup.space._size():
            self.message = self.message.replace("evaluated every point", "asked for every point", 1)
        if recommendation and not math.isnan(value):
            self.message += "; the values are noisy, so fun has the standard error fun_error"
        if failures:
            self.message += f"; {failures} of {self.nfev} evaluations failed"
        if nans:
            self.message += f"; {nans} of {self.nfev} evaluations returned NaN"

    def _broken(self) -> str:
        """The constraints that the point breaks, named as in `to_dataframe`."""
        below, equal = (Result._outputs(self, name) for name in ("inequalities", "equalities"))
        names = [f"constraint[{i}] = {below[i]:.3g}" for i in np.flatnonzero(~(below <= 0))]
        gaps = np.flatnonzero(~(abs(equal) <= EQUALITY_TOLERANCE))
        names += [f"equality[{i}] = {equal[i]:.3g}" for i in gaps]
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        if len(gaps) == 0 and below.max(initial=0) < EQUALITY_TOLERANCE:
            more += " (give inequalities that leave no room between them as equalities=)"
        return f", and the nearest breaks {', '.join(names[:_MAX_NAMED])}{more}" if names else ""

    def _outputs(self, name: str) -> Floats:
        """A column of the tables of trials, at `x`."""
        if chosen := self._recommendation:
            return np.asarray(self._looked_up(name, chosen.row[None], chosen.trial)[0])
        return np.asarray(self._report.best_trial().get(name, np.empty((1, 0)))[0])

    def _looked_up(self, name: str, rows: Array, latest: Table | None = None) -> Floats:
        """The same at any rows; NaN where the log no longer holds it."""
        best, space = self._report.best_trial(), self._setup.space
        found = np.full((len(rows), best.get(name, np.empty((1, 0))).shape[1]), np.nan)
        for table in (self._report.trials(), best, latest) if found.size else ():
            if table and name in table:
                places = {row.tobytes(): i for i, row in enumerate(rows_of(table, space))}
                for own, row in zip(found, rows, strict=True):
                    if (place := places.get(row.tobytes())) is not None:
                        values = table[name][place, : len(own)]
                        own[: len(values)] = values
        return found

    @cached_property
    def constraints(self) -> Floats:
        return self._outputs("inequalities")

    @cached_property
    def equalities(self) -> Floats:
        return self._outputs("equalities")

    @cached_property
    def residuals(self) -> Floats:
        return self._outputs("residuals")

    @cached_property
    def model(self) -> Any:
        """The method's model, fitted up to the last evaluation; None if it has none."""
        return model_of(self._report, self._setup.model)

    @cached_property
    def history(self) -> dict[str, Array]:
        """Arrays with an entry a generation: generation, evaluations, seconds, best and mean.

        Long runs are thinned to 2,048 generations besides those that improved on the best, and
        to 32,768 of those.
        """
        history = history_of(self._report, self.direction)
        return {name: column for name, column in history.items() if name != "improved"}

    @cached_property
    def _trials(self) -> tuple[Any, Table] | None:
        """The logged points as the user sees them, and the other columns of their table."""
        if not self._setup.has_log:
            return None
        table, space = self._report.trials(), self._setup.space
        return space._points(rows_of(table, space)), table | {"points": None}

    @cached_property
    def evaluations(self) -> Evaluations | None:
        """The first 100,000 evaluations, or 32 MB of them, of a Python objective; else None."""
        if self._trials is None:
            return None
        points, table = self._trials
        if (is_evaluated := table["statuses"] != CANCELLED).all():
            return Evaluations(points, table["values"])
        rows = rows_of(self._report.trials(), space := self._setup.space)
        return Evaluations(space._points(rows[is_evaluated]), table["values"][is_evaluated])

    def to_dataframe(self) -> Any:
        """A `pandas.DataFrame` with a row for each trial of `evaluations`, or that was cancelled.

        Its columns are the variables, as `x[0]` or by their keys; `value`; any `constraint[0]` and
        `equality[0]`, with their total `violation`; `status`, which is "complete", "nan", "failed"
        or "cancelled"; `purpose`, which is "search", "given", "repeat" (a test for noise) or, at
        the end of a noisy run, "selection" or "estimate"; and each key of `Output.info`.
        """
        if self._trials is None:
            raise ValueError("the trials of a built-in or compiled objective are not kept")
        return to_dataframe(*self._trials)

    def __getstate__(self) -> Data:
        public = [name for name in vars(self) if not name.startswith("_")]
        names = [*public, *_OUTPUTS, "model", "history", "evaluations", "_trials", "_is_feasible"]
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: Data) -> None:
        vars(self).update(dict.fromkeys(_OUTPUTS, np.empty(0)) | state)
        if "_trials" not in state:
            # A pickle of the first release has only the points and the values.
            points, values = state["evaluations"] or (None, ())
            tags = {
                "statuses": np.full(len(values), COMPLETE),
                "purposes": np.zeros(len(values), int),
            }
            self._trials = state["evaluations"] and (points, {"values": values} | tags)

    def __repr__(self) -> str:
        with np.printoptions(threshold=12, linewidth=1000):
            x = repr(self.x)
        return (
            f"Result(fun={self.fun:.12g}, nfev={self.nfev}, nit={self.nit}, success={self.success},"
            f" seed={self.seed},\n       message={self.message!r},\n       x={x})"
        )


class Optima(Result):
    """What `find_optima` returns: a `Result` whose `x` and `fun` list the optima, best first.

    Its `constraints` and `equalities` have a row for each, which is NaN past the end of the log.
    """

    def __init__(
        self, setup: Setup, report: _core.Report, stop: Stop | None, max_optima: int
    ) -> None:
        super().__init__(setup, report, stop)
        optima, (row, value, violation) = report.optima(), report.best()
        rows, self.fun = rows_of(optima, setup.space), optima["values"]
        # A run that ends in the middle of its first climb still has its best point to show.
        if len(rows) == 0 and row is not None and not (math.isnan(value) or violation > 0):
            rows, self.fun = row[None], np.array([value])
        self.x, self._rows = setup.space._points(rows), rows.copy()
        if len(rows) == max_optima:
            self.message += f"; the list is full at max_optima={max_optima}, so there may be more"

    def _outputs(self, name: str) -> Floats:
        return self._looked_up(name, self._rows)

    def __repr__(self) -> str:
        values = np.array2string(self.fun, threshold=8)
        return f"Optima({len(self.fun)} found, fun={values}, nfev={self.nfev}, {self.message!r})"
