"""A text file as a stream of lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import chardet
from chardet import EncodingEra

from textkiln._support.progress import log
from textkiln.data.tables.opener import open_bytes, open_text
from textkiln.data.tables.table import MAX_CELL_CHARACTERS, cell_too_long

MAX_LINE_CHARACTERS = 16 * MAX_CELL_CHARACTERS
_SAMPLE_BYTES = 200_000
# Given the old Mac and DOS code pages too, chardet takes short Windows files for them.
_IN_USE = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO | EncodingEra.LEGACY_REGIONAL


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None) -> Self:
        if encoding:
            return cls(path, name, encoding)
        with open_bytes(path, name) as file:
            sample = file.read(_SAMPLE_BYTES)
        found = chardet.detect(sample, encoding_era=_IN_USE)["encoding"]
        # ASCII so far says nothing of the rest of the file.
        encoding = (found or "ascii").lower().replace("ascii", "utf-8")
        if encoding == "utf-7" or not encoding.startswith("utf"):
            words = re.findall(r"\S{0,15}[^\0-\x7f]\S{0,15}", sample.decode(encoding, "ignore"))
            log.warning(
                "%s is not Unicode. Read as %s, it has %s. If that is garbled, name its encoding "
                "with `encoding=`.",
                *(name, encoding, ", ".join(map(repr, list(dict.fromkeys(words))[:4]))),
            )
        return cls(path, name, encoding)

    def start(self, characters: int) -> str:
        with open_text(self.path, self.name, self.encoding, "") as file:
            return file.read(characters).removeprefix("\ufeff")

    def lines(self) -> Iterator[str]:
        """The lines with their endings, which a quoted line break needs."""
        with open_text(self.path, self.name, self.encoding, "") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise cell_too_long(f"{self.name}, line {number}")
                yield line.removeprefix("\ufeff") if number == 1 else line
