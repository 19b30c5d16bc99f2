"""Several methods on one objective, at equal budgets."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from ._checks import one_of, whole
from ._objective import BuiltIn
from ._result import Result
from ._run import Goal
from ._search import search
from ._types import Array, Direction, Floats

Axis = Literal["evaluations", "seconds"]


def best_so_far(results: Iterable[Result], by: Axis = "evaluations") -> tuple[Floats, Floats]:
    """A common axis, and each run's best value along it; NaN before a run has one."""
    one_of("by", by, ("evaluations", "seconds"))
    histories = [result.history for result in results]
    grid = np.unique(np.concatenate([history[by] for history in histories])).astype(float)
    if len(grid) > 2000:
        grid = grid[np.unique(np.geomspace(1, len(grid), 2000).round().astype(int)) - 1]
    curves = [
        np.append(np.nan, history["best"])[history[by].searchsorted(grid, "right")]
        for history in histories
    ]
    return grid, np.array(curves)


class Comparison:
    """What `compare` returns. Printing it shows the table.

    Attributes:
        results: For each label, a `Result` for each seed.
        table: Columns that `pandas.DataFrame` takes, with a row for each label.
    """

    def __init__(
        self, results: dict[Any, list[Result]], seconds: Floats, direction: Direction
    ) -> None:
        self.results = results

        def column(name: str) -> Array:
            return np.array([[getattr(run, name) for run in runs] for runs in results.values()])

        values = np.sort(column("fun"))[:, :: -1 if direction == "maximize" else 1]
        self.table: dict[str, Array] = {
            "method": np.array([str(label) for label in results]),
            "median": np.median(values, axis=1),
            "best": values[:, 0],
            "worst": values[:, -1],
            "success": column("success").mean(axis=1),
            "evaluations": np.median(column("nfev"), axis=1),
            "seconds": np.median(seconds, axis=1),
        }

    def curves(self, by: Axis = "evaluations") -> dict[Any, tuple[Floats, Floats]]:
        """For each label, a common axis and each seed's best value along it."""
        return {label: best_so_far(runs, by) for label, runs in self.results.items()}

    def __repr__(self) -> str:
        columns = [
            [
                name,
                *(
                    cell if name == "method" else f"{cell:.{3 if name == 'seconds' else 7}g}"
                    for cell in cells
                ),
            ]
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
    a `space` and a `direction`. Other keywords go to every run.
    """
    if direction is None:
        if not isinstance(objective, BuiltIn):
            raise TypeError('compare needs space= and direction="maximize" or "minimize"')
        direction = objective.direction
    keys = list(seeds) if isinstance(seeds, Iterable) else list(range(whole("seeds", seeds)))
    if not (keys and isinstance(methods, Mapping) and methods):
        raise ValueError("compare needs at least one seed, and a dict of at least one method")
    results: dict[Any, list[Result]] = {label: [] for label in methods}
    seconds = np.empty((len(methods), len(keys)))
    # Seeds are the outer loop, so that a bad method shows at once and drift in speed is shared.
    for column, seed in enumerate(keys):
        for row, (label, method) in enumerate(methods.items()):
            started = time.perf_counter()
            results[label].append(
                search(
                    Goal(direction),
                    objective,
                    space,
                    method=method,
                    max_evals=max_evals,
                    seed=seed,
                    **keywords,
                )
            )
            seconds[row, column] = time.perf_counter() - started
    return Comparison(results, seconds, direction)
