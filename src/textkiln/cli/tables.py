"""The flags that say how to read a table of texts and labels."""

from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from textkiln.cli.common import Label, Reading, Separator
from textkiln.data.tables.labelled import Labelled, read_training_rows
from textkiln.data.tables.options import TableOptions

if TYPE_CHECKING:
    from textkiln.model.model import Model

_GROUP = "Reading the table"


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True)
class TrainingTable:
    label: Label = None
    label_separator: Separator = ";"
    reading: Reading = TableOptions()

    def read(
        self, path: Path, multi_label: bool, earlier: "Model | None" = None, **further: str | None
    ) -> Labelled:
        """What is not given is as in the training of an `earlier` model."""
        separator, usual = self.label_separator, earlier.columns.names if earlier else (None, None)
        if earlier and separator == TrainingTable.label_separator:
            separator = earlier.columns.label_separator
        return read_training_rows(
            path, self.reading, self.label, further, separator if multi_label else None, usual
        )


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True)
class TestTable:
    """What is not given is as in the model's training."""

    label: Label = None
    label_separator: Annotated[
        str | None, Parameter(help="What stands between a cell's labels, if not as in training.")
    ] = None
    reading: Reading = TableOptions()

    def read(self, path: Path, model: "Model") -> Labelled:
        from textkiln.model.tabular import read_test_rows

        return read_test_rows(model, path, self.reading, self.label, self.label_separator)


def as_flags(options: Any) -> list[str]:
    """For the next command to read a table as this one did."""
    flags = []
    for field in fields(options):
        if is_dataclass(value := getattr(options, field.name)):
            flags += as_flags(value)
        elif value != field.default:
            values = value if isinstance(value, tuple) else [value]
            flags += [f"--{field.name.replace('_', '-')}={own}" for own in values]
    return flags
