"""The search loop, stepped by hand."""

import threading
from collections.abc import Mapping
from typing import Any

from ._checks import fits_in_memory, whole
from ._result import Result
from ._run import Goal, Run
from ._types import Direction, Seed
from ._values import as_values
from .methods import Method
from .spaces import Space


class Optimizer:
    """Ask for points, evaluate them however you like, and tell the values.

    The keywords are those of `maximize`. Limits set `result.stop`, and `ask` returns no more
    points than `max_evals` has room for. Under `noisy`, `result.x` is the recommended point, and
    `result.fun` is NaN: an honest value takes fresh evaluations, which are the caller's to make.
    """

    def __init__(
        self,
        space: Space | Mapping[Any, Any],
        *,
        direction: Direction,
        method: str | Method | None = None,
        max_evals: int | None = None,
        max_seconds: float | None = None,
        max_generations: int | None = None,
        target: float | None = None,
        x0: Any = None,
        seed: Seed = None,
        batch_size: int | None = None,
        threads: int | None = None,
        constraints: Any = None,
        noisy: bool = False,
    ) -> None:
        self._lock = threading.RLock()
        self._run = Run(
            space,
            Goal(direction),
            method=method,
            max_evals=max_evals,
            max_seconds=max_seconds,
            max_generations=max_generations,
            target=target,
            x0=x0,
            seed=seed,
            batch_size=batch_size,
            threads=threads,
            constraints=constraints,
            noisy=noisy,
        )

    def ask(self, n: int | None = None) -> Any:
        """`n` new points, one a row; by default a batch. Earlier ones need not have been told.

        Fewer come only when `max_evals` or the space is used up.
        """
        space = self._run.space
        if n is not None:
            n = whole("n", n, 0)
            fits_in_memory(f"{n:,} points", 8 * n * space.n, "ask for fewer at a time")
        with self._lock:
            return space._points(self._run.driver.ask(n))

    def tell(self, points: Any, values: Any) -> None:
        """Report the values of any points of the space, asked for or not, in any order.

        If the points or values are refused, nothing changes.
        """
        rows = self._run.space._rows(points)
        merits = self._run.sign * as_values(values, len(rows))
        measure = self._run.violations
        violations = measure and measure(rows.astype(self._run.space._row_dtype))
        with self._lock:
            self._run.driver.tell(rows, merits, violations)

    @property
    def pending(self) -> Any:
        """The points that were asked and have not been told, oldest first."""
        with self._lock:
            return self._run.space._points(self._run.driver.pending())

    @property
    def result(self) -> Result:
        """The outcome so far. Its `stop` is None until a limit is met or the search stalls."""
        with self._lock:
            return self._run.result(self._run.driver.stop())
