"""What the stored events add up to: each row's label, who gave it, and what is in dispute."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from textkiln.data.cells import Cells
from textkiln.labelling.store import Event, Labels, Store


@dataclass
class Standing:
    """A row's, after the events that have not been undone."""

    labels: Labels | None = None
    answers: dict[str, Labels] = field(default_factory=dict)  # by labeller, the first first
    skipped_by: set[str] = field(default_factory=set)
    decision: Event | None = None
    conflict: Event | None = None
    confirmed: bool = False  # looked at again and left as it was, and so no suspect

    def take(self, event: Event) -> None:
        match event.kind:
            case "answer":
                self.answers[event.labeller] = event.labels or ()
            case "skip":
                self.skipped_by.add(event.labeller)
            case "unskip":
                self.skipped_by.clear()
            case "conflict":
                self.conflict = event
            case "review" | "edit" if event.labels is None:
                self.answers, self.decision, self.conflict, self.confirmed = {}, None, None, False
            case "review" | "edit":
                self.confirmed = event.labels == self.labels and not self.disputed
                self.decision, self.conflict = event, None
        commonest = next(iter(dict(Counter(self.answers.values()).most_common(1))), None)
        self.labels = self.decision.labels if self.decision else commonest

    @property
    def disputed(self) -> bool:
        return bool(self.conflict) or (not self.decision and len(set(self.answers.values())) > 1)

    @property
    def labellers(self) -> list[str]:
        """Those who gave it its label."""
        if self.decision and self.decision.labeller:
            return [self.decision.labeller]
        return [name for name, own in self.answers.items() if name and own == self.labels]


@dataclass
class Row:
    text: str = ""
    events: list[Event] = field(default_factory=list)  # with their classes' present names
    standing: Standing = field(default_factory=Standing)
    # Its labels as they were spelt at the time, by the number of each event that changed them.
    versions: dict[int, Labels | None] = field(default_factory=lambda: {0: None})

    @property
    def version(self) -> int:
        return next(reversed(self.versions))


class Answers:
    def __init__(self, store: Store) -> None:
        self._store, self.count = store, 0  # of the events
        self.labellers: dict[str, None] = {}
        self.rows: dict[str, Row] = {}
        self.labels: dict[str, Labels] = {}  # the oldest first
        self.renamed: dict[str, str] = {}  # the present name of each class that had another
        self.unshown: set[str] = set()  # the rows that the table may be behind on
        for event in store.events():
            self._take(event)

    def __getitem__(self, key: str) -> Row:
        return self.rows.get(key) or Row()

    def add(self, events: Iterable[Event]) -> int:
        """Returns the last one's number."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        numbered = enumerate(events, start=self.count + 1)
        new = [own._replace(number=number, time=time) for number, own in numbered]
        self._store.add(new)
        for event in new:
            self._take(event)
        return self.count

    def _take(self, event: Event) -> None:
        self.count = event.number
        self.labellers[event.labeller] = None
        if event.kind == "rename":
            self._rename(*event.labels or ())
            return
        row = self.rows.setdefault(event.row, Row())
        if event.text:
            row.text = Cells(event.text) if event.text[1:] else event.text[0]
        if event.kind == "undo":
            row.events = [own for own in row.events if own.number != event.of]
        else:
            row.events.append(event)
        self._update(event.row)

    def _rename(self, old: str, new: str) -> None:
        self.renamed = {name: new if now == old else now for name, now in self.renamed.items()}
        self.renamed[old] = new
        self.renamed.pop(new, None)
        for key, row in self.rows.items():
            for at, own in enumerate(row.events):
                if own.labels and old in own.labels:
                    labels = tuple(sorted({new if name == old else name for name in own.labels}))
                    row.events[at] = own._replace(labels=labels)
                    self._update(key)

    def _update(self, key: str) -> None:
        row = self.rows[key]
        row.standing = standing = Standing()
        for event in row.events:
            standing.take(event)
        if standing.labels != row.versions[row.version]:
            row.versions[self.count] = standing.labels
        if standing.labels is None:
            self.labels.pop(key, None)
        else:
            self.labels[key] = standing.labels
        self.unshown.add(key)
