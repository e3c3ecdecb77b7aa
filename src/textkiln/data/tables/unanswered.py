"""With several labels a row, tell a row that has none from one that nobody has answered."""

from pathlib import Path

from textkiln._support.atomic import beside
from textkiln.data.tables.names import plain
from textkiln.data.tables.table import Table
from textkiln.data.tables.values import value_of
from textkiln.errors import require

# `label` heads an empty column with this, which stays with the table when it is copied.
NOTE = "(type [] for no label)"
_SHORTEST_RUN, _CHANCE = 10, 1e-4


def labelling_folder(path: Path) -> Path:
    return beside(path, "textkiln-labelling")


def unanswered_rows(path: Path, table: Table, columns: list[int]) -> set[int]:
    """The numbers of the rows whose empty cell is no answer. In most tables it means "none"."""
    empty, rows, run = [], 0, 0
    by_label = NOTE in table.columns or labelling_folder(path).is_dir()
    spells_none = by_label and plain(table.columns[columns[0]]) == "label"
    for number, cells in table.rows():
        rows, cell = rows + 1, max((cells[at] for at in columns), key=len)
        if cell.strip():
            run = 0
            spells_none |= isinstance(value_of(cell), list) or "".join(cell.split()) == "[]"
        else:
            run += 1
            empty.append(number)
    if spells_none:
        return set(empty)
    if run >= _SHORTEST_RUN and table.format != "fastText":
        share = (len(empty) - run + 1) / (rows - run + 2)
        require(
            share**run > _CHANCE,
            f"From {table.place(empty[-run])} on, all {run:,} label cells are empty, as if "
            "labelling had stopped there. Delete those rows, or type [] in every row to which no "
            "label applies.",
        )
    return set()
