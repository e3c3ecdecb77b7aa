"""All that a user gives to learn from."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, zip_longest
from typing import Any, Self

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.data.cells import cells_of
from textkiln.data.duplicates import duplicate_key
from textkiln.data.splits import Splitter
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.spellings import as_seen
from textkiln.data.times import read_times
from textkiln.data.weights import read_weights, scaled
from textkiln.errors import require


@dataclass(frozen=True)
class Material:
    texts: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    classes: Mapping[Any, str] = field(default_factory=dict)  # with descriptions; they need no row
    unlabelled: Sequence[str] = ()
    groups: Sequence[Hashable] | None = None
    times: Sequence[Any] | None = None
    weights: Sequence[Any] | None = None
    validation: Self | None = None  # rows to score on, and never to learn

    def __post_init__(self) -> None:
        require(
            not self.validation or (self.groups is None and self.times is None),
            "`validation=` says which rows to score on, so groups and times have no use. "
            "Give only one of the two.",
        )
        split = self.validation or self.groups is not None or self.times is not None
        require(self.texts or not split, "Validation rows, groups and times need labelled rows.")

    @classmethod
    def of(cls, rows: Labelled | None, validation: Labelled | None = None) -> Self:
        if not rows:
            return cls()
        groups, times = (rows.further.get(keyword) for keyword in ("group", "time"))
        names = groups and [" ".join(name.casefold().split()) for name in groups]
        own = cls(
            rows.texts, rows.labels, groups=names, times=times, weights=rows.further.get("weight")
        )
        return replace(own, validation=cls.of(validation) if validation else None)

    def without_weightless(self) -> Self:
        """A row of weight 0 is as if it were not there."""
        if self.weights is None:
            return self
        weights = read_weights(self.weights)
        columns = {name: getattr(self, name) for name in ("texts", "labels", "groups", "times")}
        kept: dict[str, Any] = {
            n: own and list(compress(own, weights)) for n, own in columns.items()
        }
        weights = weights[weights > 0]
        return replace(self, **kept, weights=weights.tolist() if np.ptp(weights) else None)

    def with_one_spelling_of(self, other: Any) -> Self:
        """A table's "None" is meant by "none", and would otherwise be a class of its own."""
        if other is None:
            return self
        names = {*self.labels, *self.classes}
        same_kind = all(isinstance(name, str) == isinstance(other, str) for name in names)
        require(same_kind, "`other=` must be a string if the labels are, and else a number.")
        alike = {name: other for name in names if as_seen(str(name)) == as_seen(str(other))}
        return replace(
            self,
            labels=[alike.get(label, label) for label in self.labels],
            classes={alike.get(name, name): text for name, text in self.classes.items()},
            validation=self.validation and self.validation.with_one_spelling_of(other),
        )

    def unseen_validation(self) -> "Material":
        """Without the texts that are learnt too, which would flatter the model."""
        if not self.validation:
            return Material()
        learnt, own = set(map(duplicate_key, self.texts)), self.validation
        rows = [row for row, text in enumerate(own.texts) if duplicate_key(text) not in learnt]
        require(rows, "Every validation text is a training text too. Give other rows.")
        if copies := len(own.texts) - len(rows):
            log.warning("Left out %s that training has too.", count(copies, "validation text"))
        return Material([own.texts[row] for row in rows], [own.labels[row] for row in rows])

    def splitter(self, texts: list[str], strata: np.ndarray, seed: int) -> Splitter:
        """For `texts` that begin with these. Those that follow have no group and no time."""
        splitter, more = Splitter.of(texts, strata, seed), len(texts) - len(self.texts)
        if self.weights is not None:
            weights = np.pad(scaled(np.array(self.weights)), (0, more), constant_values=1)
            splitter = replace(splitter, weights=weights)
        if self.groups is not None:
            splitter = splitter.by_groups([*self.groups, *(object() for _ in range(more))])
        if self.times is not None:
            times = np.pad(read_times(self.times), (0, more), "minimum")
            return splitter.by_time(times, whole_groups=self.groups is not None)
        if self.groups is None and not self.validation:
            cells = [*map(cells_of, self.texts), *[()] * more]
            columns = list(zip_longest(*cells, fillvalue=""))
            return splitter.by_likeness(texts, columns if columns[1:] else [])
        return splitter
