from pathlib import Path

from textkiln.cli.common import Data, Device, Label, Reading
from textkiln.errors import import_extra, require
from textkiln.progress import log
from textkiln.tables.options import TableOptions


def join(
    invitation: Path,
    data: Data,
    /,
    *,
    out: Path | None = None,
    model: str | None = None,
    require_secure_aggregation: bool = False,
    max_epsilon: float | None = None,
    min_class_rows: int = 1,
    wait: float = 900,
    threads: int = 1,
    device: Device = "auto",
    label: Label = None,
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
    require_secure_aggregation
        Refuse a run in which the coordinator would see this site's own numbers.
    max_epsilon
        Refuse any run but a one-round one that protects each row at least this well.
    min_class_rows
        Leave out classes with fewer rows, since their mean says much about each row.
    wait
        Seconds to keep trying when the coordinator cannot be reached.
    threads
        For fine-tuning on a CPU. More are faster; 1 gives exactly the simulator's weights.
    """
    import textkiln.network  # noqa: F401  (turns Flower's telemetry off before it loads)
    from textkiln.folders import check_destination
    from textkiln.tables.labelled import read_training_rows

    import_extra("flwr", "flower")
    from textkiln.network.credentials import Invitation

    require(threads > 0 and wait >= 0, "--threads must be 1 or more, and --wait 0 or more.")
    invited = Invitation.read(invitation)
    out = out or Path(f"{Path(invited.site).name}-model")
    check_destination(out)
    rows = read_training_rows(data, reading, label)

    from textkiln.network.flower.connection import Connection
    from textkiln.network.site.client import Attendance
    from textkiln.network.site.policy import Terms
    from textkiln.text_federation.site import Choices

    sent_log = Path(f"{out.resolve()}.sent.jsonl")
    log.info("This site runs only its own textkiln, and logs what it sends in %s.", sent_log)
    choices = Choices(model, min_class_rows, device, threads)
    terms = Terms(require_secure_aggregation, max_epsilon, bool(model), min_class_rows > 1)
    Attendance(Connection(invited, wait), rows, choices, terms, out, sent_log).run()
    print(f"The run has finished. The model is in {out}.")
