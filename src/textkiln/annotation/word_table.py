"""Parquet, with a row for each word. Its shards hold the rows as JSON, a line for each record."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from textkiln.annotation.conllu import sentence_id
from textkiln.annotation.fields import entity_tags, further_fields, with_failed_parts
from textkiln.annotation.records import Record, Source
from textkiln.annotation.settings import Settings
from textkiln.annotation.treebank import Given
from textkiln.data.tables.formats.parquet import parquet_writer
from textkiln.data.tables.writer import with_added

_COLUMNS = {
    **{"sent_id": "string", "line": "int64", "sentence": "int64", "word_id": "int64"},
    **dict.fromkeys(("text", "lemma", "upos", "xpos", "feats"), "string"),
    **{"start": "int64", "end": "int64", "head": "int64"},
    **dict.fromkeys(("deprel", "token", "entity", "parse", "notes", "error"), "string"),
}
_ROWS_PER_GROUP = 32_768
_SENT_ID = re.compile(r"#\s*sent_id\s*=\s*(\S+)")


def word_rows(record: Record, settings: Settings, stem: str, source: Source) -> str:
    sentences = list(with_failed_parts(record))
    comments = [] if source.layers is None else Given.read(source.text).comments
    names = [found[1] for found in map(_SENT_ID.match, comments) if found]
    rows, tags = [], entity_tags(sentences)
    for number, sentence in enumerate(sentences, start=1):
        place = [names[0] if names else sentence_id(stem, record.line, number), record.line, number]
        tokens = {n: t.text for t in sentence.multiword_tokens for n in range(t.first, t.last + 1)}
        notes = further_fields(sentence) | ({"comments": comments} if comments else {})
        once = [sentence.parse, json.dumps(notes, ensure_ascii=False) if notes else None]
        for w in sentence.words:
            own = [w.id, w.text, w.lemma, w.upos, w.xpos, w.feats, w.start, w.end, w.head, w.deprel]
            rows.append([*place, *own, tokens.get(w.id), next(tags), *once, record.error])
            once = [None, None]
    return json.dumps([list(source.metadata.values()), rows], separators=(",", ":")) + "\n"


def write_words(bodies: Iterable[IO[bytes]], path: Path, kept: Sequence[str]) -> None:
    columns = with_added(list(kept), list(_COLUMNS))
    types = dict(zip(columns[len(kept) :], _COLUMNS.values(), strict=True))
    with parquet_writer(path, columns, types, _ROWS_PER_GROUP) as add:
        for metadata, rows in (json.loads(line) for body in bodies for line in body):
            for row in rows:
                add(metadata + row)
