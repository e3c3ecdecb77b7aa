from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from textkiln._support.atomic import require_file_destination
from textkiln._support.phrases import count
from textkiln.cli.common import AsJson, Device, Encoders, Reading
from textkiln.cli.output import one_line, print_json, print_next, print_section
from textkiln.cli.tables import as_flags
from textkiln.data.tables.classes import write_classes
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import read_pool
from textkiln.data.tables.writer import writer_for


def themes(
    pool: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    out: Path | None = None,
    as_json: AsJson = False,
    model: Encoders = None,
    device: Device = "auto",
    reading: Reading = TableOptions(),
) -> None:
    """Group texts by what they are about, to find your classes.

    Parameters
    ----------
    pool
        The texts: a table, a file with one text a line, or - for standard input.
    out
        A file of classes to write, such as classes.txt, for --classes of label and train.
    """
    if out:
        require_file_destination(out)
        writer_for(out)
    texts = read_pool(pool, reading).texts

    from textkiln.data.language import main_language
    from textkiln.encoders.defaults import default_candidates
    from textkiln.encoders.loading import load_frozen
    from textkiln.model.recipe import Recipe
    from textkiln.themes.finding import find_themes

    specs = Recipe(model=model).encoders(lambda: default_candidates(main_language(texts))[:1])
    found = find_themes(texts, load_frozen(specs, device).inner.embed)
    if out:
        write_classes(out, {own.name: own.description for own in found})
    listed = [own.to_json() for own in found]
    if as_json:
        print_json({"themes": listed})
        return
    print_themes("Theme", listed)
    grouped = count(sum(len(own.rows) for own in found), "text")
    print(f"Found {count(len(found), 'theme')} in {grouped}.")
    if out:
        print(f"They are in {out}. Rename, merge and delete them there as you see fit.")
        flags = (*as_flags(reading), "--classes", out, "--out", "labels.csv")
        print_next("label the texts that teach a model most", "label", pool, *flags)
    else:
        print("Add --out classes.txt to keep them as classes.")


def print_themes(title: str, themes: list[dict[str, Any]]) -> None:
    rows = ([own["name"], len(own["rows"]), one_line(own["examples"][0], 60)] for own in themes)
    print_section((title, "Texts", "A typical text"), rows)
