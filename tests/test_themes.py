import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, silhouette_score
from support import tiny
from support.labelling import sheet
from support.network import write_table

from textkiln.data.tables.classes import read_classes
from textkiln.encoders import defaults
from textkiln.themes import finding, grouping
from textkiln.themes.finding import find_themes
from textkiln.themes.naming import names_for

RNG = np.random.default_rng(0)


def planted(count, size):
    groups, centres = np.arange(count * size) % count, RNG.normal(size=(count, 48))
    return grouping.unit(centres[groups] + 0.5 * RNG.normal(size=(len(groups), 48))), groups


@pytest.mark.parametrize("count", [3, 12])
def test_the_groups_and_their_number_are_found_in_a_sample(count, monkeypatch):
    monkeypatch.setattr(finding, "_SAMPLE", 20 * count)
    vectors, groups = planted(count, 60)
    texts, found = list(map(str, range(len(groups)))), np.full(len(groups), -1)
    for number, theme in enumerate(find_themes(texts, lambda own: vectors[list(map(int, own))])):
        found[theme.rows] = number
    assert adjusted_rand_score(groups, found) > 0.9


def test_the_silhouette_is_scikit_learns():
    vectors, groups = planted(4, 9)
    expected = silhouette_score(vectors, groups, metric="cosine")
    assert grouping._silhouette(vectors, groups) == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.text("ab 我!", max_size=5), max_size=40))
def test_each_text_is_in_one_theme_with_a_name_of_its_own(texts):
    themes = find_themes(texts, lambda own: np.array([[len(t), "a" in t] for t in own], "f"))
    rows = sorted(row for theme in themes for row in theme.rows)
    assert rows == [row for row, text in enumerate(texts) if text.strip()]
    assert len({theme.name for theme in themes} - {""}) == len(themes)


def test_a_name_has_the_telling_words_and_no_rare_one():
    groups = [
        ["Where is my parcel?", "The parcel is late", "Is my parcel lost, Zbigniew?"],
        ["What is my password?", "Reset the password", "My password is lost"],
        ["我的包裹在哪", "包裹丢了", "查包裹"],
    ]
    names = names_for(groups)
    assert [name for name, _ in names] == ["parcel", "password", "包裹"]
    assert "zbigniew" not in names[0][1]


@pytest.mark.parametrize("name", ["classes.txt", "classes.csv", "classes.xlsx"])
def test_the_command_writes_classes_that_are_read_back(name, cli, encoder, tmp_path):
    flags = ("--model", encoder, "--out", tmp_path / name, "--json")
    themes = json.loads(cli("themes", tiny.TICKETS / "train.csv", *flags).out)["themes"]
    assert read_classes(tmp_path / name) == {own["name"]: own["description"] for own in themes}
    assert sum(len(own["rows"]) for own in themes) == 216


@pytest.mark.slow
@pytest.mark.accuracy
def test_a_class_that_the_model_lacks_is_a_theme_and_is_asked_about_first(cli, tmp_path):
    texts, labels = tiny.tickets()
    known = [row for row in zip(texts, labels, strict=True) if row[1] != "delivery"]
    write_table(table := tmp_path / "known.csv", [("text", "label"), *known])
    flags = ("--preset", "fast", "--model", defaults.ENGLISH_ENCODER)
    cli("train", table, *flags, "--out", model := tmp_path / "model")
    page, pool = tmp_path / "page.html", tiny.TICKETS / "train.csv"
    first, *_ = json.loads(cli("monitor", model, pool, "--json", "--out", page).out)["themes"]
    assert Counter(labels[row] for row in first["rows"]).most_common(1)[0][0] == "delivery"
    assert first["name"] in page.read_text("utf-8")
    cli("label", pool, "--from", model, "--next", 4, "--out", out := tmp_path / "labels.csv")
    assert [row["input_label"] for row in sheet(out)].count("delivery") >= 3
    state = json.loads((tmp_path / "labels.csv.textkiln-labelling/state.json").read_text())
    assert set(state["classes"]) == set(labels) - {"delivery"}
