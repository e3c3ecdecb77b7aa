"""What the pool asks of a worker, wherever it runs."""

import traceback
from collections.abc import Callable
from typing import Any, Protocol

# Each worker has one core, and libraries read these when they load.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"
)


class WorkerDiedError(Exception):
    pass


class NoRoomError(Exception):
    """The cluster has no free core for another worker."""


class Worker(Protocol):
    def ask(self, request: Any) -> Any:
        """The reply of the worker's `Servant`."""

    def stop(self) -> None: ...


class Servant:
    """The worker's side. The first request makes the function that answers all the others."""

    _work: Callable[[Any], Any] | None = None

    def reply(self, request: Any) -> Any:
        """An exception is returned, for the pool to raise."""
        try:
            if self._work is not None:
                return self._work(request)
            self._work = request()
        except Exception as error:
            error.add_note("In a worker:\n" + traceback.format_exc())
            return error
