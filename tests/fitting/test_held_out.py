"""In these tables a label can be learnt only from rows that a new text would not have."""

import json
import shutil
from random import Random

import numpy as np
import pytest
from support import tiny
from support.network import write_table

from textkiln import TextClassifier
from textkiln.errors import InputError
from textkiln.fitting.material import Material
from textkiln.fitting.rows import Rows
from textkiln.fitting.split import Split
from textkiln.model.recipe import Recipe

TEXTS, LABELS = tiny.tickets()


def word(seed, letters=9):
    return "".join(Random(seed).choices("abcdefghijklmnopqrstuvwxyz", k=letters))


# Each of 40 customers signs five unlike texts, and has one label at random.
SIGNED = [(TEXTS[n], f"{word(n % 40)} {word(n % 40)[::-1]}", "ab"[n % 2]) for n in range(200)]


@pytest.fixture
def train(cli, encoder, tmp_path):
    def run(rows, *flags, status=0):
        write_table(tmp_path / "rows.csv", rows)
        usual = ("--out", tmp_path / "model", "--model", encoder, "--preset", "fast", "--json")
        result = cli("train", tmp_path / "rows.csv", *usual, *flags)
        assert result.status == status, result.err
        return result.err if status else json.loads(result.out)["estimate"]

    return run


def test_a_groups_rows_do_not_vouch_for_each_other(train, tmp_path):
    rows = [(f"{text} {name}", name, label) for text, name, label in SIGNED]
    rows = [("text", "Customer", "label"), *rows]
    assert train(rows)["accuracy"] > 0.85
    assert train(rows, "--group", "customer")["accuracy"] < 0.65
    before = (tmp_path / "model/textkiln.json").read_bytes()
    assert "--precision" in train(rows, "--group", "customer", "--precision", 0.9, status=2)
    assert (tmp_path / "model/textkiln.json").read_bytes() == before


def test_rows_that_share_a_text_column_need_no_flag(train):
    rows = [("body", "subject", "label"), *SIGNED]
    assert train(rows, "--text", "subject", "--text", "body")["accuracy"] < 0.65


def test_near_copies_need_no_flag(encoder):
    texts = [text for text in TEXTS if len(text) > 45][:60]
    labels = [Random(text).choice("ab") for text in texts]
    copies = [text + ending for ending in ("", " Thx", " Pls") for text in texts]
    assert TextClassifier("fast", model=encoder).fit(copies, labels * 3).estimate_["accuracy"] < 0.7


def test_the_latest_rows_are_scored_from_the_earlier_ones(train, tmp_path):
    order = Random(0).sample(range(200), 200)
    rows = [("text", "label", "sent")]
    for place, row in enumerate(order):
        late = place % 5 == 0
        rows.append((TEXTS[row], "new" if late else LABELS[row], f"{10 + late}/28/2024"))
    estimate = train(rows, "--time", "sent")
    assert (estimate["rows"], estimate["accuracy"]) == (40, 0)
    assert "new" in TextClassifier.load(tmp_path / "model").predict(TEXTS)


def test_the_estimate_on_a_validation_table_is_what_evaluate_finds(train, cli, tmp_path):
    rows, test = [("text", "label"), *zip(TEXTS, LABELS, strict=True)], tiny.TICKETS / "test.csv"
    estimate = train(rows, "--validation", test)
    found = json.loads(cli("evaluate", tmp_path / "model", test, "--json").out)
    assert (estimate["rows"], estimate["accuracy"]) == (found["rows"], found["accuracy"])
    assert "training text too" in train(rows, "--validation", tmp_path / "rows.csv", status=2)


def test_validation_rows_are_not_learnt_by_fine_tuning_either(encoder):
    texts = tiny.tickets("test")[0]
    labels = [Random(text).choice(LABELS) for text in texts]
    fitted = TextClassifier(model=encoder, epochs=3, lr=0.01)
    fitted.fit(TEXTS, LABELS, validation=(texts, labels))
    assert fitted.estimate_["accuracy"] == fitted.score(texts, labels) < 0.35


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"groups": ["one"] * len(TEXTS)}, "one group"),
        ({"groups": ["a", "b"]}, "groups"),
        ({"times": [1] * len(TEXTS)}, "same time"),
        ({"times": range(len(TEXTS)), "validation": tiny.tickets("test")}, "only one"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(options, cause, encoder):
    with pytest.raises(InputError, match=cause):
        TextClassifier("fast", model=encoder).fit(TEXTS, LABELS, **options)


def test_an_encoder_that_was_fine_tuned_here_is_not_scored_on_its_rows(encoder, tmp_path, caplog):
    source, labels = shutil.copytree(encoder, tmp_path / "source"), ["a", "b"] * 8
    # Too few rows to hold any out, so the encoder is sure to keep what it learns by heart.
    first = TextClassifier(model=str(source), epochs=60, lr=0.01).fit(TEXTS[:16], labels)
    first.save(tmp_path / "first")
    again = TextClassifier("fast", model=str(tmp_path / "first")).fit(TEXTS[:16], labels)
    assert again.estimate_["accuracy"] < 0.75
    again.save(tmp_path / "again")
    shutil.rmtree(source)
    third = TextClassifier("fast", model=str(tmp_path / "again"))
    floor = third.fit(TEXTS[:16], labels).estimate_
    assert (floor["accuracy"] < 0.75, floor["interval"][1]) == (True, 1)
    assert "The estimate is a floor" in caplog.text
    assert third.fit(TEXTS[:16], labels, validation=(TEXTS[16:32], labels)).estimate_["rows"] == 16


def test_more_rows_are_never_judged_on_fewer():
    def judged(count):
        texts, labels = [word(n, 20) for n in range(count)], [n % 7 for n in range(count)]
        return len(Split.of(Rows.of(Material(texts, labels), Recipe()), np.arange(0)).judged)

    found = [judged(count) for count in (100, 400, 599, 600, 601, 1199, 1200, 3001, 8000)]
    assert found == sorted(found)
    assert found[3] == 600
