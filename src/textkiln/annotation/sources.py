"""Stream a corpus file as numbered records, and those as shards."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from textkiln.annotation.cutting import SENTENCE_END
from textkiln.annotation.settings import Reading
from textkiln.errors import InputError
from textkiln.tables.columns import named_column
from textkiln.tables.opener import open_text
from textkiln.tables.options import TableOptions
from textkiln.tables.reader import open_table
from textkiln.tables.table import is_blank

MAX_RECORD_CHARACTERS = 20_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")

# Shards start small, so that a small corpus uses every worker, and grow, so that a large one
# does not need millions of files. Stored runs depend on these, and on the running text's sizes.
_SHARD_BYTES = 16 * 1024
_SHARDS_PER_SIZE = 32
_LARGEST_SIZE = 16
_RUNNING_TEXT_CHARACTERS = (4000, 100_000)

_ENDS_SENTENCE = re.compile(SENTENCE_END + r"\s*$")

Numbered = tuple[int, str]


@dataclass(frozen=True)
class Shard:
    index: int
    size: int  # in bytes of UTF-8
    records: list[Numbered]


@dataclass(frozen=True)
class Survey:
    sha256: str
    shard_sizes: list[int]


def survey(path: Path, reading: Reading) -> Survey:
    """Read the file once, which finds a bad byte in seconds rather than hours into the run."""
    digest, sizes = hashlib.sha256(), []
    for shard in shards(path, reading):
        sizes.append(shard.size)
        digest.update(
            "".join(f"{line}:{len(text)}:{text}" for line, text in shard.records).encode()
        )
    return Survey(digest.hexdigest(), sizes)


def shards(path: Path, reading: Reading) -> Iterator[Shard]:
    """Consecutive byte ranges of the text that end with a record. Only the file decides them."""
    index, size, records = 0, 0, []
    for record in _records(path, reading):
        records.append(record)
        size += len(record[1].encode()) + 1
        if size >= _SHARD_BYTES * min(1 + index // _SHARDS_PER_SIZE, _LARGEST_SIZE):
            yield Shard(index, size, records)
            index, size, records = index + 1, 0, []
    if records:
        yield Shard(index, size, records)


def _records(path: Path, reading: Reading) -> Iterator[Numbered]:
    if reading.text is not None:
        with open_table(
            path, TableOptions((reading.text,), reading.sheet, reading.encoding)
        ) as table:
            column = named_column(table, reading.text, "--text")
            yield from (
                (number, str(cells[column]))
                for number, cells in table.rows()
                if not is_blank(cells)
            )
        return
    lines = _lines(path, reading.encoding or "utf-8")
    blocks = lines if reading.unit == "line" else _blocks(lines, reading.unit == "running", path)
    for number, text in blocks:
        yield number, text.removesuffix("\n").removesuffix("\r") if text[-1:] == "\n" else text


def _lines(path: Path, encoding: str) -> Iterator[Numbered]:
    """Lines with their endings. Only a newline ends one."""
    with open_text(path, str(path), encoding, newline="\n") as file:
        for number, line in enumerate(
            iter(partial(file.readline, MAX_RECORD_CHARACTERS + 1), ""), 1
        ):
            _check_length(len(line), path, number)
            yield number, line.removeprefix("\ufeff") if number == 1 else line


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
        full = (
            running and size >= enough and (size >= too_much or _ENDS_SENTENCE.search(line[-40:]))
        )
        if block and (full or not filled):
            yield first, "".join(block)
            block, size = [], 0
    if block:
        yield first, "".join(block)


def _check_length(length: int, path: Path, number: int) -> None:
    if length > MAX_RECORD_CHARACTERS:
        raise InputError(
            f"{path}, line {number} starts a record over the limit of {MAX_RECORD_CHARACTERS:,} "
            "characters. Break it into lines, and use --unit running."
        )
