"""What the pool asks of a worker, wherever it runs."""

import traceback
from collections.abc import Callable
from typing import Any, Protocol

# Called once in each worker with the worker's number; returns the function that does a job.
Setup = Callable[[int], Callable[[Any], Any]]
Reply = tuple[bool, Any]

# Each worker has one core, and libraries read these when they load.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"
)


class WorkerDiedError(Exception):
    pass


class NotImportableError(ImportError):
    """The worker cannot open a request, as it lacks the module that this names."""


class NoRoomError(Exception):
    """The cluster has no free core for another worker."""


class Worker(Protocol):
    def call(self, method: str, argument: Any) -> Reply:
        """Call a method of the worker's `Servant`."""

    def stop(self) -> None: ...


class Servant:
    """The worker's side. A reply is (True, result) or (False, exception)."""

    def handle(self, method: str, argument: Any) -> Reply:
        try:
            return True, getattr(self, method)(argument)
        except Exception as error:
            error.add_note("In a worker:\n" + traceback.format_exc())
            return False, error

    def ping(self, _: None) -> None:
        pass

    def set_up(self, argument: tuple[Setup, int]) -> None:
        setup, number = argument
        self._work = setup(number)

    def work(self, job: Any) -> Any:
        return self._work(job)
