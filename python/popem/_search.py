"""`maximize`, `minimize` and `find_optima`."""

import inspect
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, cast

from ._checks import number, whole
from ._noise import Assessment, reserved
from ._objective import BuiltIn, Compiled, evaluator_for, is_native, space_for
from ._progress import Progress, attach_result
from ._result import Optima, Result, Stop
from ._run import Goal, Run
from ._types import Direction, Seed
from .methods import Method
from .spaces import Space

_Parameters = ParamSpec("_Parameters")


def search(
    goal: Goal,
    objective: Callable[..., Any] | Compiled,
    space: Space | Mapping[Any, Any] | None = None,
    *,
    method: str | Method | None = None,
    max_evals: int | None = None,
    max_seconds: float | None = None,
    max_generations: int | None = None,
    target: float | None = None,
    x0: Any = None,
    args: tuple[Any, ...] = (),
    seed: Seed = None,
    vectorized: bool = False,
    batch_size: int | None = None,
    threads: int | None = None,
    constraints: Any = None,
    noisy: bool = False,
    gradient: Callable[..., Any] | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Search a space for the point with the {best} value of the objective.

    With no limit, the run ends when it stops improving. An exception from the objective, or
    Ctrl-C, reaches the caller with the work so far as its `popem_result`.

    Args:
        objective: A function of a point, a `Compiled` function, or one of `popem.problems`.
        space: What the objective receives. A built-in problem brings its own.
        method: A name, one of `popem.methods`, or an `EM`. The default needs no tuning.
        max_evals: The most points to evaluate.
        max_seconds: The time after which no further evaluation starts.
        max_generations: The most generations to run.
        target: A value good enough to stop at, once the batch that reached it is finished.
        x0: A point, points or a model to start from. Points are evaluated first.
        args: Further arguments of the objective.
        seed: With `batch_size`, it fixes the result. By default one is drawn and reported.
        vectorized: Whether the objective takes many points, one a row, and returns their values.
        batch_size: Points asked at a time. By default a generation or, for a method with no
            population, 1 (64 if `vectorized`).
        threads: The most threads to use; by default all cores, where that pays. A Python
            objective is called from the caller's thread only.
        constraints: A function, or a list of them, whose values are at most 0 where a point is
            feasible. They are called like the objective, and may return vectors.
        noisy: Whether values vary from call to call. The result is then a recommended point, with
            the mean of fresh evaluations, for which 8% of the limits are held back.
        gradient: The objective's gradient, for the method "langevin".
        callback: Called with the `Result` so far after each generation; True stops the run.
        progress: True shows a progress bar and False hides it. By default a terminal or
            notebook gets one after a second.
    """
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {callback!r}")
    run = Run(
        space_for(objective, space, goal.direction),
        goal,
        method=method,
        max_evals=max_evals,
        max_seconds=max_seconds,
        max_generations=max_generations,
        target=target,
        x0=x0,
        seed=seed,
        batch_size=batch_size,
        threads=threads,
        vectorized=bool(vectorized),
        logs=not is_native(objective),
        gradient=gradient,
        args=args,
        constraints=constraints,
        noisy=noisy,
        reserves=True,
    )
    evaluator = evaluator_for(objective, run.space, run.sign, args, bool(vectorized), threads)
    if run.violations:
        evaluator.constrain(run.violations, run.space._layout())
    deadline = time.monotonic() + (math.inf if run.max_seconds is None else run.max_seconds)
    bar = Progress(progress, max_evals)

    def status() -> tuple[int, str]:
        report = run.driver.report(False)
        return report.counts()[0], f"best {run.sign * report.best()[1]:.8g}"

    try:
        stop, generations = None, run.driver.generations
        while stop is None:
            stop = run.driver.advance(evaluator, callback is not None)
            bar.update(status)
            if callback is not None and run.driver.generations > generations:
                generations = run.driver.generations
                if callback(run.result(None)):
                    stop = Stop.CALLBACK
        if noisy and (candidates := run.candidates()) is not None:
            assessment = Assessment(evaluator.values, reserved(run.max_evals), deadline)
            return run.result(stop, estimate=assessment.run(candidates))
        return run.result(stop)
    except BaseException as error:
        attach_result(error, run.result(Stop.INTERRUPTED, fitted=False))
        raise
    finally:
        bar.close()


def _directed(
    function: Callable[Concatenate[Goal, _Parameters], Result], direction: Direction, best: str
) -> Callable[_Parameters, Result]:
    """`function` as a verb, so that its keywords are spelled out once."""

    def verb(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> Result:
        return function(Goal(direction), *args, **keywords)

    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[1:]
    verb.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    verb.__name__ = verb.__qualname__ = direction
    verb.__doc__ = (function.__doc__ or "").replace("{best}", best)
    return verb


maximize = _directed(search, "maximize", "highest")
minimize = _directed(search, "minimize", "lowest")


def find_optima(
    objective: Callable[..., Any] | Compiled,
    space: Space | Mapping[Any, Any] | None = None,
    *,
    direction: Direction | None = None,
    tolerance: float | None = None,
    max_optima: int = 1000,
    **keywords: Any,
) -> Optima:
    """Search for all of the best points, and return them best first.

    Args:
        objective: As for `maximize`.
        space: As for `maximize`.
        direction: "maximize" or "minimize". A built-in problem brings its own.
        tolerance: How much worse than the best an optimum may be. By default, only equals count.
        max_optima: The most to return.
        keywords: Those of `maximize`.
    """
    if direction is None:
        if not isinstance(objective, BuiltIn):
            raise TypeError('find_optima needs direction="maximize" or direction="minimize"')
        direction = objective.direction
    archive = {
        "tolerance": None if tolerance is None else number("tolerance", tolerance, 0),
        "capacity": whole("max_optima", max_optima, 1, 1_000_000),
    }
    return cast(Optima, search(Goal(direction, archive), objective, space, **keywords))
