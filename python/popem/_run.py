"""The core's driver, set up from the user's arguments. `Optimizer` and `maximize` both step one."""

from typing import Any, NamedTuple

import numpy as np

from . import _core, _noise, methods
from ._checks import number, one_of, optional_count, settled_seed, whole
from ._constraints import violations_of
from ._derivatives import Derivative
from ._result import Optima, Result, Stop
from ._types import Array, Data, Direction
from .methods._base import Setting
from .models._adapter import Adapter
from .spaces import Space
from .spaces._product import as_space

#: Points drawn from an `x0` model that the method cannot take as its own.
_SAMPLED_STARTS = 32


class Goal(NamedTuple):
    direction: Direction
    #: What to keep, where all the best points are wanted.
    archive: Data | None = None


class Run:
    def __init__(
        self,
        space: Any,
        goal: Goal,
        *,
        method: Any,
        max_evals: int | None,
        max_seconds: float | None,
        max_generations: int | None,
        target: float | None,
        x0: Any,
        seed: Any,
        batch_size: int | None,
        threads: int | None,
        vectorized: bool = False,
        logs: bool = True,
        gradient: Any = None,
        args: Any = (),
        constraints: Any = None,
        noisy: bool = False,
        reserves: bool = False,
    ) -> None:
        space = as_space(space)
        direction, self.archive = goal
        one_of("direction", direction, ("maximize", "minimize"))
        self.space, self.direction, self.logs = space, direction, logs
        self.sign = 1.0 if direction == "maximize" else -1.0
        self.seed = settled_seed(seed)
        self.target = None if target is None else number("target", target)
        self.limits: Data = {
            "max_evals": optional_count("max_evals", max_evals),
            "max_generations": optional_count("max_generations", max_generations),
            "max_seconds": None if max_seconds is None else number("max_seconds", max_seconds, 0),
            "target": None if self.target is None else self.sign * self.target,
        }
        self.violations = violations_of(constraints, space, args, vectorized)
        self.is_noisy, self.max_evals, self.max_seconds = (
            bool(noisy),
            self.limits["max_evals"],
            self.limits["max_seconds"],
        )
        if noisy and goal.archive:
            raise ValueError("find_optima cannot tell optima apart under noise")
        if noisy and reserves and max_evals:
            self.limits["max_evals"] -= _noise.reserved(self.max_evals)
        if noisy and reserves and max_seconds:
            self.limits["max_seconds"] *= 1 - _noise.RESERVE
        start_model, starts = x0 if _is_model(x0) else None, start_rows(x0, space, self.seed)
        batch_size = optional_count("batch_size", batch_size)
        setting = Setting(
            space,
            direction,
            self.seed,
            batch_size,
            vectorized,
            starts,
            start_model,
            goal.archive,
            self.is_noisy,
            self.max_evals,
        )
        plan = methods.resolve(method, space)._plan(setting)
        if goal.archive and not (plan.finds_optima or space._is_discrete):
            raise ValueError("on reals, find_optima takes no method, and no discrete variables")
        self.model, self.batch_size = plan.model, plan.batch_size

        layout = space._layout()
        recipe = {
            "space": space._data(starts),
            "seed": self.seed,
            "batch_size": plan.batch_size,
            "strategy": plan.strategy,
            "starts": _core.to_points(None if plan.took_start_model else starts, layout),
            "logs": logs,
            "recent": {"points": _core.to_points(None, layout), "scores": b""} if noisy else None,
            "archive": None if plan.finds_optima else goal.archive,
        }
        threads = None if threads is None else whole("threads", threads, 1, 4096)
        self.driver = _core.Driver(recipe, layout, self.limits, threads)
        if isinstance(plan.model, Adapter):
            self.driver.attach_model(plan.model, plan.model.layout())
        gradient = plan.gradient or gradient
        if (gradient is None) == plan.needs_gradient:
            raise TypeError("the method 'langevin' needs gradient=, and no other takes one")
        if gradient is not None:
            self.driver.attach_gradient(
                Derivative("gradient", gradient, space, args, vectorized, self.sign)
            )
        if plan.weigh:
            self.driver.attach_weighting(plan.weigh)

    def candidates(self) -> Array | None:
        """Under noise, the rows worth recommending, the likeliest first."""
        rows, merits = self.driver.recent()
        return _noise.candidates(self.space, rows, merits, self.violations) if len(rows) else None

    def result(
        self, stop: str | None, fitted: bool = True, estimate: _noise.Estimate | None = None
    ) -> Result:
        report, reason = self.driver.report(fitted), Stop(stop) if stop else None
        if self.is_noisy and estimate is None and (rows := self.candidates()) is not None:
            estimate = _noise.estimate_of(rows[0], np.empty(0), rows[:0], np.empty(0))
        return (
            Optima(self, report, reason) if self.archive else Result(self, report, reason, estimate)
        )


def _is_model(x0: Any) -> bool:
    return hasattr(x0, "sample") and hasattr(x0, "fit")


def start_rows(x0: Any, space: Space, seed: int) -> Array | None:
    """The rows that `x0` gives, or some drawn from it if it is a model."""
    if x0 is None:
        return None
    if isinstance(x0, Result):
        raise TypeError("x0 takes a result's x or model, not the result")
    if _is_model(x0):
        return space._decoded(Adapter(x0, space).sample(_SAMPLED_STARTS, seed))
    rows = np.array(space._rows(x0, "x0"))
    if len(rows) == 0:
        raise ValueError("x0 holds no points")
    return rows
