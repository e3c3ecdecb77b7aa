from pathlib import Path

from textkiln.cli.common import Classes, Label, MultiLabel, Other, Reading, Separator
from textkiln.cli.output import print_evaluate
from textkiln.data.tables.classes import read_classes
from textkiln.data.tables.labelled import read_training_rows
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import first_texts
from textkiln.errors import require
from textkiln.model.recipe import Recipe


def merge(
    *files: Path,
    out: Path,
    model: str | None = None,
    classes: Classes = None,
    other: Other = None,
    balance: float = Recipe.balance,
    words: Path | None = None,
    own: Path | None = None,
    label: Label = None,
    multi_label: MultiLabel = False,
    label_separator: Separator = ";",
    reading: Reading = TableOptions(),
) -> None:
    """Anywhere: make the model from the sites' summaries.

    Parameters
    ----------
    files
        One summary from each site.
    out
        The model folder to write.
    model
        Where to find the sites' encoder, if not under the name that they used.
    balance
        How much to favour classes with few rows; 0 does not.
    words
        At a site: its own table or texts. This copy then also repairs spelling to their words.
    own
        At a site: the table that it summarised. This says what the site has gained over training
        alone, and does what --words does.
    """
    from textkiln.federated.tasks.text.merge import TextPlan, merge_summaries

    require(not (words and own), "--own does what --words does. Give one of them.")
    texts = first_texts(words, reading) if words else []
    separator = label_separator if multi_label else None
    rows = read_training_rows(own, reading, label, separator=separator) if own else None
    named = read_classes(classes, reading.encoding) if classes else {}
    draft = TextPlan(model=model, other=other)
    merged = merge_summaries(files, out, draft, balance, named, texts, rows)
    print(
        f"Merged {len(files):,} summaries of {merged.provenance['rows']:,} rows in "
        f"{len(merged.labels):,} classes. The model is in {out}."
    )
    print_evaluate(out)
