"""Run a function or a command in a process of its own, and take its time and memory."""

import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import peers
from harness import OPTIONS


def in_own_process(function, *arguments, peer=None, variables=None):
    """Keep one contestant's imports, threads and memory from touching another's."""
    module = Path(function.__code__.co_filename).stem
    with tempfile.TemporaryDirectory() as folder:
        call = Path(folder, "call")
        call.write_bytes(pickle.dumps((module, function.__name__, arguments, vars(OPTIONS))))
        command = [peers.python(peer) if peer else sys.executable, __file__, call]
        subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | (variables or {}))
        return pickle.loads(call.read_bytes())


def run_command(*arguments):
    """Run textkiln; return its output, seconds, and the peak megabytes of its largest process."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "textkiln", *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert status == 0, log.read().decode()
    return output, time.perf_counter() - started, usage.ru_maxrss / 1024


def output_of(*arguments):
    """Run a command in this process, where its time and memory do not matter."""
    from textkiln.cli.app import run

    output, log = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(log):
        status = run(list(map(str, arguments)))
    assert status == 0, log.getvalue()
    return output.getvalue()


def result_of(*arguments):
    return json.loads(output_of(*arguments, "--json"))


def peak_megabytes(process="self"):
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


if __name__ == "__main__":
    call = Path(sys.argv[1])
    module, name, arguments, options = pickle.loads(call.read_bytes())
    vars(OPTIONS).update(options)
    call.write_bytes(pickle.dumps(getattr(import_module(module), name)(*arguments)))
