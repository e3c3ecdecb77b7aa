"""Rows' labels as class numbers: one a row, or any number of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy import sparse

from textkiln._support.storage import native
from textkiln.errors import require
from textkiln.heads.examples import indicator
from textkiln.training.labels import MAX_CLASSES, sorted_classes


@dataclass(frozen=True)
class Targets:
    names: list[Any]
    classes: np.ndarray  # a number for each row; or, with several labels, a row of True and False
    descriptions: Mapping[Any, str] = field(default_factory=dict)  # by name

    @classmethod
    def of(
        cls, labels: Sequence[Any], multi_label: bool = False, known: Sequence[Any] = ()
    ) -> Self:
        """With `multi_label`, each row's labels are a list, and `known` ones need no row."""
        flat = [*known, *(label for row in labels for label in row)] if multi_label else labels
        names, classes = sorted_classes(flat)
        require(
            len(names) <= MAX_CLASSES,
            f"There are {len(names):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Is the right column used for the labels?",
        )
        if not multi_label:
            require(names[1:], f"Every row has the label {names[0]!r}. Training needs two classes.")
            return cls(names, classes)
        present = np.zeros((len(labels), len(names)), bool)
        present[
            np.repeat(np.arange(len(labels)), list(map(len, labels))), classes[len(known) :]
        ] = True
        require(
            (present != present[0]).any(),
            "Every row has the same labels, so nothing can be learnt.",
        )
        return cls(names, present)

    @cached_property
    def strata(self) -> np.ndarray:
        """One class a row, to balance batches and folds by: its rarest label, if it has several."""
        if self.classes.ndim == 1:
            return self.classes
        rarity = self.classes / self.classes.sum(axis=0, dtype=np.float32).clip(min=1)
        return np.where(self.classes.any(axis=1), rarity.argmax(axis=1), len(self.names))

    def labels(self, rows: np.ndarray) -> list[Any]:
        if self.classes.ndim == 1:
            return [self.names[number] for number in self.classes[rows]]
        return [[self.names[n] for n in np.flatnonzero(row)] for row in self.classes[rows]]

    def names_as_texts(self) -> tuple[list[str], np.ndarray]:
        """Of the classes whose name or description says something."""
        said = (name_as_text(name, self.descriptions.get(name, "")) for name in self.names)
        wordy = {number: text for number, text in enumerate(said) if text}
        texts, numbers = list(wordy.values()), np.array(list(wordy), np.int64)
        return texts, numbers if self.classes.ndim == 1 else indicator(numbers, len(self.names))


def name_as_text(name: Any, description: str = "") -> str:
    """A label such as "card_arrival" says something of its class; one such as 7 does not."""
    if not (isinstance(name, str) and re.search(r"[^\W\d_]{2}|[\u3400-\u9fff]", name)):
        return description
    words = re.sub(r"[_\-./]+|(?<=[a-z])(?=[A-Z])", " ", name)
    return f"{words}: {description}" if description else words


def read_labels(labels: Any, multi_label: bool) -> tuple[list[Any], list[Any]]:
    """Labels as Python users give them, and the columns' labels if that was as a matrix."""
    names = list(getattr(labels, "columns", ()))
    labels = (
        labels.toarray() if sparse.issparse(labels) else np.asarray(labels) if names else labels
    )
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in labels]
    listed = [isinstance(row, list | tuple | set | frozenset) for row in rows]
    if not multi_label:
        require(not any(listed), "Some texts have a list of labels. Pass multi_label=True.")
        return _checked(rows), []
    require(
        all(listed), 'With multi_label, give each text a list of labels, such as ["a", "b"] or [].'
    )
    rows, widths = [list(map(native, row)) for row in rows], set(map(len, rows))
    values = set(_checked([label for row in rows for label in row]))
    # Lists that all have one label are no matrix, even if that label is 0 or 1.
    if len(widths) == 1 and values <= {0, 1} and (min(widths) > 1 or hasattr(labels, "shape")):
        columns = _checked(list(map(native, names))) or list(range(min(widths)))
        return [sorted(compress(columns, row)) for row in rows], columns
    return [sorted(set(row)) for row in rows], []


def _checked(labels: list[Any]) -> list[Any]:
    require(
        all(isinstance(label, str) for label in labels)
        or all(isinstance(label, int | float) and label == label for label in labels),
        "Labels must be all strings or all numbers, with none missing.",
    )
    return labels
