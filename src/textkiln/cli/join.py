from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from textkiln.cli.common import Data, Device, Label, MultiLabel, Reading, Separator, task_name
from textkiln.cli.output import print_evaluate
from textkiln.data.tables.labelled import read_training_rows
from textkiln.data.tables.options import TableOptions
from textkiln.errors import require
from textkiln.federated.privacy.policy import Policy


def join(
    invitation: Path,
    data: Data,
    /,
    *,
    out: Path | None = None,
    model: str | None = None,
    task: str | None = None,
    policy: Annotated[Policy, Parameter(name="*", group="The site's terms")] = Policy(),
    wait: float = 900,
    threads: int = 1,
    device: Device = "auto",
    label: Label = None,
    multi_label: MultiLabel = False,
    label_separator: Separator = ";",
    reading: Reading = TableOptions(),
) -> None:
    """At a site: take part in a run, and end with the model.

    Parameters
    ----------
    invitation
        This site's file from federate init.
    out
        The model folder to write; SITE-model by default. OUT.sent.jsonl logs what is sent.
    model
        This site's copy of the run's encoder. Needed unless that is one of the default ones.
        For a folder of IDX images, 2nn or cnn.
    task
        The run's task, as package.module:name. DATA is then whatever that task reads.
    wait
        Seconds to keep trying when the coordinator cannot be reached.
    threads
        For fine-tuning on a CPU. More are faster; 1 gives exactly the simulator's weights.
    """
    from textkiln._support.devices import choose_device
    from textkiln.federated.backends.network.credentials import Invitation

    invited, separator = Invitation.read(invitation), label_separator if multi_label else None
    out = out or Path(f"{Path(invited.site).name}-model")
    require(threads > 0 and wait >= 0, "--threads must be 1 or more, and --wait 0 or more.")
    where: dict[str, Any] = {"device": choose_device(device), "threads": threads}
    site: Any
    if name := task_name(task, model, multi_label or label or (policy.min_class_rows or 1) > 1):
        from textkiln.federated.tasks.modules.plan import ModulePlan, own_task, read_rows
        from textkiln.federated.tasks.modules.rows import Rows
        from textkiln.federated.tasks.modules.site import ModuleSite

        source = read_rows(own := own_task(name), data, "train")
        require(len(Rows(source, own.collate_fn if own else None)), f"{data} has no rows.")
        draft: Any = ModulePlan(task=name)
        site, texts = partial(ModuleSite, **where, source=source, own=own), []
    else:
        require(
            not data.is_dir(), f"{data} is a folder. Name the run's --model (2nn or cnn) or --task."
        )
        rows = read_training_rows(data, reading, label, separator=separator)

        from textkiln.federated.tasks.text.site import Encoders, Table, TextPlan, TextSite

        draft, texts = TextPlan(), rows.texts
        where |= {"table": Table(rows), "encoders": Encoders(device, texts), "own_model": model}
        site = partial(TextSite, **where)

    from textkiln.federated.backends.network.client import Client

    Client(invited, policy, draft, site, out, texts).join(wait)
    print(f"The run has finished. The model is in {out}.")
    if not name:
        print_evaluate(out)
