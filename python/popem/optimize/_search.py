"""The core's search, set up from the user's arguments. `Optimizer` and `minimize` both step one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core, methods
from .._checks import one_of, optional_count, settled_seed
from .._evaluation.constraints import ConstraintOptions, constraints_of
from .._evaluation.derivatives import Derivative
from .._evaluation.objective import BuiltIn
from .._evaluation.options import EvaluationOptions, Limits, Retention
from .._evaluation.runner import BY_HAND, Runner, runs_in_core
from .._result import Optima, Result, Setup, Stop
from .._starts import is_model, start_rows
from .._types import Array, Data, Direction, View
from ..methods._base import Plan, ProblemSetup
from ..models._adapter import Adapter
from ..spaces import Space
from ._noise import Remeasurement, reserve


class Goal(NamedTuple):
    direction: Direction
    #: What to keep, where all the best points are wanted.
    archive: Data | None = None
    #: Whether a run that stops improving ends even if it has limits.
    ends_early: bool = False


class Settings(NamedTuple):
    """The remaining keywords of a search, as the user gave them."""

    method: Any
    x0: Any
    seed: Any
    batch_size: int | None
    constraints: ConstraintOptions
    noisy: bool | None
    gradient: Any = None


class Inheritance(NamedTuple):
    """What a search that goes on from a checkpoint starts with, in place of `x0`."""

    #: The starting points that have not been asked yet.
    starts: Array
    #: The box that sets the scale of unbounded variables, as the core reads it.
    box: Data
    #: From the model that the method would start with to the saved one, if there is one.
    restore_model: Callable[[Any], Any] | None
    #: Whether noise was found to matter.
    was_noisy: bool


def _strategy_config(plan: Plan) -> Data:
    batch_size = plan.batch_size // plan.parts
    return {"strategy": plan.strategy, "batch_size": batch_size, "patience": plan.patience}


class Search:
    def __init__(
        self,
        objective: Any,
        space: Space,
        goal: Goal,
        limits: Limits,
        options: EvaluationOptions,
        settings: Settings,
        inheritance: Inheritance | None = None,
    ) -> None:
        method, x0, seed, batch_size, constraints, noisy, gradient = settings
        one_of("direction", goal.direction, ("maximize", "minimize"))
        noisy = None if noisy is None else bool(noisy)
        if noisy and goal.archive:
            raise ValueError("find_optima cannot tell optima apart under noise")
        self.space, self.goal, self.limits = space, goal, limits
        self.method, seed = methods.resolve(method, space), settled_seed(seed)
        sign = 1.0 if goal.direction == "maximize" else -1.0
        is_native, is_by_hand = runs_in_core(objective, options), objective is BY_HAND
        self.given_constraints = constraints
        self.constraints = constraints_of(constraints, space, options, sign)

        starts = start_rows(x0, space, seed)
        problem = ProblemSetup(
            space,
            goal.direction,
            seed,
            optional_count("batch_size", batch_size),
            options.vectorized,
            starts,
            x0 if is_model(x0) else None,
            goal.archive,
            bool(noisy),
            limits,
            options.workers,
            not (is_native or is_by_hand or options.vectorized),
            is_native and isinstance(objective, BuiltIn),
            inheritance and inheritance.restore_model,
        )
        plan = self.method._plan(problem)
        if goal.archive and not (plan.finds_optima or space._is_discrete):
            raise ValueError("on reals, find_optima takes no method, and no discrete variables")
        gradient = plan.gradient or gradient
        if gradient is None and plan.needs_gradient:
            raise TypeError("the method 'langevin' needs gradient=")
        if gradient is not None and not (plan.needs_gradient or plan.takes_gradient):
            raise TypeError("only 'langevin' and the default method, on Reals, take gradient=")

        self.space_data = space._data(starts)
        if inheritance:
            self.space_data, starts = self.space_data | inheritance.box, inheritance.starts
        is_noisy = bool(noisy or (inheritance and inheritance.was_noisy and noisy is None))
        linear = self.constraints and self.constraints.linear()
        config = {
            "space": self.space_data | {"linear": linear} if linear else self.space_data,
            "ends_early": goal.ends_early,
            "seed": seed,
            "overlap": plan.overlap,
            "ramp": plan.ramp,
            "noisy_since": 0 if is_noisy else None,
            **_strategy_config(plan),
        }
        if (plan.watches_noise and noisy is None) or (plan.roams and is_noisy):
            config["watch"] = {"is_declared": is_noisy}
        if starts is not None and not plan.took_start_model:
            config["starts"] = _core.to_points(starts, space._layout())
        if goal.archive and not plan.finds_optima:
            config["archive"] = goal.archive
        retention = Retention(not is_native, plan.cache, is_noisy, plan.reads_details)
        self.runner = Runner(objective, space, options, limits, retention, sign, self.constraints)
        self.core = _core.Search(self.runner.core, config)
        if not is_by_hand:
            self.runner.core.reserve(*reserve(limits))
        if averager := plan.averager:
            self.core.use_averager(lambda: _strategy_config(averager()))
        self.noisy, self._remeasurement = noisy, Remeasurement(self.runner, self.core, bool(noisy))
        self.setup = Setup(
            space, goal.direction, seed, plan.batch_size, limits.target, plan.model, not is_native
        )
        if isinstance(plan.model, Adapter):
            self.runner.core.use_model(plan.model, plan.model.layout())
        if plan.weigh or gradient:
            derivative = gradient and Derivative("gradient", gradient, space, options, sign)
            self.runner.core.use_callbacks(plan.weigh, derivative, None)

    @property
    def remeasurement(self) -> Remeasurement | None:
        """Present while noise matters to the answer."""
        return self._remeasurement if self.core.noise()[0] else None

    def result(self, stop: str | None, view: View = "full") -> Result:
        report, reason = self.core.report(view), Stop(stop) if stop else None
        if self.goal.archive:
            return Optima(self.setup, report, reason, self.goal.archive["capacity"])
        noise = self.remeasurement
        recommendation = (
            noise.recommendation(None if stop else report.counts()[0]) if noise else None
        )
        return Result(self.setup, report, reason, recommendation)
