"""`sample`."""

import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, Literal

import numpy as np

from .. import _core, methods
from .._checkpoint import opened
from .._checks import number, optional_count, settled_seed
from .._evaluation.compiled import Compiled
from .._evaluation.derivatives import Derivative
from .._evaluation.objective import space_for
from .._evaluation.options import Limits, Retention, evaluation_options, limits
from .._evaluation.runner import Runner
from .._evaluation.trials import GIVEN
from .._progress import Progress, attach_result
from .._result import Optima, Result, Stop
from .._starts import is_model, start_rows
from .._types import Array, Seed
from ..methods._samplers import DefaultSampler, Sampler
from ..spaces import Space
from ..spaces._product import as_space
from ._chains import MAX_RHAT, Chains, ConvergenceWarning
from ._diagnostics import diagnose
from .adaptation.start import ALL_FAILED, CACHE, StartError
from .adaptation.state import LAST_RESORT, SamplingConfig
from .adaptation.warmup import WarmupController


def sample(
    log_density: Callable[..., Any] | Compiled,
    space: Space | None = None,
    *,
    method: str | Sampler | None = None,
    draws: int | None = None,
    chains: int | None = None,
    ess: float | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    gradient: Callable[..., Any] | None = None,
    metric: Any = None,
    max_evals: int | None = None,
    max_seconds: float | None = None,
    x0: Any = None,
    args: tuple[Any, ...] = (),
    seed: Seed = None,
    vectorized: bool = False,
    threads: int | None = None,
    executor: Any = None,
    workers: int | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    eval_timeout: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[[Chains], Any] | None = None,
    progress: bool | None = None,
) -> Chains:
    """Draw from a density, known up to a constant, by Markov chain Monte Carlo.

    The run warms up until the chains mix, and then draws until every variable has an effective
    sample size of `ess` and an R-hat of at most 1.01, or for `draws`, or to a limit. If the
    chains are not adequate by then, `stop` and a `ConvergenceWarning` say so. Other keywords are
    as for `maximize`.

    Args:
        log_density: Any kind of objective. It returns -inf where the density is zero, or an
            `Output` whose constraints are broken there.
        space: `Reals` or `Bits`.
        method: A name, or one of the samplers in `popem.methods`. The default needs no tuning.
        draws: The number of draws for each chain.
        chains: The number of chains; by default one for each point of `x0`, or the method's own.
        ess: The adequate effective sample size: 1,000 by default, and 400 with `draws`.
        warmup: Steps of warm-up; by default as many as it takes, up to half of any limit.
        thin: Steps between draws. By default 1 with `draws`, and otherwise about a quarter of the
            steps that an independent draw takes, or more to stay within 256 MB.
        gradient: The log-density's gradient, for the Langevin methods; vectorized if it is.
        metric: For "manifold-mala": a matrix, or a function that is vectorized likewise.
        x0: A point for all chains, a point for each, a model, or the `Result` of a search,
            whose optima the chains share.
        callback: Called with the `Chains` so far after each stretch of steps; True stops the run.
    """
    space = as_space(space_for(log_density, space, "maximize"))
    options = evaluation_options(
        args, vectorized, threads, executor, workers, on_error, eval_timeout
    )
    given_limits, sampler = limits(max_evals, max_seconds), methods.resolve_sampler(method, space)
    derivatives = []
    for name, given in ("gradient", gradient), ("metric", metric):
        if (given is None) == (name in sampler._needs):
            problem = "needs a" if given is None else "has no use for a"
            raise TypeError(f"{sampler!r} {problem} {name}; see 'mala' and 'manifold-mala'")
        derivatives.append(None if given is None else Derivative(name, given, space, options))
    with opened(checkpoint) as keeper:
        saved = keeper and keeper.saved
        key = settled_seed(saved.settled("seed", seed) if saved else seed)
        rows = start_rows(x0.x if isinstance(x0, Result) else x0, space, key)
        config = SamplingConfig(
            chains=_chain_count(chains, sampler, space, x0, rows),
            temperatures=sampler._temperatures(space),
            draws=optional_count("draws", draws),
            warmup=optional_count("warmup", warmup, 0),
            thin=optional_count("thin", thin),
            ess=(400 if draws else 1000) if ess is None else number("ess", ess, 0, 1e9),
            max_evals=given_limits.max_evals
            or (None if draws or max_seconds is not None else LAST_RESORT),
            max_seconds=given_limits.max_seconds,
            is_default=isinstance(sampler, DefaultSampler),
            seed=key,
        )
        config.check_room(space)
        own_limits = Limits(config.max_evals, config.max_seconds)
        runner = Runner(log_density, space, options, own_limits, Retention(cache=CACHE))
        with closing(runner), closing(Progress(progress, max_evals)) as bar:
            runner.core.use_callbacks(None, *derivatives)
            state = {"space": space._data(rows), "seed": key, "kernel": sampler._kernel(space)}
            controller = WarmupController(_core.Sampler(runner.core, state), runner, config)
            stop = _Run(controller, keeper, bar, callback).finish(sampler, x0, rows)
    return _concluded(controller.verdict or controller.chains(), stop, space, config.ess)


def _chain_count(given: Any, sampler: Sampler, space: Space, x0: Any, rows: Array | None) -> int:
    least, usual = sampler._chain_counts(space)
    # Several points are one for each chain, unless they come from a model or a search.
    points = 0 if rows is None or is_model(x0) or isinstance(x0, Result) else len(rows)
    chains = optional_count("chains", given) or (points if points > 1 else usual)
    if chains < least:
        raise ValueError(f"{sampler!r} needs at least {least} chains here, not {chains}")
    if points > 1 and points != chains:
        raise ValueError(f"x0 has {points} points, but there are {chains} chains")
    return chains


class _Run:
    """Steps a sampler to its end, between the progress bar, the checkpoint and the callback."""

    def __init__(
        self, controller: WarmupController, keeper: Any, bar: Progress, callback: Any
    ) -> None:
        self.controller, self.keeper, self.bar, self.callback = controller, keeper, bar, callback
        self.has_failed = False

    def finish(self, sampler: Sampler, x0: Any, rows: Array | None) -> Stop:
        controller, runner, current = self.controller, self.controller.runner, None
        if self.keeper:
            from . import _record

            identity = _record.identity(controller, sampler, rows)
            if self.keeper.saved:
                current = _record.resume(self.keeper.saved, controller, identity)
        if isinstance(x0, Result) and x0.direction == "minimize" and not runner.core.evaluations:
            _refuse_a_loss(x0, runner)
        runner.tick = self._tick
        try:
            with ExitStack() as stack:
                if self.keeper:
                    content = lambda: _record.content(controller, identity, self.has_failed)  # noqa: E731
                    stack.enter_context(self.keeper.keeping(content, runner))
                stack.callback(runner.core.collect)
                return self._sample(rows if current is None else current)
        except BaseException as error:
            so_far = controller.chains()
            so_far.stop = Stop.INTERRUPTED
            attach_result(error, so_far)
            raise

    def _sample(self, rows: Array | None) -> Stop:
        controller, runner = self.controller, self.controller.runner.core
        if controller.state.phase == "start":
            # The draws of a checkpoint's record may be all that was wanted.
            if stop := controller.judge(controller.chains()):
                return stop
            try:
                controller.start(None if rows is None else rows[: controller.config.chains])
            except StartError:
                self.has_failed = True
                raise
        while controller.state.phase != "start":
            steps_left, was_paused = controller.core.advance(), runner.is_journal_due
            self._tick()
            if steps_left == 0:
                if self.callback is not None and self.callback(controller.chains()):
                    return Stop.CALLBACK
                if stop := controller.next_window():
                    return stop
            elif controller.budget.is_spent(1) and not was_paused:
                break
        return Stop.MAX_EVALS if controller.budget.evaluations_left(1) <= 0 else Stop.MAX_SECONDS

    def _tick(self) -> None:
        if self.keeper:
            self.keeper.tick()
        self.bar.update(
            lambda: (self.controller.runner.core.evaluations, self.controller.state.phase)
        )


def _concluded(chains: Chains, stop: Stop, space: Space, ess: float) -> Chains:
    fault = diagnose(chains, space, ess)
    is_adequate = not fault and chains._is_adequate(ess)
    chains.stop = Stop.CONVERGED if is_adequate and stop != Stop.CALLBACK else stop
    if fault:
        warnings.warn(f"the chains have not converged: {fault}", ConvergenceWarning, stacklevel=3)
    elif not is_adequate:
        message = (
            "the chains have not converged: their least effective sample size is "
            f"{chains.ess.min():.0f} (wanted {ess:g}) and their largest R-hat "
            f"{chains.rhat.max():.3f} (wanted {MAX_RHAT}); allow more draws or evaluations"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if chains.nfail:
        message = f"{chains.nfail} evaluations failed and were skipped, which truncates the density"
        if chains.nfail == chains.nfev:
            message = ALL_FAILED
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return chains


def _refuse_a_loss(result: Result, runner: Runner) -> None:
    """Raises if the density is the function that was minimized."""
    point, value = result.x, result.fun
    if isinstance(result, Optima):
        point, value = point[0], value[0]
    if abs(value) < 1e-6 and result.evaluations and np.isfinite(result.evaluations.values[0]):
        # Zero is its own negative, so another point has to tell.
        point, value = result.evaluations.points[0], result.evaluations.values[0]
    if value == 0:
        return
    now = runner.evaluate(runner.space._rows(point), GIVEN)[0]
    if np.isclose(now, value, rtol=1e-12, atol=0):
        raise ValueError(
            "this is the function that x0 minimized, so the density is upside down; "
            "sample needs a log-density, such as minus the loss"
        )
