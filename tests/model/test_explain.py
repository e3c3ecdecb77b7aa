import csv
import io
import json

import pytest
from support.network import write_table
from support.tiny import TICKETS, tickets

from textkiln import TextClassifier

FILLER = " ".join(f"w{number}" for number in range(300))
ROWS = [
    (f"{before} {word} today", label)
    for before in ("my", "the", "our", "that")
    for word, label in (("parcel", "a"), ("password", "b"), ("包", "c"))
]


@pytest.fixture(scope="module")
def keywords(encoder):
    return TextClassifier("fast", model=encoder, repair=False).fit(*zip(*ROWS, strict=True))


def test_a_weight_is_the_confidence_lost_without_the_word(keywords):
    [(word, weight), *_], nothing, chinese = keywords.explain(
        ["my Parcel, the parcel", "", "我的包呢"]
    )
    whole, rest = keywords._model.probabilities(["my Parcel, the parcel", "my , the"], cap=False)[
        :, 0
    ]
    assert (word.lower(), weight) == ("parcel", pytest.approx(whole - rest, abs=1e-4))
    assert (nothing, chinese[0][0]) == ([], "包")


def test_a_long_text_takes_far_fewer_passes_than_it_has_words(keywords, monkeypatch):
    model, asked = type(keywords._model), []
    predict = model.probabilities
    monkeypatch.setattr(
        model, "probabilities", lambda s, t, *a, **k: asked.extend(t) or predict(s, t, *a, **k)
    )
    assert keywords.explain([f"{FILLER}. my password today"], 1)[0][0][0] == "password"
    assert len(asked) < 100


def test_each_of_several_labels_has_its_word(encoder):
    texts = [
        f"{a} {b} {c}"
        for a in ("parcel", "")
        for b in ("password", "")
        for c in ("my", "the", "now", "today", "again")
    ]
    labels = [[word for word in ("parcel", "password") if word in text] for text in texts]
    model = TextClassifier("fast", model=encoder, multi_label=True).fit(texts, labels)
    both, neither = model.explain(["parcel password today", "today"], 2)
    assert ({word for word, _ in both}, neither) == ({"parcel", "password"}, [])


def test_the_command_adds_words_and_examples(cli, model, tmp_path):
    (texts, labels), data = tickets(), tmp_path / "new.csv"
    write_table(data, [("text", "explanation"), (texts[9], "mine"), ("", "blank")])
    flags = ("--explain", "--examples", TICKETS / "train.csv")
    row, blank = csv.DictReader(io.StringIO(cli("predict", model, data, *flags).out))
    assert (row["example_1"], row["example_label_1"]) == (texts[9], labels[9])
    assert labels[texts.index(row["example_3"])] == row["example_label_3"]
    assert all(word in texts[9] for word in row["explanation"].split(", "))
    assert (row["input_explanation"], blank["explanation"], blank["example_1"]) == ("mine", "", "")
    assert cli("predict", model, data, *flags, "--out", tmp_path / "out.jsonl").status == 0
    assert json.loads((tmp_path / "out.jsonl").read_text().split("\n")[0])["explanation"]
