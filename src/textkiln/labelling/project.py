"""One pool on its way to being labelled: its answers and classes, and the table that shows them."""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln._support.storage import Format, write_json
from textkiln.data.cells import cells_of
from textkiln.data.tables.spellings import as_seen
from textkiln.data.tables.table import BLANK
from textkiln.encoders.remembering import Remembering
from textkiln.errors import require
from textkiln.labelling import merging
from textkiln.labelling.answers import Answers
from textkiln.labelling.garbling import is_garbled
from textkiln.labelling.label_file import SEPARATOR, LabelFile, Shown
from textkiln.labelling.matching import Spelling, row_keys
from textkiln.labelling.pool import Pool
from textkiln.labelling.quick_model import QuickModel, Taught
from textkiln.labelling.store import Event, Labels
from textkiln.tasks.base import MAX_CLASSES
from textkiln.tasks.kinds import task_for

FORMAT, STATE_FILE = Format("textkiln labelling state", 2), "state.json"
RANDOM_EVERY = 5  # One text in so many is drawn at random, to estimate accuracy on.
_MOST_DRAWN = 1000
_NAME_CHARACTERS = 200
_UNLABELLED_SAMPLE = 1000


@dataclass(frozen=True)
class State:
    """All that is no answer."""

    multi_label: bool = False
    classes: dict[str, str] = field(default_factory=dict)  # with descriptions; rows may add more
    listed: list[str] = field(default_factory=list)  # by the user at a start; some are renamed
    encoders: list[str] = field(default_factory=list)
    overlap: float = 0  # the share of texts that go to two labellers
    table: str = ""  # its name


@dataclass
class Project:
    pool: Pool
    cells: list[list[Any]]  # the pool's rows
    file: LabelFile
    folder: Path
    state: State
    answers: Answers
    labeller: str = ""  # who edits the table

    def __post_init__(self) -> None:
        # What the random draws come from. Choosing knows nothing of these texts: if it avoided
        # their neighbours, leaving one out would leave a hole, and the estimate would be too low.
        size = min(len(self.pool.texts) // RANDOM_EVERY, _MOST_DRAWN)
        self.reserve = dict.fromkeys(islice(self.pool.texts, size))
        self.task = task_for(self.state.multi_label)  # with no labels, since the classes change
        self.labels = self.answers.labels
        # Texts that someone has added to the table, or that the pool no longer has.
        stored = self.answers.rows.items()
        self._others = {key: row.text for key, row in stored if key not in self.pool.texts}
        self._others = {key: text for key, text in self._others.items() if text}
        self.texts: Mapping[str, str] = ChainMap(self.pool.texts, self._others)
        self.first: list[str] = []  # to ask about before any others

    def synchronise(self, blank: Iterable[str] = ()) -> None:
        """Take in what was edited in the table, and bring it up to date, with `blank` rows more."""
        self.take_edits()
        unshown, places = self.answers.unshown, self.file.places
        keys = sorted(unshown, key=lambda key: (self.answers[key].version, key))
        keys = [key for key in keys if key in self.labels or key in places]
        self.file.show({key: self._shown(key) for key in (*keys, *blank)}, self.folder / "backups")
        unshown.clear()

    def take_edits(self) -> bool:
        """Says whether anyone had saved the table."""
        if not self.file.has_changed:
            return False
        entries, answers = self.file.read(), self.answers
        keys = row_keys(entries, self.texts, self.file.recoded)
        matched = [(key, entry) for key, entry in zip(keys, entries, strict=True) if key]
        self._others.update((key, own.text) for key, own in matched if key not in self.texts)
        garbled = {
            k for k, own in matched if is_garbled(self.texts[k], own.text, self.file.recoded)
        }
        spelling = Spelling(entries, self.sizes, answers)
        edits = list(merging.edits(matched, answers, spelling, garbled))
        self.record(*(own._replace(labeller=self.labeller) for own in edits))
        self.file.adopt(keys)
        answers.unshown |= {*self.labels, *self.file.places}
        spelling.report()
        self._report(edits, len(garbled), bool(entries))
        return True

    def record(self, *events: Event) -> int:
        """They are on disk when this returns the last one's number."""
        new = {own.row for own in events if own.row and not self.answers[own.row].text}
        texts = {key: cells_of(self.text(key)) for key in new}
        return self.answers.add(own._replace(text=texts.get(own.row)) for own in events)

    def update(self, **changes: Any) -> None:
        state = replace(self.state, **changes)
        write_json(self.folder / STATE_FILE, FORMAT.stamp(asdict(state)))
        self.state = state

    def text(self, key: str) -> str:
        require(key in self.texts, "That text is not in this pool. Load the page again.")
        return self.texts[key]

    @property
    def size(self) -> int:
        """The pool's texts, and any others that are labelled or in the table."""
        others = (key in self.labels or key in self.file.places for key in self._others)
        return len(self.pool.texts) + sum(others)

    @property
    def sizes(self) -> dict[str, int]:
        """Every class, with its rows."""
        used = Counter(name for labels in self.labels.values() for name in labels)
        return dict.fromkeys(self.state.classes, 0) | dict(used)

    @property
    def skipped(self) -> list[str]:
        rows = self.answers.rows.items()
        keys = (key for key, row in rows if row.standing.skipped_by and key not in self.labels)
        return list(filter(self.texts.__contains__, keys))

    @property
    def answered(self) -> set[str]:
        return {*self.labels, *self.skipped}

    @property
    def pending(self) -> list[str]:
        """The file's rows that wait for a label."""
        answered = self.answered
        return [key for key in self.file.places if key not in answered]

    def taught(self, with_sample: bool = True) -> Taught:
        keys = (key for key in self.labels if with_sample or key not in self.reserve)
        task = replace(self.task, labels=list(self.sizes))
        return Taught(task, list(map(self._lesson, keys)), self.state.classes)

    def sample(self) -> list[tuple[str, Any]]:
        """A random sample: the reserve's order, up to the first text that has had no answer."""
        keys = takewhile(self.answered.__contains__, self.reserve)
        return [self._lesson(key) for key in keys if key in self.labels]

    def unlabelled(self, embedded: Container[str]) -> list[str]:
        """A random sample of the texts that have had no answer."""
        answered = self.answered
        rest = (text for key, text in self.pool.texts.items() if key not in answered)
        return list(islice(filter(embedded.__contains__, rest), _UNLABELLED_SAMPLE))

    def chooser(self, taken: set[str]) -> Callable[[Remembering, int], list[str]]:
        """Takes what it needs now, so that the slow work can run while the project changes."""
        taught = self.taught(with_sample=False)
        known = list(map(self.text, sorted(taken - self.reserve.keys())))
        wanted, taken = [key for key in self.first if key not in taken], taken | self.reserve.keys()

        def choose(encoder: Remembering, count: int) -> list[str]:
            first = wanted[:count]
            model, near = QuickModel.fit(encoder, taught), known + list(map(self.text, first))
            return first + self.pool.suggest(
                encoder, model, {*taken, *first}, near, count - len(first)
            )

        return choose

    def as_labels(self, names: Iterable[str], new: Collection[str] = ()) -> Labels:
        """A class's former name stands for it, unless that is asked for as a `new` one."""
        known, renamed = self.sizes, self.answers.renamed
        now = [name if name in known or name in new else renamed.get(name, name) for name in names]
        require(self.task.several or len(now) == 1, "Choose one label.")
        return tuple(sorted({self.spelt(name, known) for name in now}))

    def add_classes(self, classes: Mapping[str, str]) -> None:
        known = self.sizes
        self.update(
            classes={self.spelt(n, known): t for n, t in classes.items()} | self.state.classes
        )

    def name_for(self, old: str, name: str) -> str:
        """What the class would be called. If that is another's name, the two would be merged."""
        require(old in (sizes := self.sizes), f"There is no class {old!r} any more.")
        return self.spelt(name, sizes.keys() - {old})

    def rename_class(self, old: str, name: str) -> None:
        # The rows go first: a kill between the two writes then leaves only an empty class.
        self.record(Event("rename", "", (old, name)))
        classes = dict(self.state.classes)
        self.update(classes={name: classes.pop(old, "")} | classes)

    def remove_class(self, name: str) -> None:
        require(not self.sizes.get(name), f"{name!r} has rows. Rename it to merge it into another.")
        self.update(classes={n: text for n, text in self.state.classes.items() if n != name})

    def spelt(self, name: str, known: Collection[str]) -> str:
        """A name that looks like a class's is that class."""
        if name in known:
            return name
        name = " ".join(name.split())
        require(
            0 < len(name) <= _NAME_CHARACTERS, f"A name has 1 to {_NAME_CHARACTERS} characters."
        )
        require(len(known) < MAX_CLASSES, f"The limit is {MAX_CLASSES:,} classes.")
        require(
            not (self.task.several and SEPARATOR in name),
            f"A name cannot hold {SEPARATOR!r}, which stands between a row's labels.",
        )
        return next((other for other in sorted(known) if as_seen(other) == as_seen(name)), name)

    def _lesson(self, key: str) -> tuple[str, Any]:
        return self.text(key), self.task.answer(self.labels[key])

    def _shown(self, key: str) -> Shown:
        row = self.answers[key]
        if key in self.pool.rows:
            cells = self.cells[self.pool.rows[key]]
        else:
            own = dict(zip(self.file.text_at, cells_of(self.text(key)), strict=False))
            cells = [own.get(at, BLANK) for at in range(len(self.cells[0]))]
        return Shown(cells, row.standing.labels, row.version, row.standing.labellers)

    def _report(self, edits: list[Event], garbled: int, had_rows: bool) -> None:
        path, missing = self.file.path, self.labels.keys() - self.file.places.keys()
        if missing and had_rows:
            advice = "To take a label back, clear its cell."
            log.warning(
                "Putting back %s that %s lacks. %s", count(len(missing), "row"), path, advice
            )
        if garbled:
            log.warning("Putting back the letters that %s lost in %s.", path, count(garbled, "row"))
        conflicts = [
            f"{self.text(own.row)[:40]!r} stays {list(self.labels.get(own.row, ()))}, "
            f"and is not {list(own.labels or ())}"
            for own in edits
            if own.kind == "conflict"
        ]
        if conflicts:
            cause = f"{path} was saved from a copy that lacked newer answers"
            advice = "Settle that under Review, or open the table anew and edit it."
            log.warning("%s, so %s. %s", cause, some(conflicts, "; "), advice)
