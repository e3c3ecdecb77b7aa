"""The spaCy engine."""

import gc
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from textkiln.annotation.records import Draft, Entity, Token, Word
from textkiln.annotation.settings import Settings
from textkiln.annotation.spacy_pipeline import load_pipeline
from textkiln.errors import InputError, first_line, import_extra

# spaCy keeps every string that it meets, in several tables and caches, until it is loaded again.
_NEW_STRINGS = 50_000


class SpacyEngine:
    most_tokens = 2000

    def __init__(self, settings: Settings, device: str, worker: int) -> None:
        spacy = import_extra("spacy", "spacy")
        # spaCy needs CuPy for a GPU, and is fast enough without, so it takes one only when asked.
        if device.startswith("cuda"):
            from textkiln._support.devices import worker_device

            try:
                spacy.require_gpu(worker_device(device, worker).index)
            except ValueError as error:
                raise InputError(f"spaCy cannot use the GPU: {first_line(error)}") from error
        self._spacy, self._settings = spacy, settings
        self._sentencizer = spacy.pipeline.Sentencizer()
        self._features: dict[int, str | None] = {}
        self._load()

    def __call__(self, texts: Sequence[str], parse: bool) -> list[list[Draft]]:
        found = []
        for document in self._documents(lambda: texts):
            if not document.has_annotation("SENT_START"):
                self._sentencizer(document)
            sentences = list(document.sents)
            found.append(drafts := [Draft(self._words(sentence)) for sentence in sentences])
            starts = [
                own.start for own, draft in zip(sentences, drafts, strict=True) if draft.words
            ]
            self._add_findings(document, [draft for draft in drafts if draft.words], starts, None)
        return found

    def fill(self, sentences: Sequence[list[Token]], parse: bool) -> list[Draft]:
        given = [[word for token in tokens for word in token.words] for tokens in sentences]
        documents = self._documents(lambda: list(map(self._document, given)), keep_words=True)
        found = []
        for words, document in zip(given, documents, strict=True):
            found.append(Draft(self._words(document)))
            self._add_findings(document, found[-1:], [0], words)
        return found

    def _load(self) -> None:
        self._nlp = load_pipeline(self._spacy, self._settings)
        self._most_strings = len(self._nlp.vocab.strings) + _NEW_STRINGS

    def _documents(self, inputs: Callable[[], Sequence[Any]], keep_words: bool = False) -> Any:
        """`inputs` is called once the vocabulary is settled."""
        if len(self._nlp.vocab.strings) > self._most_strings:
            del self._nlp
            gc.collect()
            self._load()
        nlp, batch = self._nlp, inputs()
        merging = [n for n in nlp.pipe_names if keep_words and nlp.get_pipe_meta(n).retokenizes]
        return nlp.pipe(batch, batch_size=len(batch), disable=merging)

    def _document(self, words: list[Word]) -> Any:
        return self._spacy.tokens.Doc(
            self._nlp.vocab,
            [word.text for word in words],
            [*(word.end != following.start for word, following in pairwise(words)), False],
            sent_starts=[True, *[False] * (len(words) - 1)],
        )

    def _words(self, sentence: Any) -> list[Word]:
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
        if self._settings.dependencies:
            _link(tokens, words)
        return words

    def _add_findings(
        self, document: Any, drafts: list[Draft], starts: list[int], given: list[Word] | None
    ) -> None:
        """A span goes to the sentence in which it begins; `starts` are their first tokens."""

        def placed(spans: Any) -> Iterator[tuple[Draft, Entity]]:
            for span in filter(len, spans if drafts else ()):
                start, end = span.start_char, span.end_char
                if given:
                    start, end = given[span.start].start, given[span.end - 1].end
                name = span.kb_id_ or span.id_ or None
                draft = drafts[max(bisect_right(starts, span.start) - 1, 0)]
                yield draft, Entity(span.text, span.label_, start, end, name)

        for draft, entity in placed(document.ents if self._settings.entities else ()):
            draft.entities.append(entity)
        for group, spans in document.spans.items():
            for draft, entity in placed(spans):
                draft.spans.setdefault(group, []).append(entity)
        for draft in drafts if document.cats else ():
            draft.categories = {name: round(float(p), 4) for name, p in document.cats.items()}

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
        relation = "dep" if token.dep_ == "ROOT" else token.dep_
        word.head, word.deprel = (head, relation) if head else (0, "root")
        root = root if head else word.id
