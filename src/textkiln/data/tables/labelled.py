"""Read a table's texts and labels, and report what is wrong with them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.tables import annotation_tools
from textkiln.data.tables.columns import describe, joined, named_column, names_of, text_columns
from textkiln.data.tables.header import further_header_rows
from textkiln.data.tables.label_cells import Said, Tie, likely_separator
from textkiln.data.tables.label_columns import LabelColumns
from textkiln.data.tables.names import Names, listed
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.spellings import labels_alike, one_spelling, spelt_as
from textkiln.data.tables.table import Table
from textkiln.data.tables.unanswered import unanswered_rows
from textkiln.errors import require


@dataclass(frozen=True)
class Labelled:
    text_column: str | list[str]
    label_column: str | list[str]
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

    @property
    def sizes(self) -> Counter[str]:
        return Counter(label for labels in self.labels for label in listed(labels))

    def take(self, rows: Collection[int]) -> tuple[list[str], list[str]]:
        return [self.texts[row] for row in rows], [self.labels[row] for row in rows]

    def spelt_as(self, known: Collection[str]) -> Self:
        return self.respelt(spelt_as(known, self.sizes))

    def respelt(self, names: Mapping[str, str]) -> Self:
        if self.separator:
            return replace(self, labels=[sorted({names[n] for n in own}) for own in self.labels])
        return replace(self, labels=[names[own] for own in self.labels])


def read_labelled(
    path: Path,
    options: TableOptions,
    label: Names = None,
    usual: tuple[Names, Names] = (None, None),
    further: Mapping[str, str | None] | None = None,
    separator: str | None = None,
    known: Collection[str] = (),
) -> Labelled:
    """Read the rows that have both a text and a label, and warn of the others.

    With a `separator` each row has a list of labels, which may be empty. `further` names other
    columns that every row must fill, by their keywords. Labels are spelt as the `known` ones are.
    """
    named = {keyword: name for keyword, name in (further or {}).items() if name}
    with open_table(path, options, (label, *named.values(), *usual)) as table:
        further_at = {key: named_column(table, name, key) for key, name in named.items()}
        text_at = text_columns(table, options.text, usual[0])
        where = LabelColumns.find(table, label, usual[1], [*text_at, *further_at.values()])
        shown = some(list(map(repr, dict.fromkeys(where.names))))
        log.info("Texts are in %s, labels in %s.", describe(table, text_at), shown)
        rows = _Rows(table, text_at, where, further_at | annotation_tools.further_columns(table))
        said = rows.answers(path, separator)
    require(said, f"{table.name} has no rows with both a text and a label.")
    others = {keyword: [rows.others[keyword][row] for row in said] for keyword in further_at}
    for keyword, cells in others.items():
        for row, cell in zip(said, cells, strict=True):
            what = keyword.removesuffix("_column")
            require(cell.strip(), f"{table.place(rows.numbers[row])} has no {what}. Fill it in.")
    texts, numbers = ([own[row] for row in said] for own in (rows.texts, rows.numbers))
    labels = [own if separator else own[0] for own in said.values()]
    columns = (names_of(table, text_at), where.remembered)
    data = Labelled(*columns, table.unit, texts, labels, numbers, others, separator)
    sizes = data.sizes
    if separator:
        log.info("Rows with no label, which count as examples of none: %d.", labels.count([]))
    elif found := likely_separator(sizes):
        log.warning(
            "The labels look like lists, but each counts as one class. For lists, train with %s.",
            "`multi_label=True`" + f" `label_separator={found!r}`" * (found != ";"),
        )
    return data.respelt(one_spelling(sizes, known, options.label_case))


class _Rows:
    """The cells that matter, of the rows that have a text."""

    def __init__(
        self, table: Table, text_at: list[int], where: LabelColumns, others: dict[str, int]
    ) -> None:
        self._table, self._where, self._left_out = table, where, defaultdict(list)
        self.texts, self.numbers, self._cells = list[Any](), list[Any](), list[list[str]]()
        self.others: dict[str, list[str]] = {keyword: [] for keyword in others}
        headers = further_header_rows(table, text_at, where.places)
        for number, cells in table.rows():
            if not (text := joined(cells, text_at)).strip():
                self._left_out["with an empty text"].append(number)
            elif cells == table.columns:
                self._left_out["repeating the header"].append(number)
            elif number in headers:
                self._left_out["that is a further header"].append(number)
            else:
                self.texts.append(text)
                self.numbers.append(number)
                self._cells.append([str(cells[at]) for at in where.places])
                for keyword, at in others.items():
                    self.others[keyword].append(str(cells[at]))

    def answers(self, path: Path, separator: str | None) -> dict[int, list[str]]:
        """The labels of the rows that can be used. Ends with a warning of those left out."""
        table, places = self._table, list(map(self._table.place, self.numbers))
        said = list(self._where.read(self._cells, places, separator))
        if separator and isinstance(self._where.remembered, str) and None in said:
            unanswered = unanswered_rows(path, table, self._where.places)
            is_empty = (not "".join(cells).strip() for cells in self._cells)
            rows = zip(said, is_empty, self.numbers, strict=True)
            said = [[] if empty and n not in unanswered else own for own, empty, n in rows]
        lacking = "with no answer (for no label, type [])" if separator else "with no label"
        answers = self.others.get("answer", ())
        if judged := annotation_tools.with_verdicts(said, answers, bool(separator)):
            said, lacking = judged, "with no accepted label"
        by_row: dict[int, Said] = dict(enumerate(said))
        if tasks := self.others.get("task"):
            by_row = annotation_tools.by_task(said, list(zip(tasks, self.texts, strict=True)))
        found = {}
        for row, own in by_row.items():
            if isinstance(own, Tie):
                self._left_out["on which the labellers are tied"].append(self.numbers[row])
            elif own is None or not (own or separator):
                self._left_out[lacking].append(self.numbers[row])
            else:
                advice = "Keep one, or train with `multi_label=True`."
                require(separator or not own[1:], f"{places[row]} has {len(own)} labels. {advice}")
                found[row] = own
        for reason, numbers in self._left_out.items():
            left = count(len(numbers), "row")
            log.warning("Left out %s %s: %s.", left, reason, _at(table.unit, numbers))
        return found


def read_training_rows(
    path: Path,
    options: TableOptions,
    label: Names,
    further: Mapping[str, str | None] | None = None,
    separator: str | None = None,
    usual: tuple[Names, Names] = (None, None),
) -> Labelled:
    data = read_labelled(path, options, label, usual, further, separator)
    for problem in label_problems(data):
        log.warning(problem)
    return data


def label_problems(data: Labelled) -> Iterator[str]:
    """Things that training survives, but that are probably mistakes."""
    rows_by_text = defaultdict(list)
    for row, text in enumerate(data.texts):
        rows_by_text[" ".join(text.casefold().split())].append(row)
    conflicts = [
        _at(data.unit, [data.numbers[row] for row in rows])
        for rows in rows_by_text.values()
        if len({str(data.labels[row]) for row in rows}) > 1
    ]
    if conflicts:
        texts = count(len(conflicts), "text")
        yield f"Duplicates with conflicting labels ({texts}): {some(conflicts, '; ')}."
    yield from labels_alike(sizes := data.sizes)
    if single := [repr(label) for label, size in sizes.items() if size == 1]:
        yield f"Classes with only one row ({len(single)}): {some(single)}."


def _at(unit: str, numbers: Sequence[int]) -> str:
    return f"{unit}{'s' if len(numbers) > 1 else ''} {some(numbers)}"
