import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.annotation import assert_whole, rendered

from textkiln import annotate
from textkiln.annotation import cutting
from textkiln.annotation.alignment import align
from textkiln.annotation.annotator import Annotator
from textkiln.annotation.records import Draft, Record, Word
from textkiln.annotation.settings import Settings

ODD = "\x00\x07\x0b\x0c\x1c\x85\x96\xa0\xad\u200b\u200d\u2028\u3000\ufeff\t\r\n \u0301"
ODD += "éİß中。👩<>()\"'.!"
WORDS = ["don't", "gonna", "Hello. ", "<UNK>", "a@b.co", "http://x.org/a", " ", "cannot", "the "]
odd_text = st.lists(st.sampled_from([*ODD, *WORDS]) | st.text(max_size=3), max_size=25).map("".join)


@pytest.fixture(scope="module", params=["stanza_model", "spacy_model", "blank_spacy"])
def annotator(request):
    model = str(request.getfixturevalue(request.param))
    dependencies = request.param != "blank_spacy"
    return Annotator(Settings(model=model, dependencies=dependencies).resolved())


@given(st.lists(odd_text, min_size=1, max_size=4))
def test_odd_unicode(annotator, texts):
    records = annotator(enumerate(texts))
    assert [record.text for record in records] == texts
    for record in records:
        assert_whole(record)


def test_a_long_record_and_a_long_url(annotator):
    url = "http://example.org/" + "ab1/" * 1250
    (record,) = annotator([(1, "We left early. " * 800 + f"See {url} now.")])
    assert_whole(record)
    assert url in [word.text for sentence in record.sentences for word in sentence.words]


def test_stanza_keeps_multiword_tokens_and_long_tokens_in_trees(stanza_model):
    (record,) = annotate([f"I don't see {'x' * 300} now."], model=stanza_model, parse=True)
    words = [word for sentence in record.sentences for word in sentence.words]
    assert [(w.text, w.start, w.end) for w in words[1:3]] == [("do", 2, 4), ("n't", 4, 7)]
    assert record.sentences[0].multiword_tokens[0].text == "don't"
    assert f" {'x' * 300})" in "".join(sentence.parse for sentence in record.sentences)


def test_spacy_tags_and_entities(spacy_model):
    (record,) = annotate(["  Maria flew\nto Paris. It rained."], model=spacy_model, entities=True)
    first, _ = record.sentences
    flew = first.words[1]
    assert (flew.lemma, flew.upos, flew.xpos, flew.head) == ("fly", "VERB", "VBD", None)
    assert "Tense=Past" in flew.feats
    assert (first.entities[-1].text, first.entities[-1].start) == ("Paris", 16)


def test_a_fused_token_and_a_skipped_character():
    def word(number, text, start, end, head):
        return Word(number, text, text, "ADP", None, None, start, end, head, "dep")

    draft = Draft([word(1, "zu", 0, 3, 3), word(2, "dem", 0, 3, 3), word(3, "HAUS", 6, 10, 0)])
    (sentence,) = align("> zum \x96 Haus", 2, 12, [draft])
    assert [(w.text, w.start, w.end, w.head) for w in sentence.words] == [
        ("zu", 2, 5, 4),
        ("dem", 2, 5, 4),
        ("\x96", 6, 7, 4),
        ("Haus", 8, 12, 0),
    ]
    record = Record(1, "> zum \x96 Haus", [sentence])
    assert "\n1-2\tzum\t" in rendered(record, "conllu")


@given(odd_text, st.integers(1, 6), st.integers(5, 40))
def test_pieces_cover_the_text_once(monkeypatch, text, max_tokens, limit):
    monkeypatch.setattr(cutting, "MAX_PIECE_CHARACTERS", limit)
    parts = [text[a:b] for a, b in cutting.pieces(text, cutting.token_budget(max_tokens, None))]
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(0 < len(part) <= limit for part in parts)


def test_cuts_prefer_sentence_ends_then_spaces(encoder):
    def cut(text, *budget):
        return [text[a:b] for a, b in cutting.pieces(text, cutting.token_budget(*budget))]

    assert cut("Go now. We will wait here all day", 5, None) == [
        "Go now.",
        "We will wait here all",
        "day",
    ]
    assert cut("a http://x.org/a/b/c z", 2, None) == ["a", "http://x.org/a/b/c", "z"]
    assert cut("my qzx my my", 4, encoder) == ["my qzx", "my my"]  # The tokenizer spells qzx out.


def test_a_failure_is_isolated_and_out_of_memory_halves_the_batch(stanza_model):
    annotator = Annotator(Settings(model=stanza_model, parse=True).resolved())
    engine = annotator._engine

    def fragile(texts, parse):
        if len(texts) > 2:
            raise MemoryError
        if "poison" in texts or (parse and "treeless" in texts):
            raise RuntimeError("no good")
        return engine(texts, parse)

    annotator._engine = fragile
    records = annotator(enumerate(["one", "poison", "two", "treeless", "three"]))
    assert [r.error for r in records] == [None, "RuntimeError: no good"] * 2 + [None]
    assert [[bool(s.parse) for s in r.sentences] for r in records] == [
        [True],
        [],
        [True],
        [False],
        [True],
    ]
    assert "\tpoison\t" in rendered(records[1], "conllu")
    babylm = rendered(records[3], "babylm", parse=True)
    assert '"constituency_parse": null' in babylm
