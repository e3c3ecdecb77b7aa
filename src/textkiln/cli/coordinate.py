import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from textkiln.classifier.recipe import Recipe
from textkiln.cli.common import AsJson, Device, Label, Reading
from textkiln.cli.federation_options import Protection, Training
from textkiln.cli.federation_output import describe_privacy, print_outcome, record_files
from textkiln.errors import TrainingError, import_extra, require
from textkiln.federated.settings import Privacy, Rounds
from textkiln.progress import log
from textkiln.tables.options import TableOptions

if TYPE_CHECKING:
    from textkiln.text_federation.plan import Plan


def coordinate(
    federation: Path,
    /,
    *,
    out: Path,
    test: Path | None = None,
    validation: float | None = None,
    labels: Path | None = None,
    model: str | None = None,
    as_json: AsJson = False,
    resume: bool = False,
    random_head: bool = False,
    max_length: int = Recipe.max_length,
    max_site_rows: int | None = None,
    timeout: float = 3600,
    wait: float = 900,
    listen: str | None = None,
    device: Device = "auto",
    label: Label = None,
    reading: Reading = TableOptions(),
    training: Annotated[Training, Parameter(name="*", group="Training")] = Training(),
    privacy: Protection = Privacy(),
) -> None:
    """Run a federation: wait for its sites to join, train, and send them the model.

    Parameters
    ----------
    federation
        The folder that init made.
    out
        The model folder to write.
    test
        A table to score each round on, here.
    validation
        The share of rows that sites hold out to score on; 0.1 without --test and --epsilon.
    labels
        One label a line, or a table of them. Sites then do not name theirs. --epsilon needs it.
    model
        An encoder's name or folder. By default one that suits the sites' languages.
    resume
        Go on from the last round that a stopped run finished.
    random_head
        Skip the closed-form start, as plain FedAvg does.
    max_length
        Tokens of each text that the encoder reads.
    max_site_rows
        Count no site as more than this many rows, whatever it claims.
    timeout
        Seconds that a site has to answer a request, such as for a round's update.
    wait
        Seconds to wait for all sites at the start, and for a quorum before a round.
    listen
        The HOST or HOST:PORT to listen on. By default all interfaces, at the port given to init.
    """
    import textkiln.network  # noqa: F401  (turns Flower's telemetry off before it loads)
    from textkiln.folders import check_destination
    from textkiln.tables.labelled import read_labelled
    from textkiln.tables.lists import read_labels

    import_extra("flwr", "flower")
    from textkiln.classifier.folder import save_model
    from textkiln.devices import choose_device
    from textkiln.federated.simulation.experiment import results
    from textkiln.network.coordinator.run import Coordinator
    from textkiln.network.coordinator.sites import Sites
    from textkiln.network.credentials import Federation
    from textkiln.network.flower.superlink import SuperLink
    from textkiln.text_federation.plan import Plan
    from textkiln.text_federation.task import default_rounds

    check_destination(out)
    choose_device(device)
    require(0 < timeout < 1e7 and wait >= 0, "--timeout must be above 0, and --wait 0 or more.")
    members, strategy = Federation(federation), training.strategy or "one-round"
    sites, _ = members.members()
    require(sites, f"{federation} has no sites left. Add some with textkiln federate invite.")
    recipe = Recipe(max_length=max_length)

    def rounds_for(width: int) -> Rounds | None:
        return training.settings(strategy, default_rounds(strategy, recipe, width), privacy)

    rounds = rounds_for(1)
    training.warn_of_unused(rounds)
    plan = Plan(
        privacy=privacy,
        seed=training.seed,
        validation=(0 if test or privacy.epsilon else 0.1) if validation is None else validation,
        max_length=max_length,
        sampler=training.sampler,
        adversary=training.adversary,
        random_head=random_head or bool(rounds and privacy.epsilon),
        max_site_rows=max_site_rows,
        sharers=training.sharers(privacy, len(sites)),
        rounds=rounds,
        labels=read_labels(labels, reading.encoding) if labels else [],
        model=model,
    )
    _check(plan)
    promise = describe_privacy(privacy, rounds, plan.sharers)
    link = SuperLink(members)
    coordinator = Coordinator(
        Sites(link, timeout, wait),
        plan,
        rounds_for,
        _fingerprint(plan, training),
        training.quorum or 1,
        read_labelled(test, reading, label) if test else None,
        device,
        Path(f"{out.resolve()}.textkiln-run"),
    )
    with link.open(listen):
        log.info("Sites can join at %s.", members.address)
        try:
            finished = coordinator.run(resume)
        except TrainingError as error:
            # After other errors the sites keep waiting, for the corrected command.
            coordinator.abandon(error)
            raise
        result = results(finished.history) | {"strategy": strategy, "privacy": promise}
        result["sites"] = [
            {"name": n, "rows": r or None} for n, r in finished.opening.site_rows.items()
        ]
        save_model(finished.model, out, record_files(result, finished.history))
        coordinator.hand_out(finished)
    print_outcome(result, finished.history, out, as_json)


def _check(plan: "Plan") -> None:
    require(0 <= plan.validation < 1, "--validation must be at least 0 and below 1.")
    require(
        plan.max_site_rows is None or plan.max_site_rows > 0, "--max-site-rows must be above 0."
    )
    require(plan.rounds or not plan.random_head, "--random-head needs a multi-round --strategy.")
    if plan.privacy.epsilon:
        require(
            plan.labels,
            "With --epsilon the sites do not say which labels they have, since one rare label "
            "would give a row away. List all labels in a file, one a line, for --labels.",
        )
        require(
            not plan.validation and not plan.max_site_rows,
            "With --epsilon the sites send neither scores nor exact numbers of rows. "
            "Leave out --validation and --max-site-rows; --test scores on a table here.",
        )


def _fingerprint(plan: "Plan", training: Training) -> str:
    """Leaves out the number of rounds, which the round engine's own fingerprint rules on."""
    given = training.given() | {"rounds": None, "strategy": training.strategy or "one-round"}
    # The number of sharers follows from the sites, and a revocation must not orphan the run.
    settings = asdict(replace(plan, rounds=None, sharers=0))
    return hashlib.sha256(json.dumps([given, settings], sort_keys=True).encode()).hexdigest()
