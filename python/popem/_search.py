"""`maximize`, `minimize` and `find_optima`."""

import inspect
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, cast

import numpy as np

from ._checks import number, whole
from ._compiled import Compiled
from ._noise import Assessment, reserved
from ._objective import BuiltIn, Evaluation, is_native, space_for, worker_count
from ._progress import Progress, attach_result
from ._result import Optima, Result, Stop
from ._run import Goal, Run, open_checkpoint
from ._types import Data, Direction, Seed
from .methods import Method
from .spaces import Space

if TYPE_CHECKING:
    from ._checkpoint import Checkpoint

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
    workers, file = worker_count(executor, workers), open_checkpoint(checkpoint)
    if file:
        seed, batch_size = file.settled("seed", seed), file.settled("batch_size", batch_size)
    is_local = is_native(objective) and workers is None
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
        logs=not is_local,
        workers=workers,
        is_pointwise=not (is_local or vectorized),
        gradient=gradient,
        args=args,
        constraints=constraints,
        noisy=noisy,
        reserves=True,
    )
    evaluation = Evaluation(
        objective,
        run.space,
        run.sign,
        args,
        vectorized,
        threads,
        on_error,
        executor,
        workers,
        eval_timeout,
    )
    with closing(evaluation), closing(Progress(progress, max_evals)) as bar:
        return _Search(run, evaluation, file, bar, callback).result()


class _Search:
    """One call: resume if there is a file, run, and conclude."""

    def __init__(
        self,
        run: Run,
        evaluation: Evaluation,
        file: "Checkpoint | None",
        bar: Progress,
        callback: Any,
    ) -> None:
        self.run, self.evaluation, self.file, self.bar, self.callback = (
            run,
            evaluation,
            file,
            bar,
            callback,
        )
        self.deadline = time.monotonic() + (
            math.inf if run.max_seconds is None else run.max_seconds
        )
        if run.violations:
            evaluation.evaluator.constrain(run.violations, run.space._layout())
        if file and file.saved:
            self._resume(file, file.saved)

    def _resume(self, file: "Checkpoint", saved: Data) -> None:
        run = self.run
        file.check(run.identity())
        run.restore(saved)
        run.check_constraints(file)
        row, merit, _ = run.driver.report(False).best()
        if row is not None and not run.is_noisy and not math.isnan(merit):
            now = self.evaluation.evaluator.values(
                row[None].astype(run.space._raw_dtype()["dtype"])
            )[0]
            file.check_objective(run.sign * merit, run.sign * now)
        if "early" in saved:
            self.evaluation.recall(saved["early"])

    def _content(self) -> Data:
        return self.run.content() | {"early": self.evaluation.early()}

    def _status(self) -> tuple[int, str]:
        report = self.run.driver.report(False)
        return report.counts()[0], f"best {self.run.sign * report.best()[1]:.8g}"

    def result(self) -> Result:
        run = self.run
        try:
            with self.file.keeping(self._content) if self.file else nullcontext():
                stop = self._advance()
            if not run.is_noisy or (candidates := run.candidates()) is None:
                return self._with_early(run.result(stop))
            assessment = Assessment(
                self.evaluation.evaluator.values, reserved(run.max_evals), self.deadline
            )
            self.evaluation.abandon()
            return run.result(stop, estimate=assessment.run(candidates))
        except BaseException as error:
            attach_result(error, self._with_early(run.result(Stop.INTERRUPTED, fitted=False)))
            raise

    def _advance(self) -> str:
        driver, callback = self.run.driver, self.callback
        stop, generations = None, driver.generations
        while stop is None:
            stop = driver.advance(self.evaluation.evaluator, callback is not None)
            self.bar.update(self._status)
            if self.file:
                self.file.tick()
            if callback is not None and driver.generations > generations:
                generations = driver.generations
                if callback(self.run.result(None)):
                    driver.call_off()
                    callback = None
        return stop

    def _with_early(self, result: Result) -> Result:
        if self.evaluation.pool is None or self.run.is_noisy:
            return result
        rows, values = self.evaluation.early().values()
        if len(values):
            result._include(rows, values)
            run, merits = (
                self.run,
                np.nan_to_num(self.run.sign * values, nan=-np.inf, posinf=np.inf),
            )
            if not (
                run.violations
                or run.archive
                or merits.max() <= np.nan_to_num(run.sign * result.fun, nan=-np.inf)
            ):
                result.x, result.fun = (
                    run.space._points(rows[merits.argmax()]),
                    float(values[merits.argmax()]),
                )
        return result


def _directed(
    function: Callable[Concatenate[Goal, _Parameters], Result], direction: Direction, best: str
) -> Callable[_Parameters, Result]:
    """`function` as a verb, so that its keywords are spelled out once."""

    def verb(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> Result:
        if unknown := keywords.keys() - names:
            raise TypeError(f"{direction}() got an unexpected keyword argument {min(unknown)!r}")
        return function(Goal(direction), *args, **keywords)

    signature = inspect.signature(function)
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
    if direction is None:
        if not isinstance(objective, BuiltIn):
            raise TypeError('find_optima needs direction="maximize" or direction="minimize"')
        direction = objective.direction
    archive = {
        "tolerance": None if tolerance is None else number("tolerance", tolerance, 0),
        "capacity": whole("max_optima", max_optima, 1, 1_000_000),
    }
    return cast(Optima, search(Goal(direction, archive), objective, space, **keywords))
