"""How results are printed: as JSON, or as tables that end with the likely next command."""

import json
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from textkiln._support.progress import CONTROLS, printable
from textkiln.data.cells import cells_of


def print_json(result: Any) -> None:
    """JSON's own escapes keep control characters from the terminal, and the data exact."""
    text = json.dumps(result, ensure_ascii=False, indent=2)
    print(CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns: text to the left, counts and fractions (as percentages) right."""
    from rich.console import Console
    from rich.table import Table

    body, table = list(rows), Table(*map(_cell, header), box=None, pad_edge=False)
    for column, value in zip(table.columns, body[0] if body else header, strict=True):
        column.justify = "left" if isinstance(value, str) else "right"
    for row in body:
        table.add_row(*map(_cell, row))
    # Cells hold users' text, which is neither markup nor to be cut to the terminal's width.
    console = Console(width=1_000_000, markup=False, emoji=False)
    for line in console.render_lines(table, pad=False):
        print("".join(piece.text for piece in line).rstrip())


def print_section(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    """A table with a blank line after it, or nothing if it has no rows."""
    if body := list(rows):
        if title:
            print(title)
        print_table(header, body)
        print()


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def print_next(purpose: str, *words: object) -> None:
    """A word in capitals stands for a file or a name that only the user knows."""
    print(f"\nNext, {purpose}:\n  {printable(command_line(*words))}")


def command_line(*words: object) -> str:
    return shlex.join(["textkiln", *map(_typed, words)])


def print_evaluate(model: Path) -> None:
    print_next("score it on rows that it has not seen", "evaluate", model, "TEST.csv")


def _typed(word: object) -> str:
    if not isinstance(word, Path) or not str(word).startswith("-"):
        return str(word)
    return "DATA" if str(word) == "-" else f"./{word}"  # Standard input cannot be read again.


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if value is None:
        return "-"
    return f"{value:.1%}" if isinstance(value, float) else f"{value:,}"


def one_line(text: str, width: int) -> str:
    """A row of several columns shows the start of each."""
    cells = [" ".join(cell.split()) for cell in cells_of(text)]
    room, shown = width - 3 * (len(cells) - 1), dict[int, str]()
    for at in sorted(range(len(cells)), key=lambda at: len(cells[at])):
        own = max(room // (len(cells) - len(shown)), 2)
        shown[at] = cells[at] if len(cells[at]) <= own else cells[at][: own - 1] + "…"
        room -= len(shown[at])
    return " | ".join(shown[at] for at in range(len(cells)))
