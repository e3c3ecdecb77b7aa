import csv
import io
import json

import pytest
from sklearn import metrics
from support.tiny import TICKETS, tickets

from textkiln import TextClassifier


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predict_keeps_order_and_columns(cli, model, monkeypatch):
    monkeypatch.setattr("textkiln.model.tabular.TEXTS_PER_CHUNK", 7)
    rows = rows_of(cli("predict", model, TICKETS / "test.csv", "--top-k", 2).out)
    texts, _ = tickets("test")
    added = ["prediction", "confidence", "prediction_2", "confidence_2"]
    assert list(rows[0]) == ["text", "label", "site", *added]
    assert [row["text"] for row in rows] == texts
    classifier = TextClassifier.load(model)
    assert [row["prediction"] for row in rows] == list(classifier.predict(texts))
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == pytest.approx(classifier.predict_proba(texts).max(axis=1), abs=1e-3)


def test_standard_input_and_formulas(cli, model, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"=cmd, now\nmy password\n")))
    assert [row["text"] for row in rows_of(cli("predict", model, "-").out)] == [
        "'=cmd, now",
        "my password",
    ]


def test_abstaining_empty_texts_and_name_clashes(cli, model, tmp_path):
    (tmp_path / "in.csv").write_text("text,prediction\nzzz,old\n,old\n")
    result = cli(
        "predict", model, tmp_path / "in.csv", "--threshold", 0.99, "--out", tmp_path / "o.jsonl"
    )
    unsure, empty = map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())
    assert (unsure["prediction"], unsure["input_prediction"]) == (None, "old")
    assert unsure["confidence"] < 0.99
    assert (empty["prediction"], empty["confidence"]) == (None, None)
    assert result.err.count("No prediction for 1 row") == 2


def test_a_bad_row_leaves_no_output(cli, model, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n" + "1,fine\n" * 300 + "2,one, too many\n")
    result = cli("predict", model, tmp_path / "in.csv")
    assert (result.status, result.out) == (2, "")
    assert "line 302" in result.err


def test_evaluate_equals_scikit_learn(cli, model):
    scores = json.loads(cli("evaluate", model, TICKETS / "test.csv", "--json").out)
    texts, labels = tickets("test")
    guesses = TextClassifier.load(model).predict(texts)
    assert scores["rows"] == 54
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, guesses))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(labels, guesses, average="macro"))
    precision = metrics.precision_score(labels, guesses, average=None, zero_division=0)
    assert [c["precision"] for c in scores["classes"].values()] == pytest.approx(precision)
    matrix = metrics.confusion_matrix(labels, guesses)
    matrix[range(7), range(7)] = 0
    assert scores["confusions"][0]["rows"] == matrix.max()


def test_evaluate_counts_unknown_labels_as_wrong_and_prints_them_inertly(cli, model, tmp_path):
    (tmp_path / "in.csv").write_text("text,label\nmy password,[red]\x1b[2J\n")
    result = cli("evaluate", model, tmp_path / "in.csv")
    assert "does not know" in result.err
    assert "Accuracy 0.0%" in result.out
    assert "[red]\\x1b[2J" in result.out


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_texts_that_are_read_in_part_are_counted(command, cli, model, tmp_path):
    rows = f"{'my password ' * 3000},login\nmy password,login\n"
    (tmp_path / "in.csv").write_text("text,label\n" + rows * 2)
    words = (command, "--no-repair", model)
    assert "Too long to read in full: 2 texts" in cli(*words, tmp_path / "in.csv").err
    assert "Too long" not in cli(*words, TICKETS / "test.csv").err


def test_a_folder_that_is_no_model(cli, tmp_path):
    result = cli("predict", tmp_path, TICKETS / "test.csv")
    assert result.status == 2
    assert "not a textkiln model" in result.err
