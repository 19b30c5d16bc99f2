"""What runs on a worker: some rows through the objective, with failures caught one by one."""

import importlib
import pickle
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._types import Array, Floats
from .outputs import as_value, as_values

#: The objectives that this process has been sent, by token; the latest few.
_RECEIVED: dict[str, "Task"] = {}
_MAX_RECEIVED = 8


def is_failed(values: Floats) -> Array:
    """Which values are the NaN that marks a failed evaluation."""
    marks: Array = values.view(np.uint64) == np.float64(_core.FAILED).view(np.uint64)
    return marks


class Task:
    """The objective as a function of the core's rows. With `skips`, an exception is a failure."""

    def __init__(self, function: Callable[[Array], Any], vectorized: bool, skips: bool) -> None:
        self.function, self.vectorized, self.skips = function, vectorized, skips

    def __call__(self, rows: Array) -> Any:
        try:
            # A batch may have to be tried again, so the objective gets its own copy.
            return self.function(rows.copy() if self.skips and self.vectorized else rows)
        except Exception:
            if not self.skips:
                raise
        if not self.vectorized:
            return _core.FAILED
        if len(rows) == 1:
            return [_core.FAILED]
        return np.concatenate(
            [as_values(self(half), len(half)) for half in np.array_split(rows, 2)]
        )

    def run(self, rows: Array) -> tuple[list[float], BaseException | None, float]:
        """The values up to any exception, that exception, and the seconds taken."""
        values: list[float] = []
        started, rows = time.perf_counter(), np.array(rows)
        try:
            if self.vectorized and len(rows):
                values.extend(as_values(self(rows), len(rows)).tolist())
            else:
                for row in rows:
                    values.append(as_value(self(row)))
        except Exception as error:
            return values, error, time.perf_counter() - started
        return values, None, time.perf_counter() - started


def run_remotely(token: str, task: bytes | None, rows: Array) -> Any:
    """`Task.run` in another process; None if the task was left out and is not known here."""
    known = _RECEIVED.get(token)
    if known is None:
        if task is None:
            return None
        known = _RECEIVED[token] = pickle.loads(task)
        for old in list(_RECEIVED)[:-_MAX_RECEIVED]:
            _RECEIVED.pop(old, None)
    values, error, seconds = known.run(rows)
    return np.array(values), error and _portable(error), seconds


def dask_event(name: str, client: Any = None) -> Any:
    return importlib.import_module("distributed").Event(name, client)


def run_announced(event: str, *arguments: Any) -> Any:
    """`run_remotely` with a Dask event set meanwhile, as Dask's futures never show as running."""
    running = dask_event(event)
    running.set()
    try:
        return run_remotely(*arguments)
    finally:
        running.clear()


def _portable(error: BaseException) -> bytes:
    """The exception with its traceback as a note; a stand-in if it cannot make the journey."""
    import cloudpickle

    note = "On a worker:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        error.add_note(note)
        pickle.loads(packed := cloudpickle.dumps(error))
    except Exception:
        return pickle.dumps(RuntimeError(note))
    return bytes(packed)
