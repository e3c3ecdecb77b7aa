"""A worker in a process of its own, spoken to over its standard input and output.

Unlike multiprocessing's, it does not import the user's script again, and takes classes defined in
a notebook. Unlike loky's, it ends by itself when its parent is killed.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any, cast

import cloudpickle

from textkiln._support.workers.protocol import ONE_THREAD, Servant, WorkerDiedError
from textkiln.errors import TextkilnError

# Otherwise glibc hands each step's tensors back to the system, and faults them in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}


class _UnknownModule(str):
    """The reply to a request that the worker cannot open without the module of this name."""


class LocalWorker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_KEEP_FREED_MEMORY
            | os.environ
            | ONE_THREAD
            | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        for pipe in (self._requests, self._replies):
            _widen(pipe)

    def ask(self, request: Any) -> Any:
        sent = set()
        while isinstance(reply := self._exchange(cloudpickle.dumps(request)), _UnknownModule):
            if reply in sent:
                raise TextkilnError(
                    f"A worker cannot import {reply}. Install it, or use one worker."
                )
            sent.add(reply)
            _send_by_value(reply)
        return reply

    def _exchange(self, request: bytes) -> Any:
        # Pickled twice, so that a request which cannot be opened leaves the stream in order.
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            return pickle.load(self._replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            self.stop()
            raise WorkerDiedError(f"exit status {self._process.returncode}") from error

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


def _widen(pipe: IO[bytes]) -> None:
    """Through the usual 64 kB, a model's weights take dozens of turns between busy processes."""
    if sys.platform == "linux":
        import fcntl

        with suppress(PermissionError):  # A user's pipes have a quota.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)


def _send_by_value(package: str) -> None:
    """For a module that was loaded from a path, as by a test runner."""
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{package}.") and getattr(module, "__name__", None) == name:
            cloudpickle.register_pickle_by_value(module)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    servant = Servant()
    with suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                reply = servant.reply(pickle.loads(request))
            except ModuleNotFoundError as error:
                reply = _UnknownModule(error.name)
            cloudpickle.dump(reply, replies)
            replies.flush()
    os._exit(0)
