"""Evaluation on an executor. Trials go out in chunks, and come back by id as they finish."""

import contextlib
import itertools
import math
import pickle
import queue
import time
from collections import deque
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import loky
import numpy as np

from .._types import Array
from .executors import OwnProcesses, Processes, Remote, Threads
from .options import EvaluationOptions, dask_client
from .outputs import Blocks, failures
from .task import Task

#: How long a chunk should take, so that sending it costs little; and how long `receive` waits.
_CHUNK_SECONDS, _WAIT_SECONDS = 0.02, 0.05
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


@dataclass
class _Call:
    name: str
    #: None once it is abandoned. It still holds a worker, and can still get stuck.
    chunk: _Chunk | None
    #: Under a timeout, the attempt that was last seen to be evaluating, and since when.
    attempt: object = False
    began: float = math.inf


class Reply(NamedTuple):
    """The outputs of `size` trials from `first_id` on, and the seconds that they took."""

    first_id: int
    size: int
    blocks: Blocks
    seconds: float


def _workers_for(task: Task, options: EvaluationOptions) -> Threads:
    executor = options.executor
    if executor is None:
        return OwnProcesses(task, options)
    if dask_client(executor):
        from .cluster import Cluster

        return Cluster(task, options)
    if isinstance(executor, ProcessPoolExecutor | loky.ProcessPoolExecutor):
        return Processes(task, options)
    return (Threads if isinstance(executor, ThreadPoolExecutor) else Remote)(task, options)


class Pool:
    def __init__(self, task: Task, options: EvaluationOptions) -> None:
        self.task, self.timeout = task, options.eval_timeout
        self.workers = _workers_for(task, options)
        self.names = map(str, itertools.count())
        self.waiting: deque[_Chunk] = deque()
        self.running: dict[Future[Any], _Call] = {}
        #: Futures that have timed out and cannot be stopped, so that each holds a worker.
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
        chunks = [*self.waiting, *self._running_chunks()]
        shares = self._width() * (1 if self.task.vectorized else 2)
        self.rows_a_chunk = -(-sum(len(chunk.rows) for chunk in chunks) // shares)

    def receive(self, waits: bool) -> list[Reply]:
        """What has finished. If nothing has and it `waits`, it does so for a moment."""
        if waits:
            self._submit_waiting()
            with contextlib.suppress(queue.Empty):
                self._take(self.finished.get(timeout=_WAIT_SECONDS))
        while not self.finished.empty():
            self._take(self.finished.get())
        self._expire()
        if waits and self.error and not self.replies:
            chunks = [*self.waiting, *self._running_chunks()]
            if all(chunk.first_id > self.error[0] for chunk in chunks):
                raise self.error[1]
        replies, self.replies = self.replies, []
        return replies

    def abandon(self) -> None:
        """Forgets all that it was sent."""
        self.waiting, self.replies, self.error = deque(), [], None
        for call in self.running.values():
            call.chunk = None
        if isinstance(self.workers, OwnProcesses):
            # Cheap chunks end sooner than new workers would start.
            if wait(self.running, _WAIT_SECONDS).not_done:
                self._recall()
        elif self.timeout is None:
            # Dask cancels a call without stopping it, after which we could not see it get stuck.
            self.workers.cancel(self.running)

    def close(self) -> None:
        if isinstance(self.workers, OwnProcesses):
            # loky fails the futures of the workers it kills, and crashes on a cancelled one.
            self._recall()
        self.workers.cancel([*self.running, *self.stuck])
        self.workers.close()

    def _running_chunks(self) -> list[_Chunk]:
        return [call.chunk for call in self.running.values() if call.chunk]

    def _width(self) -> int:
        # Work for absent workers is what makes an adaptive cluster grow.
        return max(self.workers.size(), self.workers.planned)

    def _submit_waiting(self) -> None:
        held = sum(not future.done() for future in self.stuck)
        if self.waiting and held and held >= self.workers.size():
            stuck = TimeoutError("every worker is stuck past eval_timeout; workers= can stop them")
            raise self.error[1] if self.error else stuck
        # With a timeout nothing may queue, as not every executor tells when a point begins.
        room = self._width() - held if self.timeout else 2 * self._width()
        is_isolating = any(chunk.deaths is not None for chunk in self._running_chunks())
        while self.waiting and len(self.running) < room:
            first_id, rows, deaths = self.waiting[0]
            is_isolating |= deaths is not None
            if (self.running and is_isolating) or (self.error and first_id > self.error[0]):
                return
            brief = math.inf if self.task.vectorized else _CHUNK_SECONDS / self.seconds_a_row
            size = 1 if is_isolating or self.timeout else max(1, int(min(self.rows_a_chunk, brief)))
            self.waiting.popleft()
            if size < len(rows):
                self.waiting.appendleft(_Chunk(first_id + size, rows[size:], deaths))
            self._submit(_Chunk(first_id, rows[:size], deaths))

    def _submit(self, chunk: _Chunk) -> None:
        call = _Call(next(self.names), chunk)
        try:
            future = self.workers.submit(call.name, chunk.rows)
        except BrokenExecutor as error:
            future = Future()
            future.set_exception(error)
        self.running[future] = call
        future.add_done_callback(self.finished.put)

    def _take(self, future: Future[Any]) -> None:
        self.stuck.discard(future)
        call = self.running.pop(future, None)
        if call is None or (chunk := call.chunk) is None:
            return
        try:
            reply = future.result()
        except Exception as error:
            if self.workers.is_death(error):
                return self._after_a_death(chunk)
            return self._note_error(chunk.first_id, error)
        if reply is None:
            self.workers.note_miss()
            return self._requeue([chunk])
        blocks, failure, seconds = (pickle.loads(it) if type(it) is bytes else it for it in reply)
        size = sum(len(block.values) for block in blocks)
        if size:
            self.replies.append(Reply(chunk.first_id, size, blocks, seconds))
            self.seconds_a_row = max(seconds, 1e-9) / size
        if failure is not None:
            self._note_error(chunk.first_id + size, failure)
        elif size < len(chunk.rows):
            self._requeue([_Chunk(chunk.first_id + size, chunk.rows[size:])])

    def _note_error(self, trial: int, error: BaseException) -> None:
        if self.error is None or trial < self.error[0]:
            self.error = trial, error

    def _after_a_death(self, chunk: _Chunk) -> None:
        # Dask has by now tried the chunk on several workers; our own pool breaks as a whole.
        lost = self._recall()
        deaths = 0 if chunk.deaths is None else chunk.deaths + 1
        if deaths >= _MAX_DEATHS:
            self._fail(chunk, WorkerDiedError, f"killed {_MAX_DEATHS} workers in a row")
        else:
            lost.append(chunk._replace(deaths=deaths))
        self._requeue([each._replace(deaths=each.deaths or 0) for each in lost])

    def _requeue(self, chunks: list[_Chunk]) -> None:
        self.waiting = deque(sorted([*chunks, *self.waiting], key=lambda chunk: chunk.first_id))

    def _recall(self) -> list[_Chunk]:
        """Stops the workers if they are our own, and returns what they had not finished."""
        if not isinstance(self.workers, OwnProcesses):
            return []
        self.workers.stop(kills=bool(self.running or self.stuck))
        self.stuck.clear()
        unfinished = [future for future in self.running if not future.done() or future.exception()]
        calls = [self.running.pop(future) for future in unfinished]
        return [call.chunk for call in calls if call.chunk]

    def _expire(self) -> None:
        if self.timeout is None:
            return
        for future, call in list(self.running.items()):
            attempt = self.workers.attempt(call.name, future)
            if attempt != call.attempt:
                call.attempt, call.began = attempt, time.monotonic()
            if attempt and time.monotonic() - call.began > self.timeout and not future.done():
                del self.running[future]
                self.stuck.add(future)
                if call.chunk:
                    self._fail(call.chunk, TimeoutError, f"took over {self.timeout} s")
        if self.stuck:
            self._requeue(self._recall())

    def _fail(self, chunk: _Chunk, kind: type[Exception], reason: str) -> None:
        """Ends the single trial of a chunk."""
        if self.task.skips:
            self.replies.append(Reply(chunk.first_id, 1, failures(1), math.inf))
        else:
            point = np.array2string(chunk.rows[0], threshold=20)
            self._note_error(chunk.first_id, kind(f"the point {point} {reason}"))
