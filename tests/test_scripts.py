"""Words, sentences, signs and spellings, in other scripts and from one command to the next."""

import json
from random import Random

import numpy as np
import pytest
from support import tiny
from support.network import write_table

from textkiln.data import segments
from textkiln.data.duplicates import duplicate_key
from textkiln.encoders.reach import Reach
from textkiln.fitting.class_names import name_as_text
from textkiln.labelling.near_duplicates import conflicts
from textkiln.model.folder import load_model
from textkiln.perturb import surface


@pytest.mark.parametrize("end", [". ", "। ", "।", "؟ ", "۔ ", "።", "։ ", "။", "។", "。"])
def test_sentences_end_in_every_script(end):
    assert segments.sentences(f"one 3.5 a.b{end}two") == [f"one 3.5 a.b{end.strip()}", "two"]


@pytest.mark.parametrize(
    "parts", [["ฉัน", "ลืม", "รหัส"], ["包裹", "丢"], ["मेरी", " ", "किताब"], ["می\u200cخواهم", "؟"]]
)
def test_words_in_every_script(parts):
    text = "".join(parts)
    assert [text[a:b] for a, b in segments.words(text)] == [p for p in parts if p not in " ؟"]


@pytest.mark.parametrize(
    ("name", "text"), [("बिल", "बिल"), ("돈", "돈"), ("моиДеньги", "мои Деньги")]
)
def test_a_class_name_in_another_script_says_something(name, text):
    assert (name_as_text(name), name_as_text("A1")) == (text, "")


def test_scripts_without_case_get_typos_but_keep_their_negations():
    text = "मेरा पासवर्ड नहीं चलता। 我的密码不对"
    assert [text[a:b] for a, b, _ in surface.typos(text, Random(0))] == ["मेरा", "पासवर्ड", "चलता"]
    assert "।" in [text[a:b] for a, b, _ in surface.case_punctuation(text, Random(0))]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (":)", ":("),
        (":-)", ""),
        ("50", "-50"),
        ("C++", "C#"),
        ("C", "C#"),
        ("1.5", "15"),
        ("5%", "5"),
    ],
)
def test_texts_that_differ_in_a_sign_are_no_duplicates(one, other):
    texts = [f"All that I have to say about it is {own}" for own in (one, other)]
    assert duplicate_key(texts[0]) != duplicate_key(texts[1])
    assert duplicate_key(texts[0]) == duplicate_key(texts[0].upper().replace(" IS", ", IS"))
    assert conflicts(texts, np.ones((2, 3)), np.arange(2)) == []


def test_repair_does_not_move_the_cuts_of_a_long_text(model, monkeypatch):
    loaded, text = load_model(model), "my pasword " * 30
    monkeypatch.setattr(type(loaded.encoder), "reach", Reach(len(text), spread=True))
    assert loaded.repaired([text[:11], text]) == ["my password ", text]


def test_a_label_is_spelt_as_the_model_and_most_sites_spell_it(cli, encoder, model, tmp_path):
    texts, labels = tiny.tickets()
    for site, spelt in enumerate((str.title, str.lower, str.lower)):
        rows = zip(texts[site::3], map(spelt, labels[site::3]), strict=True)
        write_table(table := tmp_path / f"{site}.csv", [("text", "label"), *rows])
        cli("federate", "summarize", table, "--model", encoder, "--out", f"{table}.summary")
    cli("federate", "merge", *sorted(tmp_path.glob("*.summary")), "--out", tmp_path / "merged")
    merged = load_model(tmp_path / "merged")
    assert (merged.labels, merged.provenance["rows"]) == (sorted(set(labels)), len(labels))
    assert json.loads(cli("evaluate", model, tmp_path / "0.csv", "--json").out)["accuracy"] > 0.5
