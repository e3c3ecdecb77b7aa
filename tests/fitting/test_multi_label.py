import csv
import io
import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from textkiln import TextClassifier
from textkiln.audit import audit
from textkiln.cli.app import run
from textkiln.serving.deployment import Deployment
from textkiln.serving.server import make_app

PHRASES = {
    "billing": "my invoice is wrong",
    "login": "i forgot my password",
    "urgent": "please help now",
}
NAMES = list(PHRASES)
OPENINGS = ["hello", "hi there", "good day", "dear team", "hey", "sorry", "so", "well"]
SETS = [
    [name for name, has in zip(NAMES, row, strict=True) if has] for row in product([0, 1], repeat=3)
]
ROWS = [(f"{start} {' and '.join(PHRASES[n] for n in s)}", s) for start in OPENINGS for s in SETS]
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
NEW = [f"yo {' and '.join(PHRASES[n] for n in reversed(s))}" for s in SETS]
FILES = {
    "cells.csv": "text,label\n" + "".join(f"{t},{' ; '.join(y)}\n" for t, y in ROWS),
    "pandas.csv": "text,label\n" + "".join(f'{t},"{y}"\n' for t, y in ROWS),
    "lists.jsonl": "".join(json.dumps({"text": t, "label": y}) + "\n" for t, y in ROWS),
    "fasttext.txt": "".join(f"{' '.join('__label__' + n for n in y)} {t}\n" for t, y in ROWS[::-1]),
}


@pytest.fixture(scope="module")
def folder(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    for name, content in FILES.items():
        (folder / name).write_text(content)
    options = ["--out", str(folder / "model"), "--model", encoder, "--multi-label"]
    assert run(["train", str(folder / "cells.csv"), *options]) == 0
    return folder


@pytest.mark.parametrize("name", FILES)
def test_each_way_of_writing_lists_is_read_and_needs_the_flag(name, folder, cli, encoder, tmp_path):
    scores = json.loads(cli("evaluate", folder / "model", folder / name, "--json").out)
    assert (scores["rows"], scores["micro_f1"], list(scores["classes"])) == (64, 1, NAMES)
    plain = cli("train", folder / name, "--out", tmp_path, "--model", encoder, "--preset", "fast")
    assert "--multi-label" in plain.err


def test_another_separator_is_noticed_and_remembered(cli, encoder, tmp_path):
    (tmp_path / "rows.csv").write_text(FILES["cells.csv"].replace(" ; ", "|"))
    command = (
        "train",
        tmp_path / "rows.csv",
        "--out",
        tmp_path / "m",
        "--model",
        encoder,
        "--preset",
        "fast",
        "--multi-label",
    )
    assert "--label-separator '|'" in cli(*command).err
    assert cli(*command, "--label-separator", "|").status == 0
    assert "billing|login|urgent" in cli("predict", tmp_path / "m", tmp_path / "rows.csv").out


def test_scores_equal_scikit_learns(folder, cli, tmp_path):
    wrong = LABELS[3:] + LABELS[:3]
    lines = (json.dumps({"text": t, "label": y}) for t, y in zip(TEXTS, wrong, strict=True))
    (tmp_path / "wrong.jsonl").write_text("\n".join(lines))
    scores = json.loads(cli("evaluate", folder / "model", tmp_path / "wrong.jsonl", "--json").out)
    both = [MultiLabelBinarizer().fit_transform(rows) for rows in (wrong, LABELS)]
    for average in ("micro", "macro"):
        assert scores[f"{average}_f1"] == pytest.approx(f1_score(*both, average=average))


def test_predict_serve_export_and_audit(folder, cli, tmp_path):
    (tmp_path / "new.txt").write_text("\n".join(NEW))
    assert cli("export", folder / "model", "--out", tmp_path / "onnx").status == 0
    for model in (folder / "model", tmp_path / "onnx"):
        rows = list(
            csv.DictReader(
                io.StringIO(cli("predict", model, tmp_path / "new.txt", "--top-k", 2).out)
            )
        )
        assert [row["prediction"] for row in rows] == [";".join(labels) for labels in SETS]
        assert rows[1]["label_1"] == "urgent"
    cli("predict", folder / "model", tmp_path / "new.txt", "--out", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])["prediction"] == NAMES

    answer = TestClient(make_app(Deployment(folder / "model"))).post(
        "/predict", json={"texts": NEW}
    )
    assert [found["prediction"] for found in answer.json()["predictions"]] == SETS

    flags = ("--perturbations", "typos", "--json", "--out", tmp_path / "report.html")
    found = json.loads(cli("audit", folder / "model", folder / "cells.csv", *flags).out)
    assert (found["clean"], found["micro_f1"]) == (1, 1)
    assert "micro-F1" in (tmp_path / "report.html").read_text()


def test_the_audit_counts_a_lost_label_as_a_flip():
    def keywords(texts):
        return [[0.9 if phrase in text else 0.1 for phrase in PHRASES.values()] for text in texts]

    found = audit(keywords, TEXTS, LABELS, perturbations="typos")
    assert (
        found["worst_case"]["accuracy"]
        < found["perturbations"]["typos"]["accuracy"]
        < found["clean"]
        == 1
    )
    assert all(set(e["prediction"]) < set(e["label"]) for e in found["worst_case"]["examples"])


@pytest.mark.parametrize(
    "form", [np.array, sparse.csr_array, list, lambda m: pd.DataFrame(m, columns=list("zyx"))]
)
def test_a_matrix_in_gives_a_matrix_out(form, encoder):
    matrix, wanted = (MultiLabelBinarizer().fit_transform(rows) for rows in (LABELS, SETS))
    fitted = TextClassifier("fast", model=encoder, multi_label=True).fit(TEXTS, form(matrix))
    np.testing.assert_array_equal(fitted.predict(NEW), wanted)
    np.testing.assert_array_equal(fitted.predict_proba(NEW) >= fitted.threshold_, wanted)
    assert fitted.score(NEW, form(wanted)) == 1


@pytest.mark.parametrize(
    "change", [{"adversary": "none"}, {"sampler": "random"}, {"metric_loss": "supcon"}]
)
def test_fine_tuning_uses_the_adversary_and_the_sampler(change, encoder):
    # So few rows that none is held out, and fine-tuning is always kept.
    one, other = (
        TextClassifier(model=encoder, multi_label=True, batch_size=6, **options).fit(
            TEXTS[:18], LABELS[:18]
        )
        for options in ({}, change)
    )
    assert np.abs(one.embed(NEW) - other.embed(NEW)).max() > 1e-5


@pytest.mark.parametrize(
    ("several", "labels", "message"),
    [
        (False, [["a"], ["b"]], "multi_label=True"),
        (True, ["a", "b"], "list of labels"),
        (True, [[], []], "same labels"),
    ],
)
def test_mistakes(several, labels, message, encoder):
    with pytest.raises(ValueError, match=message):
        TextClassifier(model=encoder, multi_label=several).fit(["x", "y"], labels)
