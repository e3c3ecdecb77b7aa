"""The benchmarks' bookkeeping. CI also runs the scripts themselves, with --quick."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from support.tiny import ROOT

SCRIPT = """
import os
from harness import main, remembered

@remembered
def square(number):
    assert str(number) != os.environ.get("STOP_AT")
    return number**2

def squares():
    yield "Number", "Square"
    yield from ((number, square(number)) for number in (1, 2, 3))

main(squares, gpu="OF_A_GPU" in os.environ)
"""
RESULTS = sorted((ROOT / "benchmarks" / "results").glob("*.json"))


@pytest.fixture
def script(tmp_path):
    (folder := tmp_path / "benchmarks").mkdir()
    for name in ("harness.py", "peers.py"):
        shutil.copy(ROOT / "benchmarks" / name, folder)
    (folder / "toy.py").write_text(SCRIPT)

    def run(*flags, **variables):
        variables = os.environ | variables | {"TEXTKILN_DATA": str(tmp_path)}
        command = [sys.executable, folder / "toy.py", *flags]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    return run


def test_a_stopped_run_resumes_and_stores_its_table(script, tmp_path):
    result = tmp_path / "benchmarks" / "results" / "toy.squares.json"
    assert script(STOP_AT="3").returncode
    assert not result.exists()
    assert script().stderr.splitlines() == ["Measuring toy.square 3"]
    stored = json.loads(result.read_text())
    assert stored["rows"] == [["1", "1"], ["2", "4"], ["3", "9"]]
    assert stored["commit"]
    assert stored["hardware"]["cores"] == os.cpu_count()


def test_a_quick_run_neither_publishes_nor_feeds_a_whole_one(script, tmp_path):
    assert "| 3 | 9 |" in script("--quick").stdout
    assert not (tmp_path / "benchmarks" / "results").exists()
    assert len(script().stderr.splitlines()) == 3


def test_a_table_of_the_processor_cannot_be_run_on_a_gpu(script):
    assert "unrecognized arguments: --gpu" in script("--gpu").stderr


def test_a_table_of_a_gpu_cannot_be_stored_from_the_processor(script, tmp_path):
    assert "Give --gpu" in script(OF_A_GPU="1").stdout
    assert "| 3 | 9 |" in script("--quick", OF_A_GPU="1").stdout
    assert not (tmp_path / "benchmarks" / "results").exists()


def test_the_pages_show_the_stored_results_and_each_only_once(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    publish = import_module("publish")
    generated = publish.generated()
    assert [path for path, text in generated.items() if path.read_text("utf-8") != text] == []
    shown = [name for text in generated.values() for name in publish.PLACE.findall(text)]
    assert sorted(shown) == sorted(path.stem for path in RESULTS)


def test_results_are_of_committed_code():
    commits = {path.name: json.loads(path.read_text("utf-8"))["commit"] for path in RESULTS}
    assert [name for name, commit in commits.items() if not re.fullmatch(r"\w+", commit)] == []


def test_make_bench_runs_every_script():
    scripts = (path for path in ROOT.glob("benchmarks/*.py") if "  main(" in path.read_text())
    listed = re.findall(r"(?:SCORES|TIMINGS) := ((?:.*\\\n)*.*)", (ROOT / "Makefile").read_text())
    assert {path.stem for path in scripts} == set(re.findall(r"\w+", " ".join(listed)))
