import shutil

import pytest
import spacy
from support import plain_engines as plain
from support.annotation import assert_whole, format_faults, rendered
from support.tiny import tickets

from textkiln import annotate
from textkiln.annotation.settings import Settings

TEXTS = ["Maria has flown to New York. That is the city that she likes.", "Yahoo! Mail is down."]


@pytest.fixture(scope="module")
def lines(public_data):
    """A third of them, and the one with the longest token, which is too long for Stanza."""
    whole = (public_data / "ud-ewt" / "test.txt").read_text("utf-8").splitlines()
    return [*whole[::3], max(whole, key=lambda line: max(map(len, line.split())))]


def differing(ours, theirs, lines):
    return [line for a, b, line in zip(ours, theirs, lines, strict=True) if a != b]


def whole_records(lines, model):
    records = list(annotate(lines, model=model, dependencies=True, entities=True))
    assert len(records) == len(lines) > 600
    for record in records:
        assert_whole(record)
    return records


@pytest.mark.slow
def test_spacy_on_the_english_web_treebank(spacy_model, lines):
    theirs = list(map(plain.from_spacy, plain.load_spacy(spacy_model).pipe(lines)))
    records = whole_records(lines, spacy_model)
    assert differing([plain.from_record(r, True) for r in records], theirs, lines) == []
    for fast in (False, True):
        ours = [
            plain.from_record(r)[0] for r in annotate(lines[:200], model=spacy_model, fast=fast)
        ]
        assert (ours == [words for words, _, _ in theirs[:200]]) != fast


@pytest.mark.slow
def test_stanza_on_the_english_web_treebank(stanza_model, lines, tmp_path):
    shutil.copytree(stanza_model, model := tmp_path / "models", copy_function=shutil.copyfile)
    (model / "en").chmod(0o700), model.chmod(0o700)
    plain.train_stanza_ner(tickets()[0], model)
    pipeline = plain.load_stanza(model, "tokenize,mwt,pos,lemma,depparse,ner")
    theirs = list(map(plain.from_stanza, pipeline.bulk_process(lines)))
    assert sum(len(entities) for _, _, entities in theirs) > 100
    records = whole_records(lines, model)
    assert differing(list(map(plain.from_record, records)), theirs, lines) == []
    written = (rendered(r, "conllu", "paragraph" if r.line > 1 else "file") for r in records)
    (tmp_path / "a.conllu").write_text("".join(written), "utf-8")
    assert format_faults(tmp_path / "a.conllu") == set()


def with_a_ruler(nlp):
    patterns = [{"label": "PRODUCT", "pattern": "Yahoo! Mail", "id": "mail"}]
    nlp.add_pipe("entity_ruler", config={"overwrite_ents": True}).add_patterns(patterns)


def renamed_and_with_a_ruler(nlp):
    nlp.rename_pipe("parser", "links"), nlp.rename_pipe("ner", "names")
    with_a_ruler(nlp)


def split_by_rules_and_merging(nlp):
    nlp.add_pipe("sentencizer", first=True)
    nlp.add_pipe("merge_entities")


def without_a_parser(nlp):
    nlp.disable_pipe("parser"), nlp.enable_pipe("senter")


@pytest.mark.parametrize(
    "change", [renamed_and_with_a_ruler, split_by_rules_and_merging, without_a_parser]
)
def test_spacy_pipelines_of_other_shapes(change, spacy_model, tmp_path):
    change(nlp := plain.load_spacy(spacy_model))
    nlp.to_disk(tmp_path)
    words, links, entities = zip(*map(plain.from_spacy, nlp.pipe(TEXTS)), strict=True)
    assert tuple(plain.from_record(r)[0] for r in annotate(TEXTS, model=tmp_path)) == words
    parses = change is not without_a_parser
    records = annotate(TEXTS, model=tmp_path, entities=True, dependencies=parses)
    ours = list(zip(*(plain.from_record(r, True) for r in records), strict=True))
    assert (ours[0], ours[2]) == (words, entities)
    assert ours[1] == links or not parses


def test_rules_alone_with_an_entity_across_sentences_spans_and_categories(tmp_path):
    with_a_ruler(nlp := spacy.blank("en"))
    nlp.add_pipe("textcat").add_label("news"), nlp.get_pipe("textcat").add_label("chat")
    nlp.add_pipe("span_ruler"), nlp.initialize()
    nlp.remove_pipe("entity_ruler"), with_a_ruler(nlp)
    nlp.get_pipe("span_ruler").add_patterns([{"label": "STATE", "pattern": "down"}])
    nlp.to_disk(tmp_path)
    [record] = annotate(TEXTS[1:], model=tmp_path, entities=True)
    first, second = record.sentences
    assert [(e.text, e.id) for e in first.entities] == [("Yahoo! Mail", "mail")]
    assert [(s.text, s.label) for s in second.spans["ruler"]] == [("down", "STATE")]
    assert second.categories == pytest.approx(nlp(TEXTS[1]).cats, abs=1e-4)
    for name in ("jsonl", "babylm", "parquet", "conllu"):
        written = rendered(record, name, entities=True)
        assert all(part in written for part in ("PRODUCT", "STATE", "news"))
    assert written.count("NER=I-PRODUCT") == 2


def test_a_sentence_too_long_for_the_parser_is_split_with_every_word_kept(
    stanza_model, monkeypatch
):
    monkeypatch.setattr("textkiln.annotation.stanza_engine._TOKENS_TO_PARSE", 20)
    text = "the cat and the dog with a " * 20
    [record] = annotate([text], model=stanza_model, dependencies=True, parse=True)
    assert [word.text for s in record.sentences for word in s.words] == text.split()
    assert all(s.split and s.parse and len(s.words) <= 20 for s in record.sentences)


def test_only_a_cut_within_a_sentence_is_marked(blank_spacy):
    [record] = annotate(
        ["Go now. We will wait here all day\n\nYes"], model=blank_spacy, max_tokens=5
    )
    assert [sentence.split for sentence in record.sentences] == [False, True, True, False]


def test_spacys_vocabulary_is_bounded(blank_spacy, monkeypatch):
    from textkiln.annotation.annotator import Annotator

    monkeypatch.setattr("textkiln.annotation.spacy_engine._NEW_STRINGS", 1000)
    annotator = Annotator(Settings(model=str(blank_spacy)).resolved())
    start = len(annotator._engine._nlp.vocab.strings)
    for line in range(25):
        words = [f"w{line}x{word}" for word in range(100)]
        [record] = annotator([(1, " ".join(words))])
        assert [word.text for word in record.sentences[0].words] == words
        assert len(annotator._engine._nlp.vocab.strings) < start + 1500
