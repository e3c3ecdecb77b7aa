from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from textkiln.cli.common import (
    AsJson,
    Classes,
    Device,
    Label,
    MultiLabel,
    Other,
    Protection,
    Ray,
    Reading,
    Separator,
    TrainingOptions,
    Windows,
    Workers,
)
from textkiln.cli.federation_output import print_label_mix, print_outcome
from textkiln.cli.output import print_next
from textkiln.data.tables.classes import read_classes
from textkiln.data.tables.labelled import read_labelled, read_training_rows
from textkiln.data.tables.options import TableOptions
from textkiln.errors import require
from textkiln.federated.options import Split, Training
from textkiln.federated.privacy.policy import Policy
from textkiln.federated.settings import Privacy
from textkiln.model.recipe import Recipe


def simulate(
    data: Path,
    /,
    *,
    out: Path,
    test: Path | None = None,
    model: str | None = None,
    classes: Classes = None,
    other: Other = None,
    compare: bool = False,
    as_json: AsJson = False,
    resume: bool = False,
    random_head: bool = False,
    min_class_rows: int = 1,
    max_length: int = Recipe.max_length,
    windows: Windows = None,
    workers: Workers = None,
    ray: Ray = None,
    device: Device = "auto",
    label: Label = None,
    multi_label: MultiLabel = False,
    label_separator: Separator = ";",
    reading: Reading = TableOptions(),
    split: Annotated[Split, Parameter(name="*", group="Sites")] = Split(),
    training: TrainingOptions = Training(),
    privacy: Protection = Privacy(),
) -> None:
    """Split one data set over sites, and federate on this machine.

    Parameters
    ----------
    data
        A table of texts and labels, or a folder of IDX image files.
    out
        The model folder to write.
    test
        A table to score each round on. An IDX folder's own test files are used by default.
    model
        An encoder's name or folder. By default the sites' sums choose among a few. For images,
        2nn (the default) or cnn.
    compare
        Also train each site alone and all rows pooled, and plot accuracy by round.
    resume
        Go on from the last round that a stopped run finished.
    random_head
        For text: skip the closed-form start, as plain FedAvg does.
    min_class_rows
        For text: a site leaves out its classes with fewer rows. Real sites use 3.
    max_length
        Tokens that the encoder reads at once.
    """
    from textkiln._support.devices import choose_device
    from textkiln.federated.backends.local import Local
    from textkiln.federated.simulation.experiment import run_experiment
    from textkiln.federated.tasks.modules.experiment import ModulePlan, image_experiment

    if data.is_dir():
        for_texts = multi_label or windows or classes or other
        require(
            not for_texts, "--multi-label, --windows, --classes and --other are for texts only."
        )
        images = ModulePlan(privacy, task=model or "2nn")
        experiment = image_experiment(data, test, images, choose_device(device))
    else:
        from textkiln.federated.tasks.text.experiment import TextPlan, text_experiment

        separator = label_separator if multi_label else None
        rows = read_training_rows(
            data, reading, label, {"site_column": split.site_column}, separator
        )
        like_rows = ((rows.text_column, rows.label_column), None, separator, rows.sizes)
        test_rows = read_labelled(test, reading, label, *like_rows) if test else None
        draft = TextPlan(
            privacy,
            model=model,
            max_length=max_length,
            random_head=random_head,
            windows=windows,
            multi_label=multi_label,
            other=other,
        )
        policy = Policy(min_class_rows=min_class_rows)
        named = read_classes(classes, reading.encoding) if classes else {}
        experiment = text_experiment(rows, test_rows, draft, device, policy, named)
    machines = partial(Local, workers=workers, ray=ray, device=device)
    rest = (machines, resume, compare, None if as_json else print_label_mix)
    result = run_experiment(experiment, out, split, training, *rest)
    print_outcome(result, out, as_json)
    if not as_json:
        words = ("federate", "init", "keys", "SITE1", "SITE2", "--address", "HOST")
        print_next("invite real sites", *words)
