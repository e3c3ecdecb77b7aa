"""The one place where an input file is opened, compressed or not."""

import bz2
import gzip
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
