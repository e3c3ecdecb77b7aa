"""Whatever stops a write, the old output or the new one is whole."""

import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
from support.annotation import keep_workers_here
from support.killed_writes import content, mount
from support.network import FORK, isolated
from support.processes import start, wait_until
from support.tiny import FIXTURES, TICKETS

from textkiln import TextClassifier
from textkiln.cli.app import run
from textkiln.fitting import export
from textkiln.model.folder import load_model

STORED, DATA = FIXTURES / "ae5d9c6", TICKETS / "train.csv"
MODEL = STORED / "model"


def command(name, out, blank_spacy, new):
    """Its arguments, and the path that it writes. `new` gives another result."""
    Path("corpus.txt").write_text("One more line.\n" * (3 + 100 * new))
    summaries, balance = (STORED / f"{site}.summary" for site in "ab"), f"--balance={1 + new}"
    train = ["train", STORED / "rows.csv", "--model", MODEL, "--preset=fast", balance]
    arguments = {
        "train": train,
        "predict": ["predict", MODEL, DATA, "--no-repair", "--top-k", 1 + new],
        "export": ["export", MODEL] if new else train,
        "merge": ["federate", "merge", *summaries, "--model", MODEL, balance],
        "annotate": ["annotate", "corpus.txt", "--model", blank_spacy, "--workers", 1],
    }[name]
    return [*map(str, arguments), "--out", out], Path(out, "corpus.jsonl" * (name == "annotate"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["train", "predict", "export", "merge", "annotate"])
@isolated
def test_a_full_disk_or_a_kill_leaves_a_whole_output(name, tmp_path, blank_spacy):
    keep_workers_here(pytest.MonkeyPatch())  # The test has a process of its own.
    if name == "export":  # Tracing takes seconds, so the three tries share one graph.
        graph = export.without_torch(load_model(MODEL, "cpu").encoder, int8=False)
        export.without_torch = lambda *_: graph
    Path("disk").mkdir()
    mount("-t", "tmpfs", "-o", "size=4m", "tmpfs", "disk")
    arguments, written = command(name, "disk/out", blank_spacy, new=False)
    assert run(arguments) == 0
    old, (arguments, _) = content(written), command(name, "disk/out", blank_spacy, new=True)

    with suppress(OSError), open("disk/filler", "wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    with open("said", "w") as said, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stderr", said)
        assert run(arguments) == 2
    assert "No space left" in Path("said").read_text()
    assert content(written) == old
    Path("disk/filler").unlink()

    def die_just_before_the_new_output_is_in_place():
        replace = os.replace
        os.replace = lambda a, b: os._exit(9) if Path(b) == written.resolve() else replace(a, b)
        run(arguments)

    (process := FORK.Process(target=die_just_before_the_new_output_is_in_place)).start()
    process.join()
    assert process.exitcode == 9
    if isinstance(old, dict):
        TextClassifier.load(written)
    assert content(written) == old
    assert run(arguments) == 0
    assert content(written) != old
    assert not [
        p for p in Path("disk").rglob(".*") if p.suffix in (".partial", ".previous", ".lock")
    ]


@isolated
def test_training_onto_a_mount_point(tmp_path):
    Path("out").mkdir()
    mount("-t", "tmpfs", "tmpfs", "out")
    for epochs in ("0", "0.2"):
        assert run(["train", str(DATA), f"--model={MODEL}", f"--epochs={epochs}", "--out=out"]) == 0
    assert len(TextClassifier.load("out").classes_) == 7
    assert not list(Path().rglob("*textkiln-*"))
    Path("answers.csv").write_text("old\n" * 10_000)
    mount("--bind", "answers.csv", "answers.csv")
    assert run(["predict", "out", str(DATA), "--no-repair", "--out", "answers.csv"]) == 0
    assert len(Path("answers.csv").read_text().splitlines()) == 217


def test_modes_are_kept(cli, tmp_path):
    folder, file = shutil.copytree(STORED / "federated", tmp_path / "model"), tmp_path / "out.csv"
    file.touch()
    for path in (folder, file, *folder.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o640)
    TextClassifier.load(MODEL).save(folder)
    assert cli("predict", MODEL, DATA, "--no-repair", "--out", file).status == 0
    paths = (file, folder, *folder.rglob("*"))
    modes = {(p.is_dir(), stat.S_IMODE(p.stat().st_mode)) for p in paths}
    assert modes == {(True, 0o700), (False, 0o640)}


def test_sigterm_saves_a_checkpoint(tmp_path):
    options = ("--model", MODEL, "--epochs=5000", "--checkpoint-seconds=0", "--out", tmp_path / "m")
    process = start("-m", "textkiln", "train", DATA, *options)
    wait_until((tmp_path / "m.textkiln-checkpoint").exists, process)
    process.terminate()
    assert "Add --resume" in process.communicate()[1]
    assert process.returncode == 130


@pytest.mark.parametrize(
    "arguments",
    [
        "predict model rows.csv --out rows.csv",
        "predict model rows.csv --out link.csv",
        "predict model rows.csv --out model/words.json",
        "audit model rows.csv --out ./model/../rows.csv",
        "train rows.csv --model model --out model",
        "export model --out model",
        "federate summarize rows.csv --out rows.csv",
    ],
)
def test_no_input_is_overwritten(arguments, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MODEL, "model")
    os.symlink(shutil.copy(DATA, "rows.csv"), "link.csv")
    result = cli(*arguments.split())
    assert (result.status, "would overwrite" in result.err) == (2, True)


def test_values_keep_their_types_and_text_stays_text(cli, tmp_path):
    records = [
        {"id": 7, "text": "=1+1", "zip": "007", "ok": True, "x": None, "tags": ["a"], "mixed": 1},
        {"id": 8, "text": "", "zip": "1e5", "ok": False, "x": 0.5, "tags": [], "mixed": "one"},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    for kind in ("jsonl", "parquet", "xlsx"):
        assert (
            cli("predict", MODEL, tmp_path / "in.jsonl", "--out", tmp_path / f"out.{kind}").status
            == 0
        )
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert json.dumps([{key: line[key] for key in records[0]} for line in lines]) == json.dumps(
        records
    )
    lines[0]["mixed"] = "1"
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == lines
    first = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert [(c.value, c.data_type) for c in first[:4]] == [
        (7, "n"),
        ("=1+1", "s"),
        ("007", "s"),
        (True, "b"),
    ]

    (tmp_path / "long.csv").write_text("text\n" + "a " * 20_000)
    assert (
        "line 2 exceeds"
        in cli("predict", MODEL, tmp_path / "long.csv", "--out", tmp_path / "o.xlsx").err
    )
