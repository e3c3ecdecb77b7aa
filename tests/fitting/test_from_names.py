import json

import pytest
from support.network import write_table
from support.tiny import TICKETS

from textkiln import TextClassifier
from textkiln.data.language import language_of_names
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DESCRIBED = {1: "forgot my password", 2: "where is my parcel"}


def test_the_command_says_that_it_has_no_estimate(cli, encoder, tmp_path):
    (classes := tmp_path / "classes.txt").write_text("1: forgot my password\n2: where is my parcel")
    command = ("train", "--classes", classes, "--out", model := tmp_path / "m", "--model", encoder)
    assert "no estimate" in cli(*command, "--unlabelled", TICKETS / "train.csv").out
    assert json.loads(cli(*command, "--json").out)["estimate"] is None
    assert TextClassifier.load(model).predict(["my parcel", "password"]).tolist() == ["2", "1"]
    assert "not used" in cli(*command, "--unlabelled", TICKETS / "new.txt").err
    assert "--classes" in cli("train", "--out", model).err
    assert "needs labelled rows" in cli(*command, "--multi-label").err
    write_table(classes, [["1"], ["billing"]])
    assert "say nothing of their class: '1'" in cli(*command).err


def test_the_pools_columns_are_remembered(cli, encoder, tmp_path):
    (classes := tmp_path / "classes.txt").write_text("password\nparcel")
    write_table(pool := tmp_path / "pool.csv", [("subject", "details"), ("Hi", "my parcel")])
    command = ("train", "--classes", classes, "--unlabelled", pool, "--model", encoder)
    for names in (["details"], ["subject", "details"]):
        flags = [f"--text={name}" for name in names]
        assert " ".join(flags) in cli(*command, *flags, "--out", tmp_path / "m").out
        assert cli("predict", tmp_path / "m", pool) == cli("predict", tmp_path / "m", pool, *flags)


def test_a_class_needs_no_row_and_is_no_part_of_the_estimate(encoder):
    texts = ["wrong invoice", "the invoice is late", "forgot the password", "password again"]
    model = TextClassifier("fast", model=encoder).fit(texts, [0, 0, 1, 1], classes=DESCRIBED)
    assert model.predict(["where is the parcel"]).tolist() == [2]
    assert model.estimate_["rows"] == 4


def test_a_few_english_names_are_english():
    assert language_of_names(["spam", "ham"]) == language_of_names(["billing", "login"]) == "en"
    assert language_of_names(["Rechnung", "Anmeldung", "Versand"]) != "en"


@pytest.mark.slow
@pytest.mark.accuracy
def test_names_classify_and_unlabelled_texts_help(public_data):
    rows = read_labelled(public_data / "banking77" / "train.csv", TableOptions())
    classes = [name for name in sorted(set(rows.labels)) if "top" in name]
    texts, labels = rows.take([row for row, name in enumerate(rows.labels) if name in classes])
    alone, helped = (
        TextClassifier(model=MINILM).fit(classes=classes, unlabelled=pool).score(texts, labels)
        for pool in ([], texts)
    )
    assert 0.4 < alone < helped - 0.03
