"""Work out what someone has changed in a saved copy of the table, however old that copy is.

Each row's id names the version of its label that the copy was given, so a label that differs from
that version was edited, and one that does not is at worst out of date. A row that is missing says
nothing, since the copy may be old or cut short.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from textkiln.labelling.answers import Answers, Row
from textkiln.labelling.label_file import Entry
from textkiln.labelling.matching import Spelling
from textkiln.labelling.store import Event, Labels


def edits(
    matched: Sequence[tuple[str, Entry]], answers: Answers, spelling: Spelling, garbled: set[str]
) -> Iterator[Event]:
    """`garbled` are the rows whose texts were spoilt, and whose labels may be too."""
    edited: dict[str, Labels | None] = {}
    # In an order that sorting the table does not change. A table with no ids has only its own.
    for key, entry in sorted(matched, key=lambda own: (own[1].key or "")[::-1]):
        row = answers[key]
        version = entry.version if entry.key == key and entry.version in row.versions else None
        base = None if version is None else row.versions[version]
        typed = entry.labels and spelling(entry.labels, base, key in garbled)
        if (entry.labels and typed is None) or (version is not None and typed == base):
            if typed is None or not _reverts(row, version):
                continue
        labels = spelling.present(typed)
        earlier = map(spelling.present, row.versions.values())
        kind = _kind(row, labels, version, labels in earlier)
        if kind and key in edited:  # The text is in the table twice.
            kind = "conflict" if labels not in (edited[key], None) else None
        if kind:
            edited.setdefault(key, labels)
            yield Event(kind, key, labels, of=version)


def _kind(
    row: Row, labels: Labels | None, version: int | None, had_them: bool
) -> Literal["edit", "conflict"] | None:
    if labels == row.standing.labels:
        return None
    if version == row.version:
        return "edit"
    from_this_copy = [own for own in row.events if own.kind in ("edit", "conflict")]
    from_this_copy = [own for own in from_this_copy if own.of == version]
    if version is not None and from_this_copy[-1:] == [row.standing.decision] and not had_them:
        return "edit"  # The sheet is still open, and has been changed again.
    if labels is None or any(own.labels == labels for own in from_this_copy[-1:]):
        return None
    if not had_them and (version is None or row.standing.labels is None):
        return "edit"
    return "conflict" if row.standing.labels is not None or version is not None else None


def _reverts(row: Row, version: int | None) -> bool:
    """Whether a sheet that was saved with an edit is now saved without it, or an older copy is."""
    last = row.standing.decision
    return bool(last and last.kind == "edit" and last.of == version)
