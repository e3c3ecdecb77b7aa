"""What a release stored must open in every later one. Add fixtures; never regenerate them."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.network import Command, isolated
from support.tiny import FIXTURES

from textkiln import FGM, TextClassifier
from textkiln.annotation.formats import output_format
from textkiln.annotation.settings import Reading
from textkiln.annotation.sources import survey
from textkiln.annotation.store import FORMAT, Store
from textkiln.federated import image_model, simulate
from textkiln.network import keys
from textkiln.network.credentials import Federation, Invitation

TEXTS = ["reset my pasword", "the invoice is wrong", "where is my parcel"]


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Works in a copy of the version 1 fixtures, and gives the results recorded with them."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "v1", tmp_path / "v1"))
    return json.loads((tmp_path / "v1" / "expected.json").read_text())


def assert_predicts(folder, recorded):
    np.testing.assert_allclose(
        TextClassifier.load(folder).predict_proba(TEXTS), recorded, atol=2e-3
    )


@pytest.mark.parametrize("folder", ["model", "exported"])
def test_text_models(folder, expected):
    assert_predicts(folder, expected["model"])


def test_a_site_summary_merges_with_a_new_one(cli, expected):
    assert cli("federate", "merge", "site.summary", "--out", "merged").status == 0
    assert_predicts("merged", expected["merged"])
    assert cli("federate", "summarize", "rows.csv", "--model", "model", "--out", "new").status == 0
    assert cli("federate", "merge", "site.summary", "new", "--out", "merged").status == 0


def test_a_federated_models_head(expected):
    shutil.copytree("federated-head", "model", dirs_exist_ok=True)
    assert_predicts("model", expected["merged"])


def test_a_training_checkpoint(cli, expected, monkeypatch):
    # The recipe that the expected result was recorded with.
    monkeypatch.setattr("textkiln.classifier.objective.LeanFGM", FGM)
    monkeypatch.setattr("textkiln.classifier.head_fit.SHARPNESS", 1.4)
    monkeypatch.setattr("textkiln.classifier.fit._ROWS_WORTH_A_NAME", 10)
    result = cli(
        "train", "rows.csv", "--model", "model", "--epochs", 6, "--out", "half", "--resume"
    )
    assert "Resuming after step 3" in result.err
    assert_predicts("half", expected["half"])


def test_a_federated_checkpoint(expected):
    model = torch.nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    sites = [(torch.eye(2) * scale, torch.tensor([1, 0])) for scale in (1, 2)]
    options = {"strategy": "scaffold", "epochs": 2, "workers": 1, "checkpoint": "rounds"}
    result = simulate(model, sites, rounds=3, resume=True, evaluate=lambda _: {"new": 1}, **options)
    assert ["new" in record for record in result.history] == [False, False, True]
    np.testing.assert_allclose(result.model.weight.detach(), expected["rounds"], atol=1e-5)


@isolated
def test_a_federation_its_invitation_and_its_checkpoint(expected, tmp_path):
    """The stored keys were made for this test, and guard nothing."""
    os.chdir(tmp_path / "v1")
    flags = ("--model", "model", "--out", "networked", "--resume", "--wait", 0)
    Command("coordinator", "coordinate", "keys", *flags).ends()
    assert_predicts("networked", expected["networked"])
    key = keys.load_private(Invitation.read(Path("keys/b.invitation")).key)
    assert Federation(Path("keys")).members()[0]["b"] == keys.public_text(key)


def test_an_image_model(expected, tmp_path):
    folder = tmp_path / "v1" / "images"
    model = image_model(**json.loads((folder / "textkiln.json").read_text())["architecture"])
    model.load_state_dict(load_file(folder / "model.safetensors"))
    np.testing.assert_allclose(
        model(torch.ones(1, 1, 2, 2)).detach(), expected["images"], atol=1e-5
    )


def test_an_annotation_run(expected, tmp_path):
    out, source = tmp_path / "v1" / "annotated", tmp_path / "v1" / "corpus.txt"
    manifest = FORMAT.read_json(out / ".textkiln" / "corpus.jsonl" / "manifest.json")
    found = survey(source, Reading())
    identity = {name: manifest[name] for name in ("settings", "versions", "reading", "output")}
    store = Store(
        out / "corpus.jsonl", source, identity | {"input": found.sha256}, len(found.shard_sizes)
    )
    assert not store.lacks(0)
    assert store.finish(output_format("jsonl", False), alone=True).counts["words"] == 5
    assert (out / "corpus.jsonl").read_text() == expected["annotated"]
