"""What spaCy and Stanza find by themselves, to compare with."""

import json
from pathlib import Path

import spacy
import stanza


def load_spacy(model):
    return spacy.load(next(Path(model).rglob("config.cfg")).parent)


def load_stanza(model, processors, **options):
    paths = {f"{name}_model_path": f"{model}/en/{name}/tiny.pt" for name in processors.split(",")}
    options |= {"download_method": None, "verbose": False, "processors": processors}
    return stanza.Pipeline("en", str(model), **paths, **options)


def from_spacy(document):
    words = [
        (
            t.text,
            t.lemma_ or None,
            t.pos_ or None,
            t.tag_ or None,
            set(t.morph),
            t.is_sent_start is True,
        )
        for t in document
        if not t.is_space
    ]
    links = [(t.head.idx, t.dep_.replace("ROOT", "root")) for t in document if not t.is_space]
    return words, links, [(e.start_char, e.end_char, e.label_) for e in document.ents]


def from_stanza(document):
    pairs = [(sentence, word) for sentence in document.sentences for word in sentence.words]
    for _, word in pairs:
        if word.text == "<UNK>":  # Stanza loses the text of a very long token.
            word.text = word.lemma = document.text[word.parent.start_char : word.parent.end_char]
    words = [(w.text, w.lemma, w.upos, w.xpos, _features(w), w.id == 1) for _, w in pairs]
    links = [(w.head, w.deprel) for _, w in pairs]
    return words, links, [(e.start_char, e.end_char, e.type) for e in document.ents]


def from_record(record, heads_by_offset=False):
    pairs = [(sentence, word) for sentence in record.sentences for word in sentence.words]
    words = [(w.text, w.lemma, w.upos, w.xpos, _features(w), w.id == 1) for _, w in pairs]
    links = [
        (s.words[(w.head or w.id) - 1].start if heads_by_offset else w.head, w.deprel)
        for s, w in pairs
    ]
    return words, links, [(e.start, e.end, e.label) for s in record.sentences for e in s.entities]


def _features(word):
    return set(word.feats.split("|")) if word.feats else set()


def train_stanza_ner(texts, folder):
    """A real, tiny model that takes capitalised words for names."""
    from stanza.models import ner_tagger

    rows = [
        [{"text": word, "ner": "S-NAME" if word.istitle() else "O"} for word in text.split()]
        for text in texts
    ]
    (data := folder / "ner.json").write_text(json.dumps(rows))
    sizes = "--hidden_dim 16 --word_emb_dim 8 --char_emb_dim 8 --char_hidden_dim 8"
    ner_tagger.main(
        f"--train_file {data} --eval_file {data} --save_dir {folder}/en/ner --save_name tiny.pt "
        f"--shorthand en_tiny --no_pretrain --max_steps 60 --eval_interval 60 --cpu {sizes}".split()
    )
