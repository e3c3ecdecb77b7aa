import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from textkiln._support.folders import check_destination
from textkiln._support.progress import log
from textkiln.cli.common import AsJson, Device, OptionalData, OutFolder, WordResources
from textkiln.cli.evaluate import overall, print_confusions
from textkiln.cli.output import print_evaluate, print_json, print_next, print_section
from textkiln.cli.tables import TrainingTable, as_flags
from textkiln.data.tables.classes import read_classes
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.names import listed
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import Unlabelled, read_further_pool, read_pool
from textkiln.errors import require
from textkiln.model.recipe import Recipe
from textkiln.perturb.resources import Resources

_NO_ESTIMATE = (
    "There is no estimate of its accuracy, and its confidences are not calibrated: both need "
    "labelled rows, which textkiln label helps to make."
)
_READINGS = {
    "joined": "{0} and {1} joined, as one text",
    "pair": "{0} and {1} as a pair",
    "reversed pair": "{1} and {0} as a pair",
    "span": "{1} as a span within {0}",
    "span first": "{0} as a span within {1}",
}


@Parameter(name="*", group="The estimate")
@dataclass(frozen=True)
class HeldOutRows:
    """Which rows to score on.

    Parameters
    ----------
    group
        A column, such as the customer, whose rows are held out together.
    time
        A column of dates, times or numbers. The latest rows are scored from the earlier ones.
    validation
        A table of other rows to score on. They are not learnt.
    """

    group: str | None = None
    time: str | None = None
    validation: Path | None = None


def train(
    data: OptionalData = None,
    /,
    *,
    out: OutFolder,
    classes: Path | None = None,
    unlabelled: Path | None = None,
    held: HeldOutRows = HeldOutRows(),
    table: TrainingTable = TrainingTable(),
    recipe: Annotated[
        Recipe, Parameter(name="*", group="Training", negative_bool="no-", negative=None)
    ] = Recipe(),
    resources: WordResources = Resources(),
    as_json: AsJson = False,
    resume: bool = False,
    checkpoint_seconds: float = 30,
    device: Device = "auto",
) -> None:
    """Train a classifier on labelled texts, or from class names alone.

    Parameters
    ----------
    classes
        Class names, one a line, with any description after a colon. DATA may then be left out.
    unlabelled
        More texts to learn from, such as real traffic: a table, or a file with one text a line.
    resume
        Go on from the checkpoint that a stopped run left beside the folder.
    checkpoint_seconds
        Time between checkpoints.
    """
    started, reading = time.monotonic(), table.reading
    check_destination(out)  # before the seconds that reading and importing take
    require(data or classes, "Give a table of texts and labels, or class names with --classes.")
    named = read_classes(classes, reading.encoding) if classes else {}
    rows = table.read(data, recipe.multi_label, group=held.group, time=held.time) if data else None
    require(rows or held == HeldOutRows(), "--group, --time and --validation need labelled rows.")
    tested = None
    if rows and held.validation:
        usual, options = (
            (rows.text_column, rows.label_column),
            TableOptions(encoding=reading.encoding),
        )
        tested = read_labelled(held.validation, options, None, usual, None, rows.separator)
    pool = Unlabelled()
    if unlabelled and rows:
        pool = read_further_pool(unlabelled, reading.encoding, rows.text_column)
    elif unlabelled:
        pool = read_pool(unlabelled, reading)

    from textkiln.fitting.material import Material
    from textkiln.fitting.train import Checkpoint, train_to_folder

    checkpoint = Checkpoint.beside(out, resume, checkpoint_seconds)
    material = replace(Material.of(rows, tested), classes=named, unlabelled=pool.texts)
    columns = (rows or pool).columns
    model = train_to_folder(material, columns, out, recipe, device, checkpoint, resources)
    if model is None:
        return
    estimate, encoder = model.provenance.get("estimate"), " + ".join(model.recipe.model or ())
    traffic = model.provenance.get("traffic")
    spec = max((own.spec for own in model.encoder.members), key=lambda own: own.reads_pairs)
    if as_json:
        tried = model.provenance.get("candidates", [])
        found = {
            "encoder": encoder,
            "reading": spec.reading,
            "estimate": estimate,
            "candidates": tried,
        }
        print_json(found | ({"unlabelled": traffic} if traffic else {}))
        if not rows:
            log.info(_NO_ESTIMATE)
        return
    source = f"{len(rows.texts):,} rows in" if rows else "the names of"
    print(
        f"Trained on {source} {len(model.labels):,} classes "
        f"in {time.monotonic() - started:.0f} s. The model is in {out}."
    )
    if len(names := listed(columns.get("text_column"))) == 2:
        print(f"It reads {_READINGS[spec.reading].format(*map(repr, names))}.")
    if estimate:
        _print_estimate(estimate)
    if traffic:
        print(
            "On the unlabelled texts it is about {estimated_accuracy:.0%}, and {unfamiliar:.0%} of "
            "them are unlike the labelled ones.".format(**traffic)
        )
    if rows:
        print_evaluate(out)
    else:
        print(_NO_ESTIMATE)
        flags = (*as_flags(reading), "--classes", classes, "--out", "labels.csv")
        print_next("label the texts that teach it most", "label", unlabelled or "POOL.csv", *flags)


def _print_estimate(estimate: dict[str, Any]) -> None:
    print()
    weakest = ([c["label"], c["rows"], c["f1"]] for c in estimate["weakest"])
    print_section(("Weakest classes", "Rows", "F1"), weakest)
    print_confusions(estimate["confusions"])
    low, high = estimate["interval"]
    print(f"Estimated from {estimate['rows']:,} held-out rows: {overall(estimate)}.")
    print(f"The accuracy on new texts like these is likely from {low:.1%} to {high:.1%}.")
    if "precision" in estimate:
        shares = "{answered:.1%} of them, {precision:.1%} rightly".format(**estimate)
        print(f"At a threshold of {estimate['threshold']:.3f} it answers {shares}.")
