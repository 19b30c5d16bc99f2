"""`minimize`, `maximize` and `find_optima`."""

import inspect
import math
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Concatenate, Literal, ParamSpec, cast

from .._checkpoint import opened
from .._checks import number, whole
from .._evaluation.compiled import Compiled
from .._evaluation.constraints import ConstraintOptions
from .._evaluation.objective import direction_for, space_for
from .._evaluation.options import evaluation_options, limits
from .._progress import Progress, attach_result
from .._result import Optima, Result, Stop
from .._types import Data, Direction, Seed, View
from ..methods import Method
from ..spaces import Space
from ..spaces._product import as_space
from ._search import Goal, Search, Settings

_Parameters = ParamSpec("_Parameters")
_MINIMIZE, _MAXIMIZE = Goal("minimize"), Goal("maximize")
_NOTHING_KEPT = nullcontext()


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
    equalities: Any = None,
    keep_feasible: bool = False,
    noisy: bool | None = None,
    gradient: Callable[..., Any] | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Search a space for the point with the {best} value of the objective.

    With no limit, the run ends when it stops improving. An exception from the objective, or
    Ctrl-C, reaches the caller with the work so far as its `popem_result`.

    Args:
        objective: A function from a point to a number or an `Output`, a `Compiled` function, or
            one of `popem.problems`.
        space: What the objective receives. A list of pairs of bounds stands for `Reals`. A
            built-in problem brings its own.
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
            feasible. They are called with the objective and like it, and may return vectors.
            SciPy's `LinearConstraint`, `NonlinearConstraint` and dicts keep their own signs.
        equalities: The same for values that are within 1e-6 of 0 where a point is feasible.
        keep_feasible: Whether to evaluate those functions first, and call the objective only where
            they all hold. Any other point gets the worst value, an infinite one.
        noisy: Whether values vary from call to call. The result is then a recommended point, with
            the mean of fresh evaluations, for which 8% of the limits are held back. If it is
            None, the default method finds out by evaluating its best point again now and then.
        gradient: The objective's gradient, for the default method on `Reals` and for "langevin".
        callback: Called with the `Result` so far after each generation; True stops the run.
        progress: True shows a progress bar and False hides it. By default a terminal or
            notebook gets one after a second.
    """
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {callback!r}")
    conditions = ConstraintOptions(constraints, equalities, keep_feasible)
    arguments = (
        objective,
        as_space(space_for(objective, space, goal.direction)),
        goal,
        limits(max_evals, max_seconds, max_generations, target),
        evaluation_options(args, vectorized, threads, executor, workers, on_error, eval_timeout),
        Settings(method, x0, seed, batch_size, conditions, noisy, gradient),
    )
    if checkpoint is None:
        return _Run(Search(*arguments), callback, progress).result()
    from ._record import content, resumed

    with opened(checkpoint) as keeper:
        saved = keeper.saved
        made = resumed(saved, *arguments) if saved else Search(*arguments)
        run = _Run(made, callback, progress, keeper)
        return run.result(keeper.keeping(lambda: content(made, run.view), made.runner))


class _Run:
    """Steps a search to its end, between the progress bar, the checkpoint and the callback."""

    def __init__(
        self, search: Search, callback: Any, progress: bool | None, keeper: Any = None
    ) -> None:
        self.search, self.callback, self.keeper = search, callback, keeper
        self.bar = Progress(progress, search.limits.max_evals)
        #: Only the save at a normal end can afford a last fit of the model.
        self.view: View = "quick"

    def result(self, keeping: AbstractContextManager[None] = _NOTHING_KEPT) -> Result:
        runner = self.search.runner
        try:
            with keeping:
                try:
                    stop = self._finish()
                finally:
                    runner.core.collect()
                self.view = "full"
            return self.search.result(stop)
        except BaseException as error:
            attach_result(error, self.search.result(Stop.INTERRUPTED, "quick"))
            raise
        finally:
            self.bar.close()
            runner.close()

    def _finish(self) -> str:
        search, callback, limits = self.search, self.callback, self.search.limits
        stop, generations = None, search.core.generations
        while stop is None:
            stop = search.core.advance(callback is not None)
            self._tick()
            if callback is not None and search.core.generations > generations:
                generations = search.core.generations
                if callback(search.result(None, "released")):
                    search.core.call_off()
                    callback = None
        if search.remeasurement:
            search.core.abandon()
            if self.keeper:
                # A journal can follow only a snapshot in which the search is over.
                self.keeper.save()
            search.runner.tick = self._tick
            seconds = math.inf if limits.max_seconds is None else limits.max_seconds
            deadline = self.bar.started + seconds
            search.remeasurement.run(limits.max_evals, deadline, stop == Stop.MAX_EVALS)
        return stop

    def _tick(self) -> None:
        if self.keeper:
            self.keeper.tick()
        self.bar.update(self._status)

    def _status(self) -> tuple[int, str]:
        report = self.search.core.report("quick")
        return report.counts()[0], f"best {report.best()[1]:.8g}"


def _with_keywords_of(
    source: Callable[Concatenate[Goal, _Parameters], Result], best: str
) -> Callable[[Callable[..., Result]], Callable[_Parameters, Result]]:
    """Gives a function that passes its keywords on to `source` that signature and docstring.

    Editors see the keywords either way: Jedi follows the call, and type checkers the `ParamSpec`.
    """

    def decorate(function: Any) -> Any:
        function.__signature__ = joined_signature(function, source)
        function.__doc__ = (source.__doc__ or "").replace("{best}", best)
        return function

    return decorate


def joined_signature(function: Any, source: Any) -> inspect.Signature:
    own, others = inspect.signature(function), inspect.signature(source).parameters.values()
    keywords = [parameter for parameter in others if parameter.kind is parameter.KEYWORD_ONLY]
    return own.replace(parameters=[*list(own.parameters.values())[:-1], *keywords])


def check_keywords(caller: str, keywords: Data) -> None:
    """Python's own error would name `search`, which the user has not called."""
    for name in keywords:
        if name not in (search.__kwdefaults__ or {}):
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")


@_with_keywords_of(search, "lowest")
def minimize(
    objective: Callable[..., Any] | Compiled,
    space: Space | Mapping[Any, Any] | None = None,
    **keywords: Any,
) -> Result:
    check_keywords("minimize", keywords)
    return search(_MINIMIZE, objective, space, **keywords)


@_with_keywords_of(search, "highest")
def maximize(
    objective: Callable[..., Any] | Compiled,
    space: Space | Mapping[Any, Any] | None = None,
    **keywords: Any,
) -> Result:
    check_keywords("maximize", keywords)
    return search(_MAXIMIZE, objective, space, **keywords)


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

    The objective, the space and the other keywords are as for `maximize`.

    Args:
        direction: "maximize" or "minimize". A built-in problem brings its own.
        tolerance: How much worse than the best an optimum may be. By default, only equals count.
        max_optima: The most to return.
    """
    check_keywords("find_optima", keywords)
    direction = direction_for(objective, direction, "find_optima")
    archive = {
        "tolerance": None if tolerance is None else number("tolerance", tolerance, 0),
        "capacity": whole("max_optima", max_optima, 1, 1_000_000),
    }
    return cast(Optima, search(Goal(direction, archive), objective, space, **keywords))


find_optima.__signature__ = joined_signature(find_optima, search)  # type: ignore[attr-defined]
