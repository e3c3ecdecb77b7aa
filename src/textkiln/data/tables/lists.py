"""Read one column of a further file, which may also have just one value a line."""

from itertools import islice
from pathlib import Path

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.tables.columns import joined, label_column, text_columns
from textkiln.data.tables.names import LABEL_NAMES, plain
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.errors import require


def first_texts(path: Path, options: TableOptions, limit: int | None = None) -> list[str]:
    with open_table(path, options, lines_ok=True) as table:
        columns = text_columns(table, options.text)
        return [joined(cells, columns) for _, cells in islice(table.rows(), limit)]


def read_label_names(path: Path, encoding: str | None) -> list[str]:
    with open_table(path, TableOptions(encoding=encoding), ("label",), lines_ok=True) as table:
        alone = len(table.columns) == 1
        column = 0 if alone else label_column(table, None, None, taken=())
        require(
            not alone or plain(table.columns[0]) in {"text", *LABEL_NAMES},
            f"Is {table.columns[0]!r} in {table.name} a label? Put a row saying label above it.",
        )
        labels = sorted({str(cells[column]) for _, cells in table.rows() if cells[column].strip()})
    require(len(labels) > 1, f"{table.name} must list two or more labels, one a line.")
    log.info("The labels are %s.", some([repr(label) for label in labels]))
    if spaced := [repr(label) for label in labels if label != label.strip()]:
        log.warning("These match only labels with the same spaces around them: %s.", some(spaced))
    return labels
