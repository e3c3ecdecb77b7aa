"""A text file as a stream of lines."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import chardet

from textkiln.errors import InputError
from textkiln.tables.table import MAX_CELL_CHARACTERS, cell_too_long

_MAX_LINE_CHARACTERS = 16 * MAX_CELL_CHARACTERS
_SAMPLE_BYTES = 200_000
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be gb18030 big5 cp932 cp949 cp1250 cp1251 cp1252"
).split()


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None) -> Self:
        if encoding is None:
            with path.open("rb") as file:
                found = chardet.detect(file.read(_SAMPLE_BYTES), include_encodings=_ENCODINGS)
            # ASCII so far says nothing of the rest of the file.
            encoding = (found["encoding"] or "ascii").replace("ascii", "utf-8")
        try:
            return cls(path, name, codecs.lookup(encoding).name)
        except LookupError:
            raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, gbk or cp1252.") from None

    def lines(self) -> Iterator[str]:
        """The lines with their endings, which a quoted line break needs."""
        with self.path.open(encoding=self.encoding, newline="") as file:
            number = 0
            try:
                while line := file.readline(_MAX_LINE_CHARACTERS):
                    number += 1
                    if len(line) == _MAX_LINE_CHARACTERS:
                        raise cell_too_long(f"{self.name}, line {number}")
                    yield line.removeprefix("\ufeff") if number == 1 else line
            except UnicodeError as error:
                raise InputError(
                    f"{self.name} is not {self.encoding} text after line {number}. "
                    "Name its encoding with --encoding, or save it as UTF-8."
                ) from error
