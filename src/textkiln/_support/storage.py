"""The versioned JSON and array files that stored formats share."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from textkiln._support.atomic import write_bytes
from textkiln.errors import InputError, first_line, require

_CHECKSUM = "checksum"


def require_same_run(stored: object, fingerprint: object, path: Path) -> None:
    require(
        stored == fingerprint,
        f"{path} is from a run with other data or settings. "
        "Repeat that run's command, or leave out `resume=True` to start again.",
    )


def chosen(settings: Any) -> dict[str, Any]:
    """The settings that are not at their defaults.

    Fingerprints use these, so that a setting added later does not orphan stored runs.
    """
    values = ((field, getattr(settings, field.name)) for field in fields(settings))
    return {field.name: value for field, value in values if value != field.default}


def native(value: Any) -> Any:
    """A numpy or torch scalar as the Python value that JSON can store."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def write_json(path: Path, value: Any, indent: int | None = 2, mode: int = 0o666) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=indent) + "\n"
    # A file's name may not be UTF-8, and Python's escape for its bytes is JSON's too.
    write_bytes(path, text.encode(errors="backslashreplace"), mode, tidy=False)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum(arrays: Mapping[str, Any], header: Mapping[str, Any]) -> str:
    shapes = {name: [array.shape, array.dtype.name] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([header, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view("u1"))
    return digest.hexdigest()


@dataclass(frozen=True)
class Format:
    """A kind of stored file, and the newest version of it that this release knows."""

    name: str
    version: int

    def stamp(self, header: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "format_version": self.version, **header}

    def check(self, header: Any, path: Path) -> None:
        stated = str(header.get("format")) if isinstance(header, dict) else ""
        is_another = stated != self.name and stated.startswith("textkiln ")
        require(
            stated == self.name and isinstance(header.get("format_version"), int),
            f"{path} is not a {self.name}." + f" It is a {stated[:60]}." * is_another,
        )
        require(
            header["format_version"] <= self.version,
            f"{path} has format version {header['format_version']}, and this release reads up to "
            f"{self.version}. Upgrade textkiln.",
        )

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            header = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is damaged ({first_line(error)}).") from error
        self.check(header, path)
        return header

    def save_arrays(
        self, path: Path, arrays: Mapping[str, Any], header: Mapping[str, Any], tidy: bool = True
    ) -> None:
        """Write numpy arrays and a JSON header as one safetensors file, with their checksum."""
        from safetensors.numpy import save

        whole = {name: a if a.flags.c_contiguous else a.copy() for name, a in arrays.items()}
        stamped = json.loads(json.dumps(self.stamp(header)))  # as it will be read
        stamped[_CHECKSUM] = _checksum(whole, stamped)
        write_bytes(path, save(whole, {"textkiln": json.dumps(stamped)}), 0o600, tidy)

    def load_arrays(self, path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
        with self._opened(path) as (file, header):
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        recorded = header.pop(_CHECKSUM, None)  # The first two releases wrote none.
        require(
            recorded is None or recorded == _checksum(arrays, header),
            f"{path} is damaged: its checksum is wrong. Copy or make it again.",
        )
        return arrays, header

    def load_header(self, path: Path) -> dict[str, Any]:
        with self._opened(path) as (_, header):
            return header

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
        from safetensors import SafetensorError, safe_open

        try:
            with safe_open(path, framework="np") as file:
                header = json.loads((file.metadata() or {}).get("textkiln", "null"))
                self.check(header, path)
                yield file, header
        except (SafetensorError, OSError, TypeError, json.JSONDecodeError) as error:
            raise InputError(
                f"{path} is damaged, missing or not a {self.name} ({first_line(error)})."
            ) from error
