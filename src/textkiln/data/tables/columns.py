"""Pick the text and label columns when that is obvious, and otherwise say how to."""

import re
from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches
from itertools import islice

from textkiln._support.progress import log
from textkiln.data.cells import Cells
from textkiln.data.tables.names import LABEL_NAMES, TEXT_NAMES, Names, listed, plain
from textkiln.data.tables.table import Table
from textkiln.errors import InputError, require

_SAMPLE_ROWS = 2000
_NO_TEXT = re.compile(r"\s*([-+\d.,:/ %]+|true|false|yes|no|[ynxtf])\s*", re.IGNORECASE)


def named_column(table: Table, name: str, keyword: str) -> int:
    """`keyword` is the one by which the user names it."""
    found = matches(table, name)
    require(len(found) < 2, f"{table.name} has {len(found)} columns named {name!r}. Rename one.")
    if not found:
        close = get_close_matches(name, table.columns, n=1)
        hint = (
            f"Did you mean `{keyword}={close[0]!r}`?" if close else f"Choose one with `{keyword}=`."
        )
        raise InputError(f"{table.name} has no column {name!r}. {_listing(table)} {hint}")
    return found[0]


def text_columns(table: Table, given: Names, usual: Names = None) -> list[int]:
    """`usual` are the columns that a model was trained on; unlike `given`, they may be absent."""
    wanted, usual = list(dict.fromkeys(listed(given))), listed(usual)
    if sorted(map(plain, wanted)) == sorted(map(plain, usual)):
        wanted.sort(key=lambda name: list(map(plain, usual)).index(plain(name)))
    if not wanted and len(usual) > 1:
        wanted = [name for name in usual if matches(table, name)]
        if 0 < len(wanted) < len(usual):
            log.warning("The model was trained on columns %s, and finds only %s.", usual, wanted)
    if wanted:
        return [named_column(table, name, "text") for name in wanted]
    return [_choose(table, "text", next(iter(usual), None), TEXT_NAMES, _looks_like_text, ())]


def joined(cells: list[str], columns: list[int]) -> str:
    if len(columns) == 1:
        return str(cells[columns[0]])
    return Cells([cells[column] for column in columns])


def names_of(table: Table, columns: list[int]) -> str | list[str]:
    """As a model remembers them."""
    names = [table.columns[column] for column in columns]
    return names if names[1:] else names[0]


def describe(table: Table, columns: list[int]) -> str:
    names = " and ".join(repr(table.columns[column]) for column in columns)
    return f"columns {names}" if columns[1:] else f"column {names}"


def label_column(table: Table, taken: Collection[int]) -> int:
    return _choose(table, "label", None, LABEL_NAMES, looks_like_labels, taken)


def sampled(table: Table) -> list[list[str]]:
    """Each column's first cells that are not empty."""
    sample = [cells for _, cells in islice(table.rows(), _SAMPLE_ROWS)]
    return [[cells[i] for cells in sample if cells[i].strip()] for i in range(len(table.columns))]


def _choose(
    table: Table,
    role: str,
    usual: str | None,
    names: Collection[str],
    looks_right: Callable[[Sequence[str]], bool],
    taken: Collection[int],
) -> int:
    if usual and matches(table, usual):
        return named_column(table, usual, role)
    values = sampled(table)
    free = [i for i, own in enumerate(values) if i not in taken and (own or not any(values))]
    likely = [i for i in free if looks_right(values[i])]
    is_exact = bool(matches(table, role))
    if role == "text" and table.columns[1:] and (likely or not is_exact):
        unfit = [i for i in free if values[i] and all(map(_NO_TEXT.fullmatch, values[i]))]
        free = [i for i in free if i not in unfit + matches(table, "label")]
        is_exact &= set(matches(table, role)).isdisjoint(unfit)
    known = [i for i in free if plain(table.columns[i]) in names]
    if is_exact:
        return _naming_rivals(table, role, named_column(table, role, role), known)
    if len(known) == 1:
        return _naming_rivals(table, role, known[0], likely)
    candidates = known or (free if len(free) == 1 else likely)
    if len(candidates) == 1:
        name = table.columns[candidates[0]]
        is_data = _looks_like_data(name) and not _is_evidently_a_header(table, values)
        require(
            not (is_data or name in values[candidates[0]]),
            f"{table.name} seems to have no header: its first row holds {name[:60]!r}. Add a row "
            f"of column names, such as text,label; or if that is a name, pass it to `{role}=`.",
        )
        return candidates[0]
    raise InputError(
        f"Cannot tell which column of {table.name} holds the {role}s. {_listing(table)} "
        f"Choose one with `{role}=`{', or repeat that to join several' * (role == 'text')}."
    )


def _is_evidently_a_header(table: Table, values: list[list[str]]) -> bool:
    """Whether, in each column of few values, the first row has one that no other has."""
    few = [
        (n, own)
        for n, own in zip(table.columns, values, strict=True)
        if own and looks_like_labels(own)
    ]
    return bool(few) and not any(name in own for name, own in few)


def _naming_rivals(table: Table, role: str, chosen: int, others: list[int]) -> int:
    if rivals := [repr(table.columns[column][:60]) for column in others if column != chosen]:
        message = "Taking %r for the %ss, though %s could be too. `%s=` chooses."
        log.warning(message, table.columns[chosen], role, " or ".join(rivals[:5]), role)
    return chosen


def matches(table: Table, name: str) -> list[int]:
    exact = [i for i, column in enumerate(table.columns) if column == name]
    return exact or [i for i, column in enumerate(table.columns) if plain(column) == plain(name)]


def _listing(table: Table) -> str:
    return f"Its columns are {', '.join(repr(name[:60]) for name in table.columns[:40])}."


def _looks_like_data(name: str) -> bool:
    return len(name.split()) > 2 or len(name.encode()) > 30 or name.endswith(tuple(".?!。"))


def _looks_like_text(values: Sequence[str]) -> bool:
    wordy = sum(
        (" " in value.strip() or not value.isascii())
        and 2 * sum(map(str.isalpha, value)) > len(value)
        for value in values
    )
    return 2 * min(wordy, len(set(values))) > len(values)


def looks_like_labels(values: Sequence[str]) -> bool:
    return 2 * len(set(values)) <= len(values)
