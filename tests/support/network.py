"""Real coordinators and sites as processes, in a network namespace with nothing but loopback.

They are forked, which spares each one the ten seconds of importing torch and transformers.
"""

import csv
import ctypes
import functools
import importlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import pytest

from support.tiny import FIXTURES, TICKETS, load, tickets
from textkiln import TextClassifier
from textkiln.cli.app import run
from textkiln.data.language import main_language
from textkiln.federated.backends.network import credentials
from textkiln.federated.rounds.checkpoint import RunState
from textkiln.fitting.withholding import without_rare_names

PLAIN = "--no-secure-aggregation"
AS_REAL_SITES = ("--min-class-rows", 3)
FORK = multiprocessing.get_context("fork")
_NEW_USER_NETWORK_AND_MOUNTS = 0x10000000 | 0x40000000 | 0x00020000


def isolated(test):
    """Run the test in its own namespace and in `tmp_path`, and end whatever it leaves running."""

    @functools.wraps(test)
    def wrapper(**fixtures):
        probe = ["unshare", "--map-root-user", "--net", "ip", "-V"]
        if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
            pytest.skip("needs Linux network namespaces and iproute2")

        _preload(fixtures.get("encoder") or str(FIXTURES / "8242f3c" / "model"))
        folder = fixtures["tmp_path"]
        child = FORK.Process(target=_run_inside, args=(test, fixtures, folder))
        child.start()
        try:
            # join() with a timeout would also wait for the processes that the child leaves.
            deadline = time.monotonic() + 240
            while child.is_alive() and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        logs = [f"--- {p.name}\n{p.read_text()[-3000:]}" for p in sorted(folder.glob("*.err"))]
        if child.exitcode != 0:
            pytest.fail("\n".join(logs), pytrace=False)

    return wrapper


@functools.cache
def _preload(encoder):
    """Before forking, or each command would take seconds over these. Importing opens no socket."""
    without_rare_names(["ask Jones"], main_language(["ask Jones"]))
    load(encoder, 8)
    for module in (
        *("dp_accounting", "transformers.models.bert.modeling_bert", "torch._dynamo"),
        *("httpcore", "anyio._backends._asyncio", "uvicorn.protocols.http.auto"),
        *(f"textkiln.cli.{name}" for name in ("coordinate", "join", "simulate", "membership")),
        *(f"textkiln.federated.backends.network.{end}" for end in ("coordinator", "client")),
        *(f"textkiln.federated.tasks.{name}.experiment" for name in ("text", "modules")),
    ):
        importlib.import_module(module)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_after_round_one():
    end = RunState.end
    RunState.end = lambda *arguments: (end(*arguments), die())


def die_before_handing_out():
    from textkiln.federated.backends.network.coordinator import Network

    Network.hand_out = die


def impatient():
    """Notice a dead site in 5 s rather than 20."""
    from flwr.server.superlink.linkstate import in_memory_linkstate

    in_memory_linkstate.HEARTBEAT_PATIENCE = 0.5


def changed(stage, change):
    """Make a site pass its answers in one stage through `change`."""

    def prepare():
        honest = stage.answer
        stage.answer = lambda *request: change(honest(*request))

    return prepare


def _run_inside(test, fixtures, folder):
    os.setpgid(0, 0)
    os.chdir(folder)
    os.environ["XDG_DATA_HOME"] = str(folder / "user")  # for the privacy ledger
    try:
        user, group = os.getuid(), os.getgid()
        assert ctypes.CDLL(None).unshare(_NEW_USER_NETWORK_AND_MOUNTS) == 0
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        test(**fixtures)
    except BaseException:
        Path("~test.err").write_text(traceback.format_exc())
        os._exit(1)
    os._exit(0)


class Command:
    """`textkiln federate ...`; `prepare` runs first in its process, to make it misbehave."""

    def __init__(self, name, *arguments, prepare=lambda: None):
        self.name, self._out, self._err = name, Path(f"{name}.out"), Path(f"{name}.err")
        self._err.write_text("")

        def main():
            sys.stdout, sys.stderr = self._out.open("w"), self._err.open("w", buffering=1)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            prepare()
            sys.exit(run(["federate", *map(str, arguments)]))

        self.process = FORK.Process(target=main)
        self.process.start()

    @property
    def err(self):
        return self._err.read_text()

    def ends(self, status=0):
        self.process.join(90)
        assert self.process.exitcode == status
        assert "Traceback" not in self.err
        return self

    def result(self):
        return json.loads(self.ends()._out.read_text())

    def says(self, words):
        deadline = time.monotonic() + 90
        while words not in self.err:
            assert self.process.is_alive() or words in self.err
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return self


class Federation:
    """Sites from a table's `site` column."""

    def __init__(self, encoder, table=TICKETS / "train.csv"):
        self.encoder, self.table = encoder, table
        with open(table, encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        self.sites = sorted({row["site"] for row in rows})
        for site in self.sites:
            own = [(row["text"], row["label"]) for row in rows if row["site"] == site]
            write_table(f"{site}.csv", [("text", "label"), *own])
        Path("labels.txt").write_text("\n".join({row["label"] for row in rows}))
        credentials.Federation.create(Path("keys"), "localhost", self.sites)

    def join(self, site, *flags, invitation=None, **options):
        files = (invitation or f"keys/{site}.invitation", f"{site}.csv")
        return Command(site, "join", *files, "--model", self.encoder, *flags, **options)

    def coordinate(self, *flags, **options):
        flags = ("--out", "model", "--model", self.encoder, "--json", *flags)
        return Command("coordinator", "coordinate", "keys", *flags, **options)

    def run(self, *flags):
        sites = [self.join(site) for site in self.sites]
        result = self.coordinate(*flags).result()
        for site in sites:
            site.ends()
        return result

    def simulate(self, *flags):
        where = ("--out", "simulated", "--site-column", "site", "--workers", 1)
        flags = (*where, "--model", self.encoder, "--json", *flags)
        return Command("simulator", "simulate", self.table, *flags).result()


def write_table(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def sent(site):
    return list(map(json.loads, Path(f"{site}-model.sent.jsonl").read_text().splitlines()))


def probabilities(folder, texts=None):
    """Without repair, in which the sites' copies differ."""
    model = TextClassifier.load(folder).set_params(repair=False)
    return model.predict_proba(texts or tickets("test")[0])


@functools.cache
def audit_page():
    """Of the coordinator's model."""
    assert run(["audit", "model", "oslo.csv", "--out", "report.html"]) == 0
    return Path("report.html").read_text("utf-8")
