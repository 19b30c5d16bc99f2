"""What runs on a worker: a chunk of rows through a `Task`."""

import contextlib
import ctypes
import os
import pickle
import platform
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from .._types import Array
from . import streams
from .outputs import NUMBERS, Block, Blocks
from .task import Task

#: A chunk is cut short after this long, so that a costly result does not wait for later rows. It
#: is below the time from which the core journals a call at once.
_MAX_CHUNK_SECONDS = 0.04
#: A process keeps the tasks of this many runs, as one executor may serve several at once.
_MAX_RECEIVED = 8
#: How often one of our own workers checks that its parent lives.
_PARENT_CHECK_SECONDS = 0.5
#: From Linux's prctl.h.
_PR_SET_PDEATHSIG = 1


class Parcel(NamedTuple):
    """A run's task, as a call carries it."""

    token: str
    sender: tuple[str, int]
    #: The pickled task, a function that fetches it, or None if the worker should have it already.
    source: bytes | Callable[[], bytes] | None


class _Received:
    """A task in this process. Each thread has its own copy, as an objective may keep state."""

    def __init__(self) -> None:
        self.pickled: bytes | None = None
        self.copies: dict[int, Task] = {}
        self.lock = threading.Lock()

    def copy(self, parcel: Parcel) -> Task | None:
        thread = threading.get_ident()
        if thread not in self.copies:
            with self.lock:
                source = self.pickled or parcel.source
                self.pickled = source() if callable(source) else source
                if self.pickled is None:
                    return None
                # The sender's own global generators are shared, not copied, and are left alone.
                with_globals = not self.copies and parcel.sender != process_id()
                self.copies[thread] = streams.loads(self.pickled, with_globals)
        return self.copies[thread]


_RECEIVED: dict[str, _Received] = {}


def process_id() -> tuple[str, int]:
    return platform.node(), os.getpid()


def run(task: Task, rows: Array) -> tuple[Blocks, BaseException | None, float]:
    """The outputs of the first rows or of all, any exception, and the seconds taken."""
    outputs: list[Any] = []
    started, rows, failure = time.perf_counter(), np.array(rows), None
    try:
        for part in [rows] if task.vectorized and len(rows) else rows:
            returned = task(part)
            streams.after_call()
            is_number = isinstance(returned, NUMBERS) and not task.vectorized
            outputs.extend([float(returned)] if is_number else task.read(returned, part))
            if time.perf_counter() - started > _MAX_CHUNK_SECONDS:
                break
    except Exception as error:
        failure = error
    if not any(isinstance(output, Block) for output in outputs):
        # Plain numbers travel as one block, which costs far less than a block each.
        outputs = [Block(np.array(outputs))]
    blocks = Blocks(it if isinstance(it, Block) else Block(np.array([it])) for it in outputs)
    return blocks, failure, time.perf_counter() - started


def run_remotely(parcel: Parcel, rows: Array, announce: Callable[[], object] | None) -> Any:
    """`run` in another process; None if the task was left out and is not known here."""
    received = _RECEIVED.setdefault(parcel.token, _Received())
    for old in list(_RECEIVED)[:-_MAX_RECEIVED]:
        _RECEIVED.pop(old, None)
    try:
        task = received.copy(parcel)
    except Exception as unpickling_error:
        return Blocks(), _portable(unpickling_error), 0.0
    if task is None:
        return None
    if announce:
        announce()
    blocks, error, seconds = run(task, rows)
    # The user's `info` may hold objects that only cloudpickle can send.
    return cloudpickle.dumps(blocks), None if error is None else _portable(error), seconds


def end_with_parent(parent_id: int) -> None:
    """Makes this process end when its parent does, however that ends."""
    import psutil

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":
        # Unlike the thread, the kernel can end an evaluation that holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _portable(error: BaseException) -> bytes:
    """The exception with its traceback as a note; a stand-in if it cannot make the journey."""
    note = "On a worker:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        error.add_note(note)
        pickle.loads(packed := cloudpickle.dumps(error))
    except Exception:
        return pickle.dumps(RuntimeError(note))
    return bytes(packed)
