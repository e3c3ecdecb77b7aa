"""Run a function or a command in a process of its own, and take its time and memory."""

import inspect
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
from internals import output_of


def in_own_process(function, *arguments, peer=None, variables=None):
    """Keep one contestant's imports, threads and memory from touching another's."""
    module = Path(inspect.getfile(inspect.unwrap(function))).stem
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


def result_of(*arguments):
    return json.loads(output_of(*arguments, "--json"))


if __name__ == "__main__":
    call = Path(sys.argv[1])
    module, name, arguments, options = pickle.loads(call.read_bytes())
    vars(OPTIONS).update(options)
    call.write_bytes(pickle.dumps(getattr(import_module(module), name)(*arguments)))
