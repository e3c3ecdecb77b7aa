"""Run a module in a process that is forked from one with the slow imports done.

Of textkiln itself only the package is imported beforehand, for its telemetry switches.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import reload
from unittest.mock import patch

import textkiln

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [
        "textkiln",
        "torch._dynamo",  # Every optimizer imports it.
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.bert.modeling_bert",
        "sklearn.linear_model",
        "fastapi",
        "uvicorn",
    ]
)


class WarmProcess:
    """What the tests use of `subprocess.Popen`, for `python -m MODULE ARGUMENTS` in text mode."""

    def __init__(self, module, arguments, environment):
        self.args = [module, *arguments]
        readers, writers = zip(_SERVER.Pipe(False), _SERVER.Pipe(False), strict=True)
        self._process = _SERVER.Process(target=_run, args=(self.args, environment, writers))
        # The first start is also the server's, which must not get what one test has set.
        with patch.dict(os.environ, environment, clear=True):
            self._process.start()
        self.pid = self._process.pid
        self.stdout, self.stderr = (
            os.fdopen(os.dup(end.fileno()), encoding="utf-8") for end in readers
        )
        for end in (*readers, *writers):
            end.close()
        self._outputs = None

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        if not self._outputs:
            threads = ThreadPoolExecutor(2)
            self._outputs = [threads.submit(_drain, pipe) for pipe in (self.stdout, self.stderr)]
        try:
            self.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()  # Or the threads would keep the tests from ending.
            raise
        return tuple(output.result(timeout) for output in self._outputs)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.communicate()


def _drain(pipe):
    with pipe:
        return pipe.read()


def _run(arguments, environment, outputs):
    for number, end in enumerate(outputs, 1):
        os.dup2(end.fileno(), number)
        end.close()
    sys.stdout = os.fdopen(1, "w", encoding="utf-8", closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, "utf-8", "backslashreplace", closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    reload(textkiln)  # It sets its switches again.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
