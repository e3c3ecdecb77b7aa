"""Open a project: read its pool, find its folder, and bring an earlier release's up to date."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from textkiln._support.atomic import require_file_destination
from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.data.duplicates import letters_key
from textkiln.data.tables.columns import describe, joined, text_columns
from textkiln.data.tables.names import Names, plain
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import limited
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.unanswered import labelling_folder
from textkiln.data.tables.writer import with_added, writer_for
from textkiln.errors import InputError, require
from textkiln.labelling.answers import Answers
from textkiln.labelling.label_file import ID, LABEL, LABELLER, LabelFile
from textkiln.labelling.pool import Pool, id_of
from textkiln.labelling.project import FORMAT, STATE_FILE, Project, State
from textkiln.labelling.store import Event, Store
from textkiln.tasks.base import MAX_CLASSES
from textkiln.tasks.kinds import task_for

_ANSWERS = "answers.sqlite"


@contextmanager
def open_project(
    source: Path,
    out: Path,
    reading: TableOptions,
    classes: Mapping[str, str],
    multi_label: bool,
    labeller: str = "",
    usual: Names = None,
) -> Iterator[Project]:
    """Edits of the table count as the `labeller`'s. `usual` are a model's text columns."""
    require_file_destination(out)
    require(out.is_file() or not out.exists(), f"{out} is not a plain file. Choose another `out=`.")
    writer = writer_for(out)
    with open_table(source, reading, (usual,), lines_ok=True) as table:
        text_at = text_columns(table, reading.text, usual)
        log.info("Texts are in %s.", describe(table, text_at))
        rows = list(limited(table.rows(), f"The pool {table.name}", lambda r: sum(map(len, r[1]))))
    writer.require_room(rows, f"{table.name}, {table.unit}")
    cells = [row for _, row in rows if row != table.columns]
    del rows  # This frame lives as long as the project.
    pool = Pool([joined(row, text_at) for row in cells])
    require(pool.texts, f"{table.name} has no texts.")
    if extra := len(cells) - len(pool.texts):
        log.info("Passing over %s with an empty or repeated text.", count(extra, "row"))
    named = [LABEL if plain(name) == LABEL else name for name in table.columns]
    columns = with_added(named, [LABEL, ID, LABELLER])[:-1]

    def file_for(several: bool) -> LabelFile:
        return LabelFile(out, columns, text_at, task_for(several), table.schema)

    if not (folder := labelling_folder(out)).exists() and out.exists():
        _fetch_folder(file_for(True), source)
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder, out), closing(Store(folder / _ANSWERS)) as store:
        path, answers = folder / STATE_FILE, Answers(store)
        stored = FORMAT.read_json(path) if path.exists() else {}
        state = _started(stored, classes, multi_label)
        if answers.labels and not out.exists():
            log.warning("Writing %s again from %s. To start afresh, delete both.", out, folder)
        project = Project(
            pool, cells, file_for(state.multi_label), folder, state, answers, labeller
        )
        project.synchronise()
        _take_over_lists(stored, project)
        project.update(table=out.name)
        yield project


def _locked(folder: Path, out: Path) -> AcquireReturnProxy:
    try:
        return FileLock(folder / "lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another textkiln label is working on {out}. Stop it first.") from error


def _started(stored: dict[str, Any], classes: Mapping[str, str], multi_label: bool) -> State:
    state = State(**{name: stored[name] for name in asdict(State()) if name in stored})
    new = {n: text for n, text in classes.items() if n in state.classes or n not in state.listed}
    require(len(new) <= MAX_CLASSES, f"The limit is {MAX_CLASSES:,} classes.")
    return replace(
        state,
        multi_label=multi_label or state.multi_label,
        classes=state.classes | new,
        listed=list(dict.fromkeys([*state.listed, *classes])),
    )


def _take_over_lists(stored: dict[str, Any], project: Project) -> None:
    """Version 1 listed these texts in its state, by ids that took no note of signs."""
    if stored.get("format_version") != 1:
        return
    # Of texts that then counted as one, the table had the first.
    keys = sorted(project.texts, key=lambda key: -project.pool.rows.get(key, -1))
    now = {id_of(letters_key(t := project.texts[key]) or t.strip()): key for key in keys}
    confirmed, skipped = (
        [now.get(k, k) for k in stored.get(n, ())] for n in ("confirmed", "skipped")
    )
    reviews = [Event("review", k, project.labels[k]) for k in confirmed if k in project.labels]
    project.answers.add([*reviews, *(Event("skip", key) for key in skipped)])


def _fetch_folder(file: LabelFile, pool: Path) -> None:
    """Of a table that was moved or renamed without it, from where it is likely to lie."""
    ids = {(own.key, own.version) for own in file.read() if own.key and own.version}
    places = dict.fromkeys(own.resolve() for own in (file.path.parent, pool.parent, Path()))
    pattern = f"{labelling_folder(Path('*')).name}/{_ANSWERS}"
    for found in (own for place in places for own in sorted(place.glob(pattern)) if ids):
        try:
            former = found.parent.with_name(FORMAT.read_json(found.parent / STATE_FILE)["table"])
            if former.exists():
                continue
            with _locked(found.parent, former), closing(Store(found)) as store:
                answers = Answers(store)
            if all(version in answers[key].versions for key, version in ids):
                found.parent.rename(labelling_folder(file.path))
                log.info("%s was %s, so its folder has been moved along.", file.path, former)
                return
        except (InputError, OSError):  # It is someone else's, or in use.
            continue
    if ids:
        log.warning(
            "%s has no folder %s, so only its labels are known. If you moved it, move that too.",
            *(file.path, labelling_folder(file.path).name),
        )
