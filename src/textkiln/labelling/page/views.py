"""What the page shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import NonNegativeInt

from textkiln.data.cells import cells_of
from textkiln.data.tables.spellings import as_seen
from textkiln.labelling.agreement import agreement
from textkiln.labelling.curve import SAMPLE_TO_ESTIMATE
from textkiln.labelling.page.advisor import Advisor
from textkiln.labelling.page.messages import Name, Text
from textkiln.labelling.page.turns import Turns
from textkiln.labelling.project import Project
from textkiln.report.charts import line_chart
from textkiln.themes.finding import Theme

_LIST_ROWS, _LIST_CHARACTERS = 100, 400
_OFFERS = 20

Json = dict[str, Any]


class Setting(NamedTuple):
    """What only the command line knows."""

    next_command: Callable[[Project], str]
    respell: Callable[[str], str]  # a message's keywords as flags
    shared: bool = False  # whether other machines can reach the page


class Views:
    def __init__(self, project: Project, advisor: Advisor, setting: Setting) -> None:
        self._project, self._advisor, self._setting = project, advisor, setting
        self.turns = Turns(project)
        self.table_problem: str | None = None

    def state(self, tab: Text = "", labeller: Name = "", id: Text | None = None) -> Json:
        """With the text of that `id`, to correct; or else the one that this tab should label."""
        project, advisor, who = self._project, self._advisor, self.labeller(labeller)
        is_team = self._setting.shared or project.state.overlap or any(project.answers.labellers)
        key, needs_name = id, bool(is_team and not who)
        if advisor.ready and not id and not needs_name:
            if key := self.turns.next(tab, who, advisor.advice.queue):
                self.turns.hold(tab, who, key)
        return self.tally() | {
            "ready": advisor.ready,
            "labeller": who,
            "needs_name": needs_name,
            "command": self._setting.next_command(project),
            "multi_label": project.task.several,
            "embedded": advisor.embedded,
            "classes": [
                {"name": name, "rows": rows, "description": project.state.classes.get(name, "")}
                for name, rows in project.sizes.items()
            ],
            "renamed": list(project.answers.renamed.items()),
            "item": self._item(key, bool(id)) if key and advisor.ready else None,
        }

    def tally(self) -> Json:
        project, advice = self._project, self._advisor.advice
        return {
            "texts": project.size,
            "labelled": len(project.labels),
            "skipped": len(project.skipped),
            "disputed": sum(row.standing.disputed for row in project.answers.rows.values()),
            "accuracy": advice.accuracy,
            "current": advice.version == self._advisor.version,
            "levelled": bool(advice.curve and advice.curve.levelled),
            "problem": advice.problem,
            "table_problem": self.table_problem and self._setting.respell(self.table_problem),
        }

    def labelled(self, search: Text = "", start: NonNegativeInt = 0) -> Json:
        """Disputes first, then likely mistakes, and then the latest."""
        project, words = self._project, search.casefold().split()
        disputed = (key for key, row in project.answers.rows.items() if row.standing.disputed)
        doubted = filter(self._suggestion, self._advisor.advice.suspects)
        keys = list(dict.fromkeys([*disputed, *doubted, *reversed(project.labels)]))
        if words:
            keys = [key for key in keys if all(word in self._said(key) for word in words)]
        rows = list(map(self.row, keys[start : start + _LIST_ROWS]))
        current = self._advisor.advice.version == self._advisor.version
        return {"total": len(keys), "rows": rows, "current": current}

    def progress(self) -> Json:
        project = self._project
        self._advisor.want_curve()
        found: Json = {"current": self._advisor.curve_is_current, "needed": SAMPLE_TO_ESTIMATE}
        found |= {"sample": len(project.sample()), "largest_sample": len(project.reserve)}
        if curve := self._advisor.advice.curve:
            chart = line_chart({"Random sample": curve.points}, "Labels", "Accuracy", {}, True)
            found |= {"chart": chart, "summary": curve.summary()}
        return found | {"team": agreement(project.answers.rows.values())}

    def naming(self, old: Text, new: Text) -> Json:
        """What a rename would do."""
        name = self._project.name_for(old, new)
        return {"merges_with": name if name != old and name in self._project.sizes else None}

    def labeller(self, given: str) -> str:
        """As this person's earlier answers spell it."""
        name = given or ("" if self._setting.shared else self._project.labeller)
        known = self._project.answers.labellers
        return next((own for own in known if as_seen(own) == as_seen(name)), name)

    def offered(self) -> list[Theme]:
        """The themes that are no classes yet, unless it is clear that none is wanted."""
        taken = {*self._project.sizes, *self._project.answers.renamed}
        left = [own for own in self._advisor.themes if own.name not in taken]
        unwanted = len(left) == len(self._advisor.themes) and len(self._project.labels) >= _OFFERS
        return [] if unwanted else left

    def row(self, key: str) -> Json:
        standing = self._project.answers[key].standing
        conflict = standing.conflict and standing.conflict.labels
        return {
            "id": key,
            "text": self._project.text(key)[:_LIST_CHARACTERS],
            "labels": standing.labels,
            "labellers": standing.labellers,
            "suggested": self._suggestion(key),
            # Who said what. The table has no name.
            "dispute": [
                *(standing.answers.items() if standing.disputed and not standing.conflict else ()),
                *([(None, conflict)] if standing.conflict else []),
            ],
        }

    def _said(self, key: str) -> str:
        standing = self._project.answers[key].standing
        parts = self._project.text(key), *(standing.labels or ()), *standing.answers
        return " ".join(parts).casefold()

    def _suggestion(self, key: str) -> str | None:
        doubt, own = self._advisor.advice.suspects.get(key), self._project.answers[key].standing
        # The advice may be from before the row's latest label.
        is_current = doubt and tuple(self._project.task.listed(doubt.label)) == own.labels
        return str(doubt.prediction) if doubt and is_current and not own.confirmed else None

    def _item(self, key: str, correcting: bool) -> Json:
        """A second labeller sees nothing of the first one's answer."""
        text, advisor = self._project.text(key), self._advisor
        model, encoder, themes = advisor.advice.model, advisor.encoder, self.offered()
        chances = []
        if encoder and text in encoder.vectors:
            themes.sort(key=lambda own: -own.centre @ encoder.vectors[text])
            if model:
                row = model.unseen([text])[0].round(4).tolist()
                chances = list(zip(model.taught.task.labels, row, strict=True))
        return (self.row(key) if correcting else {"id": key, "labels": None, "dispute": []}) | {
            "text": text,
            "columns": list(zip(self._project.file.text_columns, cells_of(text), strict=False)),
            "chances": chances,
            "themes": [{"name": own.name, "description": own.examples[0][:200]} for own in themes],
        }
