from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tiny import tickets

from textkiln import TextClassifier
from textkiln.perturb.families import RATES, Family, load_families
from textkiln.perturb.resources import Resources

SURFACE = ["typos", "multi_typos", "spacing", "case_punctuation", "lookalikes"]
TEXT = "Maria never got the three cards, and Peter cannot buy a car "
TEXT += "for 1,250.50 at shop.example.com now"
PROTECTED = ["Maria", "never", "three", "Peter", "cannot", "1,250.50", "shop.example.com"]
needs_wordnet = pytest.mark.skipif(
    not Path("/usr/share/wordnet").exists(), reason="needs wordnet-base"
)


@pytest.fixture(scope="module")
def families(spacy_model):
    return load_families(list(RATES), [TEXT], Resources(spacy_model))[0]


def outcomes(family, text=TEXT):
    return {Family(family.offer, 1.0)(text, Random(seed)) for seed in range(30)}


@pytest.mark.parametrize("name", [*list(RATES)[:-1], pytest.param("synonyms", marks=needs_wordnet)])
def test_names_numbers_and_negations_are_protected(name, families):
    changed = outcomes(families[name]) - {TEXT}
    assert changed
    for text in changed:
        assert [word for word in text.split() if word in PROTECTED] == PROTECTED


def test_inflections_and_function_words(families):
    assert all(" card," in text and " cars " in text for text in outcomes(families["inflections"]))
    expected = "Maria never got three cards, and Peter cannot buy car 1,250.50 shop.example.com now"
    assert outcomes(families["function_words"]) == {expected}


@needs_wordnet
def test_synonyms_keep_the_part_of_speech(families):
    texts = outcomes(families["synonyms"])
    assert any(" purchase a automobile " in text for text in texts)
    assert not any("bargain" in text for text in texts)  # "buy" as a noun


def test_a_users_list_needs_no_annotator(tmp_path):
    (tmp_path / "list.txt").write_text("kaputt; defekt\n\n")
    text = "Meine Karte ist seit gestern kaputt"
    found, reasons = load_families(
        list(RATES), [text], Resources("missing", str(tmp_path / "list.txt"))
    )
    assert outcomes(found["synonyms"], text) == {"Meine Karte ist seit gestern defekt"}
    assert "English" in reasons["inflections"]
    assert list(found) == [*SURFACE, "synonyms"]


@given(st.text(), st.sampled_from(SURFACE), st.integers())
def test_surface_changes_are_seeded_and_keep_digits(text, name, seed):
    family = load_families([name], [], Resources())[0][name]
    changed = family(text, Random(seed))
    assert changed == family(text, Random(seed))
    assert list(filter(str.isdigit, changed)) == list(filter(str.isdigit, text))


def test_training_takes_them(encoder, spacy_model):
    rows = [column[::4] for column in tickets()]
    options = {"model": encoder, "epochs": 1, "augment": "spacing, function-words"}
    with pytest.raises(ValueError, match="Cannot train on function_words"):
        TextClassifier(annotator="xx_core_news_sm", **options).fit(*rows)
    augmented = TextClassifier(annotator=spacy_model, **options).fit(*rows)
    plain = TextClassifier(**options | {"augment": "spacing"}).fit(*rows)
    assert (augmented.embed(["my card"]) != plain.embed(["my card"])).any()
