"""A stored file that has changed is refused by name, and never gives an answer."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.annotation import keep_workers_here
from support.tiny import FIXTURES

from textkiln import TextClassifier, TextkilnError
from textkiln._support.storage import Format
from textkiln.federated import image_model, load_weights
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.modules.folder import save_module

STORED = FIXTURES / "8242f3c"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def zero_the_end(path):
    """As a copy that was cut off leaves it. Returns the whole content."""
    whole = Path(path).read_bytes()
    kept = whole.rstrip(b"\0")[:-2]
    Path(path).write_bytes(kept.ljust(len(whole), b"\0"))
    return whole


@pytest.mark.parametrize("kind", ["model", "exported", "student"])
def test_each_file_of_a_text_model(kind, cli):
    TextClassifier.load(STORED / kind).save("m")
    files = [p for p in Path("m").rglob("*") if p.is_file() and p.name != "README.md"]
    assert len(files) > 5
    for path in files:
        whole = zero_the_end(path)
        result = cli("predict", "m", STORED / "rows.csv")
        assert (result.status, result.out) == (2, "")
        assert path.relative_to("m").as_posix() in result.err
        assert "damaged" in result.err
        path.write_bytes(whole)


def test_a_damaged_model_is_no_encoder_either(cli):
    TextClassifier.load(STORED / "model").save("m")
    zero_the_end("m/model.safetensors")
    for command in (["train"], ["federate", "summarize"]):
        result = cli(*command, STORED / "rows.csv", "--model", "m", "--out", "new")
        assert (result.status, "model.safetensors changed" in result.err) == (2, True)


def test_an_edited_card_and_windows_line_ends_are_no_damage():
    (model := TextClassifier.load(STORED / "student")).save("m")
    for card in Path("m").rglob("README.md"):
        card.write_text("My own words.")
    for path in Path("m").rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert TextClassifier.load("m").predict(["my bill"]) == model.predict(["my bill"])


@pytest.mark.parametrize(
    "source", [{"task": "a:b"}, {"architecture": {"name": "2nn", "shape": [1, 2, 2], "classes": 2}}]
)
def test_image_and_task_models(source):
    save_module(model := image_model("2nn", (1, 2, 2), 2), Path("m"), source, Rounds(), {})
    torch.testing.assert_close(load_weights("m"), dict(model.state_dict()))
    zero_the_end("m/model.safetensors")
    with pytest.raises(TextkilnError, match=r"model\.safetensors changed"):
        load_weights("m")


def test_older_image_and_task_models_have_no_checksums_and_open():
    assert load_weights(STORED / "task").keys() == {"weight", "bias"}
    assert "1.weight" in load_weights(FIXTURES / "v1" / "images")
    with pytest.raises(TextkilnError, match="is not a textkiln image model"):
        load_weights(STORED / "model")


@given(st.integers(0, 10_000), st.integers(1, 255))
def test_no_changed_byte_of_an_array_file_changes_what_is_read(place, change):
    kind, path = Format("test", 1), Path("file")
    arrays = {"a": np.arange(6.0).reshape(2, 3).T, "none": np.zeros((0, 2)), "one": np.array(True)}
    kind.save_arrays(path, arrays, {"step": 12, "sizes": {1: 0.5}})
    assert kind.load_arrays(path)[1] == kind.stamp({"step": 12, "sizes": {"1": 0.5}})
    content = bytearray(path.read_bytes())
    content[place % len(content)] ^= change
    path.write_bytes(content)
    try:
        found, header = kind.load_arrays(path)
    except TextkilnError as error:
        assert str(error).startswith("file ")  # noqa: PT017
    else:
        np.testing.assert_equal(found, arrays)
        assert (header["step"], header["sizes"]) == (12, {"1": 0.5})


def test_a_damaged_cache_is_made_again(cli):
    command = (
        "label",
        STORED / "a.csv",
        "--model",
        STORED / "model",
        "--out",
        "l.csv",
        "--next",
        1,
    )
    assert cli(*command).status == 0
    whole = zero_the_end(cache := Path("l.csv.textkiln-labelling/vectors.safetensors"))
    assert cli(*command).status == 0
    assert cache.read_bytes() == whole


def test_a_missing_file_is_named():
    shutil.copytree(STORED / "student", "m")
    Path("m/teacher/head.safetensors").unlink()
    with pytest.raises(TextkilnError, match=r"lacks teacher/head\.safetensors"):
        TextClassifier.load("m")


def test_annotate_redoes_a_damaged_shard_and_spares_a_corrected_output(
    cli, blank_spacy, monkeypatch
):
    keep_workers_here(monkeypatch)
    Path("a.txt").write_text(" " * 20_000 + "\nOne line.\n")  # A single shard is not stored.
    command = ("annotate", "a.txt", "--model", blank_spacy, "--workers", 1, "--out", "out")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("textkiln.annotation.store.Store.finish", lambda *_: Path("a.txt").mkdir())
        assert cli(*command).status == 2
    zero_the_end(max(Path("out").rglob("*.shard")))
    assert cli(*command).status == 0
    whole = Path("out/a.jsonl").read_text()
    assert json.loads(whole.splitlines()[1])["text"] == "One line."
    for corrected, flags in ((whole.replace("null", '"X"'), ()), (whole.lower(), ["--fast"])):
        Path("out/a.jsonl").write_text(corrected)
        result = cli(*command, *flags)
        assert (result.status, "a.jsonl was edited" in result.err) == (2, True)
        assert Path("out/a.jsonl").read_text() == corrected
