"""The Stanza engine."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from textkiln._support.devices import worker_device
from textkiln.annotation.cutting import parts
from textkiln.annotation.records import Draft, Entity, Token, Word
from textkiln.annotation.settings import Settings
from textkiln.errors import InputError, TextkilnError, first_line, import_extra, require

_KEYWORDS = {"constituency": "parse", "depparse": "dependencies", "ner": "entities"}
_SHARED_PARTS = ("pretrain", "forward_charlm", "backward_charlm")
_FIELDS = {"pos": ("upos", "xpos", "feats"), "lemma": ("lemma",)}
_SPLITTERS = ("tokenize", "mwt")
# The dependency parser's memory grows with a batch's words times its longest sentence.
_TOKENS_TO_PARSE, _TOKENS_TO_TAG, _WORDS_PER_PARSER_BATCH = 200, 2000, 1000
_TOO_LONG = "<UNK>"  # Stanza's stand-in for a very long token


class StanzaEngine:
    def __init__(self, settings: Settings, device: str, worker: int) -> None:
        stanza = import_extra("stanza", "stanza")
        place = worker_device(device, worker)
        optional = (settings.parse, settings.dependencies, settings.entities)
        wanted = [
            "tokenize",
            "pos",
            "lemma",
            *(p for p, on in zip(_KEYWORDS, optional, strict=True) if on),
        ]
        self._document = stanza.Document
        self.most_tokens = _TOKENS_TO_PARSE if any(optional[:2]) else _TOKENS_TO_TAG
        options: dict[str, Any] = {
            "lang": settings.lang,
            "logging_level": "ERROR",
            "device": "cpu" if place.type == "mps" and device == "auto" else str(place),
        }
        if settings.dependencies:
            options["depparse_batch_size"] = _WORDS_PER_PARSER_BATCH
        try:
            with tempfile.TemporaryDirectory() as scratch:
                source = _source(str(settings.model), settings.lang, wanted, Path(scratch))
                self._nlp = stanza.Pipeline(**options | source)
        except TextkilnError:
            raise
        except Exception as error:  # Stanza passes on whatever its downloads and torch raise.
            raise InputError(
                f"Cannot load Stanza's {settings.model!r} models for {settings.lang!r} "
                f"({first_line(error)[:200]}). Check `lang=` and `model=`. A package needs the "
                "network once; without it, give `model=` a folder of models."
            ) from error
        for processor in wanted:
            require(processor in self._nlp.processors, _lacks(processor, settings.lang))
        self._longest = self._nlp.processors["tokenize"].config.get("max_seqlen", 1000)

    def __call__(self, texts: Sequence[str], parse: bool) -> list[list[Draft]]:
        documents = self._nlp.bulk_process(list(texts), processors=["tokenize"])
        pairs = zip(documents, texts, strict=True)
        cut = [[self._parts(sentence, text) for sentence in own.sentences] for own, text in pairs]
        drafts = iter(self.fill([part for own in cut for found in own for part in found], parse))
        return [
            [replace(next(drafts), split=len(found) > 1) for found in own for _ in found]
            for own in cut
        ]

    def fill(self, sentences: Sequence[list[Token]], parse: bool) -> list[Draft]:
        if not sentences:
            return []
        entries = [list(_entries(tokens, self._longest)) for tokens in sentences]
        document = self._document(entries, text="")
        given = (word for tokens in sentences for token in tokens for word in token.words)
        pairs = list(zip(given, document.iter_words(), strict=True))
        for name in self._nlp.processors:
            if name not in _SPLITTERS and (parse or name != "constituency"):
                self._nlp.process(document, processors=[name])
                # The parsers should read the tags that a treebank keeps.
                for field in _FIELDS.get(name, ()):
                    for own, word in pairs:
                        if value := getattr(own, field):
                            setattr(word, field, value)
        return list(map(_draft, document.sentences, sentences))

    def _parts(self, sentence: Any, text: str) -> list[list[Token]]:
        tokens = []
        for token in sentence.tokens:
            written = text[token.start_char : token.end_char]
            forms = [written if token.text == _TOO_LONG else word.text for word in token.words]
            words = [Word(0, form, None, None, None, None, 0, 0) for form in forms]
            tokens.append(Token(written, token.start_char, words))
        return parts(tokens, self.most_tokens)


def _entries(tokens: list[Token], longest: int) -> Iterator[dict[str, Any]]:
    def shown(text: str) -> str:
        return text if len(text) <= longest else _TOO_LONG

    number = 1
    for token in tokens:
        place, last = {"start_char": token.start, "end_char": token.end}, len(token.words) - 1
        if last:
            yield {"id": (number, number + last), "text": shown(token.text), **place}
        for word in token.words:
            yield {"id": (number,), "text": shown(word.text), **({} if last else place)}
            number += 1


def _draft(sentence: Any, tokens: list[Token]) -> Draft:
    words = []
    given = ((token, own) for token in tokens for own in token.words)
    for (token, own), word in zip(given, sentence.words, strict=True):
        lemma = own.text if word.text == _TOO_LONG else word.lemma
        tags, span = (lemma, word.upos, word.xpos, word.feats), (token.start, token.end)
        words.append(Word(word.id, own.text, *tags, *span, word.head, word.deprel))
    tree = sentence.constituency
    if tree is not None:
        for leaf, word in zip(tree.yield_preterminals(), words, strict=True):
            leaf.children[0].label = "_".join(word.text.split())
    entities = [Entity(e.text, e.type, e.start_char, e.end_char) for e in sentence.ents]
    return Draft(words, entities, None if tree is None else str(tree))


def _source(model: str, lang: str, wanted: list[str], scratch: Path) -> dict[str, Any]:
    """The arguments that tell Stanza where its models are."""
    folder = Path(model)
    if not folder.is_dir():
        return {
            "package": model,
            "processors": ",".join(wanted),
            "download_method": "reuse_resources",
        }
    require(
        (folder / lang).is_dir(),
        f"{folder} has no folder {lang!r}. Lay models out as <lang>/<processor>/<name>.pt, "
        "and name the language with `lang=`.",
    )
    options: dict[str, Any] = {"dir": str(folder), "download_method": None}
    catalogue = folder / "resources.json"
    if catalogue.is_file() and lang in json.loads(catalogue.read_bytes()):
        return options | {"processors": ",".join(wanted)}  # Stanza's own download folder

    # A user's own models come without a catalogue, but Stanza insists on reading one.
    (scratch / "resources.json").write_text("{}")
    options |= {
        "resources_filepath": str(scratch / "resources.json"),
        "allow_unknown_language": True,
    }
    processors = wanted + ["mwt"] * bool(_only_model(folder / lang / "mwt"))
    for processor in processors:
        options[f"{processor}_model_path"] = _only_model(folder / lang / processor)
        require(options[f"{processor}_model_path"], f"{folder}: {_lacks(processor, lang)}")
        for part in _SHARED_PARTS if processor not in ("tokenize", "mwt") else ():
            if path := _only_model(folder / lang / part):
                options[f"{processor}_{part}_path"] = path
    return options | {"processors": ",".join(processors)}


def _only_model(folder: Path) -> str | None:
    paths = sorted(folder.glob("*.pt"))
    require(len(paths) < 2, f"{folder} has several models. Keep the one to use.")
    return str(paths[0]) if paths else None


def _lacks(processor: str, lang: str) -> str:
    way_out = f", or leave out `{_KEYWORDS[processor]}=True`" if processor in _KEYWORDS else ""
    return f"Stanza has no {processor} model for {lang!r} here. Choose another `model=`{way_out}."
