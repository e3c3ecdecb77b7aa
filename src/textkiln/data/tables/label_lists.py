"""Cells that hold several labels."""

import ast
import json
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from textkiln.errors import require

_SEPARATORS = ";|,"


def split_labels(cells: list[str], separator: str) -> list[list[str]]:
    """From lists as JSON or Python writes them, or from labels with the separator between."""
    require(separator, "`label_separator=` is empty. Give one, such as ';'.")
    distinct = set(cells)
    parts = {cell: _as_list(cell) for cell in distinct}
    plain = [cell for cell in distinct if parts[cell] is None]
    if not any(separator in cell for cell in plain):
        other = likely_separator(plain)
        require(
            not other,
            f"The labels seem to be joined by {other!r}. Add `label_separator={other!r}`.",
        )
    parts = {cell: cell.split(separator) if own is None else own for cell, own in parts.items()}
    clean = {
        cell: sorted({label.strip() for label in own or ()} - {""}) for cell, own in parts.items()
    }
    return [clean[cell] for cell in cells]


def only_label(cell: str, place: str) -> str:
    """Annotation tools write even one label as a list, and none as an empty one."""
    if (labels := _as_list(cell)) is None:
        return cell
    require(
        len(set(labels)) < 2,
        f"{place} has {len(labels)} labels. Keep one, or train with `multi_label=True`.",
    )
    return "".join(labels[:1])


def is_empty_list(cell: str) -> bool:
    return "".join(cell.split()) == "[]"


def likely_separator(labels: Collection[str]) -> str | None:
    """What joins these distinct labels' parts, if they look like lists."""
    for separator in _SEPARATORS:
        lists = [[part.strip() for part in label.split(separator)] for label in labels]
        uses = Counter(part for parts in lists for part in set(parts))
        # A name such as "Cards, lost" shares at most its start with other labels.
        shared = [all(uses[part] > 1 for part in parts) for parts in lists if parts[1:]]
        if shared and 2 * sum(shared) >= len(shared):
            return separator
    return None


def _as_list(cell: str) -> list[str] | None:
    if (cell := cell.strip()).startswith('{"') and cell.endswith("}"):
        # Label Studio's short exports wrap several choices like this.
        require(
            cell.startswith('{"choices":'),
            f"The label {cell[:60]} is a JSON object. Save each as a name, or a list of names.",
        )
        cell = cell[len('{"choices":') : -1].strip()
    if cell[:1] + cell[-1:] != "[]":
        return None
    with suppress(ValueError, RecursionError):
        items = json.loads(cell, parse_int=str, parse_float=str)
        return [
            item if isinstance(item, str) else json.dumps(item)
            for item in items
            if item is not None
        ]
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # numpy prints no commas, and Python would then run the strings together.
        return list(map(str, ast.literal_eval(cell.replace("' '", "', '"))))
    return None
