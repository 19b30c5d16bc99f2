"""What differs between executors: how the task gets there, and how to tell a call has begun."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from pathlib import Path
from typing import Any

import loky
from loky.backend import resource_tracker

from .._types import Array
from . import streams
from .options import EvaluationOptions
from .task import Task
from .worker import Parcel, end_with_parent, process_id, run, run_remotely

#: A task of up to this many bytes travels with each chunk, which saves fetching it.
_SMALL_TASK = 4096
#: The variables by which joblib limits the threads of numerical libraries.
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class Threads:
    """Threads of this process, which share the task. The other kinds build on it."""

    def __init__(self, task: Task, options: EvaluationOptions) -> None:
        self.task, self.executor, self.planned = task, options.executor, options.workers or 1
        self.is_timed = options.eval_timeout is not None

    def size(self) -> int:
        """How many evaluations can run at once just now."""
        return self.planned

    def submit(self, name: str, rows: Array) -> Future[Any]:
        future: Future[Any] = self.executor.submit(run, self.task, rows)
        return future

    def attempt(self, name: str, future: Future[Any]) -> object:
        """False unless the call is evaluating. It changes if the executor starts the call anew."""
        return future.running()

    def note_miss(self) -> None:
        """A worker has handed back a chunk, as it lacks the task."""

    def is_death(self, error: Exception) -> bool:
        """Whether the error says that a worker died, and the executor can go on."""
        return False

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        """Cancels all the calls that are out, as far as they have not begun."""
        for future in futures:
            future.cancel()

    def close(self) -> None:
        pass


class Remote(Threads):
    """Any executor. All that it offers is `submit`, so a large task goes with some of the calls."""

    def __init__(self, task: Task, options: EvaluationOptions) -> None:
        super().__init__(task, options)
        self.pickled, self.token = streams.dumps(task), uuid.uuid4().hex
        self.is_large, self.copies_due = len(self.pickled) > _SMALL_TASK, self.planned

    def submit(self, name: str, rows: Array) -> Future[Any]:
        parcel = Parcel(self.token, process_id(), self._source() if self.is_large else self.pickled)
        return self._submit(parcel, rows, self._announcer(name) if self.is_timed else None)

    def _submit(self, *arguments: Any) -> Future[Any]:
        future: Future[Any] = self.executor.submit(run_remotely, *arguments)
        return future

    def _source(self) -> bytes | Callable[[], bytes] | None:
        if not self.copies_due:
            return None
        self.copies_due -= 1
        return self.pickled

    def _announcer(self, name: str) -> Callable[[], object] | None:
        """What a worker calls when it begins to evaluate."""
        return None

    def attempt(self, name: str, future: Future[Any]) -> object:
        return True

    def note_miss(self) -> None:
        self.copies_due += 1


class Processes(Remote):
    """Processes on this machine, which share a temporary folder with us when they need one."""

    folder: Path | None = None

    def _path(self, name: str) -> Path:
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix="popem-"))
            # The tracker removes the folder if this process is killed.
            resource_tracker.register(str(self.folder), "folder")
        return self.folder / name

    def _source(self) -> Callable[[], bytes]:
        if not (path := self._path("task")).exists():
            path.write_bytes(self.pickled)
        return path.read_bytes

    def _announcer(self, name: str) -> Callable[[], object]:
        return self._path(name).touch

    def submit(self, name: str, rows: Array) -> Future[Any]:
        future = super().submit(name, rows)
        if self.is_timed:
            path = self._path(name)
            future.add_done_callback(lambda _: path.unlink(missing_ok=True))
        return future

    def attempt(self, name: str, future: Future[Any]) -> object:
        return self._path(name).exists()

    def close(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
            resource_tracker.unregister(str(self.folder), "folder")
            self.folder = None


class OwnProcesses(Processes):
    """The processes of `workers=`. They start on demand, and they alone can be stopped."""

    def _submit(self, *arguments: Any) -> Future[Any]:
        if self.executor is None:
            share = str(max(1, loky.cpu_count() // self.planned))
            # ENABLE_IPC lets the TBB schedulers of the workers share the cores.
            defaults = dict.fromkeys(_THREAD_LIMITS, share) | {"ENABLE_IPC": "1"}
            env = {name: os.environ.get(name, value) for name, value in defaults.items()}
            start = partial(end_with_parent, os.getpid())
            self.executor = loky.ProcessPoolExecutor(self.planned, initializer=start, env=env)
        return super()._submit(*arguments)

    def is_death(self, error: Exception) -> bool:
        return isinstance(error, BrokenExecutor)

    def stop(self, kills: bool) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=kills)
            self.executor = None
