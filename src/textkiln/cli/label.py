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
    earlier: Annotated[Path | None, Parameter(name="--from")] = None,
    labeller: str = "",
    overlap: float | None = None,
    host: str = "127.0.0.1",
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
    earlier
        A model whose classes to start from. The texts that it knows least come first.
    labeller
        Your name, which is kept with each of your answers.
    overlap
        The share of the texts that go to two labellers, such as 0.1, to see how well they agree.
    host
        The address to listen on. With 0.0.0.0, colleagues who have the token can reach the page.
    port
        The page's port, or 0 for any free one.
    more
        Open no page, but add this many texts to the table, to label in a spreadsheet.
    """
    require(more is None or more > 0, "--next must be 1 or more.")
    require(overlap is None or 0 <= overlap <= 1, "--overlap is a share from 0 to 1, such as 0.1.")
    require(not (more and overlap), "--overlap needs the page, since a table has one label a row.")
    labeller = " ".join(labeller.split())
    require(len(labeller) <= 80, "--labeller may have 80 characters.")
    named, before = read_classes(classes, reading.encoding) if classes else {}, None
    with ExitStack() as stack:
        listener = None if more else stack.enter_context(listen_on_flag(host, port))
        if listener:
            from textkiln.labelling.page.server import Setting, serve_page
        from textkiln.labelling.from_model import ask_first_what_is_unknown
        from textkiln.labelling.opening import open_project
        from textkiln.labelling.spreadsheet import add_next
        from textkiln.model.folder import load_model

        if earlier:
            before = load_model(earlier, device)
            named = dict.fromkeys(map(str, before.labels), "") | named
            multi_label |= before.task.several
        usual = before.columns.text_column if before else None
        opened = open_project(pool, out, reading, named, multi_label, labeller, usual)
        project = stack.enter_context(opened)
        if overlap is not None:
            project.update(overlap=overlap)
        if before:
            ask_first_what_is_unknown(project, before)
        if listener:
            setting = Setting(lambda own: command_line(*training(own)), respell)
            serve_page(project, listener, model, device, setting)
            project.synchronise()
        elif more:
            added, curve = add_next(project, more, model, device)
            print(f"Added {count(added, 'text')} to {out}." if added else "The pool has run out.")
            if curve:
                print(curve.summary())
        if waiting := len(project.pending):
            form = " Put ; between labels, and type [] for none." * project.task.several
            rows = count(waiting, "row")
            print(f"Fill in the column 'label' in {rows}, and run this again.{form}")
        if done := len(project.labels):
            print(f"{out} has {count(done, 'labelled text')}.")
            print_next("train on them", *training(project))


def training(project: "Project") -> list[object]:
    """The command that reads the labels as they are meant."""
    columns = project.file.text_columns
    named = None if columns == ["text"] else tuple(columns)
    flags = as_flags(TableOptions(text=named, sheet=project.file.sheet))
    flags += ["--multi-label"] * project.task.several
    return ["train", project.file.path, *flags, "--out", "model"]
