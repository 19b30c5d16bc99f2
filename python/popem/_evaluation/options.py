"""The keywords that the entry points share, checked once and handed on as a whole."""

import os
from typing import Any, NamedTuple

from .._checks import number, one_of, optional_count, positive, whole

#: The workers that a run plans for on a Dask cluster that has none yet. The batch size follows from
#: it, and cannot change later, or the result would depend on when the workers came.
_EXPECTED_WORKERS = 8


class Limits(NamedTuple):
    """When a run ends."""

    max_evals: int | None = None
    max_seconds: float | None = None
    max_generations: int | None = None
    target: float | None = None


def limits(
    max_evals: Any, max_seconds: Any, max_generations: Any = None, target: Any = None
) -> Limits:
    return Limits(
        optional_count("max_evals", max_evals),
        None if max_seconds is None else number("max_seconds", max_seconds, 0),
        optional_count("max_generations", max_generations),
        None if target is None else number("target", target),
    )


class Retention(NamedTuple):
    """What the trial store keeps besides the counts and the best; `store.rs` has the details."""

    log: bool = False
    cache: int = 0
    recent: bool = False
    details: bool = False


class EvaluationOptions(NamedTuple):
    """How the user's functions are called."""

    args: tuple[Any, ...]
    vectorized: bool
    threads: int | None
    executor: Any
    #: How many evaluations can run at once; None if they all run here.
    workers: int | None
    skips_failures: bool
    eval_timeout: float | None


def evaluation_options(
    args: Any = (),
    vectorized: Any = False,
    threads: Any = None,
    executor: Any = None,
    workers: Any = None,
    on_error: Any = "raise",
    eval_timeout: Any = None,
) -> EvaluationOptions:
    one_of("on_error", on_error, ("raise", "skip"))
    workers = _worker_count(executor, workers)
    if eval_timeout is not None and workers is None:
        raise ValueError("eval_timeout needs workers= or executor=, as only a worker can be left")
    return EvaluationOptions(
        args if isinstance(args, tuple) else (args,),
        bool(vectorized),
        None if threads is None else whole("threads", threads, 1, 4096),
        executor,
        workers,
        on_error == "skip",
        None if eval_timeout is None else positive("eval_timeout", eval_timeout),
    )


def dask_client(executor: Any) -> Any:
    """The Dask Client that the executor is or came from, if any."""
    # The result of `Client.get_executor` has no public way back to its client.
    client = getattr(executor, "_client", None)
    return next((each for each in (executor, client) if hasattr(each, "get_executor")), None)


def _worker_count(executor: Any, workers: Any) -> int | None:
    if executor is None:
        return None if workers is None else whole("workers", workers, 1, 4096)
    if workers is not None:
        raise TypeError("give executor or workers, not both")
    if client := dask_client(executor):
        return sum(client.nthreads().values()) or _EXPECTED_WORKERS
    if not hasattr(executor, "submit"):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}"
        )
    # Executor has no public size; these are the names that the common ones use.
    size = getattr(executor, "_max_workers", None) or getattr(executor, "num_workers", None)
    return int(size or os.cpu_count() or 1)
