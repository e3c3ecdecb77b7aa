"""What the page's keys do. Each method that takes a `change` is a route."""

from typing import Any

from textkiln.errors import TextkilnError, first_line, require
from textkiln.labelling.page.messages import Answer, Change, ClassEdit, Undo
from textkiln.labelling.page.views import Json, Views
from textkiln.labelling.project import Project
from textkiln.labelling.store import Event, Labels


class ConflictError(TextkilnError):
    """Things are not as the page last saw them."""


class Desk:
    def __init__(self, project: Project, views: Views) -> None:
        self._project, self._views = project, views

    def take_edits(self) -> bool:
        """Says whether the table had any. Labelling goes on even if it cannot be used."""
        project, self._views.table_problem = self._project, None
        events = project.answers.count
        try:
            project.synchronise()
        except (OSError, TextkilnError) as error:
            self._views.table_problem = first_line(error)
        return project.answers.count != events

    def answer(self, change: Answer) -> Json:
        project, key, who = self._project, change.id, self._views.labeller(change.labeller)
        project.text(key)
        row = project.answers[key]
        wanted = project.as_labels(change.labels, change.new) if change.action == "label" else None
        if change.was is not None and wanted is not None:
            event = Event("review", key, wanted, who)
            seen = project.as_labels(change.was) if change.was else ()
            in_the_way = (row.standing.labels or ()) not in (wanted, seen)
        else:
            event = Event("skip" if wanted is None else "answer", key, wanted, who)
            # Someone else's answer is a second opinion, and never in the way.
            own = row.standing.labels if row.standing.decision else row.standing.answers.get(who)
            in_the_way = own not in (None, wanted)
        if in_the_way:
            raise _changed_elsewhere(row.standing.labels)
        last = row.events[-1] if row.events else None
        step = last.number if last and last[:4] == event[:4] else project.record(event)
        if change.was is None:
            self._views.turns.release(change.tab)
        return self._reply(change, saved=wanted, step=step, row=self._views.row(key))

    def undo(self, change: Undo) -> Json:
        row, who = self._project.answers[change.id], self._views.labeller(change.labeller)
        if undone := next((own for own in row.events if own.number == change.step), None):
            if (decision := row.standing.decision) and decision.number > undone.number:
                raise _changed_elsewhere(row.standing.labels)
            self._project.record(Event("undo", change.id, None, who, undone.number))
            if undone.kind != "review":
                self._views.turns.hold(change.tab, who, change.id)
        return self._reply(change, row=self._views.row(change.id))

    def edit_class(self, change: ClassEdit) -> Json:
        """Adds, removes or renames one."""
        project, old, saved = self._project, change.old, None
        if old is None:
            project.add_classes({change.new or "": ""})
        elif change.new is None:
            project.remove_class(old)
        elif (saved := project.name_for(old, change.new)) != old:
            if saved in project.sizes and not change.merge:
                raise ConflictError(f"There is a class {saved!r} already.")
            project.rename_class(old, saved)
        return self._reply(change, saved=saved)

    def take_themes(self, change: Change) -> Json:
        themes = self._views.offered()
        require(themes, "There are no themes to add.")
        self._project.add_classes({own.name: own.description for own in themes})
        return self._reply(change)

    def unskip(self, change: Change) -> Json:
        who = self._views.labeller(change.labeller)
        self._project.record(*(Event("unskip", key, None, who) for key in self._project.skipped))
        return self._reply(change)

    def _reply(self, change: Change, **more: Any) -> Json:
        self.take_edits()
        return self._views.state(change.tab, change.labeller) | more


def _changed_elsewhere(labels: Labels | None) -> ConflictError:
    now = "has no label" if labels is None else f"is labelled {', '.join(labels) or 'none'}"
    return ConflictError(f"This text was changed elsewhere, and now {now}.")
