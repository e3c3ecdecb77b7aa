from pathlib import Path

from textkiln._support.atomic import require_file_destination
from textkiln.cli.common import Data, Device, Label, MultiLabel, Reading, Separator, Windows
from textkiln.cli.output import megabytes, print_next
from textkiln.data.tables.labelled import read_training_rows
from textkiln.data.tables.options import TableOptions
from textkiln.federated.privacy.policy import MIN_CLASS_ROWS, Policy
from textkiln.model.recipe import Recipe


def summarize(
    data: Data,
    /,
    *,
    out: Path,
    model: str | None = None,
    min_class_rows: int = MIN_CLASS_ROWS,
    max_length: int = Recipe.max_length,
    windows: Windows = None,
    label: Label = None,
    multi_label: MultiLabel = False,
    label_separator: Separator = ";",
    reading: Reading = TableOptions(),
    device: Device = "auto",
) -> None:
    """At a site: sum up its rows in one file, for merge.

    Parameters
    ----------
    out
        The file to write. It holds no text, and nothing of names and numbers that only a row or
        two have. It shows each class's size, mean embedding and hashed character n-grams.
    model
        The encoder, which must be the same at every site. By default the file has sums for a
        few that suit the language, and merge chooses among them.
    min_class_rows
        Leave out classes with fewer rows, since their mean says much about each row.
    max_length
        Tokens that the encoder reads at once; the same at every site.
    """
    from textkiln.federated.tasks.text.merge import TextPlan, write_summary

    require_file_destination(out)
    separator = label_separator if multi_label else None
    rows = read_training_rows(data, reading, label, separator=separator)
    draft = TextPlan(model=model, max_length=max_length, windows=windows, multi_label=multi_label)
    made = write_summary(rows, out, draft, Policy(min_class_rows=min_class_rows), device)
    print(
        f"Summarised {made['total']:,} rows in {len(made['sizes']):,} classes to {out} "
        f"({megabytes(out.stat().st_size)})."
    )
    words = ("federate", "merge", out, "OTHER.summary", "--out", "model")
    print_next("merge it with the other sites' files", *words)
