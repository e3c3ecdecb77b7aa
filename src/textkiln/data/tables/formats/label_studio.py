"""Label Studio's full export, as a column for each control that classifies a whole task."""

from typing import Any

from textkiln.data.tables.formats.json_lines import Record

# Where each kind of control keeps its answer.
_VALUES = {own: own for own in ("choices", "taxonomy", "rating", "number")} | {
    "pairwise": "selected"
}


def records(tasks: list[Record]) -> list[Record] | None:
    """None if these are no tasks of Label Studio's."""
    if not all(isinstance(own.get("data"), dict) and "annotations" in own for own in tasks):
        return None
    answers = [list(map(_answer, _submitted(task))) for task in tasks]
    controls = dict.fromkeys(name for own in answers for answer in own for name in answer)
    return [_record(task, own, controls) for task, own in zip(tasks, answers, strict=True)]


def _submitted(task: Record) -> list[Record]:
    done = [own for own in task["annotations"] if not own.get("was_cancelled")]
    return [own for own in done if own.get("ground_truth")] or done


def _answer(annotation: Record) -> Record:
    """Answers about a span of the text have a start."""
    whole = (r for r in annotation["result"] if r["type"] in _VALUES and "start" not in r["value"])
    return {own["from_name"]: own["value"][_VALUES[own["type"]]] for own in whole}


def _record(task: Record, answers: list[Record], controls: dict[str, None]) -> Record:
    """To tick nothing is an answer too. Where people differ, the cell has each one's response."""
    found: dict[str, Any] = dict(task["data"])
    for name in controls if answers else ():
        if name not in found or any(name in own for own in answers):
            given = [own.get(name, []) for own in answers]
            agree = all(own == given[0] for own in given)
            found[name] = given[0] if agree else [{"value": own} for own in given]
    return found
