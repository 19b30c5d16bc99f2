"""Evaluation on an executor. Trials go out in chunks, and come back by id as they finish."""

import contextlib
import math
import os
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from .._types import Array
from .options import EvaluationOptions
from .outputs import Blocks, failures
from .task import Task
from .worker import dask_event, run, run_announced, run_remotely

#: How long a chunk should take, so that sending it costs little; and how long `receive` waits.
_CHUNK_SECONDS, _WAIT_SECONDS = 0.02, 0.05
#: An objective of up to this many bytes travels with each chunk, which saves asking for it.
_SMALL_TASK = 4096
#: A point has failed once this many workers have died on it, with nothing else running.
_MAX_DEATHS = 2


class WorkerDiedError(RuntimeError):
    """A point kept killing the workers that evaluated it."""


class _Chunk(NamedTuple):
    """Trials whose ids count up from `first_id`."""

    first_id: int
    rows: Array
    #: None unless it was out when a worker died. Its rows then run one at a time, with nothing
    #: else, and this counts the workers that the row has killed.
    deaths: int | None = None


class Reply(NamedTuple):
    """The outputs of `size` trials from `first_id` on, and the seconds that they took."""

    first_id: int
    size: int
    blocks: Blocks
    seconds: float


class Pool:
    def __init__(self, task: Task, options: EvaluationOptions) -> None:
        executor, self.timeout = options.executor, options.eval_timeout
        self.task, self.workers, self.is_own = task, options.workers or 1, executor is None
        self.client = executor if hasattr(executor, "get_executor") else None
        self.executor: Any = executor if self.client is None else executor.get_executor(pure=False)
        self.payload: bytes | None = None
        if not isinstance(executor, ThreadPoolExecutor):
            import cloudpickle

            self.payload, self.token = cloudpickle.dumps(task), os.urandom(16).hex()
        self.waiting: deque[_Chunk] = deque()
        #: Each with the time at which it began, as far as that is known.
        self.running: dict[Future[Any], tuple[_Chunk, float]] = {}
        #: Under a timeout, futures that may be behind others' work, and how to tell one has begun.
        self.queued: dict[Future[Any], Callable[[], bool]] = {}
        #: Futures that cannot be stopped and whose results are not wanted, but which hold a worker.
        self.stuck: set[Future[Any]] = set()
        self.finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self.replies: list[Reply] = []
        #: The earliest trial that raised, and its exception. It is raised once all earlier trials
        #: are in, so that which exception the user sees does not depend on timing.
        self.error: tuple[int, BaseException] | None = None
        self.seconds_a_row, self.rows_a_chunk = math.inf, 1

    def send(self, first_id: int, rows: Array) -> None:
        self.waiting.append(_Chunk(first_id, rows))
        # All that is out is shared evenly, in two chunks a worker unless calls are vectorized.
        chunks = [*self.waiting, *(chunk for chunk, _ in self.running.values())]
        shares = self.workers * (1 if self.task.vectorized else 2)
        self.rows_a_chunk = -(-sum(len(chunk.rows) for chunk in chunks) // shares)

    def receive(self, waits: bool) -> list[Reply]:
        """What has finished. If nothing has and it `waits`, it does so for a moment."""
        with contextlib.suppress(queue.Empty):
            while True:
                if waits:
                    self._submit_waiting()
                self._take(self.finished.get(waits and not self.replies, _WAIT_SECONDS))
        self._expire()
        if waits and self.error and not self.replies:
            chunks = [*self.waiting, *(chunk for chunk, _ in self.running.values())]
            if all(chunk.first_id > self.error[0] for chunk in chunks):
                raise self.error[1]
        replies, self.replies = self.replies, []
        return replies

    def abandon(self) -> None:
        """Forgets all that it was sent."""
        self.stuck.update(future for future in self.running if not future.done())
        self.waiting, self.running, self.queued, self.replies, self.error = (
            deque(),
            {},
            {},
            [],
            None,
        )

    def close(self) -> None:
        if self.is_own:
            # loky fails the futures of the workers it kills, and crashes on a cancelled one.
            self._stop_workers()
        else:
            for future in [*self.running, *self.stuck]:
                future.cancel()

    def _stop_workers(self) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=bool(self.running or self.stuck))
            self.executor, self.stuck = None, set()

    def _start_workers(self) -> None:
        import loky

        # Each worker gets its share of the cores for its own numerical libraries.
        names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
        share = str(max(1, loky.cpu_count() // self.workers))
        env = {name: os.environ.get(name, share) for name in names}
        load = {
            "initializer": run_remotely,
            "initargs": (self.token, self.payload, np.empty((0, 0))),
        }
        self.executor = loky.ProcessPoolExecutor(self.workers, env=env, **load)
        if self.timeout is not None:
            # Starting up must not count against the first points.
            list(self.executor.map(time.sleep, [0.02] * 2 * self.workers))

    def _submit_waiting(self) -> None:
        # With a timeout nothing may queue, as not every executor tells when a point begins.
        room = self.workers - len(self.stuck) if self.timeout else 2 * self.workers
        if room <= 0 and self.waiting:
            raise TimeoutError("every worker is stuck past eval_timeout; workers= can stop them")
        while self.waiting and len(self.running) < room:
            first_id, rows, deaths = self.waiting[0]
            suspects = [deaths, *(chunk.deaths for chunk, _ in self.running.values())]
            is_isolating = any(count is not None for count in suspects)
            if (self.running and is_isolating) or (self.error and first_id > self.error[0]):
                return
            brief = math.inf if self.task.vectorized else _CHUNK_SECONDS / self.seconds_a_row
            size = 1 if is_isolating or self.timeout else max(1, int(min(self.rows_a_chunk, brief)))
            self.waiting.popleft()
            if size < len(rows):
                self.waiting.appendleft(_Chunk(first_id + size, rows[size:], deaths))
            self._submit(_Chunk(first_id, rows[:size], deaths), with_task=False)

    def _submit(self, chunk: _Chunk, with_task: bool) -> None:
        if self.executor is None:
            self._start_workers()
        has_begun = None
        try:
            if self.payload is None:
                future = self.executor.submit(run, self.task, chunk.rows)
            else:
                payload = self.payload if with_task or len(self.payload) <= _SMALL_TASK else None
                call: tuple[Any, ...] = (run_remotely,)
                if self.timeout and self.client is not None:
                    event = f"popem-{os.urandom(16).hex()}"
                    call, has_begun = (run_announced, event), dask_event(event, self.client).is_set
                future = self.executor.submit(*call, self.token, payload, chunk.rows)
        except BrokenExecutor as error:
            future = Future()
            future.set_exception(error)
        if self.timeout and isinstance(self.executor, ThreadPoolExecutor | ProcessPoolExecutor):
            has_begun = future.running
        if has_begun:
            self.queued[future] = has_begun
        self.running[future] = chunk, time.monotonic()
        future.add_done_callback(self.finished.put)

    def _take(self, future: Future[Any]) -> None:
        self.stuck.discard(future)
        self.queued.pop(future, None)
        if future not in self.running:
            return
        chunk, _ = self.running.pop(future)
        try:
            reply = future.result()
        except Exception as error:
            return self._after_a_death(chunk, error)
        if reply is None:
            return self._submit(chunk, with_task=True)
        blocks, failure, seconds = (pickle.loads(it) if type(it) is bytes else it for it in reply)
        size = sum(len(block.values) for block in blocks)
        self.replies.append(Reply(chunk.first_id, size, blocks, seconds))
        if failure is not None:
            self._note_error(chunk.first_id + size, failure)
        self.seconds_a_row = max(seconds, 1e-9) / len(chunk.rows)

    def _note_error(self, trial: int, error: BaseException) -> None:
        if self.error is None or trial < self.error[0]:
            self.error = trial, error

    def _after_a_death(self, chunk: _Chunk, error: Exception) -> None:
        # Dask has by now tried the chunk on several workers; our own pool breaks as a whole.
        if type(error).__name__ != "KilledWorker" and not (
            self.is_own and isinstance(error, BrokenExecutor)
        ):
            return self._note_error(chunk.first_id, error)
        lost = self._recall() if self.is_own else []
        deaths = 0 if chunk.deaths is None else chunk.deaths + 1
        if deaths >= _MAX_DEATHS:
            self._fail(chunk, WorkerDiedError, f"killed {_MAX_DEATHS} workers in a row")
        else:
            lost.append(chunk._replace(deaths=deaths))
        self._requeue([each._replace(deaths=each.deaths or 0) for each in lost])

    def _requeue(self, chunks: list[_Chunk]) -> None:
        self.waiting = deque(sorted([*chunks, *self.waiting], key=lambda chunk: chunk.first_id))

    def _recall(self) -> list[_Chunk]:
        """Stops our own workers, and returns what they had not finished."""
        self._stop_workers()
        unfinished = [
            future
            for future in self.running
            if not future.done() or future.cancelled() or future.exception()
        ]
        return [self.running.pop(future)[0] for future in unfinished]

    def _expire(self) -> None:
        if self.timeout is None:
            return
        for future, has_begun in list(self.queued.items()):
            chunk, seen = self.running[future]
            if time.monotonic() - seen >= _WAIT_SECONDS:
                if has_begun():
                    del self.queued[future]
                self.running[future] = chunk, time.monotonic()
        now = time.monotonic()
        late = [
            future
            for future, (_, began) in self.running.items()
            if now - began > self.timeout and not (future.done() or future in self.queued)
        ]
        for future in late:
            self._fail(self.running.pop(future)[0], TimeoutError, f"took over {self.timeout} s")
            self.stuck.add(future)
        if late and self.is_own:
            self._requeue(self._recall())

    def _fail(self, chunk: _Chunk, kind: type[Exception], reason: str) -> None:
        """Ends the single trial of a chunk."""
        if self.task.skips:
            self.replies.append(Reply(chunk.first_id, 1, failures(1), math.inf))
        else:
            point = np.array2string(chunk.rows[0], threshold=20)
            self._note_error(chunk.first_id, kind(f"the point {point} {reason}"))
