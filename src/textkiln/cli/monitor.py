from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from textkiln._support.atomic import require_file_destination
from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.cli.common import AsJson, Device, ModelFolder, Reading, Repair
from textkiln.cli.output import one_line, print_json, print_next, print_section
from textkiln.cli.tables import as_flags
from textkiln.cli.themes import print_themes
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import read_pool

_SHOWN = 10
_TEXTS = Parameter(
    help="A table, a file with one text a line, or - for standard input.", allow_leading_hyphen=True
)


def monitor(
    model: ModelFolder,
    texts: Annotated[Path, _TEXTS],
    /,
    *,
    out: Path | None = None,
    as_json: AsJson = False,
    repair: Repair = True,
    device: Device = "auto",
    reading: Reading = TableOptions(),
) -> None:
    """Estimate how a model fares on texts that have no labels.

    Parameters
    ----------
    out
        An HTML page to write.
    """
    from textkiln.model.folder import load_model
    from textkiln.model.tabular import require_columns
    from textkiln.monitoring.monitor import monitor as run
    from textkiln.report.page import write_page

    if out:
        require_file_destination(out)
    loaded = load_model(model, device)
    pool = read_pool(texts, reading, loaded.columns.text_column)
    require_columns(loaded, pool.columns["text_column"])
    found = run(loaded, pool.texts, repair)
    if out:
        write_page(out, "monitor.html", name=str(model), found=found)
        log.info("The page is in %s.", out)
    if as_json:
        print_json(found)
    else:
        _print(found)
        if found["advice"].startswith("Label more"):
            flags = (*as_flags(reading), "--from", model, "--out", "labels.csv")
            print_next("label what it does not know", "label", texts, *flags)


def _print(found: dict[str, Any]) -> None:
    classes = (list(own.values()) for own in found["classes"][:_SHOWN])
    print_section(("Classes that moved most", "In training", "Now"), classes)
    print_section(
        ("Least familiar texts",), ([one_line(t, 78)] for t in found["examples"][:_SHOWN])
    )
    print_themes("Themes of the least familiar", found["themes"][:_SHOWN])
    trained, texts = found["training_estimate"], count(found["texts"], "text")
    then = f", against {trained:.0%} in training" if trained else ""
    print(f"The accuracy on these {texts} is about {found['estimated_accuracy']:.0%}{then}.")
    if found["unfamiliar"] is not None:
        print(
            f"Unfamiliar: {count(found['unfamiliar_texts'], 'text')}, or {found['unfamiliar']:.0%}."
        )
    if found["doubts"]:
        print("This estimate cannot be trusted.", *found["doubts"])
    print(found["advice"])
