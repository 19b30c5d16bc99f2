"""The four kinds of objective, each made into the core's evaluator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._types import Array, Data, Direction
from ..spaces import Space
from . import outputs as _values
from .compiled import Compiled
from .options import EvaluationOptions
from .worker import Task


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


def runs_in_core(objective: Any, options: EvaluationOptions) -> bool:
    """Whether the objective needs no Python. A subclass's own `__call__` does."""
    return isinstance(objective, Compiled) or (
        isinstance(objective, BuiltIn)
        and options.workers is None
        and objective.__class__.__call__.__module__.startswith("popem.")
    )


def direction_for(objective: Any, direction: Direction | None, caller: str) -> Direction:
    """The direction given, or a built-in problem's own."""
    if direction is not None:
        return direction
    if not isinstance(objective, BuiltIn):
        raise TypeError(f'{caller} needs direction="maximize" or direction="minimize"')
    return objective.direction


class Evaluation:
    """How a run's points get their values: the core's `evaluator`, and any pool behind it."""

    def __init__(
        self, objective: Any, space: Space, sign: float, options: EvaluationOptions
    ) -> None:
        self.pool = None
        #: The rows that keep the objective, or its workers, busy.
        self.at_once = 4 * options.workers if options.workers else 64 if options.vectorized else 1
        if runs_in_core(objective, options):
            self.evaluator = _native_evaluator(objective, space, sign, options)
            return
        if not callable(objective):
            raise TypeError(f"the objective must be callable, not {objective!r:.80}")
        is_direct = space._rows_are_points and not options.args
        function = objective if is_direct else OnRows(objective, space, options.args)
        task = Task(function, options.vectorized, options.skips_failures)
        if options.workers is None:
            called = task if task.skips else function
            self.evaluator = _core.Evaluator.function(
                called, task.vectorized, _values, space._layout(), sign
            )
            return
        from .pool import Pool

        self.pool = Pool(task, options.executor, options.workers, options.eval_timeout)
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


def _native_evaluator(
    objective: Any, space: Space, sign: float, options: EvaluationOptions
) -> _core.Evaluator:
    if options.args or options.workers:
        raise ValueError("args and workers are for Python objectives; see data= and threads=")
    if isinstance(objective, BuiltIn):
        return _core.Evaluator.built_in(objective._problem, sign)
    if not (space._packed or space._rows_are_points):
        raise TypeError(f"a Compiled objective needs a space of numbers, not {space!r}")
    element = "uint8" if space._packed else space._row_dtype
    if objective._element not in (None, element):
        raise TypeError(f"points of {space!r} are {element}, but x points to {objective._element}")
    layout = space._layout() | {"dtype": element}
    is_threaded = (options.threads or 1) > 1
    return _core.Evaluator.compiled(
        objective._address, objective._data_address, is_threaded, layout, sign
    )
