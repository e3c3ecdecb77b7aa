"""Compare a stored model with the answers that were recorded beside it."""

import json
import shutil
from pathlib import Path

import numpy as np

from support.tiny import FIXTURES
from textkiln import TextClassifier

RELEASES = ["ae5d9c6", "8242f3c"]


TEXTS = ["reset my pasword", "the invoice is wrong", "where is my parcel"]


def work_in_a_copy(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / name, tmp_path, dirs_exist_ok=True))
    return json.loads(Path("expected.json").read_text())


def recorded_by(release, name):
    return json.loads((FIXTURES / release / "expected.json").read_text())[name]


def text_results(folder):
    model = TextClassifier.load(folder)
    return {
        "labels": model.classes_.tolist(),
        "probabilities": model.predict_proba(TEXTS).tolist(),
        "embeddings": model.set_params(repair=False).embed(TEXTS).tolist(),
    }


def long_results(folder):
    """A text at a time, since an int8 model's answers once depended on their batch."""
    model, texts = TextClassifier.load(folder), json.loads(Path("long.json").read_text())
    return [
        [*model.predict_proba([text])[0].tolist(), *model.embed([text])[0].tolist()]
        for text in TEXTS + texts
    ]


def assert_gives(folder, recorded, parts=("embeddings", "probabilities"), atol=5e-4):
    results = text_results(folder)
    assert results["labels"] == recorded["labels"]
    for part in parts:
        np.testing.assert_allclose(results[part], recorded[part], atol=atol, err_msg=part)
    if "long" in recorded:
        np.testing.assert_allclose(long_results(folder), recorded["long"], atol=atol)


def assert_predicts(folder, recorded):
    np.testing.assert_allclose(text_results(folder)["probabilities"], recorded, atol=2e-3)
