"""Read and write a list of classes: their names, each with a description or without."""

import re
from collections.abc import Mapping
from pathlib import Path

from textkiln._support.atomic import write_bytes
from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.tables.columns import label_column
from textkiln.data.tables.guard import unguarded
from textkiln.data.tables.names import LABEL_NAMES, plain
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.spellings import labels_alike
from textkiln.data.tables.table import Table, is_blank
from textkiln.data.tables.writer import writer_for
from textkiln.errors import require

_NAMES = {"name", "names", "class name", "label name", "classes", "categories", "intents"}
_DESCRIPTIONS = {"description", "descriptions", "desc", "definition", "meaning", "beschreibung"}
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_EMPHASIS = re.compile(r"^(\*\*|`)(.+?)\1")
_BETWEEN = re.compile(r"\t|:\s|:$|：|\s[-–—=]\s")
_ADVICE = "Make it a table with the header name,description."


def read_classes(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Each name with its description, which may be empty. A header is optional."""
    classes: dict[str, str] = {}
    with open_table(path, TableOptions(encoding=encoding), ("name",), lines_ok=True) as table:
        for name, *rest in _entries(table):
            name, description = name.strip(), "".join(rest).strip()
            require(name, f"In {table.name}, {description[:60]!r} describes a class with no name.")
            require(
                not description or classes.get(name, "") in ("", description),
                f"{table.name} gives {name!r} two descriptions. If those are parts of names, put a "
                "first line saying name above them.",
            )
            classes[name] = description or classes.get(name, "")
        require(classes, f"{table.name} lists no classes. Put one name on each line.")
    described, shown = sum(map(bool, classes.values())), some(list(map(repr, classes)))
    log.info("Classes: %d, of which %d have a description: %s.", len(classes), described, shown)
    for problem in labels_alike(classes):
        log.warning(problem)
    return classes


def write_classes(path: Path, classes: Mapping[str, str]) -> None:
    """One a line in a file of plain text, and else as a table."""
    if path.suffix.lower() in ("", ".txt"):
        write_bytes(path, "".join(f"{n}: {text}\n" for n, text in classes.items()).encode())
    else:
        writer_for(path).write(("name", "description"), classes.items())


def read_label_names(path: Path, encoding: str | None) -> list[str]:
    """As they are typed, since they must match the labels in tables that are not here."""
    with open_table(path, TableOptions(encoding=encoding), ("label",), lines_ok=True) as table:
        alone = len(table.columns) == 1
        column = 0 if alone else label_column(table, taken=())
        require(
            not alone or plain(table.columns[0]) in {"text", *LABEL_NAMES},
            f"Is {table.columns[0]!r} in {table.name} a label? Put a row saying label above it.",
        )
        labels = sorted({cells[column].strip() for _, cells in table.rows()} - {""})
    require(len(labels) > 1, f"{table.name} must list two or more labels, one a line.")
    log.info("The labels are %s.", some([repr(label) for label in labels]))
    return labels


def _entries(table: Table) -> list[list[str]]:
    """Each class as its name and, if it has one, its description."""
    rows = [[str(cell) for cell in cells] for _, cells in table.rows() if not is_blank(cells)]
    rows = [row for row in rows if not row[0].startswith("```")]  # of a pasted block
    if table.columns == ["text"]:
        rows = _split([unguarded(line) for (line,) in rows])  # perhaps cut from a table of labels
    elif _header(table.columns):
        rows = [table.columns, *rows]
    elif table.has_records:  # such as {"billing": "Charges and refunds", ...}
        require(len(rows) == 1, f"{table.name} has no column of names. {_ADVICE}")
        return [list(pair) for pair in zip(table.columns, rows[0], strict=True)]
    else:
        # The reader took the first class for a header, and anything above it for a title.
        require(not table.titled, f"Cannot tell where the classes start in {table.name}. {_ADVICE}")
        rows = [table.columns, *rows]
        rows = rows if table.columns[1:] else _split([line for (line,) in rows])
    if rows and (columns := _header(rows[0])):
        if len(rows[0]) == 1:
            log.info("Taking %r for a header, and not for a class.", rows[0][0])
        return [[row[at] for at in columns if at < len(row)] for row in rows[1:]]
    if len(rows) == 1 and table.columns[1:]:
        return [[name] for name in rows[0] if name.strip()]
    require(
        all(is_blank(row[2:]) for row in rows),
        f"Cannot tell which column of {table.name} holds the names. {_ADVICE}",
    )
    return [row[:2] for row in rows]


def _header(cells: list[str]) -> list[int]:
    """The column of names, and any of descriptions; nothing if this row is a class."""
    names = [at for kind in (LABEL_NAMES, _NAMES) for at, c in enumerate(cells) if plain(c) in kind]
    descriptions = [at for at, cell in enumerate(cells) if plain(cell) in _DESCRIPTIONS]
    if not descriptions and any(len(cell.split()) > 2 for cell in cells):
        return []
    names = names or ([1 - descriptions[0]] if descriptions and len(cells) == 2 else [])
    return names and [names[0], *(descriptions + names[1:])[:1]]


def _split(lines: list[str]) -> list[list[str]]:
    if not lines or _header(lines[:1]):
        return [[line] for line in lines]
    lines = [_EMPHASIS.sub(r"\2", _BULLET.sub("", line).strip()) for line in lines]
    if not any(map(_BETWEEN.search, lines)):
        for separator in ",;":
            if 2 * sum(separator in line for line in lines) > len(lines):
                if lines[1:]:
                    return [line.split(separator, 1) for line in lines]
                return [[name] for name in lines[0].split(separator) if name.strip()]
    return [_BETWEEN.split(line, 1) for line in lines]
