from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from textkiln._support.phrases import count
from textkiln._support.sockets import listen_on_flag
from textkiln.cli.common import Device, Encoders, MultiLabel, Reading
from textkiln.cli.flags import respell
from textkiln.cli.output import command_line, print_next
from textkiln.cli.tables import as_flags
from textkiln.data.tables.classes import read_classes
from textkiln.data.tables.options import TableOptions
from textkiln.errors import require

if TYPE_CHECKING:
    from textkiln.labelling.project import Project


def label(
    pool: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    out: Path,
    classes: Path | None = None,
    port: int = 8765,
    more: Annotated[int | None, Parameter(name="--next")] = None,
    model: Encoders = None,
    device: Device = "auto",
    multi_label: MultiLabel = False,
    reading: Reading = TableOptions(),
) -> None:
    """Label the texts that teach a model most, in your browser.

    Parameters
    ----------
    pool
        The texts: a table, or a file with one text a line.
    out
        The table of labels, such as labels.csv. If it exists, labelling goes on from there.
    classes
        A file of class names, as for train. More can be added at any time.
    port
        The page's port on this machine, or 0 for any free one.
    more
        Open no page, but add this many texts to the table, to label in a spreadsheet.
    """
    require(more is None or more > 0, "--next must be 1 or more.")
    named = read_classes(classes, reading.encoding) if classes else {}
    with ExitStack() as stack:
        listener = None if more else stack.enter_context(listen_on_flag("127.0.0.1", port))
        if listener:
            from textkiln.labelling.page.server import Wording, serve_page
        from textkiln.labelling.project import open_project
        from textkiln.labelling.spreadsheet import add_next

        project = stack.enter_context(open_project(pool, out, reading, named, multi_label))
        if listener:
            wording = Wording(lambda own: command_line(*training(own)), respell)
            serve_page(project, listener, model, device, wording)
        elif more:
            added, curve = add_next(project, more, model, device)
            print(f"Added {count(added, 'text')} to {out}." if added else "The pool has run out.")
            if curve:
                print(curve.summary())
        if waiting := len(project.pending):
            form = " Put ; between labels, and type [] for none." * project.task.several
            rows = count(waiting, "row")
            print(f"Fill in the column 'label' in {rows}, and run this again.{form}")
        if done := len(project.file.labels):
            print(f"{out} has {count(done, 'labelled text')}.")
            print_next("train on them", *training(project))


def training(project: "Project") -> list[object]:
    """The command that reads the labels as they are meant."""
    columns = project.file.text_columns
    named = None if columns == ["text"] else tuple(columns)
    flags = as_flags(TableOptions(text=named, sheet=project.file.sheet))
    flags += ["--multi-label"] * project.task.several
    return ["train", project.file.path, *flags, "--out", "model"]
