"""Arguments and output that several commands share."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from textkiln._support.progress import CONTROLS, printable
from textkiln.data.tables.options import TableOptions
from textkiln.errors import require
from textkiln.federated.options import Training
from textkiln.federated.settings import IMAGE_MODELS, Privacy
from textkiln.perturb.resources import Resources

_TABLE = Parameter(
    help="A table, such as a CSV file, or - for standard input.",
    allow_leading_hyphen=True,
)
Data = Annotated[Path, _TABLE]
OptionalData = Annotated[Path | None, _TABLE]
ModelFolder = Annotated[Path, Parameter(help="A model folder.")]
OutFolder = Annotated[Path, Parameter(help="The model folder to write.")]
Reading = Annotated[TableOptions, Parameter(name="*", group="Reading the table")]
Label = Annotated[
    str | None,
    Parameter(
        help="The column of labels, if that is not obvious.",
        group="Reading the table",
    ),
]
Protection = Annotated[
    Privacy, Parameter(name="*", group="Privacy", negative_bool="no-", negative=None)
]
TrainingOptions = Annotated[Training, Parameter(name="*", group="Training")]
MultiLabel = Annotated[
    bool, Parameter(help="Each row has any number of labels, or none.", group="Reading the table")
]
Separator = Annotated[
    str,
    Parameter(
        help="What stands between a cell's labels, with --multi-label.", group="Reading the table"
    ),
]
Windows = Annotated[
    int | None,
    Parameter(help="The most stretches of --max-length tokens to read of one text; 16 by default."),
]
WordResources = Annotated[Resources, Parameter(name="*", group="Changing words")]
Encoders = Annotated[
    tuple[str, ...] | None,
    Parameter(help="A Hugging Face encoder's name or folder. By default it suits the language."),
]
Device = Annotated[str, Parameter(help="auto, cpu, cuda, cuda:1 or mps.")]
Workers = Annotated[int | None, Parameter(help="Processes. By default one for each GPU or core.")]
Ray = Annotated[str | None, Parameter(help="The address of a Ray cluster to run the workers on.")]
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON, with scores as fractions.")]
Repair = Annotated[
    bool, Parameter(negative="--no-repair", help="Leave misspelt words as they are.")
]


def task_name(task: str | None, model: str | None, text_flags: object) -> str | None:
    """What a networked run trains, unless that is the text classifier."""
    require(not (task and model), "A --task has its own model. Leave out --model.")
    name = task or (model if model in IMAGE_MODELS else None)
    require(
        not (name and text_flags), f"Some of these flags are for texts only, and not for {name}."
    )
    return name


def print_json(result: Any) -> None:
    """JSON's own escapes keep control characters from the terminal, and the data exact."""
    text = json.dumps(result, ensure_ascii=False, indent=2)
    print(CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns: text to the left, counts and fractions (as percentages) right."""
    from rich.console import Console
    from rich.table import Table

    body, table = list(rows), Table(*map(_cell, header), box=None, pad_edge=False)
    for column, value in zip(table.columns, body[0] if body else header, strict=True):
        column.justify = "left" if isinstance(value, str) else "right"
    for row in body:
        table.add_row(*map(_cell, row))
    # Cells hold users' text, which is neither markup nor to be cut to the terminal's width.
    console = Console(width=1_000_000, markup=False, emoji=False)
    for line in console.render_lines(table, pad=False):
        print("".join(piece.text for piece in line).rstrip())


def print_section(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    """A table with a blank line after it, or nothing if it has no rows."""
    if body := list(rows):
        if title:
            print(title)
        print_table(header, body)
        print()


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if value is None:
        return "-"
    return f"{value:.1%}" if isinstance(value, float) else f"{value:,}"
