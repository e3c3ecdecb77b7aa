"""Annotate records in batches, keeping one record's failure from touching the others."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from textkiln.annotation.alignment import align
from textkiln.annotation.cutting import pieces, token_budget
from textkiln.annotation.engine import load_engine
from textkiln.annotation.records import Record, Sentence
from textkiln.annotation.settings import EngineName, Settings
from textkiln.chunks import chunks
from textkiln.errors import first_line, require

_CHARACTERS_PER_BATCH = 16_000
_SPACE = re.compile(r"[^\S ]")

Piece = tuple[Record, int, int]


class Annotator:
    def __init__(self, settings: Settings, device: str = "auto", worker: int = 0) -> None:
        self._budget = token_budget(settings.max_tokens, settings.tokenizer)
        self._engine = load_engine(settings, device, worker)
        self._parse = settings.parse

    def __call__(self, numbered_texts: Iterable[tuple[int, str]]) -> list[Record]:
        records = [Record(line, text, []) for line, text in numbered_texts]
        spans = ((r, *span) for r in records for span in pieces(r.text, self._budget))
        for batch in chunks(spans, lambda piece: piece[2] - piece[1], _CHARACTERS_PER_BATCH):
            self._annotate(batch, self._parse)
        return records

    def _annotate(self, batch: Sequence[Piece], parse: bool) -> None:
        """Halve a batch that fails, whether for memory or for one bad text."""
        try:
            results = self._sentences(batch, parse)
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
        else:
            for (record, _, _), sentences in zip(batch, results, strict=True):
                record.sentences += sentences
            return
        # Out here the exception is gone, and with it the tensors that its frames held.
        if len(batch) > 1:
            self._annotate(batch[: len(batch) // 2], parse)
            self._annotate(batch[len(batch) // 2 :], parse)
            return
        batch[0][0].error = cause
        if parse:  # The words may still be had without their trees.
            self._annotate(batch, parse=False)

    def _sentences(self, batch: Sequence[Piece], parse: bool) -> list[list[Sentence]]:
        # One plain space for each space of any kind: offsets hold, and sentences can cross lines.
        texts = [_SPACE.sub(" ", record.text[start:end]) for record, start, end in batch]
        drafts = zip(batch, self._engine(texts, parse), strict=True)
        return [align(record.text, start, end, found) for (record, start, end), found in drafts]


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

    Example:
        >>> [record] = annotate(["Dogs bark."], engine="spacy")  # doctest: +SKIP
        >>> [word.lemma for word in record.sentences[0].words]  # doctest: +SKIP
        ['dog', 'bark', '.']
    """
    require(not isinstance(texts, str), "Pass a list of texts; for one text, [text].")
    source = os.fspath(model) if model else None
    chosen = Settings(engine, source, lang, parse, dependencies, entities, max_tokens, tokenizer)
    annotator = Annotator(chosen.resolved(), device)

    def size(item: tuple[int, str]) -> int:
        require(isinstance(item[1], str), f"Text {item[0]} is not a string.")
        return len(item[1])

    batches = chunks(enumerate(texts, start=1), size, _CHARACTERS_PER_BATCH)
    return (r for batch in batches for r in annotator(batch))
