"""Stream a corpus file as numbered records, and those as shards."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from textkiln.annotation import treebank
from textkiln.annotation.cutting import ENDS_SENTENCE
from textkiln.annotation.records import Source
from textkiln.annotation.settings import Reading
from textkiln.annotation.wrapping import LINES_TO_JUDGE, looks_wrapped
from textkiln.data.tables.columns import named_column
from textkiln.data.tables.opener import uncompressed_name
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.table import Table, is_blank
from textkiln.data.tables.text_file import TextFile
from textkiln.data.tables.values import value_of, value_text
from textkiln.errors import InputError, require

MAX_RECORD_CHARACTERS = 20_000_000

# Shards start small, so that a small corpus uses every worker, and grow, so that a large one
# does not need millions of files. Stored runs depend on these, and on the running text's sizes.
SHARD_BYTES = 16 * 1024
_SHARDS_PER_SIZE = 32
_LARGEST_SIZE = 16
_TREEBANK_BYTES_PER_TEXT_BYTE = 8
_RUNNING_TEXT_CHARACTERS = (4000, 100_000)

Numbered = tuple[int, str]


@dataclass(frozen=True)
class Shard:
    index: int
    size: int  # in bytes of UTF-8
    records: list[Source]


@dataclass(frozen=True)
class Survey:
    sha256: str
    shard_sizes: list[int]
    kept: list[str]  # the table's columns, as it spells them
    wrapped: bool  # whether it is read by lines, though they look broken to fit a width
    annotated: bool  # whether it is a treebank that has tags already


def survey(path: Path, reading: Reading) -> Survey:
    """Read the file once, which finds a bad byte in seconds rather than hours into the run."""
    digest, sizes, lines, first = hashlib.sha256(), list[int](), list[str](), Source(0, "")
    for shard in shards(path, reading):
        first = first if sizes else shard.records[0]
        sizes.append(shard.size)
        digest.update("".join(f"{r.line}:{len(r.text)}:{r.text}" for r in shard.records).encode())
        if first.metadata:
            digest.update(json.dumps([record.metadata for record in shard.records]).encode())
        lines += (record.text[:200] for record in shard.records[: LINES_TO_JUDGE - len(lines)])
    given = first.layers is not None
    wrapped = reading.unit == "line" and reading.text is None and not given and looks_wrapped(lines)
    annotated = given and treebank.Given.read(first.text).is_annotated
    return Survey(digest.hexdigest(), sizes, list(first.metadata), wrapped, annotated)


def shards(path: Path, reading: Reading) -> Iterator[Shard]:
    """Consecutive byte ranges of the text that end with a record. Only the file decides them."""
    index, size, records = 0, 0, []
    for record in _records(path, reading):
        records.append(record)
        length = len(record.text.encode()) + 1
        size += length if record.layers is None else length // _TREEBANK_BYTES_PER_TEXT_BYTE
        size += sum(len(str(value)) for value in record.metadata.values())
        if size >= SHARD_BYTES * min(1 + index // _SHARDS_PER_SIZE, _LARGEST_SIZE):
            yield Shard(index, size, records)
            index, size, records = index + 1, 0, []
    if records:
        yield Shard(index, size, records)


def _records(path: Path, reading: Reading) -> Iterator[Source]:
    if reading.text is not None:
        options = TableOptions((reading.text,), reading.sheet, reading.encoding)
        with open_table(path, options) as table:
            yield from _rows(table, reading.text, reading.keep or ())
        return
    file = TextFile(path, str(path), reading.encoding or "utf-8")
    read = partial(file.lines, limit=MAX_RECORD_CHARACTERS, too_long=_too_long)
    is_named = uncompressed_name(path).suffix.lower() in treebank.SUFFIXES
    if is_named or treebank.looks_like_conllu(treebank.without_plus(read(), path)):
        layers = treebank.kept_layers(reading.keep or ())
        for number, block in treebank.sentence_blocks(treebank.without_plus(read(), path), path):
            _check_length(len(block), path, number)
            yield Source(number, block, layers=layers)
        return
    require(
        not reading.keep,
        f"{path} has no columns for `keep=`. For a table, name its texts with `text=`.",
    )
    lines = enumerate(read(newline="\n"), start=1)  # Only a newline ends one.
    blocks = lines if reading.unit == "line" else _blocks(lines, reading.unit == "running", path)
    following = None  # the line after the last one with text
    for number, text in blocks:
        text = text.removesuffix("\n").removesuffix("\r") if text[-1:] == "\n" else text
        if not text.strip():
            yield Source(number, text)
            continue
        begins: Any = "file" if following is None else "paragraph" if number > following else None
        yield Source(number, text, begins)
        following = number + text.count("\n") + 1


def _rows(table: Table, text: str, keep: Sequence[str]) -> Iterator[Source]:
    column = named_column(table, text, "text")
    names = [
        part for name in keep for part in ([name] if name in table.columns else name.split(","))
    ]
    places = (named_column(table, name.strip(), "keep") for name in names)
    kept = {table.columns[at]: at for at in places}
    for number, cells in table.rows():
        if not is_blank(cells):
            metadata = {name: _plain(cells[at]) for name, at in kept.items()}
            yield Source(number, str(cells[column]), "row", metadata)


def _plain(cell: str) -> Any:
    """The number, list or null that the file had, if JSON can hold it."""
    value = value_of(cell)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return json.loads(json.dumps(value, default=value_text))


def _blocks(lines: Iterable[Numbered], running: bool, path: Path) -> Iterator[Numbered]:
    enough, too_much = _RUNNING_TEXT_CHARACTERS
    block: list[str] = []
    first = size = 0
    for number, line in lines:
        if filled := bool(line.strip()):
            first = first if block else number
            block.append(line)
            size += len(line)
            _check_length(size, path, first)
        full = running and size >= enough and (size >= too_much or ENDS_SENTENCE.search(line[-40:]))
        if block and (full or not filled):
            yield first, "".join(block)
            block, size = [], 0
    if block:
        yield first, "".join(block)


def _check_length(length: int, path: Path, number: int) -> None:
    if length > MAX_RECORD_CHARACTERS:
        raise _too_long(f"{path}, line {number}")


def _too_long(place: str) -> InputError:
    return InputError(
        f"{place} starts a record over the limit of {MAX_RECORD_CHARACTERS:,} characters. "
        'Break it into lines, and use `unit="running"`.'
    )
