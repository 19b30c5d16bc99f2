"""Evaluation on an executor: rows go out in chunks, and their values come back in order."""

import contextlib
import math
import os
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._types import Array, Floats
from .worker import Task, dask_event, run_announced, run_remotely

#: How long a chunk should take, so that sending it costs little; and how long `take` waits.
_CHUNK_SECONDS, _WAIT_SECONDS = 0.02, 0.05
#: An objective of up to this many bytes travels with each chunk, which saves asking for it.
_SMALL_TASK = 4096
#: A point has failed once this many workers have died on it, with nothing else running.
_MAX_DEATHS = 2


class WorkerDiedError(RuntimeError):
    """A point kept killing the workers that evaluated it."""


@dataclass
class _Slot:
    """A row, and in time its value or the reason that it has none."""

    row: Array
    outcome: float | BaseException | None = None
    #: None unless it was out when a worker died; it then runs alone, and these deaths are its own.
    deaths: int | None = None


class Pool:
    def __init__(self, task: Task, executor: Any, workers: int, timeout: float | None) -> None:
        self.task, self.workers, self.timeout = task, workers, timeout
        self.is_own = executor is None
        self.client = executor if hasattr(executor, "get_executor") else None
        self.executor: Any = executor if self.client is None else executor.get_executor(pure=False)
        self.payload: bytes | None = None
        if not isinstance(executor, ThreadPoolExecutor):
            import cloudpickle

            self.payload, self.token = cloudpickle.dumps(task), os.urandom(16).hex()
        #: All rows that have not been taken, and those of them that are yet to be sent.
        self.slots: deque[_Slot] = deque()
        self.waiting: deque[_Slot] = deque()
        self.running: dict[Future[Any], tuple[list[_Slot], float]] = {}
        #: Under a timeout, futures that may be behind others' work, and how to tell one has begun.
        self.queued: dict[Future[Any], Callable[[], bool]] = {}
        #: Futures past their time that cannot be stopped, and still hold a worker.
        self.stuck: set[Future[Any]] = set()
        self.finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        #: Values from before a resume, by row.
        self.known: dict[bytes, float] = {}
        self.seconds_a_row = math.inf

    def add(self, rows: Array) -> None:
        slots = [
            _Slot(row, self.known.pop(row.tobytes(), None) if self.known else None) for row in rows
        ]
        self.slots.extend(slots)
        self.waiting.extend(slot for slot in slots if slot.outcome is None)

    def take(self, most: int) -> Floats:
        """The values of up to `most` of the oldest rows, after a short wait at most."""
        self._send()
        with contextlib.suppress(queue.Empty):
            while True:
                self._receive(self.finished.get(self.slots[0].outcome is None, _WAIT_SECONDS))
                self._send()
                if self.slots[0].outcome is not None:
                    break
        self._expire()
        values: list[float] = []
        while len(values) < most and isinstance(outcome := self.slots[0].outcome, float):
            values.append(outcome)
            self.slots.popleft()
        if not values and isinstance(outcome, BaseException):
            raise outcome
        return np.array(values)

    def early(self) -> tuple[list[Array], list[float]]:
        """Rows that are finished but not yet taken, and their values."""
        while not self.finished.empty():
            with contextlib.suppress(Exception):
                self._receive(self.finished.get())
        done = [(slot.row, slot.outcome) for slot in self.slots if isinstance(slot.outcome, float)]
        return [row for row, _ in done], [value for _, value in done]

    def abandon(self) -> None:
        self.slots.clear()
        self.waiting.clear()

    def close(self) -> None:
        if self.is_own:
            # loky fails the futures of the workers it kills, and crashes on a cancelled one.
            self._stop_workers()
        else:
            for future in self.running:
                future.cancel()

    def _stop_workers(self) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=bool(self.running))
            self.executor = None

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

    def _send(self) -> None:
        # With a timeout nothing may queue, as not every executor tells when a point begins.
        room = self.workers - len(self.stuck) if self.timeout else 2 * self.workers
        if room == 0 and self.waiting:
            raise TimeoutError("every worker is stuck past eval_timeout; workers= can stop them")
        while self.waiting and len(self.running) < room:
            is_suspect = self.waiting[0].deaths is not None
            if self.running and (
                is_suspect or any(s[0].deaths is not None for s, _ in self.running.values())
            ):
                return
            fair_share = -(-len(self.slots) // (self.workers * (1 if self.task.vectorized else 2)))
            size = (
                fair_share
                if self.task.vectorized
                else min(fair_share, _CHUNK_SECONDS / self.seconds_a_row)
            )
            size = 1 if is_suspect or self.timeout else min(max(1, int(size)), len(self.waiting))
            self._submit([self.waiting.popleft() for _ in range(size)], with_task=False)

    def _submit(self, slots: list[_Slot], with_task: bool) -> None:
        if self.executor is None:
            self._start_workers()
        rows = np.array([slot.row for slot in slots])
        has_begun = None
        try:
            if self.payload is None:
                future = self.executor.submit(self.task.run, rows)
            else:
                payload = self.payload if with_task or len(self.payload) <= _SMALL_TASK else None
                call: tuple[Any, ...] = (run_remotely,)
                if self.timeout and self.client is not None:
                    event = f"popem-{os.urandom(16).hex()}"
                    call, has_begun = (run_announced, event), dask_event(event, self.client).is_set
                future = self.executor.submit(*call, self.token, payload, rows)
        except BrokenExecutor as error:
            future = Future()
            future.set_exception(error)
        if self.timeout and isinstance(self.executor, ThreadPoolExecutor | ProcessPoolExecutor):
            has_begun = future.running
        if has_begun:
            self.queued[future] = has_begun
        self.running[future] = slots, time.monotonic()
        future.add_done_callback(self.finished.put)

    def _receive(self, future: Future[Any]) -> None:
        self.stuck.discard(future)
        self.queued.pop(future, None)
        if future not in self.running:
            return
        slots, _ = self.running.pop(future)
        try:
            reply = future.result()
        except Exception as error:
            return self._after_a_death(slots, error)
        if reply is None:
            return self._submit(slots, with_task=True)
        values, failure, seconds = reply
        for slot, value in zip(slots, values, strict=False):
            slot.outcome = float(value)
        if failure is not None:
            slots[len(values)].outcome = (
                pickle.loads(failure) if isinstance(failure, bytes) else failure
            )
        self.seconds_a_row = max(seconds, 1e-9) / len(slots)

    def _after_a_death(self, slots: list[_Slot], error: Exception) -> None:
        # Dask has by now tried the chunk on several workers; our own pool breaks as a whole.
        if type(error).__name__ != "KilledWorker" and not (
            self.is_own and isinstance(error, BrokenExecutor)
        ):
            raise error
        if slots[0].deaths is not None:
            slots[0].deaths += 1
        if (slots[0].deaths or 0) >= _MAX_DEATHS:
            self._fail(slots.pop(), WorkerDiedError, f"killed {_MAX_DEATHS} workers in a row")
        for slot in [*slots, *(self._recall() if self.is_own else ())][::-1]:
            slot.deaths = slot.deaths or 0
            self.waiting.appendleft(slot)

    def _recall(self) -> list[_Slot]:
        """Stops our own workers, and returns what they had not finished."""
        self._stop_workers()
        unfinished = [
            future
            for future in self.running
            if not future.done() or future.cancelled() or future.exception()
        ]
        return [slot for future in unfinished for slot in self.running.pop(future)[0]]

    def _expire(self) -> None:
        for future, has_begun in list(self.queued.items()):
            slots, seen = self.running[future]
            if time.monotonic() - seen >= _WAIT_SECONDS:
                if has_begun():
                    del self.queued[future]
                self.running[future] = slots, time.monotonic()
        now = time.monotonic()
        late = [
            future
            for future, (_, sent) in self.running.items()
            if now - sent > (self.timeout or math.inf)
            and not (future.done() or future in self.queued)
        ]
        for future in late:
            self._fail(self.running[future][0][0], TimeoutError, f"took over {self.timeout} s")
        if late and self.is_own:
            self.waiting.extendleft(slot for slot in self._recall()[::-1] if slot.outcome is None)
        for future in late:
            if self.running.pop(future, None) and not self.is_own:
                self.stuck.add(future)

    def _fail(self, slot: _Slot, kind: type[Exception], reason: str) -> None:
        point = np.array2string(slot.row, threshold=20)
        slot.outcome = _core.FAILED if self.task.skips else kind(f"the point {point} {reason}")
