"""A site's summary as one file."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.storage import Format
from textkiln.errors import InputError, first_line, require
from textkiln.federated.factor import unpacked
from textkiln.federated.settings import require_site_limit
from textkiln.federated.summary import Summary
from textkiln.federated.weights import Weights

FORMAT = Format("textkiln site summary", 3)
# Before version 3 a file had one summary, and perhaps what version 1 would have made of long texts.
ONLY, VERSION_1 = "", "version_1"


@dataclass(frozen=True)
class SummaryFile:
    labels: list[str]
    parts: dict[str, Weights]  # the site's answers
    settings: dict[str, Any]  # how the features were made; only equal settings can be merged
    notes: dict[str, Any] = field(default_factory=dict)  # which may differ between sites
    version: int = FORMAT.version

    def save(self, path: Path) -> None:
        arrays = {f"{part}/{n}": a for part, own in self.parts.items() for n, a in own.items()}
        header = {"labels": self.labels, "settings": self.settings, "notes": self.notes}
        FORMAT.save_arrays(path, arrays, header)

    @classmethod
    def load(cls, path: Path) -> "SummaryFile":
        arrays, header = FORMAT.load_arrays(path)
        parts: dict[str, Weights] = defaultdict(dict)
        for key, array in arrays.items():
            part, _, name = key.rpartition("/")
            parts[part][name] = array
        try:
            facts = dict(header["settings"]), dict(header.get("notes", {}))
            file = cls(header["labels"], dict(parts), *facts, header["format_version"])
            require(len(set(file.labels)) == len(file.labels), "it lists a label twice")
            if file.version < FORMAT.version:
                require(header["sha256"] == file._checksum(), "its checksum is wrong")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Make it again.") from error
        return file

    def summary(self, part: str) -> Summary:
        """A file holds whatever its site chose to write."""
        try:
            summary = Summary(self.labels, **unpacked(self.parts[part]))
            classes, width = summary.sums.shape
        except (TypeError, ValueError) as error:
            raise InputError(f"it is damaged: {first_line(error)}") from error
        require(
            summary.counts.shape == (classes,) == (len(self.labels),)
            and summary.products.shape == (width * (width + 1) // 2,),
            "it is damaged: its parts do not fit together",
        )
        return summary

    def digest(self) -> str:
        """Of what the site's rows gave."""
        digest = hashlib.sha256(json.dumps(self.labels).encode())
        for _, own in sorted(self.parts.items()):
            for name in sorted(own):
                digest.update(np.ascontiguousarray(own[name]).data)
        return digest.hexdigest()

    def _checksum(self) -> str:
        digest = hashlib.sha256(json.dumps([self.labels, self.settings], sort_keys=True).encode())
        for part in (ONLY, *self.parts.keys() & {VERSION_1}):
            for array in Summary(self.labels, **self.parts[part]).arrays.values():
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def read_headers(paths: Sequence[Path]) -> dict[str, dict[str, Any]]:
    """By path. A run is planned from these, before any sums are read."""
    require(paths, "Give the sites' summary files.")
    require_site_limit(len(paths))
    headers = {}
    for path in paths:
        require(str(path) not in headers, f"{path} would count twice. Give each site's file once.")
        headers[str(path)] = header = FORMAT.load_header(path)
        labels, parts = header.get("labels"), (header.get("settings"), header.get("notes", {}))
        named = isinstance(labels, list) and all(isinstance(label, str) for label in labels)
        whole = named and all(isinstance(part, dict) for part in parts)
        require(whole, f"{path} is damaged (it lacks its labels or settings). Make it again.")
    return headers
