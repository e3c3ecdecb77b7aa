"""The Stanza engine."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from textkiln.annotation.records import Draft, Entity, Word
from textkiln.annotation.settings import Settings
from textkiln.devices import worker_device
from textkiln.errors import InputError, TextkilnError, first_line, import_extra, require

_FLAGS = {"constituency": "--parse", "depparse": "--dependencies", "ner": "--entities"}
_SHARED_PARTS = ("pretrain", "forward_charlm", "backward_charlm")


class StanzaEngine:
    def __init__(self, settings: Settings, device: str, worker: int) -> None:
        stanza = import_extra("stanza", "stanza")
        place = worker_device(device, worker)
        optional = (settings.parse, settings.dependencies, settings.entities)
        wanted = [
            "tokenize",
            "pos",
            "lemma",
            *(p for p, on in zip(_FLAGS, optional, strict=True) if on),
        ]
        options = {
            "lang": settings.lang,
            "logging_level": "ERROR",
            "device": "cpu" if place.type == "mps" and device == "auto" else str(place),
        }
        try:
            with tempfile.TemporaryDirectory() as scratch:
                source = _source(str(settings.model), settings.lang, wanted, Path(scratch))
                self._nlp = stanza.Pipeline(**options | source)
        except TextkilnError:
            raise
        except Exception as error:  # Stanza passes on whatever its downloads and torch raise.
            raise InputError(
                f"Cannot load Stanza's {settings.model!r} models for {settings.lang!r} "
                f"({first_line(error)[:200]}). Check --lang and --model. A package needs the "
                "network once; without it, give --model a folder of models."
            ) from error
        for processor in wanted:
            require(processor in self._nlp.processors, _lacks(processor, settings.lang))

    def __call__(self, texts: Sequence[str], parse: bool) -> list[list[Draft]]:
        processors = [name for name in self._nlp.processors if parse or name != "constituency"]
        documents = self._nlp.bulk_process(list(texts), processors=processors)
        return [
            [_draft(sentence, text) for sentence in document.sentences]
            for document, text in zip(documents, texts, strict=True)
        ]


def _draft(sentence: Any, text: str) -> Draft:
    words = []
    for token in sentence.tokens:
        span = (token.start_char, token.end_char)
        for word in token.words:
            form, lemma = word.text, word.lemma
            if token.text == "<UNK>":  # Stanza's stand-in for a very long token
                form = lemma = text[slice(*span)]
            tags = (word.upos, word.xpos, word.feats)
            words.append(Word(word.id, form, lemma, *tags, *span, word.head, word.deprel))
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
        "and name the language with --lang.",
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
    way_out = f", or leave out {_FLAGS[processor]}" if processor in _FLAGS else ""
    return f"Stanza has no {processor} model for {lang!r} here. Choose another --model{way_out}."
