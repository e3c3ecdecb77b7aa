"""A labelling project, worked as the page and a spreadsheet work it."""

import csv

from textkiln.data.tables.options import TableOptions
from textkiln.labelling.opening import open_project
from textkiln.labelling.pool import text_id
from textkiln.labelling.store import Event


def opened(pool, out, classes=(), several=False):
    return open_project(pool, out, TableOptions(), dict.fromkeys(classes, ""), several)


def act(project, event):
    project.take_edits()
    step = project.record(event)
    project.synchronise()
    return step


def label(project, text, *names, by=""):
    """Returns the step."""
    project.take_edits()
    kind = "review" if text_id(text) in project.labels and not by else "answer"
    return act(project, Event(kind, text_id(text), project.as_labels(names), by))


def undo(project, text):
    last = project.answers[text_id(text)].events[-1]
    act(project, Event("undo", last.row, of=last.number))


def labels(project):
    return {project.text(key): ";".join(own) for key, own in project.labels.items()}


def sheet(path, encoding="utf-8-sig", **dialect):
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file, **dialect))


def save(path, rows, encoding="utf-8", columns=None, **dialect):
    columns = columns or (list(rows[0]) if rows else ["text", "label", "textkiln_id"])
    draft = path.with_suffix(".draft")
    with draft.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", **dialect)
        writer.writeheader()
        writer.writerows(rows)
    draft.replace(path)


def in_table(path, **dialect):
    return {row["text"]: row["label"] for row in sheet(path, **dialect) if row["label"]}
