"""What annotation tools add to a row: an accept or reject, and one row for each person."""

from collections import defaultdict
from collections.abc import Sequence

from textkiln.data.tables.label_cells import Said, majority
from textkiln.data.tables.table import Table

_VERDICTS = {"accept", "reject", "ignore", ""}
# The columns that name a task, and one that shows each row to be one person's answer to it.
_TASKS = (("_task_hash", "_annotator_id"), ("_task_hash", "_session_id"), ("id", "annotation_id"))


def further_columns(table: Table) -> dict[str, int]:
    """The places of the columns `answer` and `task`, if the table has them."""
    at = {name: place for place, name in enumerate(table.columns)}
    task = next((task for task, person in _TASKS if task in at and person in at), "")
    return {
        role: at[name]
        for role, name in (("task", task), ("answer", "answer"))
        if name and name in at
    }


def with_verdicts(said: Sequence[Said], answers: Sequence[str], several: bool) -> list[Said] | None:
    """Prodigy keeps the label of a row that was rejected. None if these are no such answers."""
    if not set(answers) <= _VERDICTS or "accept" not in answers:
        return None
    names = {name for own in said if isinstance(own, list) for name in own}
    found: dict[str, Said] = {}
    if names <= _VERDICTS:  # The answers are the labels.
        found["reject"] = ["reject"]
    elif len(names) == 1:  # The question was yes or no.
        found["reject"] = [] if several else [f"not {min(names)}"]
    return [own if a == "accept" else found.get(a) for own, a in zip(said, answers, strict=True)]


def by_task(said: Sequence[Said], tasks: Sequence[object]) -> dict[int, Said]:
    """The first row of each task, with what most of its rows say."""
    rows = defaultdict(list)
    for row, task in enumerate(tasks):
        rows[task].append(row)
    return {own[0]: majority([said[row] for row in own]) for own in rows.values()}
