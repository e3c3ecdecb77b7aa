"""The one place where an input file is opened: compressed or not, as bytes or as lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from textkiln.errors import InputError, first_line, require

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst")
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_UNDECODED = "\udc00"
codecs.register_error("textkiln-mark", lambda error: (_UNDECODED, getattr(error, "end", 0)))


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    """The compression is known by the content, so that it also works for a pipe's copy."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        start = file.read(300)
        file.seek(0)
        require(start[:4] != b"\x28\xb5\x2f\xfd", f"{name} is in zstd. Unpack it, or use gzip.")
        try:
            for signature, opener in _OPENERS.items():
                if re.match(signature, start):
                    file = stack.enter_context(opener(file))
            if start[:4] == b"PK\x03\x04" and (member := _only_member(file, name)):
                file = stack.enter_context(member)
            file.seek(0)
            require(
                file.read(263)[257:] not in (b"ustar\0", b"ustar "),
                f"{name} is a tar archive. Unpack it.",
            )
            file.seek(0)
            yield file
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(
                f"Cannot read {name}, which is damaged ({first_line(error)})."
            ) from error


def _only_member(file: IO[bytes], name: str) -> IO[bytes] | None:
    """None for a workbook, which is a zip file too."""
    archive = zipfile.ZipFile(file)
    members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
    if {"[Content_Types].xml", "mimetype"} & set(members):
        return None
    require(len(members) == 1, f"{name} holds {len(members)} files. Unpack the one to read.")
    try:
        return archive.open(members[0])
    except RuntimeError as error:
        raise InputError(f"Cannot unpack {name} ({first_line(error)}).") from error


@contextmanager
def open_text(path: Path, name: str, encoding: str, newline: str) -> Iterator[IO[str]]:
    """A byte that cannot be decoded is reported with its line."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, gbk or cp1252.") from None
    with open_bytes(path, name) as raw, io.TextIOWrapper(raw, encoding, newline=newline) as file:
        try:
            yield file
        except UnicodeError as error:
            # Text is decoded a block at a time, so the error does not say where the byte is.
            raw.seek(0)
            marked, number = io.TextIOWrapper(raw, encoding, "textkiln-mark", newline or None), 1
            while (block := marked.read(2**20)) and _UNDECODED not in block:
                number += block.count("\n")
            number += block.partition(_UNDECODED)[0].count("\n")
            raise InputError(
                f"{name}, line {number} has bytes that are not {encoding}. "
                "Name the file's encoding with `encoding=`, or save it as UTF-8."
            ) from error
