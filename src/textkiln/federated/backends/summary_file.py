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
from textkiln.federated.settings import require_site_limit
from textkiln.federated.summary import Summary
from textkiln.federated.weights import Weights

FORMAT = Format("textkiln site summary", 2)
_VERSION_1 = "version_1"  # Some files hold what that version would have made of their long texts.


@dataclass(frozen=True)
class SummaryFile:
    summary: Summary
    settings: dict[str, Any]  # how the features were made; only equal settings can be merged
    notes: dict[str, Any] = field(default_factory=dict)  # which may differ between sites
    others: dict[str, Weights] = field(default_factory=dict)  # further answers, by their stages

    def save(self, path: Path) -> None:
        header = {"labels": self.summary.labels, "settings": self.settings, "notes": self.notes}
        others = {f"{part}/{n}": a for part, own in self.others.items() for n, a in own.items()}
        FORMAT.save_arrays(path, self.summary.arrays | others, header | {"sha256": self.checksum()})

    @classmethod
    def load(cls, path: Path) -> "SummaryFile":
        arrays, header = FORMAT.load_arrays(path)
        parts: dict[str, Weights] = defaultdict(dict)
        for key, array in arrays.items():
            part, _, name = key.rpartition("/")
            parts[part][name] = array
        try:
            summary = Summary(header["labels"], **parts.pop(""))
            file = cls(
                summary, dict(header["settings"]), dict(header.get("notes", {})), dict(parts)
            )
            require(header["sha256"] == file.checksum(), "its checksum is wrong")
            for own in filter(None, (summary, file._version_1)):
                _check(own)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Make it again.") from error
        return file

    def fitted(self, labels: list[str], like: Weights) -> Weights:
        """Over a run's labels. If any of its files is of version 1, it has only those features."""
        summary = self.summary
        if "histogram" not in like:
            summary = (self._version_1 or summary).narrowed(like["sums"].shape[1])
        arrays = summary.over(labels).arrays
        return arrays | {"counts": arrays["counts"].astype(float)}

    def checksum(self) -> str:
        described = json.dumps([self.summary.labels, self.settings], sort_keys=True)
        digest = hashlib.sha256(described.encode())
        for summary in filter(None, (self.summary, self._version_1)):
            for array in summary.arrays.values():
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @property
    def _version_1(self) -> Summary | None:
        arrays = self.others.get(_VERSION_1)
        return Summary(self.summary.labels, **arrays) if arrays else None


def _check(summary: Summary) -> None:
    labels, (classes, width) = summary.labels, summary.sums.shape
    require(
        len(set(labels)) == len(labels) == classes
        and summary.counts.shape == (classes,)
        and summary.products.shape == (width * (width + 1) // 2,),
        "its parts do not fit together",
    )
    finite = all(np.isfinite(array).all() for array in summary.arrays.values())
    require(finite and (summary.counts > 0).all(), "it holds impossible values")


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
