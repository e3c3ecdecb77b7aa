"""Texts, classes and encoders, as Python users pass them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.tables.pools import limited
from textkiln.errors import require
from textkiln.fitting.targets import read_labels

Source = str | os.PathLike[str]
Classes = Iterable[Any] | Mapping[Any, str]


def text_list(texts: Iterable[str], pool: bool = False) -> list[str]:
    """A `pool` of unlabelled texts has limits."""
    require(
        not isinstance(texts, str) and getattr(texts, "ndim", 1) == 1,
        "Pass a list or a single column of texts; for one text, [text].",
    )
    texts = list(limited(texts, "The pool", lambda text: len(str(text))) if pool else texts)
    for row, text in enumerate(texts):
        require(
            isinstance(text, str), f"Text {row} is of type {type(text).__name__}, not a string."
        )
    # Half of a surrogate pair, as JSON can deliver, would stop the tokenizer.
    return [text.encode(errors="replace").decode() for text in texts]


def rows_with_text(texts: list[str], labels: list[Any]) -> list[int]:
    """As in a table, a row with an empty text is neither learnt from nor scored."""
    require(len(texts) == len(labels), f"Got {len(texts)} texts but {len(labels)} labels.")
    rows = [row for row, text in enumerate(texts) if text.strip()]
    require(rows or not texts, "Every text is empty.")
    if empty := sorted(set(range(len(texts))) - set(rows)):
        log.warning("Left out %s with an empty text: %s.", count(len(empty), "row"), some(empty))
    return rows


def described(classes: Classes) -> dict[Any, str]:
    """Each name with its description, which may be empty."""
    require(not isinstance(classes, str), "Pass the classes as a list of names, or a dict.")
    names = read_labels(list(classes), multi_label=False)[0]
    if not isinstance(classes, Mapping):
        return dict.fromkeys(names, "")
    descriptions = [text or "" for text in classes.values()]
    require(
        all(isinstance(d, str) for d in descriptions), "A class's description must be a string."
    )
    return dict(zip(names, descriptions, strict=True))


def encoder_names(model: Source | Sequence[Source] | None) -> tuple[str, ...] | None:
    sources = [model] if isinstance(model, str | os.PathLike) else model
    return tuple(os.fspath(source) for source in sources or () if source) or None
