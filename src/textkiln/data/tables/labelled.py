"""Read a table's texts and labels, and report what is wrong with them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any
from unicodedata import category, is_normalized, normalize

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.tables.columns import (
    describe,
    joined,
    label_column,
    named_column,
    names_of,
    text_columns,
)
from textkiln.data.tables.label_lists import likely_separator, only_label, split_labels
from textkiln.data.tables.names import Names, listed
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.table import Table
from textkiln.data.tables.unanswered import unanswered_rows
from textkiln.errors import require


@dataclass(frozen=True)
class Labelled:
    text_column: str | list[str]
    label_column: str
    unit: str
    texts: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    further: dict[str, list[str]] = field(default_factory=dict)  # other columns, by their purpose
    separator: str | None = None  # between a row's labels, if it has a list of them

    @property
    def sites(self) -> list[str]:
        return self.further.get("site_column", [])

    @property
    def columns(self) -> dict[str, Any]:
        names = {"text_column": self.text_column, "label_column": self.label_column}
        return names | ({"label_separator": self.separator} if self.separator else {})

    def take(self, rows: Collection[int]) -> tuple[list[str], list[str]]:
        return [self.texts[row] for row in rows], [self.labels[row] for row in rows]


def read_labelled(
    path: Path,
    options: TableOptions,
    label: str | None = None,
    usual: tuple[Names, str | None] = (None, None),
    further: Mapping[str, str | None] | None = None,
    separator: str | None = None,
) -> Labelled:
    """Read the rows that have both a text and a label, and warn of the others.

    With a `separator` each row has a list of labels, which may be empty. `further` names other
    columns that every row must fill, by their keywords.
    """
    named = {keyword: name for keyword, name in (further or {}).items() if name}
    with open_table(path, options, (label, *named.values(), *usual)) as table:
        further_at = {
            keyword: named_column(table, name, keyword) for keyword, name in named.items()
        }
        text_at = text_columns(table, options.text, usual[0])
        label_at = label_column(table, label, usual[1], taken=[*text_at, *further_at.values()])
        log.info(
            "Texts are in %s, labels in %r.", describe(table, text_at), table.columns[label_at]
        )
        texts, labels, numbers = [], [], []
        others: dict[str, list[str]] = {keyword: [] for keyword in further_at}
        for number, cells, text, value in _usable_rows(path, table, text_at, label_at, separator):
            texts.append(text)
            labels.append(str(value))
            numbers.append(number)
            for keyword, at in further_at.items():
                what = keyword.removesuffix("_column")
                require(cells[at].strip(), f"{table.place(number)} has no {what}. Fill it in.")
                others[keyword].append(str(cells[at]))
    require(texts, f"{table.name} has no rows with both a text and a label.")
    columns = (names_of(table, text_at), table.columns[label_at])
    labels = _parsed(labels, separator)
    return Labelled(*columns, table.unit, texts, labels, numbers, others, separator)


def _usable_rows(
    path: Path, table: Table, text_at: list[int], label_at: int, separator: str | None
) -> Iterator[tuple[int, list[str], str, str]]:
    """Each row's number, cells, text and label. Ends with a warning of those left out."""
    left_out = defaultdict(list)
    unanswered = () if separator is None else unanswered_rows(path, table, label_at)
    # Prodigy keeps the label of an example that its annotator rejected.
    is_prodigy = {"answer", "_task_hash"} <= set(table.columns)
    for number, cells in table.rows():
        text, value = joined(cells, text_at), cells[label_at]
        if separator is None and ("[" in value or "{" in value):
            value = only_label(value, table.place(number))
        if not text.strip():
            left_out["with an empty text"].append(number)
        elif not value.strip() and separator is None:
            left_out["with no label"].append(number)
        elif number in unanswered:
            left_out["with no answer (for no label, type [])"].append(number)
        elif cells == table.columns:
            left_out["repeating the header"].append(number)
        elif is_prodigy and cells[table.columns.index("answer")] != "accept":
            left_out["whose answer is not 'accept'"].append(number)
        else:
            yield number, cells, text, value
    for reason, numbers in left_out.items():
        rows = count(len(numbers), "row")
        log.warning("Left out %s %s: %s.", rows, reason, _at(table.unit, numbers))


def _parsed(cells: list[str], separator: str | None) -> list[Any]:
    if separator is not None:
        lists = split_labels(cells, separator)
        log.info("Rows with no label, which count as examples of none: %d.", lists.count([]))
        return lists
    if found := likely_separator(set(cells)):
        log.warning(
            "The labels look like lists, but each counts as one class. For lists, train with %s.",
            "`multi_label=True`" + f" `label_separator={found!r}`" * (found != ";"),
        )
    return cells


def read_training_rows(
    path: Path,
    options: TableOptions,
    label: str | None,
    further: Mapping[str, str | None] | None = None,
    separator: str | None = None,
    usual: tuple[Names, str | None] = (None, None),
) -> Labelled:
    data = read_labelled(path, options, label, usual, further, separator)
    for problem in label_problems(data):
        log.warning(problem)
    return data


def label_problems(data: Labelled) -> Iterator[str]:
    """Things that training survives, but that are probably mistakes."""
    rows_by_text = defaultdict(list)
    for row, text in enumerate(data.texts):
        rows_by_text[_folded(text)].append(row)
    conflicts = [
        _at(data.unit, [data.numbers[row] for row in rows])
        for rows in rows_by_text.values()
        if len({str(data.labels[row]) for row in rows}) > 1
    ]
    if conflicts:
        texts = count(len(conflicts), "text")
        yield f"Duplicates with conflicting labels ({texts}): {some(conflicts, '; ')}."

    sizes = Counter(label for labels in data.labels for label in listed(labels))
    yield from labels_alike(sizes)
    if single := [repr(label) for label, size in sizes.items() if size == 1]:
        yield f"Classes with only one row ({len(single)}): {some(single)}."


def labels_alike(labels: Iterable[str]) -> Iterator[str]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[as_seen(label)].append(label)
    alike = [
        # Labels that print the same are spelt out.
        " and ".join(map(repr if all(is_normalized("NFKC", x) for x in group) else ascii, group))
        for group in spellings.values()
        if len(group) > 1
    ]
    if alike:
        yield f"Labels that look alike stay separate: {some(alike, '; ')}."


def as_seen(label: str) -> str | Decimal:
    """Without the differences of case, spacing, Unicode form and number format."""
    letters = (
        c for c in normalize("NFKC", label).casefold() if category(c) not in ("Cf", "Cc", "Zs")
    )
    text = "".join(c for c in letters if not "\ufe00" <= c <= "\ufe0f")
    return (
        Decimal(text.replace(",", ".")) if re.fullmatch(r"[+-]?[0-9]+([.,][0-9]*)?", text) else text
    )


def _at(unit: str, numbers: Sequence[int]) -> str:
    return f"{unit}{'s' if len(numbers) > 1 else ''} {some(numbers)}"


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
