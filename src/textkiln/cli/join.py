from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from textkiln.cli.common import Data, Device, Label, MultiLabel, Reading, Separator
from textkiln.network.site.policy import Policy
from textkiln.tables.labelled import read_training_rows
from textkiln.tables.options import TableOptions


def join(
    invitation: Path,
    data: Data,
    /,
    *,
    out: Path | None = None,
    model: str | None = None,
    policy: Annotated[Policy, Parameter(name="*")] = Policy(),
    wait: float = 900,
    threads: int = 1,
    device: Device = "auto",
    label: Label = None,
    multi_label: MultiLabel = False,
    label_separator: Separator = ";",
    reading: Reading = TableOptions(),
) -> None:
    """At a site: take part in a coordinator's run, and end with the model.

    Parameters
    ----------
    invitation
        This site's file from federate init.
    out
        The model folder to write; SITE-model by default. OUT.sent.jsonl logs what is sent.
    model
        This site's copy of the run's encoder. Needed unless that is one of the default ones.
    wait
        Seconds to keep trying when the coordinator cannot be reached.
    threads
        For fine-tuning on a CPU. More are faster; 1 gives exactly the simulator's weights.
    """
    from textkiln.network.credentials import Invitation

    invited, separator = Invitation.read(invitation), label_separator if multi_label else None
    rows = read_training_rows(data, reading, label, separator=separator)
    out = out or Path(f"{Path(invited.site).name}-model")

    from textkiln.text_federation.site import join

    join(invited, rows, out, policy, model, device, threads, wait)
    print(f"The run has finished. The model is in {out}.")
