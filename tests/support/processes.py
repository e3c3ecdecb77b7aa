"""Start the command, or several ranks, as processes of their own."""

import os
import shutil
import subprocess
import sys
import tempfile
import time

import pytest

from support.tiny import ROOT
from support.warm import WarmProcess

_PATH = os.pathsep.join(str(ROOT / name) for name in ("src", "tests"))
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": _PATH}


def start(*arguments, fresh=False, **options):
    """Start Python. `-m MODULE` alone spares the seconds of importing torch and transformers.

    With `fresh`, or any option of `Popen`, it is a new interpreter.
    """
    command = [sys.executable, *map(str, arguments)]
    if arguments[0] == "-m" and not fresh and not options:
        return WarmProcess(command[2], command[3:], ENVIRONMENT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **{"env": ENVIRONMENT} | pipes | options)


def finish(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    return out


def torchrun(ranks, *arguments):
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1")
    return finish(start(*launcher, "--nproc-per-node", ranks, *arguments, fresh=True))


def wait_until(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def in_own_network(*arguments):
    """Run Python where there is nothing but loopback, since Ray and Flower call home otherwise.

    The process namespace ends whatever the program leaves running.
    """
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*unshare, "ip", "-V"], capture_output=True).returncode
    ):
        pytest.skip("needs Linux network namespaces and iproute2")
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # at Ray's default, the tests beside it starve its workers
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
    }
    command = [
        *unshare,
        "--kill-child",
        "sh",
        "-c",
        'ip link set lo up && "$@"',
        "-",
        sys.executable,
    ]
    # Ray leaves a token and its last address behind, and its sockets need a short path.
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            [*command, *map(str, arguments)],
            env=ENVIRONMENT | quiet | {"HOME": home, "RAY_TMPDIR": home},
            capture_output=True,
            text=True,
            timeout=900,
        )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout
