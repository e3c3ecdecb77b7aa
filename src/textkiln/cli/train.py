import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from textkiln.classifier.recipe import Recipe
from textkiln.cli.common import Data, Device, Label, Reading, WordResources
from textkiln.perturb.resources import Resources
from textkiln.tables.labelled import read_training_rows
from textkiln.tables.lists import read_texts
from textkiln.tables.options import TableOptions


def train(
    data: Data,
    /,
    *,
    out: Path,
    unlabelled: Path | None = None,
    label: Label = None,
    reading: Reading = TableOptions(),
    recipe: Annotated[
        Recipe, Parameter(name="*", group="Training", negative_bool="no-", negative=None)
    ] = Recipe(),
    resources: WordResources = Resources(),
    resume: bool = False,
    checkpoint_seconds: float = 30,
    device: Device = "auto",
) -> None:
    """Train a classifier on a table of texts and labels.

    Parameters
    ----------
    out
        The model folder to write.
    unlabelled
        More texts of the same classes to learn from: a table, or a file with one text a line.
    resume
        Go on from the checkpoint that a stopped run left beside the folder.
    checkpoint_seconds
        Time between checkpoints.
    """
    started = time.monotonic()
    rows = read_training_rows(data, reading, label)
    pool = read_texts(unlabelled, reading.encoding, rows.text_column) if unlabelled else []

    from textkiln.classifier.train import Checkpoint, train_to_folder

    checkpoint = Checkpoint.beside(out, resume, checkpoint_seconds)
    if model := train_to_folder(rows, out, recipe, device, checkpoint, resources, pool):
        print(
            f"Trained on {len(rows.texts):,} rows in {len(model.labels):,} classes "
            f"in {time.monotonic() - started:.0f} s. The model is in {out}."
        )
