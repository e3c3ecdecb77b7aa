import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from cyclopts import Parameter

from textkiln._support.folders import check_destination
from textkiln._support.progress import log
from textkiln.cli.common import AsJson, Device, OptionalData, OutFolder, WordResources
from textkiln.cli.output import print_evaluate, print_json, print_next
from textkiln.cli.tables import TrainingTable, as_flags
from textkiln.cli.training_output import findings, print_findings
from textkiln.data.tables.classes import read_classes
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import Unlabelled, read_further_pool, read_pool
from textkiln.data.tables.spellings import spelt_as
from textkiln.errors import require
from textkiln.model.recipe import Recipe
from textkiln.perturb.resources import Resources

_NO_ESTIMATE = (
    "There is no estimate of its accuracy, and its confidences are not calibrated: both need "
    "labelled rows, which textkiln label helps to make."
)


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


class Settings(Recipe):
    """A recipe that knows which flags were `given`, since one may repeat its default."""

    given: dict[str, Any]

    def __new__(cls, **given: Any) -> Self:
        object.__setattr__(settings := super().__new__(cls), "given", given)
        return settings


def train(
    data: OptionalData = None,
    /,
    *,
    out: OutFolder,
    earlier: Annotated[Path | None, Parameter(name="--from")] = None,
    weight: str | None = None,
    classes: Path | None = None,
    unlabelled: Path | None = None,
    held: HeldOutRows = HeldOutRows(),
    table: TrainingTable = TrainingTable(),
    settings: Annotated[
        Settings, Parameter(name="*", group="Training", negative_bool="no-", negative=None)
    ] = Settings(),
    resources: WordResources = Resources(),
    as_json: AsJson = False,
    resume: bool = False,
    checkpoint_seconds: float = 30,
    device: Device = "auto",
) -> None:
    """Train a classifier on labelled texts, or from class names alone.

    Parameters
    ----------
    earlier
        A model whose encoder, columns and settings to take over. Only the head is solved again,
        unless --preset or --epochs is given. DATA needs all the rows, and not only the new ones.
    weight
        A column of numbers that say how much each row counts.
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
    recipe, before = Recipe(**settings.given), None
    if earlier:
        from textkiln.fitting.update import updated_recipe
        from textkiln.model.folder import load_model

        before = load_model(earlier, device)
        recipe = updated_recipe(before.recipe, settings.given)
    further = {"group": held.group, "time": held.time, "weight": weight}
    rows = table.read(data, recipe.multi_label, before, **further) if data else None
    unused = held.validation or any(further.values())
    require(rows or not unused, "--weight, --group, --time and --validation need labelled rows.")
    if rows:
        named = {new: named[old] for old, new in spelt_as(rows.sizes, named).items()}
    tested = None
    if rows and held.validation:
        usual, options = (
            (rows.text_column, rows.label_column),
            TableOptions(encoding=reading.encoding),
        )
        tested = read_labelled(
            held.validation, options, None, usual, None, rows.separator, rows.sizes
        )
    pool = Unlabelled()
    if unlabelled and rows:
        pool = read_further_pool(unlabelled, reading.encoding, rows.text_column)
    elif unlabelled:
        pool = read_pool(unlabelled, reading)

    from textkiln.fitting.material import Material
    from textkiln.fitting.train import Checkpoint, train_to_folder
    from textkiln.fitting.update import Update

    checkpoint = Checkpoint.beside(out, resume, checkpoint_seconds)
    material = replace(Material.of(rows, tested), classes=named, unlabelled=pool.texts)
    columns = (rows or pool).columns
    update = Update.of(before, material, recipe) if before else None
    inherited = update.inherited if update else None
    model = train_to_folder(
        material, columns, out, recipe, device, checkpoint, resources, inherited
    )
    if model is None:
        return
    found = findings(model, update.changes(model) if update else None)
    if as_json:
        print_json(found)
        if not rows:
            log.info(_NO_ESTIMATE)
        return
    source = f"{model.provenance['rows']:,} rows in" if rows else "the names of"
    print(
        f"Trained on {source} {len(model.labels):,} classes "
        f"in {time.monotonic() - started:.0f} s. The model is in {out}."
    )
    print_findings(found, columns.get("text_column"))
    if earlier:
        print_next("compare the two", "evaluate", out, "TEST.csv", "--against", earlier)
    elif rows:
        print_evaluate(out)
    else:
        print(_NO_ESTIMATE)
        flags = (*as_flags(reading), "--classes", classes, "--out", "labels.csv")
        print_next("label the texts that teach it most", "label", unlabelled or "POOL.csv", *flags)
