"""The benchmarks' bookkeeping. CI also runs the scripts themselves, with --quick."""

import ast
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


def git(*arguments, cwd=ROOT):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    return subprocess.check_output(["git", *author, *arguments], cwd=cwd, text=True).strip()


@pytest.fixture
def script(tmp_path):
    """Runs a toy benchmark, in a repository of its own with an empty `textkiln`."""
    (tmp_path / "textkiln").mkdir()
    (tmp_path / "textkiln" / "__init__.py").touch()
    for command in ("init -q", "add .", "commit -qm Start --no-gpg-sign"):
        git(*command.split(), cwd=tmp_path)
    (folder := tmp_path / "benchmarks").mkdir()
    for name in ("harness.py", "peers.py"):
        shutil.copy(ROOT / "benchmarks" / name, folder)
    (folder / "toy.py").write_text(SCRIPT)

    def run(*flags, **variables):
        variables = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": "1"}
        variables |= dict.fromkeys(("TEXTKILN_DATA", "PYTHONPATH"), str(tmp_path))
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


def test_a_result_names_its_commit_and_says_if_the_source_differs_from_it(script, tmp_path):
    def recorded():
        assert script().returncode == 0
        return json.loads((tmp_path / "benchmarks/results/toy.squares.json").read_text())["commit"]

    head = git("rev-parse", "--short", "HEAD", cwd=tmp_path)
    assert recorded() == head
    (tmp_path / "textkiln" / "__init__.py").write_text("changed = True")
    assert recorded() == f"{head}-dirty"


def test_each_stored_result_is_of_a_commit_in_this_history():
    if not (ROOT / ".git").exists() or git("rev-parse", "--is-shallow-repository") == "true":
        pytest.skip("needs the repository's history")
    history = git("rev-list", "HEAD").split()
    commits = {path.name: json.loads(path.read_text("utf-8"))["commit"] for path in RESULTS}
    assert commits
    for name, commit in commits.items():
        assert len([known for known in history if known.startswith(commit)]) == 1, name


def test_the_scripts_import_only_documented_names():
    reference = (ROOT / "docs/reference/python.md").read_text("utf-8")
    imported = {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for path in ROOT.glob("benchmarks/*.py")
        if path.stem not in ("internals", "publish")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    ours = {name for name in imported if name.startswith("textkiln.")}
    assert "textkiln.TextClassifier" in ours
    assert ours <= set(re.findall(r"::: (\S+)", reference))


def test_make_bench_runs_every_script():
    scripts = (path for path in ROOT.glob("benchmarks/*.py") if "  main(" in path.read_text())
    listed = re.findall(
        r"(?:SCORES|TIMINGS|LONG) := ((?:.*\\\n)*.*)", (ROOT / "Makefile").read_text()
    )
    assert {path.stem for path in scripts} == set(re.findall(r"\w+", " ".join(listed)))
