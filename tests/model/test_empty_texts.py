"""The command, Python and the server agree that an empty text has no answer."""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support.tiny import FIXTURES, tickets

from textkiln import TextClassifier, TextkilnError
from textkiln.serving.deployment import Deployment
from textkiln.serving.server import make_app

TEXTS = ["", "where is my parcel", " \t\n", "\u3000"]


@pytest.mark.parametrize("kind", ["model", "several", "student"])
def test_every_interface_gives_the_commands_answer(kind, cli, tmp_path):
    folder, table, out = FIXTURES / "8242f3c" / kind, tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    table.write_text("\n".join(json.dumps({"id": 1, "text": text}) for text in TEXTS))
    assert cli("predict", folder, table, "--out", out).status == 0
    rows = list(map(json.loads, out.read_text().splitlines()))
    assert [row["prediction"] is None for row in rows] == [True, False, True, True]

    classifier = TextClassifier.load(folder)
    assert list(classifier.predict(TEXTS)) == [row["prediction"] for row in rows]
    assert classifier.explain(TEXTS[:1]) == [[]]
    reply = TestClient(make_app(Deployment(folder))).post("/predict", json={"texts": TEXTS})
    for row, answer in zip(rows, reply.json()["predictions"], strict=True):
        assert answer["prediction"] == row["prediction"]
        assert answer["confidence"] == pytest.approx(row["confidence"], abs=1e-4)
        assert bool(answer["top"]) == bool(row["confidence"])


def test_empty_texts_are_neither_learnt_from_nor_scored(encoder):
    texts, labels = (column[::4] for column in tickets())
    numbers = [sorted(set(labels)).index(label) for label in labels]
    clean = TextClassifier("fast", model=encoder).fit(texts, numbers)
    padded = TextClassifier("fast", model=encoder).fit([" ", *texts], [99, *numbers])
    np.testing.assert_array_equal(padded.predict_proba(texts), clean.predict_proba(texts))
    assert clean.predict(TEXTS)[0] is None
    weights = np.arange(len(texts) + 1)
    score = clean.score(["", *texts], [0, *numbers[::-1]], weights)
    assert score == clean.score(texts, numbers[::-1], weights[1:])
    with pytest.raises(TextkilnError, match="Every text is empty"):
        clean.score([""], [0])


def test_in_a_matrix_an_empty_text_has_no_label(encoder):
    texts, labels = (column[::4] for column in tickets())
    matrix = np.array([[label != "login", label != "billing"] for label in labels], int)
    fitted = TextClassifier("fast", model=encoder, multi_label=True).fit(texts, matrix)
    assert fitted.predict(TEXTS).any(axis=1).tolist() == [False, True, False, False]
