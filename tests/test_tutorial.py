"""Follow the tutorial to the letter, with a process for each command and the real encoders."""

import csv
import json
import os
import re
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from support import tiny
from support.manual import lines
from support.processes import finish, start

LABELS = 100


def run(line):
    program, *arguments = shlex.split(line)
    if program == "textkiln":
        return start("-m", program, *arguments)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(line, shell=True, env=os.environ | {"no_proxy": "127.0.0.1"}, **pipes)


def output_of(line):
    return finish(run(line))


@contextmanager
def until_ctrl_c(line, stream):
    """Yields the address that the command prints."""
    process = run(line)
    try:
        yield re.search(r"http://\S+\w", getattr(process, stream).readline())[0]
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)


def label_as_the_page_does(address):
    truth = dict(zip(*tiny.tickets(), strict=True))
    base, token = address.split("?")
    with httpx.Client(base_url=base, params=token, timeout=120, trust_env=False) as client:
        while not (state := client.get("/api/state", params={"tab": "a"}).json())["ready"]:
            time.sleep(0.5)
        for _ in range(LABELS):
            item = state["item"]
            answer = {"tab": "a", "id": item["id"], "action": "label"}
            reply = client.post("/api/answer", json=answer | {"labels": [truth[item["text"]]]})
            state = reply.raise_for_status().json()
            time.sleep(0.1)


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(tiny.ROOT / "examples")
    label, train, predict, audit, distill, evaluate, serve, curl = lines("docs/tutorial.md")
    with until_ctrl_c(label, "stdout") as address:
        label_as_the_page_does(address)
    assert f"Trained on {LABELS} rows" in output_of(train)

    first, second, *_, peru = csv.DictReader(output_of(predict).splitlines())
    assert (first["prediction"], second["prediction"]) == ("billing", "login")
    assert peru["prediction"] == "none"

    assert "typos" in output_of(audit)
    assert Path("report.html").exists()
    output_of(distill)
    assert float(re.search(r"Accuracy ([\d.]+)%", output_of(evaluate))[1]) > 60
    with until_ctrl_c(serve, "stderr"):
        assert json.loads(output_of(curl))["predictions"][0]["prediction"] == "login"
