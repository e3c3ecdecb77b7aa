"""The tasks, by the name that is stored and by the settings that choose one."""

from collections.abc import Iterable
from typing import Any

from textkiln.tasks.base import Task
from textkiln.tasks.one_label import OneLabel
from textkiln.tasks.several_labels import SeveralLabels
from textkiln.tasks.with_other import WithOther

TASKS: dict[str, type[Task]] = {task.kind: task for task in (OneLabel, SeveralLabels, WithOther)}


def task_for(multi_label: bool, labels: Iterable[Any] = ()) -> Task:
    return (SeveralLabels if multi_label else OneLabel)(list(labels))


def with_other(known: Task, other: Any) -> Task:
    return known if other is None else WithOther([*known.labels, other])
