"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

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
ModelFolder = Annotated[
    Path, Parameter(help="A model's folder, or its name on the Hugging Face Hub.")
]
OutFolder = Annotated[Path, Parameter(help="The model folder to write.")]
Reading = Annotated[TableOptions, Parameter(name="*", group="Reading the table")]
Label = Annotated[
    tuple[str, ...] | None,
    Parameter(
        help="The column of labels, if that is not obvious. Repeat it if there are several.",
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
Classes = Annotated[
    Path | None,
    Parameter(help="Class names, one a line, with any description after a colon."),
]
Other = Annotated[
    str | None,
    Parameter(help="A name for one more class, of the texts that fit no class. It needs no rows."),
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
