"""The core's runner, with one of the four kinds of objective behind it."""

import weakref
from collections.abc import Callable
from typing import Any

from .. import _core
from .._types import Array, Floats
from ..spaces import Space
from . import outputs
from .compiled import Compiled
from .constraints import Constraints
from .objective import BuiltIn
from .options import EvaluationOptions, Limits, Retention
from .task import Task
from .trials import PROPOSED, Table


def runs_in_core(objective: Any, options: EvaluationOptions) -> bool:
    """Whether the objective needs no Python. A subclass's own `__call__` does."""
    return isinstance(objective, Compiled) or (
        isinstance(objective, BuiltIn)
        and options.workers is None
        and objective.__class__.__call__.__module__.startswith("popem.")
    )


#: Stands for the objective of a runner whose user evaluates, through ask and tell.
BY_HAND = object()


class Runner:
    """`core` evaluates, counts and keeps the trials. This class holds what it needs of Python."""

    def __init__(
        self,
        objective: Any,
        space: Space,
        options: EvaluationOptions,
        limits: Limits,
        retention: Retention,
        sign: float = 1.0,
        constraints: Constraints | None = None,
    ) -> None:
        self.objective, self.space, self.options, self.sign = objective, space, options, sign
        self.constraints, self.pool = constraints, None
        #: Called between slices of work, when the store is fit to be saved.
        self.tick: Callable[[], None] | None = None
        if not (objective is BY_HAND or isinstance(objective, Compiled) or callable(objective)):
            raise TypeError(f"the objective must be callable, not {objective!r:.80}")
        if options.workers and not isinstance(objective, Compiled):
            from .pool import Pool

            self.pool = Pool(Task(objective, space, options, constraints), options)
        self.core = self._new_core(limits, retention)
        self._release_hook: Callable[[], None] | None = None
        if isinstance(objective, Compiled):
            # Its exceptions reach the core through this hook, until the run ends or is dropped.
            self._release_hook = weakref.finalize(self, _core.UnraisableHook.install().release)

    def _new_core(self, limits: Limits, retention: Retention) -> _core.Runner:
        objective, space, options = self.objective, self.space, self.options
        core = _core.Runner(space._layout(), self.sign, retention, limits, options.threads)
        if self.pool:
            core.use_pool(self.pool)
        elif runs_in_core(objective, options):
            self._use_native(core)
        elif objective is not BY_HAND:
            is_direct = space._rows_are_points and not (
                options.args or options.skips_failures or self.constraints
            )
            function = objective if is_direct else Task(objective, space, options, self.constraints)
            core.use_function(function, options.vectorized, outputs)
        return core

    def _use_native(self, core: _core.Runner) -> None:
        objective, space, options = self.objective, self.space, self.options
        if options.args or options.workers:
            raise ValueError("args and workers are for Python objectives; see data= and threads=")
        constraints = self.constraints and (
            Task(None, space, options, self.constraints),
            options.vectorized,
            self.constraints.are_guards,
        )
        if isinstance(objective, BuiltIn):
            return core.use_problem(objective._problem, constraints)
        if not (space._packed or space._rows_are_points):
            raise TypeError(f"a Compiled objective needs a space of numbers, not {space!r}")
        element = "uint8" if space._packed else space._row_dtype
        if objective._element not in (None, element):
            raise TypeError(
                f"points of {space!r} are {element}, but x points to {objective._element}"
            )
        layout, is_threaded = space._layout() | {"dtype": element}, (options.threads or 1) > 1
        addresses = objective._address, objective._data_address
        core.use_compiled(*addresses, is_threaded, options.skips_failures, layout, constraints)

    def evaluate(self, rows: Array, purpose: int = PROPOSED) -> Floats:
        """The rows' values, with -inf where infeasible; fewer if a limit comes first."""
        self.core.submit(rows, purpose, False)
        return self.finish()

    def finish(self) -> Floats:
        """Evaluates the oldest open batch as far as the limits allow, and returns its values."""
        is_over = False
        while not is_over:
            is_over = self.core.advance()
            if self.tick:
                self.tick()
        return self.core.release()

    def probe(self, row: Array) -> Table:
        """A row's trial, outside the run's count. The workers must be idle."""
        core = self._new_core(Limits(), Retention())
        core.submit(row[None], PROPOSED, False)
        while not core.advance():
            pass
        return core.table("best")

    def close(self) -> None:
        if self._release_hook:
            self._release_hook()
        if self.pool:
            self.pool.close()
