"""Hand jobs to workers, replace those that die, and return the results in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from queue import LifoQueue
from typing import Any, Self

from joblib import cpu_count

from textkiln._support.progress import log
from textkiln._support.workers.local import LocalWorker
from textkiln._support.workers.on_ray import Cluster, RayWorker
from textkiln._support.workers.protocol import NoRoomError, Worker, WorkerDiedError
from textkiln.errors import TextkilnError, require

_TRIES = 2
_STARTS = 4  # Ray may place a worker on a node before it notices that the node is gone.
_JOBS_AHEAD_PER_WORKER = 3


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a job that killed every worker it was given to."""

    cause: str


@dataclass
class _Slot:
    number: int
    worker: Worker | None = None
    jobs_done: int = 0

    def retire(self) -> None:
        worker, self.worker, self.jobs_done = self.worker, None, 0
        if worker:
            worker.stop()


class Pool:
    """Workers start when first needed: by default one for each GPU of `device`, or else each core.

    With `ray` those are the cluster's, and each worker reserves its own. `setup` is called once in
    each worker, with the worker's number, and returns the function that does a job.
    """

    def __init__(
        self,
        setup: Callable[[int], Callable[[Any], Any]],
        workers: int | None,
        ray: str | None = None,
        jobs_per_worker: int | None = None,
        device: str = "cpu",
    ) -> None:
        require(workers is None or workers > 0, "The number of workers must be 1 or more.")
        self._setup, self._jobs_per_worker = setup, jobs_per_worker
        self._cluster = Cluster(ray, device.startswith(("auto", "cuda"))) if ray else None
        size = workers or (self._cluster.places if self._cluster else _places_here(device))
        self._size = min(size, self._cluster.places) if self._cluster else size
        self._slots = [_Slot(number) for number in range(self._size)]
        self._idle: LifoQueue[_Slot | None] = LifoQueue()
        for slot in reversed(self._slots):
            self._idle.put(slot)
        self._threads = ThreadPoolExecutor(self._size)
        self._lock = threading.Lock()
        self._closed = False

    def map(self, jobs: Iterable[Any]) -> Iterator[Any]:
        """Yield each job's result, or `Lost`. Only a few jobs a worker are held at a time."""
        running: deque[Future] = deque()
        for job in jobs:
            running.append(self._threads.submit(copy_context().run, self._run, job))
            if len(running) >= _JOBS_AHEAD_PER_WORKER * self._size:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        for slot in self._slots:
            slot.retire()
        self._threads.shutdown(cancel_futures=True)
        if self._cluster:
            self._cluster.close()

    def _run(self, job: Any) -> Any:
        deaths = false_starts = 0
        while slot := self._idle.get():
            try:
                return self._work(slot, job)
            except NoRoomError:
                self._give_up(slot)
            except WorkerDiedError as error:
                started = slot.jobs_done > 0
                slot.retire()
                deaths, false_starts = deaths + started, false_starts + (not started)
                if deaths == _TRIES or self._closed:
                    return Lost(str(error))
                if false_starts == _STARTS:
                    raise TextkilnError(
                        f"Workers die as they start ({error}). If memory is short, use fewer."
                    ) from error
                log.warning("A worker died (%s). Another takes over its job.", error)
            finally:
                if slot in self._slots:
                    self._idle.put(slot)
        self._idle.put(None)
        raise TextkilnError("The Ray cluster has no free core or GPU. Free one, and run again.")

    def _work(self, slot: _Slot, job: Any) -> Any:
        if slot.jobs_done == self._jobs_per_worker:
            slot.retire()
        with self._lock:
            if self._closed:
                raise WorkerDiedError("the pool is closed")
            worker = slot.worker = slot.worker or (
                RayWorker(self._cluster) if self._cluster else LocalWorker()
            )
        if not slot.jobs_done:
            _ask(worker, partial(self._setup, slot.number))
        slot.jobs_done += 1
        return _ask(worker, job)

    def _give_up(self, slot: _Slot) -> None:
        """Go on with fewer workers; None in the queue tells the waiting jobs that none is left."""
        slot.retire()
        with self._lock:
            self._slots = [other for other in self._slots if other is not slot]
            if not self._slots:
                self._idle.put(None)


def _ask(worker: Worker, request: Any) -> Any:
    if isinstance(reply := worker.ask(request), Exception):
        raise reply
    return reply


def _places_here(device: str) -> int:
    if device == "cpu":
        return cpu_count()
    from textkiln._support.devices import gpu_count  # It loads torch.

    return gpu_count(device) or cpu_count()
