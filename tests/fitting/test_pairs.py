"""Two columns stay apart from the table to every answer."""

import csv
import io
import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support import tiny
from support.network import write_table

from textkiln import TextClassifier
from textkiln.encoders import defaults
from textkiln.errors import InputError
from textkiln.serving.deployment import Deployment
from textkiln.serving.server import make_app

WORDS = "order refund password account invoice card delivery app email payment".split()
# Both rows of a text have the same words, so only the span's place tells their labels apart.
ROWS = [
    (f"{a} is not my {b}", span, label)
    for a in WORDS
    for b in WORDS[::2]
    for span, label in ((a, "before"), (b, "after"))
    if a != b
]
PAIRS, LABELS = [row[:2] for row in ROWS], [row[2] for row in ROWS]
FLAGS = ("--text", "review", "--text", "aspect")


@pytest.fixture(scope="module")
def folder(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    write_table(folder / "rows.csv", [("review", "aspect", "label"), *ROWS])
    fitted = TextClassifier("fast", model=encoder).fit(PAIRS, LABELS)
    fitted._model = fitted._model.with_columns({"text_column": ["review", "aspect"]})
    fitted.save(folder / "model")
    return folder


def predictions(result):
    assert result.status == 0, result.err
    return [row["prediction"] for row in csv.DictReader(io.StringIO(result.out))]


def test_train_finds_the_span_and_says_so(cli, encoder, folder, tmp_path):
    command = ("train", folder / "rows.csv", "--model", encoder, "--out", tmp_path / "model")
    assert "It reads 'aspect' as a span within 'review'." in cli(*command, *FLAGS).out
    found = json.loads(cli(*command, *FLAGS[2:], *FLAGS[:2], "--preset", "fast", "--json").out)
    assert found["reading"] == "span first"
    assert found["estimate"]["accuracy"] > 0.95


def test_a_title_and_a_body_are_joined(encoder):
    rows = [(label, text) for text, label in zip(*tiny.tickets(), strict=True)]
    fitted = TextClassifier("fast", model=encoder).fit(rows, tiny.tickets()[1])
    assert [own["reading"] for own in fitted._model.provenance["candidates"]] == ["joined"]
    assert fitted.predict(["billing"]).tolist() == ["billing"]


def test_tables_give_their_columns_by_name(cli, folder, tmp_path):
    rows = [(span, text.replace(" is", "\nis")) for text, span in PAIRS]
    write_table(table := tmp_path / "new.csv", [("Aspect", "Review"), *rows])
    assert predictions(cli("predict", folder / "model", table, "--explain")) == LABELS
    assert predictions(cli("predict", folder / "model", table, *FLAGS[2:], *FLAGS[:2])) == LABELS
    assert cli("monitor", folder / "model", table).status == 0


@pytest.mark.parametrize("command", ["predict", "evaluate", "audit", "monitor"])
def test_a_lone_column_is_refused_even_with_line_breaks(command, cli, folder, tmp_path):
    write_table(tmp_path / "one.csv", [("review", "label"), ("order is\nnot my card", "before")])
    result = cli(command, folder / "model", tmp_path / "one.csv")
    assert result.status == 2
    assert "reads 'review' and 'aspect' as a pair" in result.err


def test_python_takes_rows_arrays_and_strings_with_a_line_break(folder):
    loaded = TextClassifier.load(folder / "model")
    for given in (PAIRS, np.array(PAIRS), list(map("\n".join, PAIRS))):
        assert loaded.predict(given).tolist() == LABELS
    assert loaded.predict([(None, float("nan"))]).tolist() == [None]
    with pytest.raises(InputError, match="reads pairs"):
        loaded.predict(["order is not my card"])
    with pytest.raises(InputError, match="student"):
        loaded.distill(PAIRS, LABELS)


def test_unlabelled_texts_need_both_columns(encoder):
    with pytest.raises(InputError, match="need both"):
        TextClassifier("fast", model=encoder).fit(PAIRS, LABELS, unlabelled=["my order"])


def test_the_server_takes_rows_by_column_name(folder):
    rows = [{"id": n, "aspect": span, "review": text} for n, (text, span) in enumerate(PAIRS[:4])]
    with TestClient(make_app(Deployment(folder / "model"))) as client:
        found = client.post("/predict", json={"rows": rows}).json()["predictions"]
        assert [(own["id"], own["prediction"]) for own in found] == list(enumerate(LABELS[:4]))
        for body, cause in (({"rows": [{"review": "a"}]}, "'aspect'"), ({"text": "a"}, "pairs")):
            reply = client.post("/predict", json=body)
            assert (reply.status_code, cause in reply.text) == (422, True)


def test_the_audit_keeps_the_columns_apart(cli, folder):
    flags = ("--perturbations", "case_punctuation", "--json")
    found = json.loads(cli("audit", folder / "model", folder / "rows.csv", *flags).out)
    assert found["clean"] == 1
    assert found["perturbations"]["case_punctuation"]["accuracy"] > 0.9


def test_check_reads_the_span_and_takes_no_sibling_for_a_duplicate(cli, encoder, tmp_path):
    rows = [*ROWS[:9], (*ROWS[9][:2], ROWS[8][2]), *ROWS[10:]]
    write_table(tmp_path / "rows.csv", [("review", "aspect", "label"), *rows])
    found = json.loads(
        cli("check", tmp_path / "rows.csv", *FLAGS, "--model", encoder, "--json").out
    )
    assert [own["line"] for own in found["suspects"]] == [11]
    assert not found["duplicates"]


def test_the_entailment_model_is_loaded_only_where_labels_are_no_topics(encoder, monkeypatch):
    monkeypatch.setattr(defaults, "ENGLISH_ENCODER", str(encoder))
    monkeypatch.setattr(defaults, "OTHER_ENGLISH_ENCODERS", ())
    monkeypatch.setattr(defaults, "ENTAILMENT_ENCODER", "/gone")
    TextClassifier("fast").fit(
        [f"this is my {w}, {o}" for w in WORDS[:2] for o in WORDS[2:]], 8 * ["a"] + 8 * ["b"]
    )
    with pytest.raises(InputError, match="/gone"):
        TextClassifier("fast").fit(PAIRS, LABELS)


@pytest.mark.accuracy
@pytest.mark.slow
def test_the_defaults_tell_two_aspects_of_one_review_apart():
    with (tiny.ROOT / "examples" / "aspects.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    fitted = TextClassifier("fast").fit([row[:2] for row in rows], [row[2] for row in rows])
    assert fitted.estimate_["accuracy"] > 0.8
    review = "The soup was dreadful, but the waiter was charming."
    assert fitted.predict([(review, "soup"), (review, "waiter")]).tolist() == [
        "negative",
        "positive",
    ]
