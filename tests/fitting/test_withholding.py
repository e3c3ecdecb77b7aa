import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from textkiln.fitting.withholding import without_rare_names, without_rare_numbers

TEXTS = tiny.tickets()[0]
GERMAN = ["die Rechnung ist falsch", "wo ist die Lieferung", "das Paket ist nicht da"] * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my pin is 4821.", "my pin is 1234."),
        ("card 4929 1176-5320", "card 1234 6789-1234"),
        ("booking QZ7KP2, room 7", "booking xx3xx6, room 7"),
        ("密码是4821号", "密码是1234号"),
        ("رقم ٤٨٢١", "رقم 1234"),
    ],
)
def test_a_rare_number_keeps_only_its_shape(text, expected):
    assert without_rare_numbers([*TEXTS, text])[-1] == expected


def test_what_three_distinct_rows_have_stays():
    common = ["error 404 again", "why 404", "a 404 for Okafor", "Okafor calls", "ask Okafor"]
    assert without_rare_names(common, "en") == common
    assert without_rare_names(["ask Okafor on 404", "Ask okafor on 404!"] * 3, "en")[0] == (
        "ask Alex on 123"
    )


def test_a_codes_common_prefix_stays():
    assert without_rare_numbers(["INC77", "see INC88", "INC99 or REQ55"])[-1] == "INC45 or xxx45"


def test_a_number_is_rare_even_if_its_groups_are_common():
    assert without_rare_numbers(["a 48 b 21", "c 48 d 21", "e 21 f 48", "pin 48 21"])[-1] == (
        "pin 12 45"
    )


@pytest.mark.parametrize(
    "name",
    "Okafor Smith Brown Nguyen Lindqvist Pemberton O'Brien García Müller Иванов Zorvanek".split(),
)
@pytest.mark.parametrize("spell", [str, str.lower, str.upper])
@pytest.mark.parametrize("sentence", ["{} is my surname", "my surname is {}.", "to j.{}@mail.com"])
def test_a_surname_goes_however_it_is_written(name, spell, sentence):
    kept = without_rare_names([*TEXTS, sentence.format(spell(name))], "en")[-1]
    assert name[2:].casefold() not in kept.casefold()


def test_an_everyday_word_is_a_name_only_with_a_capital_inside_a_sentence():
    texts = ["Kitchen taps leak. Kitchen floor wet", "ask Mr Kitchen"]
    assert without_rare_names(texts, "en") == [texts[0], "ask Mr Alex"]


def test_german_nouns_and_unspaced_scripts_stay():
    assert without_rare_names([*GERMAN, "der Vertrag von Schneider"], "de")[-1] == (
        "der Vertrag von Alex"
    )
    assert (
        without_rare_names(["我的订单还没有到", "注文が届きません"], "zh")[0] == "我的订单还没有到"
    )


def test_a_language_without_a_word_list_keeps_its_words():
    assert without_rare_names(["nataka kurudishiwa pesa zangu"], "sw") == [
        "nataka kurudishiwa pesa zangu"
    ]


@given(st.text("ab é,-"), st.text("ab é,-"), st.integers(1000, 9999), st.integers(1000, 9999))
def test_nothing_depends_on_which_rare_number_it_was(before, after, one, other):
    results = [without_rare_names([f"{before}{n}{after}", "ab"], "en") for n in (one, other)]
    assert results[0] == results[1]


def test_a_long_text_gets_gaps_and_the_same_ones_whatever_the_name():
    one, other = (
        without_rare_names([f"ask Mr {name} about it" + " and so on" * 20], "en")[0]
        for name in ("Li", "Zorvanekquillibeth")
    )
    assert one == other == "ask Mr  about it" + " and so on" * 20


def test_a_german_compound_of_everyday_words_stays_and_a_long_surname_goes():
    text = "die Prüfungsaufgabensammlung von Zorvanekquillibeth und Schwarzenbach"
    everyday = "wir haben heute noch keine neue Nachricht aus dem Haus in der Stadt erhalten"
    kept = without_rare_names([*GERMAN, everyday, text], "de")[-1]
    assert kept == "die Prüfungsaufgabensammlung von Alex und Alex"
