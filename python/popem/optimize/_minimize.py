"""`maximize`, `minimize` and `find_optima`."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Literal, ParamSpec, cast

from .._checks import number, whole
from .._evaluation.compiled import Compiled
from .._evaluation.objective import Evaluation, direction_for, runs_in_core, space_for
from .._evaluation.options import evaluation_options, limits
from .._progress import Progress
from .._result import Optima, Result
from .._types import Direction, Seed
from ..methods import Method
from ..spaces import Space
from ._call import Call
from ._search import Goal, Run, open_checkpoint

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
    executor: Any = None,
    workers: int | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    eval_timeout: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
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
            population, 1; more if `vectorized`, or with workers.
        threads: The most threads to use; by default all cores, where that pays. A Python
            objective is called from the caller's thread only.
        executor: A `concurrent.futures.Executor` or a Dask `Client` to evaluate on.
        workers: The number of local processes to start and evaluate on.
        on_error: "skip" ranks a point whose evaluation fails last, and counts it in `nfail`.
        eval_timeout: The seconds after which an evaluation on a worker has failed.
        checkpoint: A file that the run saves itself to, and that the same call resumes from.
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
    options = evaluation_options(
        args, vectorized, threads, executor, workers, on_error, eval_timeout
    )
    if file := open_checkpoint(checkpoint):
        seed, batch_size = file.settled("seed", seed), file.settled("batch_size", batch_size)
    run = Run(
        space_for(objective, space, goal.direction),
        goal,
        limits(max_evals, max_seconds, max_generations, target),
        options,
        "core" if runs_in_core(objective, options) else "python",
        method=method,
        x0=x0,
        seed=seed,
        batch_size=batch_size,
        constraints=constraints,
        noisy=noisy,
        gradient=gradient,
    )
    evaluation, bar = (
        Evaluation(objective, run.space, run.sign, options),
        Progress(progress, max_evals),
    )
    try:
        return Call(run, evaluation, file, bar, callback).result()
    finally:
        bar.close()
        evaluation.close()


def _directed(
    function: Callable[Concatenate[Goal, _Parameters], Result], direction: Direction, best: str
) -> Callable[_Parameters, Result]:
    """`function` as a verb, so that its keywords are spelled out once."""

    def verb(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> Result:
        if not names.issuperset(keywords):
            unknown = min(keywords.keys() - names)
            raise TypeError(f"{direction}() got an unexpected keyword argument {unknown!r}")
        return function(goal, *args, **keywords)

    goal, signature = Goal(direction), inspect.signature(function)
    parameters = list(signature.parameters.values())[1:]
    names = {parameter.name for parameter in parameters}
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
    direction = direction_for(objective, direction, "find_optima")
    archive = {
        "tolerance": None if tolerance is None else number("tolerance", tolerance, 0),
        "capacity": whole("max_optima", max_optima, 1, 1_000_000),
    }
    return cast(Optima, search(Goal(direction, archive), objective, space, **keywords))
