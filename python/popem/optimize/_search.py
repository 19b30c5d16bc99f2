"""The core's driver, set up from the user's arguments. `Optimizer` and `maximize` both step one."""

import copy
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .. import _core, methods
from .._checkpoint.describe import describe, rebuild
from .._checks import one_of, optional_count, settled_seed
from .._evaluation.constraints import violations_of
from .._evaluation.derivatives import Derivative
from .._evaluation.options import EvaluationOptions, Limits
from .._result import Optima, Result, Stop
from .._types import Array, Data, Direction, Streamed
from ..methods._base import ProblemSetup
from ..models._adapter import Adapter
from ..spaces import Space
from ..spaces._product import as_space
from . import _noise

if TYPE_CHECKING:
    from .._checkpoint.session import Checkpoint

#: Points drawn from an `x0` model that the method cannot take as its own.
_SAMPLED_STARTS = 32


#: Where values come from: an objective in the core, one in Python, or calls of `tell`.
Source = Literal["core", "python", "by hand"]


class Goal(NamedTuple):
    direction: Direction
    #: What to keep, where all the best points are wanted.
    archive: Data | None = None


class Run:
    def __init__(
        self,
        space: Any,
        goal: Goal,
        limits: Limits,
        options: EvaluationOptions,
        source: Source,
        *,
        method: Any,
        x0: Any,
        seed: Any,
        batch_size: int | None,
        constraints: Any,
        noisy: bool,
        gradient: Any = None,
    ) -> None:
        self.space = space = as_space(space)
        self.direction, self.archive = goal
        one_of("direction", self.direction, ("maximize", "minimize"))
        if noisy and goal.archive:
            raise ValueError("find_optima cannot tell optima apart under noise")
        self.sign = 1.0 if self.direction == "maximize" else -1.0
        self.limits, self.is_noisy, self.logs = limits, bool(noisy), source != "core"
        self.seed, self.method = settled_seed(seed), methods.resolve(method, space)
        self.violations = violations_of(constraints, space, options)

        starts = start_rows(x0, space, self.seed)
        problem = ProblemSetup(
            space,
            self.direction,
            self.seed,
            optional_count("batch_size", batch_size),
            options.vectorized,
            starts,
            x0 if _is_model(x0) else None,
            goal.archive,
            self.is_noisy,
            limits.max_evals,
            options.workers,
            source == "python" and not options.vectorized,
        )
        self.plan = plan = self.method._plan(problem)
        if goal.archive and not (plan.finds_optima or space._is_discrete):
            raise ValueError("on reals, find_optima takes no method, and no discrete variables")
        gradient = plan.gradient or gradient
        if (gradient is None) == plan.needs_gradient:
            raise TypeError("the method 'langevin' needs gradient=, and no other takes one")
        self.gradient = gradient and Derivative("gradient", gradient, space, options, self.sign)
        self.model, self.batch_size = plan.model, plan.batch_size

        layout = space._layout()
        recipe = {
            "space": space._data(starts),
            "seed": self.seed,
            "batch_size": plan.batch_size // plan.overlap,
            "overlap": plan.overlap,
            "strategy": plan.strategy,
            "logs": self.logs,
        }
        if starts is not None and not plan.took_start_model:
            recipe["starts"] = _core.to_points(starts, layout)
        if noisy:
            recipe["recent"] = {"points": _core.to_points(None, layout), "scores": b""}
        if goal.archive and not plan.finds_optima:
            recipe["archive"] = goal.archive
        if noisy and source != "by hand":
            limits = _noise.less_reserve(limits)
        self.driver = _core.Driver(recipe, layout, _signed(limits, self.sign), options.threads)
        self._attach(self.model)

    def _attach(self, model: Any) -> None:
        if isinstance(model, Adapter):
            self.driver.attach_model(model, model.layout())
        if self.gradient:
            self.driver.attach_gradient(self.gradient)
        if self.plan.weigh:
            self.driver.attach_weighting(self.plan.weigh)

    def identity(self) -> Data:
        """What must be the same for a saved run to be this one."""
        return {
            "task": "find_optima" if self.archive else "search",
            "direction": self.direction,
            "space": describe(self.space),
            "method": describe(self.method),
            "noisy": self.is_noisy,
            "constraints": self.violations is not None,
            "seed": self.seed,
            "batch_size": self.batch_size,
        }

    def python_model(self) -> Adapter | None:
        """The model as it is now, if it lives in Python."""
        return self.driver.report(False).model() if isinstance(self.model, Adapter) else None

    def content(self) -> Data:
        """The run as a checkpoint holds it."""
        adapter = self.python_model()
        return {
            "identity": self.identity(),
            "state": Streamed(self.driver.save),
            "model": describe(adapter.model if adapter else self.model),
            "model_state": adapter and adapter.state(),
        }

    def restore(self, content: Data, python_model: Any = None) -> None:
        """Goes on from `content`. A pickle brings its Python model along, and a file its state."""
        self.driver.restore(content["state"])
        model = self.model
        if content["model"] and "class" in content["model"]:
            # The saved run may have begun from an `x0` model with other settings.
            model = rebuild(content["model"], "method")._for_run(self.space, None, self.seed)
            if isinstance(self.model, Adapter):
                model = self.model.holding(
                    model._with(_is_guarded=getattr(self.model.model, "_is_guarded", False))
                )
        if isinstance(model, Adapter):
            model = model.holding(
                python_model or copy.deepcopy(model.model).from_state(content["model_state"])
            )
        self.model = model
        self._attach(model)

    def check_constraints(self, file: "Checkpoint") -> None:
        """Refuses a restored run whose constraints now judge its best point differently."""
        row, merit, violation = self.driver.report(False).best()
        if self.violations and row is not None and not np.isnan(merit):
            file.check_violation(violation, self.violations(row[None])[0])

    def candidates(self) -> Array | None:
        """Under noise, the rows worth recommending, the likeliest first."""
        rows, merits = self.driver.recent()
        return _noise.candidates(self.space, rows, merits, self.violations) if len(rows) else None

    def result(
        self, stop: str | None, fitted: bool = True, estimate: _noise.Estimate | None = None
    ) -> Result:
        report, reason = self.driver.report(fitted), Stop(stop) if stop else None
        if self.is_noisy and estimate is None and (rows := self.candidates()) is not None:
            estimate = _noise.Estimate(rows[0], np.nan, np.nan, rows[:0], np.empty(0))
        return (
            Optima(self, report, reason) if self.archive else Result(self, report, reason, estimate)
        )


def _signed(limits: Limits, sign: float) -> Data:
    """As the core reads them."""
    return limits._asdict() | {"target": limits.target and sign * limits.target}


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


def open_checkpoint(path: Any) -> "Checkpoint | None":
    if path is None:
        return None
    from .._checkpoint.session import Checkpoint

    return Checkpoint(path)
