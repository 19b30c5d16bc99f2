"""What runs on a worker: a chunk of rows through a `Task`."""

import importlib
import pickle
import time
import traceback
from typing import Any

import numpy as np

from .._types import Array
from .outputs import NUMBERS, Block, Blocks
from .task import Task

#: The tasks that this process has been sent, by token. It keeps the latest few, as one executor
#: may serve several runs at once.
_RECEIVED: dict[str, Task] = {}
_MAX_RECEIVED = 8


def run(task: Task, rows: Array) -> tuple[Blocks, BaseException | None, float]:
    """The outputs up to any exception, that exception, and the seconds taken."""
    outputs: list[Any] = []
    started, rows, failure = time.perf_counter(), np.array(rows), None
    try:
        for part in [rows] if task.vectorized and len(rows) else rows:
            returned = task(part)
            is_number = isinstance(returned, NUMBERS) and not task.vectorized
            outputs.extend([float(returned)] if is_number else task.read(returned, part))
    except Exception as error:
        failure = error
    if not any(isinstance(output, Block) for output in outputs):
        # Plain numbers travel as one block, which costs far less than a block each.
        outputs = [Block(np.array(outputs))]
    blocks = Blocks(it if isinstance(it, Block) else Block(np.array([it])) for it in outputs)
    return blocks, failure, time.perf_counter() - started


def run_remotely(token: str, task: bytes | None, rows: Array) -> Any:
    """`run` in another process; None if the task was left out and is not known here."""
    import cloudpickle

    known = _RECEIVED.get(token)
    if known is None:
        if task is None:
            return None
        known = _RECEIVED[token] = pickle.loads(task)
        for old in list(_RECEIVED)[:-_MAX_RECEIVED]:
            _RECEIVED.pop(old, None)
    blocks, error, seconds = run(known, rows)
    # The user's `info` may hold objects that only cloudpickle can send.
    return cloudpickle.dumps(blocks), error and _portable(error), seconds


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
