"""The four kinds of objective, each made into the core's evaluator."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core, _values
from ._checks import one_of, positive, whole
from ._compiled import Compiled
from ._types import Array, Data, Direction
from ._worker import Task
from .spaces import Space


class BuiltIn:
    """An objective that the core evaluates; see `popem.problems`."""

    space: Space
    direction: Direction
    _problem: _core.Problem


def space_for(objective: Any, space: Any, direction: Direction) -> Any:
    """The space of a run: the one given, or a built-in problem's own."""
    if not isinstance(objective, BuiltIn):
        return space
    name = type(objective).__name__
    if objective.direction != direction:
        raise ValueError(f"{name} is a problem to {objective.direction}, not to {direction}")
    if space is None:
        return objective.space
    is_alike = isinstance(space, Space) and (
        space._packed if objective.space._packed else space == objective.space
    )
    if not (is_alike and space.n == objective.space.n):
        raise ValueError(f"{name} is defined on {objective.space!r}, not on {space!r}")
    return space


class OnRows:
    """The user's function of points and `args`, as a function of the core's rows."""

    def __init__(self, function: Callable[..., Any], space: Space, args: tuple[Any, ...]) -> None:
        self.function, self.space, self.args = function, space, args

    def __call__(self, rows: Array) -> Any:
        return self.function(self.space._points(rows), *self.args)


def is_native(objective: Any) -> bool:
    """Whether the objective runs without Python. A subclass's own `__call__` does not."""
    return isinstance(objective, Compiled) or (
        isinstance(objective, BuiltIn)
        and objective.__class__.__call__.__module__.startswith("popem.")
    )


class Evaluation:
    """How a run's points get their values: the core's `evaluator`, and any pool behind it."""

    def __init__(
        self,
        objective: Any,
        space: Space,
        sign: float,
        args: Any = (),
        vectorized: bool = False,
        threads: int | None = None,
        on_error: str = "raise",
        executor: Any = None,
        workers: int | None = None,
        eval_timeout: float | None = None,
    ) -> None:
        one_of("on_error", on_error, ("raise", "skip"))
        args, self.pool = args if isinstance(args, tuple) else (args,), None
        if eval_timeout is not None and workers is None:
            raise ValueError(
                "eval_timeout needs workers= or executor=, as only a worker can be left"
            )
        if is_native(objective) and (workers is None or isinstance(objective, Compiled)):
            if args or workers:
                raise ValueError(
                    "args and workers are for Python objectives; see data= and threads="
                )
            self.evaluator = _native_evaluator(objective, space, sign, threads)
            return
        if not callable(objective):
            raise TypeError(f"the objective must be callable, not {objective!r:.80}")
        function = (
            OnRows(objective, space, args) if args or not space._rows_are_points else objective
        )
        task = Task(function, bool(vectorized), on_error == "skip")
        if workers is None:
            called = task if task.skips else function
            self.evaluator = _core.Evaluator.function(
                called, task.vectorized, _values, space._layout(), sign
            )
            return
        from ._pool import Pool

        timeout = None if eval_timeout is None else positive("eval_timeout", eval_timeout)
        self.pool = Pool(task, executor, workers, timeout)
        self.evaluator = _core.Evaluator.pooled(self.pool, space._layout(), sign)

    def early(self) -> Data:
        """Evaluations that workers have finished ahead of their turn."""
        rows, values = self.pool.early() if self.pool else ([], [])
        return {"rows": np.array(rows), "values": np.array(values)}

    def recall(self, early: Data) -> None:
        if self.pool:
            self.pool.known = {
                row.tobytes(): float(value)
                for row, value in zip(early["rows"], early["values"], strict=True)
            }

    def abandon(self) -> None:
        """Forgets the rows that are out, so that others can be evaluated."""
        if self.pool:
            self.pool.abandon()
        self.evaluator.abandon()

    def close(self) -> None:
        if self.pool:
            self.pool.close()


def worker_count(executor: Any, workers: int | None) -> int | None:
    """How many evaluations can run at once; None if they all run here."""
    if executor is None:
        return None if workers is None else whole("workers", workers, 1, 4096)
    if workers is not None:
        raise TypeError("give executor or workers, not both")
    if hasattr(executor, "get_executor"):
        return max(1, sum(executor.nthreads().values()))
    if not hasattr(executor, "submit"):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}"
        )
    # Executor has no public size; these are the names that the common ones use.
    return int(
        getattr(executor, "_max_workers", None)
        or getattr(executor, "num_workers", None)
        or os.cpu_count()
        or 1
    )


def _native_evaluator(
    objective: Any, space: Space, sign: float, threads: int | None
) -> _core.Evaluator:
    if isinstance(objective, BuiltIn):
        return _core.Evaluator.built_in(objective._problem, sign)
    if not (space._packed or space._rows_are_points):
        raise TypeError(f"a Compiled objective needs a space of numbers, not {space!r}")
    element = "uint8" if space._packed else space._row_dtype
    if objective._element not in (None, element):
        raise TypeError(f"points of {space!r} are {element}, but x points to {objective._element}")
    layout = space._layout() | {"dtype": element}
    is_threaded = (threads or 1) > 1
    return _core.Evaluator.compiled(
        objective._address, objective._data_address, is_threaded, layout, sign
    )
