"""Annotate records in batches, keeping one record's failure from touching the others."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from textkiln._support.chunks import chunks
from textkiln.annotation.alignment import align, sentence_of
from textkiln.annotation.cutting import ends_abruptly, parts, pieces, token_budget
from textkiln.annotation.engine import load_engine
from textkiln.annotation.given import filled
from textkiln.annotation.records import Draft, Record, Source, Token
from textkiln.annotation.settings import EngineName, Settings
from textkiln.annotation.treebank import Given
from textkiln.errors import first_line, require

_CHARACTERS_PER_BATCH, _TOKENS_PER_BATCH = 16_000, 4000
_SPACE = re.compile(r"[^\S ]")

# A record, and either the span of a piece of it or its given tokens.
Task = tuple[Record, Any]
Step = Callable[[Sequence[Task], bool], None]


def unannotated(source: Source) -> tuple[Record, list[Token]]:
    """The record, and a treebank's tokens."""
    if source.layers is None:
        return Record(source.line, source.text, []), []
    text, tokens = Given.read(source.text).tokens(source.layers)
    sentence = sentence_of(text, [token.words for token in tokens], Draft([]))
    return Record(source.line, text, [sentence]), tokens


class Annotator:
    def __init__(self, settings: Settings, device: str = "auto", worker: int = 0) -> None:
        self._budget = token_budget(settings.max_tokens, settings.tokenizer)
        self._engine = load_engine(settings, device, worker)
        self._parse = settings.parse

    def __call__(self, sources: Iterable[Source | tuple[int, str]]) -> list[Record]:
        found = [unannotated(Source(*source)) for source in sources]
        plain = (record for record, tokens in found if not tokens)
        spans = ((r, span) for r in plain for span in pieces(r.text, self._budget))
        for batch in chunks(spans, lambda task: task[1][1] - task[1][0], _CHARACTERS_PER_BATCH):
            self._annotate(self._pieces, batch, self._parse)
        given = ((record, tokens) for record, tokens in found if tokens)
        for own in chunks(given, lambda task: len(task[0].text), _CHARACTERS_PER_BATCH):
            self._annotate(self._given, own, self._parse)
        return [record for record, _ in found]

    def _annotate(self, step: Step, batch: Sequence[Task], parse: bool) -> None:
        """Halve a batch that fails, whether for memory or for one bad text."""
        try:
            return step(batch, parse)
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
        # Out here the exception is gone, and with it the tensors that its frames held.
        if len(batch) > 1:
            self._annotate(step, batch[: len(batch) // 2], parse)
            self._annotate(step, batch[len(batch) // 2 :], parse)
            return
        batch[0][0].error = cause
        if parse:  # The words may still be had without their trees.
            self._annotate(step, batch, parse=False)

    def _pieces(self, batch: Sequence[Task], parse: bool) -> None:
        # One plain space for each space of any kind: offsets hold, and sentences can cross lines.
        texts = [_SPACE.sub(" ", record.text[start:end]) for record, (start, end) in batch]
        drafts = zip(batch, self._engine(texts, parse), strict=True)
        results = [
            align(record.text, start, end, found) for (record, (start, end)), found in drafts
        ]
        for (record, _), sentences in zip(batch, results, strict=True):
            before = record.sentences[-1:]
            if before and sentences and ends_abruptly(record.text, before[0].end):
                before[0].split = sentences[0].split = True
            record.sentences += sentences

    def _given(self, batch: Sequence[Task], parse: bool) -> None:
        cut = [parts(tokens, self._engine.most_tokens) for _, tokens in batch]
        groups = chunks(chain(*cut), len, _TOKENS_PER_BATCH)
        drafts = chain(*(self._engine.fill(group, parse) for group in groups))
        for (record, tokens), own in zip(batch, cut, strict=True):
            record.sentences = [filled(record.text, tokens, list(islice(drafts, len(own))))]


def annotate(
    texts: Iterable[str],
    *,
    engine: EngineName | None = None,
    model: str | os.PathLike[str] | None = None,
    device: str = "auto",
    lang: str = "en",
    parse: bool = False,
    dependencies: bool = False,
    entities: bool = False,
    max_tokens: int | None = None,
    tokenizer: str | None = None,
    fast: bool = False,
) -> Iterator[Record]:
    """Yield a `Record` for each text, in order, reading the texts only as needed.

    A text that fails comes back with its `error` set.

    Args:
        texts: Any iterable of strings.
        engine: By default Stanza if it is installed, unless the model is one of spaCy's.
        model: A Stanza package, an installed spaCy pipeline, or a folder of either.
        device: auto, cpu, cuda or mps.
        lang: The language's code.
        parse: Add constituency trees (Stanza only).
        dependencies: Add each word's head and relation.
        entities: Add named entities.
        max_tokens: Cut longer texts into pieces of at most this many tokens.
        tokenizer: The Hugging Face tokenizer that counts those; by default words are counted.
        fast: Leave out spaCy's parser, which changes a few of its tags for the worse.

    Examples:
        >>> [record] = annotate(["Dogs bark."], engine="spacy")  # doctest: +SKIP
        >>> [word.lemma for word in record.sentences[0].words]  # doctest: +SKIP
        ['dog', 'bark', '.']
    """
    require(not isinstance(texts, str), "Pass a list of texts; for one text, [text].")
    source = os.fspath(model) if model else None
    layers = (parse, dependencies, entities, max_tokens, tokenizer, fast)
    chosen = Settings(engine, source, lang, *layers)
    annotator = Annotator(chosen.resolved(), device)

    def size(item: tuple[int, str]) -> int:
        require(isinstance(item[1], str), f"Text {item[0]} is not a string.")
        return len(item[1])

    batches = chunks(enumerate(texts, start=1), size, _CHARACTERS_PER_BATCH)
    return (r for batch in batches for r in annotator(batch))
