"""The search loop, stepped by hand."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from .._checkpoint.describe import rebuild
from .._checks import fits_in_memory, whole
from .._evaluation.options import evaluation_options, limits
from .._evaluation.outputs import as_values
from .._result import Result
from .._types import Data, Direction, Seed, Streamed
from ..methods import Method
from ..spaces import Space
from ._search import Goal, Run, open_checkpoint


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
        self._constraints, self._threads = constraints, threads
        self._run = Run(
            space,
            Goal(direction),
            limits(max_evals, max_seconds, max_generations, target),
            evaluation_options(threads=threads),
            "by hand",
            method=method,
            x0=x0,
            seed=seed,
            batch_size=batch_size,
            constraints=constraints,
            noisy=noisy,
        )

    @property
    def _limits(self) -> Data:
        return self._run.limits._asdict() | {"threads": self._threads}

    def ask(self, n: int | None = None) -> Any:
        """`n` more points, one a row; by default a batch. Earlier ones need not have been told.

        A method may propose the same point more than once. Fewer than `n` come only when
        `max_evals` or the space is used up. On a dict of spaces they come as a dict of arrays,
        which `pandas.DataFrame` takes, and `tell` takes either.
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
        violations = measure(rows.astype(self._run.space._row_dtype)) if measure else None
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, pending points included, as a checkpoint."""
        from .._checkpoint import file as _storage

        with self._lock:
            _storage.write(Path(path), self._run.content() | {"limits": self._limits})

    @classmethod
    def load(cls, path: str | os.PathLike[str], **given: Any) -> Self:
        """Go on from a file that `save` or a search wrote. Loading runs no code from it.

        Keywords replace the saved limits, and supply what a file cannot hold: `constraints`, and a
        `space` or `method` with objects of your own in it.
        """
        Path(path).stat()
        file = open_checkpoint(path)
        assert file is not None
        assert file.saved is not None
        identity = file.saved["identity"]
        if identity["task"] != "search":
            raise file.refuse(f"it was written by {identity['task']}")
        keywords = {name: identity[name] for name in ("direction", "noisy", "seed", "batch_size")}
        keywords |= {
            name: rebuild(identity[name], name) for name in ("space", "method") if name not in given
        }
        optimizer = cls(**keywords | file.saved.get("limits", {}) | given)
        file.check(optimizer._run.identity())
        optimizer._run.restore(file.saved)
        optimizer._run.check_constraints(file)
        return optimizer

    def __getstate__(self) -> Data:
        with self._lock:
            run, adapter = self._run, self._run.python_model()
            keywords: Data = {
                "space": run.space,
                "direction": run.direction,
                "method": run.method,
                "seed": run.seed,
                "batch_size": run.batch_size,
                "noisy": run.is_noisy,
                "constraints": self._constraints,
            }
            start = None if adapter else run.model
            return {
                "keywords": keywords | self._limits,
                "state": bytes(Streamed(run.driver.save)),
                "models": (start, adapter and adapter.model),
            }

    def __setstate__(self, state: Data) -> None:
        Optimizer.__init__(self, **state["keywords"])
        start, python_model = state["models"]
        self._run.model = start or self._run.model
        self._run.restore({"state": state["state"], "model": None}, python_model)
