from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import DamerauLevenshtein

from textkiln.model.lexicon import Lexicon
from textkiln.model.repair import SpellingRepair, count_words
from textkiln.perturb.surface import mistype


def words_of(texts):
    """As if three rows had each."""
    return count_words(f"{text} {number}" for text in texts for number in range(3))


TRAINING = ["my card is blocked", "the card payment failed", "mark the transfer", "a cart"]
repair = SpellingRepair(Lexicon(words_of(TRAINING), {"care"}.__contains__))


@pytest.mark.parametrize("typo", ["paymnt", "paymetn", "paymeent", "paymant", "paymnet", "paymntt"])
def test_a_typo_becomes_the_training_word(typo):
    assert repair(f"The ({typo}), please") == "The (payment), please"


def test_the_commoner_word_wins():
    assert repair("carx") == "card"


@pytest.mark.parametrize(
    "text",
    [
        "Marc wrote to Marq",
        "CARX car4 4021 car_x carx.com me@carx.io /carx/ carx-7 #carx",
        "我的carx坏了 カード บัตร",
        "take care",
        "I mailed it, but it cant go",
        "сор и оса",
        "it is unblocked",
    ],
)
def test_names_codes_other_scripts_and_real_words_stay(text):
    assert repair(text) == text


@pytest.mark.parametrize(
    "text", ["mycard payment", "my card pay ment", "my c\u0430rd payment", "my card pamyant"]
)
def test_spacing_lookalikes_and_two_edits(text):
    assert repair(text) == "my card payment"


@given(st.text())
def test_any_text_keeps_its_digits_and_punctuation(text):
    def skeleton(value):
        return [c for c in value if c.isdigit() or (c.isascii() and not c.isalpha() and c != " ")]

    assert skeleton(repair(text)) == skeleton(text)


@given(st.integers())
def test_every_generated_typo_is_repaired(seed):
    typo = mistype("transfer", Random(seed))
    assert typo != "transfer"
    assert repair(typo) == "transfer"


@pytest.mark.parametrize(
    ("training", "text"),
    [
        ("a notable film", "not able"),
        ("maybe nothing helps", "may be no thing"),
        ("cannot", "can not"),
        ("a band", "a bland and dour film"),
        ("your turn", "dour"),
        ("febrile patients", "afebrile"),
        ("some thing", "something"),
        ("must", "mustnt"),
    ],
)
def test_correct_words_and_negations_stay(training, text):
    assert SpellingRepair(Lexicon(words_of([training]), lambda _: False))(text) == text


def test_a_misspelling_on_the_general_list_is_still_repaired():
    assert SpellingRepair(Lexicon(words_of(["my account"]), lambda _: False))("acount") == "account"


def test_words_are_weighed_in_the_models_language():
    counts = words_of(["die rechnung ist falsch"])
    german, english = (
        SpellingRepair(Lexicon(counts, lambda _: False), code) for code in ("de", "en")
    )
    assert german("falsche rechnnug") == "falsche rechnung"
    assert english("falsche") == "falsch"


def test_a_long_text_is_repaired_only_if_typos_are_common_in_it():
    text = "the card payment failed " * 30
    assert repair(text + "paymnt") == text + "paymnt"
    assert repair(text + "paymnt " * 3) == text + "payment " * 3


@given(
    st.lists(
        st.sampled_from(
            ["pass", "word", "password", "Pasword", "pasword", "my", "(my),", "word.", "4"]
        )
    )
)
def test_the_shortcut_for_known_words_changes_no_result(words):
    counts, text = {"my": 9, "password": 5, "word": 1}, " ".join(words)
    quick, slow = (SpellingRepair(Lexicon(counts, lambda _: False)) for _ in range(2))
    slow._may_change = lambda _: True
    assert quick(text) == quick(text) == slow(text)


@given(st.sets(st.text("abc", min_size=3, max_size=6)), st.text("abc", min_size=5, max_size=6))
def test_the_near_words_are_those_within_the_edits_that_start_alike(words, word):
    lexicon = Lexicon(dict.fromkeys(words, 1), lambda _: False)
    for edits, shortest in ((1, 3), (2, 5)):
        near = {k for k in words if DamerauLevenshtein.distance(word, k) <= edits}
        wanted = {k for k in near if k[0] == word[0] and len(k) >= shortest}
        assert wanted <= set(lexicon.near(word, edits)) <= near


def test_an_everyday_word_is_repaired_to_only_if_the_encoder_knows_it_whole():
    everyday = Lexicon({"card": 3}, {"garden"}.__contains__, lambda: ["garden", "kitchen"])
    assert SpellingRepair(everyday)("gardn kitchn") == "garden kitchn"
