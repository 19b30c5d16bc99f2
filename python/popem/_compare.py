"""`compare`, which runs several methods on one objective at equal budgets, and its result."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from ._checks import one_of, whole
from ._evaluation.objective import direction_for
from ._progress import attach_result
from ._result import Result
from ._types import Array, Direction, Floats
from .optimize._minimize import search
from .optimize._search import Goal

Axis = Literal["evaluations", "seconds"]
#: A longer curve is thinned to this many log-spaced points, which is plenty for a plot.
_MAX_CURVE_POINTS = 2000


def best_so_far(results: Iterable[Result], by: Axis = "evaluations") -> tuple[Floats, Floats]:
    """A common axis, and each run's best value along it; NaN before a run has one."""
    one_of("by", by, ("evaluations", "seconds"))
    histories = [result.history for result in results]
    grid = np.unique(np.concatenate([history[by] for history in histories])).astype(float)
    if len(grid) > _MAX_CURVE_POINTS:
        kept = np.geomspace(1, len(grid), _MAX_CURVE_POINTS).round().astype(int)
        grid = grid[np.unique(kept) - 1]
    curves = [
        np.append(np.nan, history["best"])[history[by].searchsorted(grid, "right")]
        for history in histories
    ]
    return grid, np.array(curves)


def _ranked(runs: list[Result], direction: Direction) -> Floats:
    """The runs' values, best first; NaN, which stands for infeasible too, comes last."""
    values = np.array([run.fun if run._is_feasible else np.nan for run in runs])
    return -np.sort(-values) if direction == "maximize" else np.sort(values)


class Comparison:
    """What `compare` returns. Printing it shows the table.

    Attributes:
        results: For each label, a `Result` for each seed.
        table: Columns that `pandas.DataFrame` takes, with a row for each label. A run that ends
            infeasible counts as NaN, and NaN ranks last.
    """

    def __init__(
        self,
        results: dict[Any, list[Result]],
        seconds: Mapping[Any, list[float]],
        direction: Direction,
    ) -> None:
        self.results = results

        def column(name: str, summary: Callable[[list[Any]], Any]) -> Array:
            return np.array(
                [summary([getattr(run, name) for run in runs]) for runs in results.values()]
            )

        ranked = [_ranked(runs, direction) for runs in results.values()]
        middles = [values[(len(values) - 1) // 2 : len(values) // 2 + 1] for values in ranked]
        self.table: dict[str, Array] = {
            "method": np.array([str(label) for label in results]),
            "median": np.array([middle.mean() for middle in middles]),
            "best": np.array([values[0] for values in ranked]),
            "worst": np.array([values[-1] for values in ranked]),
            "success": column("success", np.mean),
            "evaluations": column("nfev", np.median),
            "seconds": np.array([np.median(seconds[label]) for label in results]),
        }

    def curves(self, by: Axis = "evaluations") -> dict[Any, tuple[Floats, Floats]]:
        """For each label, a common axis and each seed's best value along it."""
        return {label: best_so_far(runs, by) for label, runs in self.results.items()}

    def __repr__(self) -> str:
        formats = {"method": "", "seconds": ".3g"}
        columns = [
            [name, *(format(cell, formats.get(name, ".7g")) for cell in cells)]
            for name, cells in self.table.items()
        ]
        widths = [max(map(len, column)) for column in columns]
        rows = zip(*columns, strict=True)
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def compare(
    objective: Any,
    methods: Mapping[Any, Any],
    *,
    max_evals: int,
    seeds: int | Iterable[int] = 10,
    space: Any = None,
    direction: Direction | None = None,
    **keywords: Any,
) -> Comparison:
    """Run each of `{label: method}` on each seed, with the same budget.

    `seeds` is a number of them or the seeds themselves. An objective that is not built in needs
    a `space` and a `direction`. Other keywords go to every run. An exception, or Ctrl-C, reaches
    the caller with a `Comparison` of the finished runs as its `popem_result`.
    """
    direction = direction_for(objective, direction, "compare")
    keys = list(seeds) if isinstance(seeds, Iterable) else list(range(whole("seeds", seeds)))
    if not (keys and isinstance(methods, Mapping) and methods):
        raise ValueError("compare needs at least one seed, and a dict of at least one method")
    results: dict[Any, list[Result]] = {}
    seconds: dict[Any, list[float]] = {}
    keywords["max_evals"] = max_evals
    try:
        # Seeds are the outer loop, so that a bad method shows at once and drift in speed is shared.
        for seed, (label, method) in itertools.product(keys, methods.items()):
            started = time.perf_counter()
            result = search(Goal(direction), objective, space, method=method, seed=seed, **keywords)
            seconds.setdefault(label, []).append(time.perf_counter() - started)
            results.setdefault(label, []).append(result)
    except BaseException as error:
        if results or hasattr(error, "popem_result"):
            attach_result(error, Comparison(results, seconds, direction))
        raise
    return Comparison(results, seconds, direction)
