from pathlib import Path
from typing import Any

from textkiln.cli.common import (
    AsJson,
    Classes,
    Device,
    Label,
    MultiLabel,
    Other,
    Protection,
    Reading,
    Separator,
    TrainingOptions,
    Windows,
    task_name,
)
from textkiln.cli.federation_output import print_outcome
from textkiln.cli.output import print_evaluate
from textkiln.data.tables.classes import read_classes, read_label_names
from textkiln.data.tables.labelled import read_labelled
from textkiln.data.tables.options import TableOptions
from textkiln.federated.options import Training
from textkiln.federated.plan import Plan
from textkiln.federated.settings import Privacy
from textkiln.model.recipe import Recipe


def coordinate(
    federation: Path,
    /,
    *,
    out: Path,
    test: Path | None = None,
    validation: float | None = None,
    labels: Path | None = None,
    model: str | None = None,
    task: str | None = None,
    classes: Classes = None,
    other: Other = None,
    as_json: AsJson = False,
    resume: bool = False,
    random_head: bool = False,
    max_length: int = Recipe.max_length,
    windows: Windows = None,
    max_site_rows: int | None = None,
    timeout: float = 3600,
    wait: float = 900,
    listen: str | None = None,
    device: Device = "auto",
    label: Label = None,
    multi_label: MultiLabel = False,
    label_separator: Separator = ";",
    reading: Reading = TableOptions(),
    training: TrainingOptions = Training(),
    privacy: Protection = Privacy(),
) -> None:
    """Wait for the sites, train with them, and send them the model.

    Parameters
    ----------
    federation
        The folder that init made.
    out
        The model folder to write.
    test
        A table to score each round on, here; or an IDX folder, or the task's data.
    validation
        The share of rows that sites hold out to score on. Without --test and --epsilon it is 0.1,
        unless the run is one-round and can score itself.
    labels
        One label a line, or a table of them. Sites then do not name theirs. --epsilon needs it.
    model
        An encoder's name or folder. By default the sites' sums choose among a few. For
        images, 2nn or cnn.
    task
        Your own model and data, as package.module:name. Each site must name it too.
    resume
        Go on from the last round that a stopped run finished.
    random_head
        Skip the closed-form start, as plain FedAvg does.
    max_length
        Tokens that the encoder reads at once.
    max_site_rows
        Count no site as more than this many rows, whatever it claims.
    timeout
        Seconds that a site has to answer a request, such as for a round's update.
    wait
        Seconds to wait for all sites at the start, and for a quorum before a round.
    listen
        The HOST or HOST:PORT to listen on. By default all interfaces, at the port given to init.
    """
    from textkiln._support.devices import choose_device
    from textkiln.federated import run
    from textkiln.federated.backends.network.credentials import Federation
    from textkiln.federated.learner import Learner

    members, place = Federation(federation), choose_device(device)
    for_texts = labels or windows or multi_label or random_head or classes or other
    name = task_name(task, model, for_texts)
    scored = test or privacy.epsilon or (not name and training.is_exact(privacy))
    share = (0 if scored else 0.1) if validation is None else validation
    common: dict[str, Any] = {"validation": share, "max_site_rows": max_site_rows}
    learner: Learner[Any]
    draft: Plan
    if name:
        from textkiln.federated.tasks.modules.learner import ModuleLearner
        from textkiln.federated.tasks.modules.plan import ModulePlan, own_task, read_rows

        own = own_task(name)
        learner = ModuleLearner(own, place, read_rows(own, test, "test") if test else None)
        draft = ModulePlan(privacy, task=name, **common)
    else:
        from textkiln.federated.tasks.text.learner import Encoders, TextLearner, TextPlan

        separator = label_separator if multi_label else None
        rows = read_labelled(test, reading, label, separator=separator) if test else None
        named = read_classes(classes, reading.encoding) if classes else {}
        learner = TextLearner(Encoders(device), rows, classes=named)
        columns = {"text_column": list(reading.text or ()), "label_separator": separator}
        draft = TextPlan(
            privacy,
            labels=read_label_names(labels, reading.encoding) if labels else [],
            model=model,
            max_length=max_length,
            random_head=random_head,
            windows=windows,
            multi_label=multi_label,
            other=other,
            columns={} if rows else {key: value for key, value in columns.items() if value},
            **common,
        )

    from textkiln.federated.backends.network.coordinator import Network

    network = Network(members, out, training.quorum or 1, resume, listen, timeout, wait)
    result = run.coordinate(learner, draft, training, network, out)
    print_outcome(result, out, as_json)
    if not (as_json or name):
        print_evaluate(out)
