from pathlib import Path

from textkiln.cli.common import Reading
from textkiln.cli.output import print_evaluate
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import first_texts
from textkiln.model.recipe import Recipe


def merge(
    *files: Path,
    out: Path,
    model: str | None = None,
    balance: float = Recipe.balance,
    words: Path | None = None,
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
    """
    from textkiln.federated.tasks.text.merge import merge_summaries

    own_texts = first_texts(words, reading) if words else []
    merged = merge_summaries(files, out, model, balance, own_texts)
    print(
        f"Merged {len(files):,} summaries of {merged.provenance['rows']:,} rows in "
        f"{len(merged.labels):,} classes. The model is in {out}."
    )
    print_evaluate(out)
