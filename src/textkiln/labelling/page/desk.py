"""What the page shows, and what its keys do. Each public method of `Desk` is a route."""

import time
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt

from textkiln.data.cells import cells_of
from textkiln.errors import TextkilnError
from textkiln.labelling.curve import SAMPLE_TO_ESTIMATE
from textkiln.labelling.page.advisor import Advisor
from textkiln.labelling.project import RANDOM_EVERY, Project
from textkiln.report.charts import line_chart

_LEASE_SECONDS = 300
_LIST_ROWS, _LIST_CHARACTERS = 100, 400

Json = dict[str, Any]
Text = Annotated[str, Field(max_length=10_000)]


class Change(BaseModel):
    tab: Text
    file: Text  # A tab may outlive its server, and the next one may have another file.


class Answer(Change):
    id: Text
    action: Literal["label", "skip", "undo"]
    labels: list[Text] = []
    was: list[Text] | None = None


class ClassEdit(Change):
    old: Text | None = None
    new: Text | None = None


class ConflictError(TextkilnError):
    """The text's label is not the one that the page last saw."""


class Wording(NamedTuple):
    """What only the command line knows."""

    next_command: Callable[[Project], str]
    respell: Callable[[str], str]  # a message's keywords as flags


class Desk:
    def __init__(self, project: Project, advisor: Advisor, wording: Wording) -> None:
        self._project, self._advisor, self._wording = project, advisor, wording
        self._shown: dict[str, tuple[str, float]] = {}  # by tab: a text's id, and until when

    def state(self, tab: Text = "", id: Text | None = None) -> Json:
        """With the text of that `id`, or else the one that this tab should label."""
        project, advisor, answered = self._project, self._advisor, self._project.answered
        key = (id or self._next(tab, answered)) if advisor.ready else None
        if key and key not in answered:
            self._shown[tab] = key, time.monotonic() + _LEASE_SECONDS
        curve = advisor.advice.curve
        return {
            "ready": advisor.ready,
            "file": str(project.file.path),
            "command": self._wording.next_command(project),
            "multi_label": project.task.several,
            "texts": len(project.pool.texts),
            "embedded": advisor.embedded,
            "labelled": len(project.file.labels),
            "skipped": len(answered) - len(project.file.labels),
            "classes": [
                {"name": name, "rows": rows, "description": project.state.classes.get(name, "")}
                for name, rows in project.sizes.items()
            ],
            "accuracy": curve and curve.points[-1][1],
            "levelled": bool(curve and curve.levelled),
            "problem": advisor.advice.problem,
            "item": key and self._item(key),
        }

    def answer(self, change: Answer) -> Json:
        """A page that got no reply can safely ask again."""
        project, key, action, was = self._project, change.id, change.action, change.was
        wanted = project.as_labels(change.labels) if action == "label" else None
        current = project.file.labels.get(key)
        if current != wanted and current != (None if was is None else tuple(sorted(was))):
            now = f"is labelled {', '.join(current or ()) or 'none'}"
            now = "has no label" if current is None else now
            raise ConflictError(f"This text was changed elsewhere, and now {now}.")
        if action == "label":
            project.label(key, change.labels)
            if was is not None and key not in project.state.confirmed:
                project.update(confirmed=[*project.state.confirmed, key])
        elif action == "skip":
            project.skip(key)
        else:
            project.withdraw(key)
        return self.state(change.tab, key if action == "undo" else None) | {"saved": wanted}

    def edit_class(self, change: ClassEdit) -> Json:
        """Adds, removes or renames one."""
        saved = None
        if change.old is None:
            saved = self._project.add_class(change.new or "")
        elif change.new is None:
            self._project.remove_class(change.old)
        else:
            saved = self._project.rename_class(change.old, change.new)
        return self.state(change.tab) | {"saved": saved}

    def unskip(self, change: Change) -> Json:
        self._project.update(skipped=[])
        return self.state(change.tab)

    def labelled(self, search: Text = "", start: NonNegativeInt = 0) -> Json:
        """Likely mistakes first, and then the latest."""
        project, advice, words = self._project, self._advisor.advice, search.casefold().split()
        labels, confirmed = project.file.labels, set(project.state.confirmed)
        doubts = {k: v for k, v in advice.suspects.items() if k in labels and k not in confirmed}
        keys = list(dict.fromkeys([*doubts, *reversed(labels)]))
        if words:
            said = {key: " ".join([project.text(key), *labels[key]]).casefold() for key in keys}
            keys = [key for key in keys if all(word in said[key] for word in words)]
        rows = [
            {
                "id": key,
                "text": project.text(key)[:_LIST_CHARACTERS],
                "labels": labels[key],
                "suggested": str(doubts[key].prediction) if key in doubts else None,
            }
            for key in keys[start : start + _LIST_ROWS]
        ]
        return {
            "total": len(keys),
            "rows": rows,
            "current": advice.version == self._advisor.version,
        }

    def progress(self) -> Json:
        self._advisor.want_curve()
        found: Json = {"current": self._advisor.curve_is_current, "needed": SAMPLE_TO_ESTIMATE}
        found["sample"] = len(self._project.sample())
        if curve := self._advisor.advice.curve:
            chart = line_chart({"Random sample": curve.points}, "Labels", "Accuracy", {}, True)
            found |= {"chart": chart, "summary": curve.summary()}
        return found

    def _next(self, tab: str, answered: set[str]) -> str | None:
        project, now = self._project, time.monotonic()
        self._shown = {t: shown for t, shown in self._shown.items() if shown[1] > now}
        own = [self._shown[tab][0]] if tab in self._shown else []
        elsewhere = {key for other, (key, _) in self._shown.items() if other != tab}
        drawn = project.reserve if (len(answered) + 1) % RANDOM_EVERY == 0 else ()
        chosen = chain(drawn, self._advisor.advice.queue)
        free = (k for k in chain(project.pending, chosen, project.pool.texts) if k not in elsewhere)
        keys = chain(own, free, elsewhere)
        return next((k for k in keys if k not in answered and project.has(k)), None)

    def _item(self, key: str) -> Json:
        text, advisor = self._project.text(key), self._advisor
        model, encoder = advisor.advice.model, advisor.encoder
        chances = []
        if model and encoder and text in encoder.vectors:
            row = model.probabilities([text])[0].round(4).tolist()
            chances = list(zip(model.taught.task.labels, row, strict=True))
        return {
            "id": key,
            "text": text,
            "columns": list(zip(self._project.file.text_columns, cells_of(text), strict=False)),
            "labels": self._project.file.labels.get(key),
            "chances": chances,
        }
