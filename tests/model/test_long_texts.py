import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from textkiln import TextClassifier
from textkiln.encoders.defaults import ENGLISH_ENCODER
from textkiln.encoders.reach import SPREAD, START, Reach
from textkiln.encoders.tokens import Tokens
from textkiln.model.explain import weigh_words
from textkiln.model.folder import load_model, save_model
from textkiln.model.sentences import pieces

TEXTS, LABELS = tiny.tickets()
TEST_TEXTS, TEST_LABELS = tiny.tickets("test")
CHATTER = "Quux zyzzyva wobbled by fjords. " * 35
STORED = tiny.FIXTURES / "8242f3c"
TOKENS = Tokens(tiny.tokenizer().backend_tokenizer, 10, prompt="my order ")


@given(
    st.lists(st.sampled_from(["password", "invoice", "a", "?"]), max_size=60), st.integers(1, 12)
)
def test_windows_hold_every_token_once_each_with_the_prompt(words, most):
    [windows] = TOKENS.windows([" ".join(words)], most)
    opening = TOKENS([""])[0][:-1]
    assert len(opening) == 3
    assert all(w[:3] == opening and w[-1] == 3 and len(w) <= 10 for w in windows)
    whole = TOKENS.tokenizer.encode(" ".join(words), add_special_tokens=False).ids
    assert [token for window in windows for token in window[3:-1]] == whole[: 6 * most]


@pytest.mark.parametrize(("windows", "reads_it"), [(16, True), (1, False)])
def test_the_end_of_a_long_text_is_read(windows, reads_it, encoder):
    fitted = TextClassifier("fast", model=encoder, windows=windows)
    fitted.fit([f"{CHATTER} {text}" for text in TEXTS[::2]], LABELS[::2])
    asked = [f"{CHATTER} {text}" for text in TEST_TEXTS]
    assert (fitted.score(asked, TEST_LABELS) > 0.45) == reads_it
    assert (np.abs(np.diff(fitted.embed(asked[:2]), axis=0)).max() > 1e-5) == reads_it


@given(st.lists(st.sampled_from(["password", "a", "?", "é", "猫"]), max_size=40), st.integers(1, 4))
def test_a_text_overflows_when_it_has_more_windows_than_are_read(words, most):
    text = " ".join(words)
    [windows] = TOKENS.windows([text], 99)
    assert (text in TOKENS.overflowing([text], most, SPREAD)) == (len(windows) > most)


@given(st.lists(st.sampled_from("abcdefgh"), min_size=6, max_size=200), st.integers(2, 8))
def test_spread_windows_run_evenly_from_the_first_token_to_the_last(letters, most):
    text = " ".join(letters)
    [windows], [every] = TOKENS.windows([text], most, SPREAD), TOKENS.windows([text], 99)
    if len(every) <= most:
        assert windows == every
        return
    whole = [token for window in every for token in window[3:-1]]
    starts = [n * (len(whole) - 6) // (most - 1) for n in range(most)]
    assert [window[3:-1] for window in windows] == [whole[at : at + 6] for at in starts]


@given(st.integers(0, 40_000), st.integers(2500, 30_000))
def test_an_excerpt_has_whole_words_from_all_over_the_text(count, characters):
    text = " ".join(f"<{n}>" for n in range(count + 1)) + "\n" * 5000
    excerpt = Reach(characters, spread=True)(text)
    assert len(excerpt) <= characters
    assert all(word[0] + word[-1] == "<>" for word in excerpt.split())
    numbers = [int(word[1:-1]) for word in excerpt.split()]
    assert (numbers[0], numbers[-1]) == (0, count)
    assert np.diff([0, *numbers]).max() <= 1 + 2 * count / (characters // 1250)


@pytest.mark.parametrize(
    ("copies", "settings"),
    [(3, {"windows": 2}), (20, {"repair": False}), (30, {"windows": 22})],
)
def test_a_model_learns_from_the_ends_of_texts_past_its_limits(copies, settings, encoder, tmp_path):
    texts = [f"{CHATTER * copies} {text}" for text in TEXTS[::8]]
    TextClassifier("fast", model=encoder, **settings).fit(texts, LABELS[::8]).save(tmp_path)
    loaded = TextClassifier.load(tmp_path)
    assert np.abs(np.diff(loaded.embed(texts[:2]), axis=0)).max() > 1e-5
    assert loaded.score(texts, LABELS[::8]) > 0.8


def hears_the_end(model, start=CHATTER * 20):
    first, second = (model.probabilities([start + text]) for text in TEST_TEXTS[::30])
    return np.abs(first - second).max() > 1e-6


@pytest.mark.parametrize("span", [None, 150])
def test_a_huge_text_costs_little_memory_and_its_end_counts(span, model):
    loaded, huge = replace(load_model(model), span=span), CHATTER * 45_000
    assert hears_the_end(loaded, huge)
    tracemalloc.start()
    loaded.probabilities([huge := huge.strip()])
    counted, explained = loaded.count_too_long([huge]), weigh_words(loaded, [huge], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (counted, len(explained)) == (1, 1)
    assert peak < 1.3 * len(huge)  # one copy, to strip it


def test_an_explanation_can_name_a_long_texts_last_word(model):
    [weights] = weigh_words(load_model(model), ["a. " * 7000 + "forgot password"], 3)
    assert {"forgot", "password"} & dict(weights).keys()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["export", "distill"])
def test_other_kinds_of_model_read_the_end_too(command, cli, model, tmp_path):
    data, out = tiny.TICKETS / "train.csv", tmp_path / "out"
    cli(command, model, *[data] * (command == "distill"), "--out", out)
    assert hears_the_end(replace(load_model(out), span=None))


@pytest.mark.parametrize("name", ["essays", "essays-exported", "essays-student"])
def test_a_stored_model_goes_on_reading_the_start(name, tmp_path):
    save_model(load_model(STORED / name), tmp_path)
    stored = json.loads((tmp_path / "textkiln.json").read_text())["encoders"][0]["reach"]
    assert Reach(**stored) == START
    assert not hears_the_end(load_model(tmp_path))


def test_a_merged_model_reads_the_end_too(cli, encoder, tmp_path):
    data, summary = tiny.TICKETS / "train.csv", tmp_path / "summary"
    cli("federate", "summarize", data, "--model", encoder, "--out", summary)
    cli("federate", "merge", summary, "--out", tmp_path / "merged")
    assert hears_the_end(replace(load_model(tmp_path / "merged"), span=None))


def test_texts_that_are_read_in_part_are_counted(model):
    by_sentences, long = load_model(model), "a " * 2100
    texts = ["", "a " * 2000, long, long, "a " * 10_001]
    assert by_sentences.count_too_long(texts) == 1
    assert replace(by_sentences, span=None).count_too_long(texts) == 3


@given(st.text(" .\n!ab。", max_size=400), st.integers(20, 80))
def test_pieces_are_short_and_lose_nothing(text, span):
    found = pieces(text, span)
    assert found == [text] or max(map(len, found)) <= span
    assert set("".join(found)) >= set(text) - set(" \n")


def test_several_text_columns_are_joined_and_remembered(cli, encoder, tmp_path):
    rows = "".join(
        f"{n},{a},{b},{a} {b}\n"
        for n, (a, b) in enumerate([("login", "fails"), ("login", "works"), ("bill", "fails")] * 3)
    )
    (tmp_path / "rows.csv").write_text("id,title,body,label\n" + rows)
    command = (
        "train",
        tmp_path / "rows.csv",
        "--out",
        tmp_path / "m",
        "--model",
        encoder,
        "--preset",
        "fast",
    )
    assert "repeat that" in cli(*command).err
    assert "'title' and 'body'" in cli(*command, "--text", "title", "--text", "body").err
    assert "Accuracy 100.0%" in cli("evaluate", tmp_path / "m", tmp_path / "rows.csv").out
    (tmp_path / "half.csv").write_text("id,body\n1,works\n")
    assert "finds only ['body']" in cli("predict", tmp_path / "m", tmp_path / "half.csv").err


@pytest.mark.slow
@pytest.mark.accuracy
def test_a_model_of_short_texts_finds_the_sentence_that_matters(tmp_path):
    TextClassifier("fast", model=ENGLISH_ENCODER).fit(TEXTS, LABELS).save(tmp_path)
    loaded = TextClassifier.load(tmp_path)
    talk = (
        "Hello, I hope that you are well. We spent the weekend at my aunt's farm, where it rained. "
        "The children fed the goats, and the dog rolled in the mud. I am writing this on the train "
        "home, among a crowd of singing football fans. Best wishes to all of you."
    )
    whole = TextClassifier("fast", model=ENGLISH_ENCODER, windows=1).fit(TEXTS, LABELS)
    buried = [f"{talk} {text} {talk}" for text in TEST_TEXTS]
    assert loaded.score(buried, TEST_LABELS) > max(0.65, whole.score(buried, TEST_LABELS) + 0.15)
