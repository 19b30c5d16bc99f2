"""`sample`."""

import hashlib
import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .. import _core, methods
from .._checkpoint.describe import describe
from .._checks import number, optional_count, settled_seed
from .._evaluation.compiled import Compiled
from .._evaluation.derivatives import Derivative
from .._evaluation.objective import Evaluation, space_for
from .._evaluation.options import evaluation_options, limits
from .._evaluation.worker import is_failed
from .._progress import Progress, attach_result
from .._result import Optima, Result, Stop
from .._types import Array, Data, Seed
from ..methods._samplers import DefaultSampler, Sampler
from ..optimize._search import open_checkpoint, start_rows
from ..spaces import Space
from ..spaces._product import as_space
from ._chains import MAX_RHAT, Chains, ConvergenceWarning
from ._diagnostics import diagnose
from .adaptation.start import ALL_FAILED
from .adaptation.state import LAST_RESORT, SamplingConfig, check_room
from .adaptation.warmup import WarmupController

if TYPE_CHECKING:
    from .._checkpoint.session import Checkpoint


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
        log_density: Any kind of objective. It returns -inf where the density is zero.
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
    given_limits = limits(max_evals, max_seconds)
    sampler, file = methods.resolve_sampler(method, space), open_checkpoint(checkpoint)
    key = settled_seed(file.settled("seed", seed) if file else seed)
    rows = start_rows(x0.x if isinstance(x0, Result) else x0, space, key)
    is_one_each = rows is not None and len(rows) > 1 and not hasattr(x0, "sample")
    is_one_each = is_one_each and not isinstance(x0, Result)
    least, usual = sampler._chains(space)
    config = SamplingConfig(
        chains=optional_count("chains", chains)
        or (len(rows) if rows is not None and is_one_each else usual),
        rungs=sampler._rungs(space),
        draws=optional_count("draws", draws),
        warmup=optional_count("warmup", warmup, 0),
        thin=optional_count("thin", thin),
        ess=(400 if draws else 1000) if ess is None else number("ess", ess, 0, 1e9),
        max_evals=given_limits.max_evals
        or (None if draws or max_seconds is not None else LAST_RESORT),
        max_seconds=given_limits.max_seconds,
        is_default=isinstance(sampler, DefaultSampler),
    )
    if config.chains < least:
        raise ValueError(f"{sampler!r} needs at least {least} chains here, not {config.chains}")
    if rows is not None and is_one_each and len(rows) != config.chains:
        raise ValueError(f"x0 has {len(rows)} points, but there are {config.chains} chains")
    check_room(config, space)

    recipe = {"space": space._data(rows), "seed": key, "mover": sampler._move(space)}
    core = _core.Sampler(
        recipe,
        space._layout(),
        config.max_evals,
        config.max_seconds,
        options.threads,
    )
    derivatives = []
    for name, given in ("gradient", gradient), ("metric", metric):
        if (given is None) == (name in sampler._needs):
            problem = "needs a" if given is None else "has no use for a"
            raise TypeError(f"{sampler!r} {problem} {name}; see 'mala' and 'manifold-mala'")
        derivatives.append(None if given is None else Derivative(name, given, space, options))
    core.attach_derivatives(*derivatives)
    evaluation = Evaluation(log_density, space, 1.0, options)
    with closing(evaluation), closing(Progress(progress, max_evals)) as bar:
        if isinstance(x0, Result) and x0.direction == "minimize":
            core.charge(_refuse_a_loss(x0, evaluation.evaluator, space), 0)
        session = WarmupController(core, evaluation.evaluator, space, key, config)
        if file:
            session.stake = evaluation.at_once
        keeping = _resumed(session, evaluation, file, sampler, rows) if file else nullcontext()
        try:
            with keeping:
                stop = _lead(
                    session, None if rows is None else rows[: config.chains], bar, callback
                )
        except BaseException as error:
            so_far = session.chains()
            so_far.stop = Stop.INTERRUPTED
            attach_result(error, so_far)
            raise
    return _concluded(session.verdict or session.chains(), stop, space, config.ess)


def _resumed(
    session: WarmupController,
    evaluation: Evaluation,
    file: "Checkpoint",
    sampler: Sampler,
    rows: Array | None,
) -> AbstractContextManager[None]:
    """Takes up what the file holds, and returns the block in which it is kept up to date."""
    identity: Data = {
        "task": "sample",
        "space": describe(session.space),
        "method": describe(sampler),
    }
    start: Data = {"seed": session.seed, "chains": session.config.chains}
    start |= {"thin": session.config.thin, "x0": None if rows is None else _fingerprint(rows)}
    file.check(identity)
    identity |= start
    # A file without a single density, as a failed start leaves it, suits any start.
    if file.saved and (file.saved["state"] is not None or file.saved["progress"]["replay"]):
        file.check(start)
        session.restore(file.saved)
        if witness := session.progress.witness:
            points = session.space._rows(session.core.points(witness[0])[0])
            file.check_objective(witness[1], evaluation.evaluator.values(points)[0])
        early = file.saved["early"]
        is_valid = (early["values"] < np.inf) | is_failed(early["values"])
        evaluation.recall({name: column[is_valid] for name, column in early.items()})
    session.tick = file.tick

    def content() -> Data | None:
        own = session.content()
        return own and own | {"identity": identity, "early": evaluation.early()}

    return file.keeping(content)


def _fingerprint(rows: Array) -> str:
    digest = hashlib.sha256(rows.tobytes()).hexdigest()[:12]
    return f"{rows.flat[0]:g}, ... (digest {digest})"


def _lead(session: WarmupController, rows: Array | None, bar: Progress, callback: Any) -> Stop:
    if session.progress.phase == "start":
        session.start(rows)
    while session.progress.phase != "start":
        steps_left = session.core.advance(session.evaluator)
        bar.update(lambda: (session.core.counts()[0], session.progress.phase))
        if session.tick:
            session.tick()
        if steps_left == 0:
            if callback is not None and callback(session.chains()):
                return Stop.CALLBACK
            if stop := session.next_window():
                return stop
        elif session.spent() >= 1:
            break
    return session.limit()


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


def _refuse_a_loss(result: Result, evaluator: _core.Evaluator, space: Space) -> int:
    """Raises if the density is the function that was minimized. Returns the evaluations spent."""
    point, value = result.x, result.fun
    if isinstance(result, Optima):
        point, value = point[0], value[0]
    if abs(value) < 1e-6 and result.evaluations and np.isfinite(result.evaluations.values[0]):
        # Zero is its own negative, so another point has to tell.
        point, value = result.evaluations.points[0], result.evaluations.values[0]
    if value != 0 and np.isclose(
        evaluator.values(space._rows(point))[0], value, rtol=1e-12, atol=0
    ):
        raise ValueError(
            "this is the function that x0 minimized, so the density is upside down; "
            "sample needs a log-density, such as minus the loss"
        )
    return int(value != 0)
