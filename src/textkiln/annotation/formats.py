"""The output formats, and records as JSON Lines or the BabyLM layout."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, get_args

from textkiln.annotation.conllu import conllu
from textkiln.annotation.fields import entity_fields, further_fields
from textkiln.annotation.records import Record, Source, Word
from textkiln.annotation.settings import FormatName, Settings
from textkiln.annotation.treebank import Given
from textkiln.annotation.word_table import word_rows, write_words
from textkiln.errors import import_extra, require

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
# Valid in JSON, but str.splitlines and many editors break lines at them.
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")
_UNBROKEN = str.maketrans(dict.fromkeys("\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029", " "))


@dataclass(frozen=True)
class OutputFormat:
    suffix: str
    render: Callable[[Record, Settings, str, Source], str]  # given its file's stem too
    merge: Callable[[Iterable[IO[bytes]], Path], None]  # the shards' bodies into the output
    separator: str = ""


def output_format(name: str, parse: bool, kept: Sequence[str] = ()) -> OutputFormat:
    require(name in get_args(FormatName), f"The formats are {', '.join(get_args(FormatName))}.")
    if name == "babylm":
        array = partial(_join, around=(b"[\n", b",\n", b"\n]\n"))
        return OutputFormat("_parsed.json" if parse else ".json", _babylm, array, ",\n")
    if name == "parquet":
        import_extra("pyarrow", "parquet")
        return OutputFormat(".parquet", word_rows, partial(write_words, kept=kept))
    return OutputFormat(f".{name}", conllu if name == "conllu" else _jsonl, _join)


def _join(bodies: Iterable[IO[bytes]], path: Path, around: Sequence[bytes] = (b"",) * 3) -> None:
    opening, separator, closing = around
    with path.open("wb") as merged:
        merged.write(opening)
        for index, body in enumerate(bodies):
            merged.write(separator if index else b"")
            shutil.copyfileobj(body, merged)
        merged.write(closing)


def _carried(source: Source) -> dict[str, Any]:
    if source.layers is not None:
        return {"comments": Given.read(source.text).comments}
    return {"metadata": source.metadata} if source.metadata else {}


def _json(fields: dict[str, Any], error: str | None) -> str:
    text = _encode(fields | {"error": error} if error else fields)
    return _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _word_fields(word: Word, settings: Settings, start: str, end: str) -> dict[str, Any]:
    fields = {
        "id": word.id,
        "text": word.text,
        "lemma": word.lemma,
        "upos": word.upos,
        "xpos": word.xpos,
        "feats": word.feats,
        start: word.start,
        end: word.end,
    }
    if settings.dependencies or word.head is not None:
        fields["head"], fields["deprel"] = word.head, word.deprel
    return fields


def _jsonl(record: Record, settings: Settings, stem: str, source: Source) -> str:
    sentences = []
    for sentence in record.sentences:
        words = [_word_fields(word, settings, "start", "end") for word in sentence.words]
        fields = {
            "text": sentence.text,
            "start": sentence.start,
            "end": sentence.end,
            "words": words,
        }
        if sentence.multiword_tokens:
            fields["multiword_tokens"] = [asdict(token) for token in sentence.multiword_tokens]
        if settings.entities:
            fields["entities"] = entity_fields(sentence.entities)
        if settings.parse:
            fields["parse"] = sentence.parse
        sentences.append(fields | further_fields(sentence))
    fields = {"line": record.line, **_carried(source), "text": record.text, "sentences": sentences}
    return _json(fields, record.error) + "\n"


def _babylm(record: Record, settings: Settings, stem: str, source: Source) -> str:
    sentences = []
    for sentence in record.sentences:
        # Its readers write a sentence a line.
        fields: dict[str, Any] = {"sent_text": sentence.text.translate(_UNBROKEN)}
        if settings.parse:
            fields["constituency_parse"] = sentence.parse and f"(ROOT {sentence.parse})"
        words = [_word_fields(word, settings, "start_char", "end_char") for word in sentence.words]
        if settings.entities:
            fields["entities"] = entity_fields(sentence.entities)
        if fields["sent_text"] != sentence.text:
            for part in [*words, *fields.get("entities", ())]:
                part["text"] = part["text"].translate(_UNBROKEN)
        sentences.append(fields | further_fields(sentence) | {"word_annotations": words})
    kept = {"text": record.text} if record.error else {}
    return _json({"sent_annotations": sentences} | _carried(source) | kept, record.error)
