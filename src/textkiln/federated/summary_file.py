"""A site's summary as one file, and the checks before several are added up."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.errors import InputError, first_line, require
from textkiln.federated.summary import Summary
from textkiln.storage import Format

FORMAT = Format("textkiln site summary", 1)
_ARRAYS = ("counts", "sums", "products")


def save_summary(path: Path, summary: Summary, settings: dict[str, Any]) -> None:
    """`settings` say how the features were made; only equal settings can be merged."""
    arrays = {name: getattr(summary, name) for name in _ARRAYS}
    header = {"labels": summary.labels, "settings": settings}
    FORMAT.save_arrays(path, arrays, header | {"sha256": _checksum(summary, settings)})


def load_summary(path: Path) -> tuple[Summary, dict[str, Any]]:
    arrays, header = FORMAT.load_arrays(path)
    try:
        summary = Summary(header["labels"], *(arrays[name] for name in _ARRAYS))
        settings = dict(header["settings"])
        require(header["sha256"] == _checksum(summary, settings), "its checksum is wrong")
        check_summary(summary)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Make it again.") from error
    return summary, settings


def check_summary(summary: Summary) -> None:
    labels, (classes, width) = summary.labels, summary.sums.shape
    require(
        all(isinstance(label, str) for label in labels)
        and len(set(labels)) == len(labels) == classes
        and summary.counts.shape == (classes,)
        and summary.products.shape == (width * (width + 1) // 2,),
        "its parts do not fit together",
    )
    finite = np.isfinite(summary.sums).all() and np.isfinite(summary.products).all()
    require(finite and (summary.counts > 0).all(), "it holds impossible values")


def matching_summaries(paths: Sequence[Path], ignored: Sequence[str]) -> Iterator[Summary]:
    """Read the files one at a time, refusing repeats and any whose settings are not the first's."""
    seen: dict[str, Path] = {}
    first: dict[str, Any] = {}
    for path in paths:
        summary, settings = load_summary(path)
        first = first or settings
        for name in sorted((first.keys() | settings.keys()) - set(ignored)):
            require(
                settings.get(name) == first.get(name),
                f"{path} was made with another encoder or other settings than {paths[0]}: its "
                f"{name} is {settings.get(name)!r}, not {first.get(name)!r}. "
                "Summarize every site with the same --model and --max-length.",
            )
        content = _checksum(summary, {})
        require(
            content not in seen,
            f"{path} is the same summary as {seen.get(content)}, so it would count twice. "
            "Give each site's file once.",
        )
        seen[content] = path
        yield summary


def _checksum(summary: Summary, settings: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps([summary.labels, settings], sort_keys=True).encode())
    for name in _ARRAYS:
        digest.update(np.ascontiguousarray(getattr(summary, name)).data)
    return digest.hexdigest()
