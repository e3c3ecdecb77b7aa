"""A site's summary as one file, and the checks before several are added up."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.storage import Format
from textkiln.errors import InputError, first_line, require
from textkiln.federated.summary import Summary
from textkiln.tasks.base import require_class_limit

FORMAT = Format("textkiln site summary", 2)
_OLD = "version_1/"


@dataclass(frozen=True)
class SummaryFile:
    summary: Summary
    settings: dict[str, Any]  # how the features were made; only equal settings can be merged
    notes: dict[str, Any] = field(default_factory=dict)  # which may differ between sites
    # Only in files of the second release: what version 1 would have held of long texts.
    old: Summary | None = None

    def save(self, path: Path) -> None:
        header = {"labels": self.summary.labels, "settings": self.settings, "notes": self.notes}
        FORMAT.save_arrays(path, self.summary.arrays, header | {"sha256": self.checksum()})

    @classmethod
    def load(cls, path: Path) -> "SummaryFile":
        arrays, header = FORMAT.load_arrays(path)
        try:
            old = {n.removeprefix(_OLD): arrays.pop(n) for n in list(arrays) if n.startswith(_OLD)}
            file = cls(
                Summary(header["labels"], **arrays),
                dict(header["settings"]),
                dict(header.get("notes", {})),
                Summary(header["labels"], **old) if old else None,
            )
            require(header["sha256"] == file.checksum(), "its checksum is wrong")
            for summary in filter(None, (file.summary, file.old)):
                _check(summary)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Make it again.") from error
        return file

    def checksum(self) -> str:
        described = json.dumps([self.summary.labels, self.settings], sort_keys=True)
        digest = hashlib.sha256(described.encode())
        for summary in filter(None, (self.summary, self.old)):
            for array in summary.arrays.values():
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _check(summary: Summary) -> None:
    labels, (classes, width) = summary.labels, summary.sums.shape
    require(
        all(isinstance(label, str) for label in labels)
        and len(set(labels)) == len(labels) == classes
        and summary.counts.shape == (classes,)
        and summary.products.shape == (width * (width + 1) // 2,),
        "its parts do not fit together",
    )
    finite = all(np.isfinite(array).all() for array in summary.arrays.values())
    require(finite and (summary.counts > 0).all(), "it holds impossible values")


def require_classes_within_limit(headers: Mapping[Path, dict[str, Any]]) -> None:
    """From the headers alone, before any sums are read."""
    every: set[str] = set()
    for path, header in headers.items():
        own = header.get("labels")
        require(isinstance(own, list), f"{path} is damaged (it names no labels). Make it again.")
        require_class_limit(len(header["labels"]), path)
        every.update(map(str, header["labels"]))
        require_class_limit(len(every), f"With {path}, the federation")


def matching_files(
    paths: Sequence[Path], ignored: Sequence[str], advice: str
) -> Iterator[SummaryFile]:
    """Read the files one at a time, refusing repeats and any whose settings are not the first's."""
    seen: dict[str, Path] = {}
    first: dict[str, Any] = {}
    for path in paths:
        file = SummaryFile.load(path)
        first, settings = first or file.settings, file.settings
        for name in sorted((first.keys() | settings.keys()) - set(ignored)):
            require(
                settings.get(name) == first.get(name),
                f"{path} was made with another encoder or other settings than {paths[0]}: its "
                f"{name} is {settings.get(name)!r}, not {first.get(name)!r}. {advice}",
            )
        content = replace(file, settings={}).checksum()
        require(
            content not in seen,
            f"{path} is the same summary as {seen.get(content)}, so it would count twice. "
            "Give each site's file once.",
        )
        seen[content] = path
        yield file
