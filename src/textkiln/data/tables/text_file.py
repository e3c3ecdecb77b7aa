"""A text file as a stream of lines."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

import chardet
from chardet import EncodingEra

from textkiln._support.progress import log
from textkiln.data.tables.opener import open_bytes
from textkiln.data.tables.table import MAX_CELL_CHARACTERS, cell_too_long
from textkiln.errors import InputError

MAX_LINE_CHARACTERS = 16 * MAX_CELL_CHARACTERS
_SAMPLE_BYTES = 200_000
# Given the old Mac and DOS code pages too, chardet takes short Windows files for them.
_IN_USE = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO | EncodingEra.LEGACY_REGIONAL
# Text is decoded a block at a time, so an error would not say where a bad byte is. A mark does.
_UNDECODED = "\udc00"
codecs.register_error("textkiln-mark", lambda error: (_UNDECODED, getattr(error, "end", 0)))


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
        """With each line ended by a newline."""
        with self._opened(newline=None) as file:
            text = file.read(characters)
        if (bad := text.find(_UNDECODED)) >= 0:
            raise self._undecodable(text.count("\n", 0, bad) + 1)
        return text.removeprefix("\ufeff")

    def lines(
        self,
        newline: str = "",
        limit: int = MAX_LINE_CHARACTERS,
        too_long: Callable[[str], InputError] = cell_too_long,
    ) -> Generator[str, None, None]:
        """The lines with their endings, which a quoted line break needs.

        `newline` is as for `open`. `too_long` is given the place of a line over the `limit`.
        """
        with self._opened(newline) as file:
            for number, line in enumerate(iter(partial(file.readline, limit + 1), ""), start=1):
                if _UNDECODED in line:
                    raise self._undecodable(number)
                if len(line) > limit:
                    raise too_long(f"{self.name}, line {number}")
                yield line.removeprefix("\ufeff") if number == 1 else line

    @contextmanager
    def _opened(self, newline: str | None) -> Iterator[IO[str]]:
        with open_bytes(self.path, self.name) as raw:
            try:
                yield io.TextIOWrapper(raw, self.encoding, "textkiln-mark", newline)
            except LookupError as error:
                advice = "Try utf-8, gbk or cp1252."
                raise InputError(f"Unknown encoding {self.encoding!r}. {advice}") from error
            except UnicodeError as error:  # as from UTF-16 with no byte order mark
                raise self._undecodable(1) from error

    def _undecodable(self, number: int) -> InputError:
        return InputError(
            f"{self.name}, line {number} has bytes that are not {self.encoding}. "
            "Name the file's encoding with `encoding=`, or save it as UTF-8."
        )
