"""Which of a site's rows take part in a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.duplicates import numbered
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.names import listed
from textkiln.errors import require
from textkiln.federated.simulation.partitions import group_rows, hold_out
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.tasks.base import require_class_limit

Rows = tuple[list[str], list[Any]]  # texts, and their labels


@dataclass
class Table:
    """A site's rows. They outlive a plan, so that nothing is worked out or said of them twice."""

    data: Labelled
    name: str = "This site"
    given_language: str | None = None  # A simulated site may have too few rows to tell its own.
    _warnings: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        require_class_limit(len(label_names(self.data.labels)), self.name)

    @cached_property
    def language(self) -> str:
        return self.given_language or main_language(self.data.texts)

    def split(self, plan: TextPlan, smallest: int) -> tuple[Rows, Rows]:
        """Those to learn from and those to score on, with no class of under `smallest` rows."""
        data, everything = self.data.spelt_as(plan.labels), {"": np.arange(len(self.data.texts))}
        training, held = everything, dict[str, np.ndarray]()
        if plan.validation:
            training, held = hold_out(everything, plan.validation, plan.seed, data.texts)
        rows = self._in_large_classes(*data.take(training[""]), smallest)
        rows = self._with_the_runs_labels(plan, *rows)
        # Having no row of the run's labels must not show, or the labels could be probed for one.
        require(rows[1] or plan.protects_rows, "None of this site's labels is among the run's.")
        # The counts of held-out rows must not show a class that the summary leaves out.
        small = _small_classes(data.labels, smallest)
        scored = [row for row in held.get("", ()) if small.isdisjoint(listed(data.labels[row]))]
        return rows, data.take(scored)

    def _with_the_runs_labels(self, plan: TextPlan, texts: list[str], labels: list[Any]) -> Rows:
        known = set(plan.labels)
        if not known or not (others := label_names(labels) - known):
            return texts, labels
        if plan.label_task.several:
            self._warn(
                f"Left out labels that this run lacks, and kept their rows: {_some(others)}."
            )
            return texts, [[x for x in own if x in known] for own in labels]
        kept = [row for row, label in enumerate(labels) if label in known]
        left = count(len(labels) - len(kept), "row")
        self._warn(f"Left out {left} with labels that this run lacks: {_some(others)}.")
        return [texts[row] for row in kept], [labels[row] for row in kept]

    def _in_large_classes(self, texts: list[str], labels: list[Any], smallest: int) -> Rows:
        kept = rows_to_share(labels, smallest)
        rows = [texts[row] for row in kept], [labels[row] for row in kept]
        if small := label_names(labels) - label_names(rows[1]):
            self._warn(
                f"{self.name} leaves out {count(len(labels) - len(kept), 'row')} in classes with "
                f"fewer than {smallest} rows ({_some(small)}). `min_class_rows=` sets that."
            )
        require(kept, f"{self.name} has no class with {smallest} rows. Lower `min_class_rows=`.")
        return rows

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            log.warning("%s", message)
        self._warnings.add(message)


def label_names(labels: Iterable[Any]) -> set[str]:
    return {name for own in labels for name in listed(own)}


def rows_to_share(labels: Sequence[Any], smallest: int) -> list[int]:
    """Leave out small classes, whose mean embedding would say too much about single rows."""
    rows = list(range(len(labels)))
    # A row takes its other labels with it, which can leave those too few rows in turn.
    while small := _small_classes([labels[row] for row in rows], smallest):
        rows = [row for row in rows if small.isdisjoint(listed(labels[row]))]
    return rows


def some_of_each(labels: Sequence[Any], about: int, smallest: int) -> np.ndarray:
    """A balanced sample. Neither it nor the rest has a class of under `smallest` rows."""
    groups = group_rows(numbered(tuple(listed(own)) for own in labels))
    each, rng = max(about // len(groups), smallest), np.random.default_rng(0)
    kept = [own if len(own) < each + smallest else rng.permutation(own)[:each] for own in groups]
    return np.arange(len(labels)) if len(labels) <= about else np.sort(np.concatenate(kept))


def _some(labels: set[str]) -> str:
    return some([repr(label) for label in sorted(labels)])


def _small_classes(labels: Iterable[Any], smallest: int) -> set[str]:
    sizes = Counter(name for own in labels for name in listed(own))
    return {name for name, size in sizes.items() if size < smallest}
