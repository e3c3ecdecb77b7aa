from pathlib import Path

from textkiln.classifier.recipe import Recipe


def merge(
    *files: Path, out: Path, model: str | None = None, balance: float = Recipe.balance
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
    """
    from textkiln.text_federation.merge import merge_summaries

    merged = merge_summaries(files, out, model, balance)
    print(
        f"Merged {len(files):,} summaries of {merged.provenance['rows']:,} rows in "
        f"{len(merged.labels):,} classes. The model is in {out}."
    )
