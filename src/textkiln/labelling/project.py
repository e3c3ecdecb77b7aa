"""One pool on its way to being labelled: its labels, classes and skipped texts, all on disk."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from textkiln._support.atomic import require_file_destination
from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln._support.storage import Format, write_json
from textkiln.data.tables.columns import describe, joined, text_columns
from textkiln.data.tables.labelled import as_seen
from textkiln.data.tables.names import plain
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import limited
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.table import BLANK
from textkiln.data.tables.unanswered import labelling_folder
from textkiln.data.tables.writer import with_added, writer_for
from textkiln.encoders.remembering import Remembering
from textkiln.errors import InputError, require
from textkiln.labelling.label_file import LABEL, SEPARATOR, LabelFile, Labels
from textkiln.labelling.pool import Pool
from textkiln.labelling.quick_model import QuickModel, Taught
from textkiln.tasks.base import MAX_CLASSES, Task
from textkiln.tasks.kinds import task_for

FORMAT = Format("textkiln labelling state", 1)
RANDOM_EVERY = 5  # One text in so many is drawn at random, to estimate accuracy on.
_MOST_DRAWN = 1000
_NAME_CHARACTERS = 200
_UNLABELLED_SAMPLE = 1000


@dataclass(frozen=True)
class State:
    """What the table of labels has no place for. Texts are given by their ids."""

    multi_label: bool = False
    classes: dict[str, str] = field(default_factory=dict)  # with descriptions; rows may add more
    listed: list[str] = field(default_factory=list)  # by the user at a start; some are renamed
    skipped: list[str] = field(default_factory=list)
    confirmed: list[str] = field(default_factory=list)  # looked at again, and so no suspects
    encoders: list[str] = field(default_factory=list)


@contextmanager
def open_project(
    source: Path, out: Path, reading: TableOptions, classes: Mapping[str, str], multi_label: bool
) -> Iterator["Project"]:
    require_file_destination(out)
    require(out.is_file() or not out.exists(), f"{out} is not a plain file. Choose another `out=`.")
    writer = writer_for(out)
    with open_table(source, reading, lines_ok=True) as table:
        text_at = text_columns(table, reading.text)
        log.info("Texts are in %s.", describe(table, text_at))
        rows = list(limited(table.rows(), f"The pool {table.name}", lambda r: sum(map(len, r[1]))))
    writer.require_room(rows, f"{table.name}, {table.unit}")
    cells = [row for _, row in rows if row != table.columns]
    del rows  # This frame lives as long as the project.
    pool = Pool([joined(row, text_at) for row in cells])
    require(pool.texts, f"{table.name} has no texts.")
    if extra := len(cells) - len(pool.texts):
        log.info("Passing over %s with an empty or repeated text.", count(extra, "row"))
    columns = with_added([LABEL if plain(c) == LABEL else c for c in table.columns], [LABEL])
    (folder := labelling_folder(out)).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another textkiln label is working on {out}. Stop it first.") from error
    with lock:
        state = _stored(folder / "state.json") if out.exists() else State()
        new = {
            n: text for n, text in classes.items() if n in state.classes or n not in state.listed
        }
        require(len(new) <= MAX_CLASSES, f"The limit is {MAX_CLASSES:,} classes.")
        state = replace(
            state,
            multi_label=multi_label or state.multi_label,
            classes=state.classes | new,
            listed=list(dict.fromkeys([*state.listed, *classes])),
        )
        task = task_for(state.multi_label)
        file = LabelFile(out, columns, text_at, task, folder, table.schema)
        yield Project(pool, cells, file, folder, state, task)


def _stored(path: Path) -> State:
    if not path.exists():
        return State()
    stored = FORMAT.read_json(path)
    return State(**{name: stored[name] for name in asdict(State()) if name in stored})


@dataclass
class Project:
    pool: Pool
    cells: list[list[Any]]  # the pool's rows
    file: LabelFile
    folder: Path
    state: State
    task: Task  # with no labels, since the classes change

    def __post_init__(self) -> None:
        # What the random draws come from. Choosing knows nothing of these texts: if it avoided
        # their neighbours, leaving one out would leave a hole, and the estimate would be too low.
        size = min(len(self.pool.texts) // RANDOM_EVERY, _MOST_DRAWN)
        self.reserve = dict.fromkeys(islice(self.pool.texts, size))
        self.refresh()
        if not self.file.path.exists():
            self.file.add({})
        self.update()

    def refresh(self) -> bool:
        return self.file.refresh(self.state.classes)

    def update(self, **changes: Any) -> None:
        state = replace(self.state, **changes)
        write_json(self.folder / "state.json", FORMAT.stamp(asdict(state)))
        self.state = state

    def has(self, key: str) -> bool:
        """Rows may have been taken out of either file since the id was noted."""
        return key in self.pool.texts or key in self.file.texts

    def text(self, key: str) -> str:
        require(self.has(key), "That text is not in this pool. Load the page again.")
        return self.pool.texts.get(key) or self.file.texts[key]

    @property
    def sizes(self) -> dict[str, int]:
        """Every class, with its rows."""
        used = Counter(name for labels in self.file.labels.values() for name in labels)
        return dict.fromkeys(self.state.classes, 0) | dict(used)

    @property
    def answered(self) -> set[str]:
        return {*self.file.labels, *filter(self.has, self.state.skipped)}

    @property
    def pending(self) -> list[str]:
        """The file's rows that wait for a label."""
        answered = self.answered
        return [key for key in self.file.texts if key not in answered]

    def taught(self, with_sample: bool = True) -> Taught:
        keys = (key for key in self.file.labels if with_sample or key not in self.reserve)
        task = replace(self.task, labels=list(self.sizes))
        return Taught(task, list(map(self._lesson, keys)), self.state.classes)

    def sample(self) -> list[tuple[str, Any]]:
        """A random sample: the reserve's order, up to the first text that has had no answer."""
        keys = takewhile(self.answered.__contains__, self.reserve)
        return [self._lesson(key) for key in keys if key in self.file.labels]

    def unlabelled(self, embedded: Container[str]) -> list[str]:
        """A random sample of the rest of the pool."""
        rest = (text for key, text in self.pool.texts.items() if key not in self.file.labels)
        return list(islice(filter(embedded.__contains__, rest), _UNLABELLED_SAMPLE))

    def chooser(self, taken: set[str]) -> Callable[[Remembering, int], list[str]]:
        """Takes what it needs now, so that the slow work can run while the project changes."""
        taught = self.taught(with_sample=False)
        known = list(map(self.text, sorted(taken - self.reserve.keys())))

        def choose(encoder: Remembering, count: int) -> list[str]:
            model = QuickModel.fit(encoder, taught)
            return self.pool.suggest(encoder, model, taken | self.reserve.keys(), known, count)

        return choose

    def add_blank(self, keys: list[str]) -> None:
        self.file.add({key: (self.text(key), self._cells(key), None) for key in keys})

    def label(self, key: str, names: list[str]) -> None:
        labels, text = self.as_labels(names), self.text(key)
        if key not in self.file.texts:
            self.file.add({key: (text, self._cells(key), labels)})
        elif labels != self.file.labels.get(key):
            self.file.change({key: labels})

    def as_labels(self, names: list[str]) -> Labels:
        require(self.task.several or len(names) == 1, "Choose one label.")
        known = self.sizes
        return tuple(sorted({self._spelt(name, known) for name in names}))

    def skip(self, key: str) -> None:
        self.text(key)
        self.update(skipped=list(dict.fromkeys([*self.state.skipped, key])))

    def withdraw(self, key: str) -> None:
        """Take back a label, or a skip."""
        if key in self.file.labels:
            self.file.withdraw(key, self._cells(key))
        if key in self.state.skipped:
            self.update(skipped=[other for other in self.state.skipped if other != key])

    def add_class(self, name: str) -> str:
        name = self._spelt(name, self.sizes)
        self.update(classes={name: ""} | self.state.classes)
        return name

    def rename_class(self, old: str, name: str) -> str:
        """Onto another class's name, this merges the two."""
        require(old in (sizes := self.sizes), f"There is no class {old!r} any more.")
        name = self._spelt(name, {other: size for other, size in sizes.items() if other != old})
        # The rows go first: a kill between the two writes then leaves only an empty class.
        self.file.change(
            {
                key: tuple(sorted({name if own == old else own for own in labels}))
                for key, labels in self.file.labels.items()
                if old in labels
            }
        )
        classes = dict(self.state.classes)
        self.update(classes={name: classes.pop(old, "")} | classes)
        return name

    def remove_class(self, name: str) -> None:
        require(not self.sizes.get(name), f"{name!r} has rows. Rename it to merge it into another.")
        self.update(classes={n: text for n, text in self.state.classes.items() if n != name})

    def _lesson(self, key: str) -> tuple[str, Any]:
        return self.text(key), self.task.answer(self.file.labels[key])

    def _cells(self, key: str) -> list[Any]:
        row = self.pool.rows.get(key)
        return [BLANK] * len(self.cells[0]) if row is None else self.cells[row]

    def _spelt(self, name: str, known: Mapping[str, int]) -> str:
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
        return next((other for other in known if as_seen(other) == as_seen(name)), name)
