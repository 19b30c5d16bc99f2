"""Evaluation on a Dask cluster, whose workers come and go."""

import contextlib
import importlib
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from .._types import Array
from .executors import Remote
from .options import EvaluationOptions, dask_client
from .task import Task

distributed = importlib.import_module("distributed")

#: How often the scheduler is asked which workers it has.
_CENSUS_SECONDS = 0.2


class Cluster(Remote):
    def __init__(self, task: Task, options: EvaluationOptions) -> None:
        super().__init__(task, options)
        self.client = dask_client(self.executor)
        # The user's executor may restrict the workers. Dask's default gives equal calls one result.
        self.keywords = getattr(self.executor, "_kwargs", {}) | {"pure": False}
        self.executor = self.client.get_executor(**self.keywords)
        self.topic, self.is_published, self.is_subscribed = f"popem-{self.token}", False, False
        #: The threads of each worker, and when they were counted.
        self.threads: dict[str, int] = {}
        self.counted_at = -math.inf
        #: The worker on which each call last began. Dask's futures never show as running.
        self.begun: dict[str, str] = {}

    def _census(self) -> dict[str, int]:
        if time.monotonic() - self.counted_at > _CENSUS_SECONDS:
            self.threads, self.counted_at = self.client.nthreads(), time.monotonic()
        return self.threads

    def size(self) -> int:
        return sum(self._census().values())

    def submit(self, name: str, rows: Array) -> Future[Any]:
        future = super().submit(name, rows)
        future.add_done_callback(lambda _: self.begun.pop(name, None))
        return future

    def _source(self) -> Callable[[], bytes]:
        # As a dependency, the task would draw the calls to the workers that already have it.
        if not self.is_published:
            self.client.publish_dataset(self.pickled, name=self.topic)
            self.is_published = True
        return partial(_fetch, self.topic)

    def _announcer(self, name: str) -> Callable[[], object]:
        if not self.is_subscribed:
            begun = self.begun
            self.client.subscribe_topic(self.topic, lambda event: begun.update(event[1]))
            self.is_subscribed = True
        return partial(_announce, self.topic, name)

    def attempt(self, name: str, future: Future[Any]) -> object:
        # Dask runs the calls of a dead worker again elsewhere.
        worker = self.begun.get(name)
        return worker in self._census() and worker

    def is_death(self, error: Exception) -> bool:
        return isinstance(error, distributed.KilledWorker)

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        # Cancelling the futures one by one races with their results, which Dask logs as an error.
        with contextlib.suppress(Exception):
            self.executor.shutdown(wait=False)
        self.executor = self.client.get_executor(**self.keywords)

    def close(self) -> None:
        # A lost scheduler must not hide the run's own result or error.
        with contextlib.suppress(Exception):
            if self.is_published:
                self.client.unpublish_dataset(self.topic)
            if self.is_subscribed:
                self.client.unsubscribe_topic(self.topic)
        self.is_published = self.is_subscribed = False


def _fetch(name: str) -> bytes:
    return bytes(distributed.get_client().get_dataset(name))


def _announce(topic: str, name: str) -> None:
    # The worker's own `log_event` only queues the message, which a call that holds the GIL delays.
    distributed.get_client().log_event(topic, {name: distributed.get_worker().address})
