"""The spaCy engine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from textkiln.annotation.records import Draft, Entity, Word
from textkiln.annotation.settings import Settings
from textkiln.errors import InputError, first_line, import_extra, require


class SpacyEngine:
    def __init__(self, settings: Settings, device: str, worker: int) -> None:
        spacy = import_extra("spacy", "spacy")
        # spaCy needs CuPy for a GPU, and is fast enough without, so it takes one only when asked.
        if device.startswith("cuda"):
            from textkiln.devices import worker_device

            try:
                spacy.require_gpu(worker_device(device, worker).index)
            except ValueError as error:
                raise InputError(f"spaCy cannot use the GPU: {first_line(error)}") from error
        self._dependencies = settings.dependencies
        source = _pipeline_folder(spacy, str(settings.model))
        try:
            components = spacy.util.get_model_meta(source)["components"]
            wants_parser = settings.dependencies or "senter" not in components
            unused = ["senter" if wants_parser else "parser"] + ["ner"] * (not settings.entities)
            self._nlp = spacy.load(source, exclude=unused)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"Cannot load a spaCy pipeline from {source}: {first_line(error)}"
            ) from error
        if not wants_parser:
            self._nlp.enable_pipe("senter")
        names = self._nlp.pipe_names
        if not {"parser", "senter", "sentencizer"} & set(names):
            self._nlp.add_pipe("sentencizer")
        needs = {
            "parser": ("dependencies", settings.dependencies),
            "ner": ("entities", settings.entities),
        }
        for component, (flag, wanted) in needs.items():
            require(
                component in names or not wanted,
                f"This pipeline has no {component}. Choose another, or leave out --{flag}.",
            )
        self._features: dict[int, str | None] = {}

    def __call__(self, texts: Sequence[str], parse: bool) -> list[list[Draft]]:
        documents = self._nlp.pipe(texts, batch_size=len(texts))
        return [[self._draft(sentence) for sentence in document.sents] for document in documents]

    def _draft(self, sentence: Any) -> Draft:
        tokens = [token for token in sentence if not token.is_space]
        words = [
            Word(
                number,
                token.text,
                token.lemma_ or None,
                token.pos_ or None,
                token.tag_ or None,
                self._feats(token.morph),
                token.idx,
                token.idx + len(token),
            )
            for number, token in enumerate(tokens, start=1)
        ]
        if self._dependencies:
            _link(tokens, words)
        found = sentence.ents
        return Draft(words, [Entity(e.text, e.label_, e.start_char, e.end_char) for e in found])

    def _feats(self, morph: Any) -> str | None:
        if morph.key not in self._features:
            pairs = sorted(str(morph).split("|"), key=str.lower)
            self._features[morph.key] = "|".join(pairs) or None
        return self._features[morph.key]


def _link(tokens: list[Any], words: list[Word]) -> None:
    """spaCy parses runs of spaces as tokens; their dependents move up to a real word."""
    numbers = {token.i: word.id for token, word in zip(tokens, words, strict=True)}
    root = None
    for token, word in zip(tokens, words, strict=True):
        head = next((numbers[above.i] for above in token.ancestors if above.i in numbers), root)
        word.head, word.deprel = (head, token.dep_) if head else (0, "root")
        root = root if head else word.id


def _pipeline_folder(spacy: Any, model: str) -> Path:
    if Path(model).is_dir():
        folder = Path(model)
    else:
        require(
            spacy.util.is_package(model),
            f"The spaCy pipeline {model} is not installed. Run: python -m spacy download {model}",
        )
        folder = spacy.util.get_package_path(model)
    # An installed package keeps the pipeline in a subfolder named for its version.
    configs = [*folder.glob("config.cfg"), *sorted(folder.glob("*/config.cfg"))]
    return configs[0].parent if configs else folder
