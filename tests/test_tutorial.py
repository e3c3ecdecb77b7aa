"""Follow the tutorial to the letter, in a shell and with the real encoders."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from support import tiny
from support.manual import lines

LABELS = 100


def shell(line, **streams):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    return subprocess.Popen(["bash", "-c", f"exec {line}"], text=True, env=variables, **streams)


def output_of(line):
    with shell(line, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
    assert process.returncode == 0, line
    return output


@contextmanager
def until_ctrl_c(line, stream):
    """Yields the address that the command prints."""
    with shell(line, **{stream: subprocess.PIPE}) as process:
        try:
            said = getattr(process, stream).readline()
            yield re.search(r"http://\S+\w", said)[0]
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
            answer = {"tab": "a", "file": state["file"], "id": item["id"], "action": "label"}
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

    first, second, *_, peru = rows = list(csv.DictReader(output_of(predict).splitlines()))
    assert (first["prediction"], second["prediction"]) == ("billing", "login")
    assert peru is min(rows, key=lambda row: float(row["confidence"]))

    assert "typos" in output_of(audit)
    assert Path("report.html").exists()
    output_of(distill)
    assert float(re.search(r"Accuracy ([\d.]+)%", output_of(evaluate))[1]) > 60
    with until_ctrl_c(serve, "stderr"):
        assert json.loads(output_of(curl))["predictions"][0]["prediction"] == "login"
