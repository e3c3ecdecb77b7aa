import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from textkiln.classifier.recipe import Recipe
from textkiln.cli.common import AsJson, Device, Label, Ray, Reading, Workers
from textkiln.cli.federation_options import Protection, Split, Training
from textkiln.cli.federation_output import (
    describe_privacy,
    print_label_mix,
    print_outcome,
    record_files,
)
from textkiln.errors import require
from textkiln.federated.settings import Privacy
from textkiln.progress import log
from textkiln.tables.options import TableOptions

if TYPE_CHECKING:
    from textkiln.federated.simulation.experiment import SiteRows


def simulate(
    data: Path,
    /,
    *,
    out: Path,
    test: Path | None = None,
    model: str | None = None,
    compare: bool = False,
    as_json: AsJson = False,
    resume: bool = False,
    random_head: bool = False,
    min_class_rows: int = 1,
    max_length: int = Recipe.max_length,
    workers: Workers = None,
    ray: Ray = None,
    device: Device = "auto",
    label: Label = None,
    reading: Reading = TableOptions(),
    split: Annotated[Split, Parameter(name="*", group="Sites")] = Split(),
    training: Annotated[Training, Parameter(name="*", group="Training")] = Training(),
    privacy: Protection = Privacy(),
) -> None:
    """Split one data set over sites on this machine, and train a model federatedly.

    Parameters
    ----------
    data
        A table of texts and labels, or a folder of IDX image files.
    out
        The model folder to write.
    test
        A table to score each round on. An IDX folder's own test files are used by default.
    model
        An encoder's name or folder; for images, 2nn (the default) or cnn.
    compare
        Also train each site alone and all rows pooled, and plot accuracy by round.
    resume
        Go on from the last round that a stopped run finished.
    random_head
        For text: skip the closed-form start, as plain FedAvg does.
    min_class_rows
        For text: a site leaves out its classes with fewer rows.
    max_length
        Tokens of each text that the encoder reads.
    """
    from textkiln.federated.simulation import experiment as study
    from textkiln.federated.simulation.simulator import Execution
    from textkiln.folders import check_destination
    from textkiln.report.charts import accuracy_by_round

    check_destination(out)
    subject: Any
    if data.is_dir():
        from textkiln.federated.simulation.image_experiment import ImageSubject

        require(not split.site_column, "Images have no columns. Use --sites and --partition.")
        subject, site_names = ImageSubject(data, test, model or "2nn"), []
    else:
        from textkiln.tables.labelled import read_labelled, read_training_rows
        from textkiln.text_federation.simulate import TextSubject

        require(model not in ("2nn", "cnn"), f"{model} is for a folder of IDX images, not a table.")
        rows = read_training_rows(data, reading, label, split.site_column)
        columns = (rows.text_column, rows.label_column)
        test_rows = read_labelled(test, reading, label, columns) if test else None
        choices = {"sampler": training.sampler, "adversary": training.adversary}
        recipe = Recipe(model=model, max_length=max_length, repair=False, **choices)  # type: ignore[arg-type]
        subject = TextSubject(rows, test_rows, recipe, device, min_class_rows, random_head)
        site_names = rows.sites

    strategy = training.strategy or ("fedavg" if data.is_dir() else "one-round")
    settings = training.settings(strategy, subject.default_settings(strategy), privacy)
    training.warn_of_unused(settings)
    share = split.validation if split.validation is not None else 0 if subject.test else 0.1
    all_sites = _sites(split, subject.labels, site_names, training.seed)
    sites, validation = study.hold_out(all_sites, share, training.seed)
    require(subject.test or validation, "Nothing to score on. Give --test, or raise --validation.")
    if validation:
        log.info("The sites hold out %d rows for validation.", sum(map(len, validation.values())))
    sharers = training.sharers(privacy, len(sites))
    promise = describe_privacy(privacy, settings, sharers)
    mix = study.label_mix(sites, subject.labels)
    if not as_json:
        print_label_mix(mix)

    folder = Path(f"{out.resolve()}.textkiln-run")
    execution = Execution(workers, ray, device, folder=folder, resume=resume)
    noise = {}
    if privacy.epsilon and not settings and not data.is_dir():
        from textkiln.text_federation.summaries import row_privacy

        require(min_class_rows == 1, "--epsilon does not allow for --min-class-rows. Leave it out.")
        noise["privacy"] = row_privacy(privacy, sharers)
    outcome = subject.federate(sites, validation, settings, execution, **noise)
    result: dict[str, Any] = study.results(outcome.history) | {
        "strategy": strategy,
        "sites": mix,
        "privacy": promise,
    }
    plot = {}
    if compare:
        result["comparison"] = study.compare(subject, sites, validation, settings, execution)
        plot["accuracy.svg"] = accuracy_by_round(outcome.history, result["comparison"])
    outcome.save(out, record_files(result, outcome.history) | plot)
    shutil.rmtree(folder, ignore_errors=True)
    print_outcome(result, outcome.history, out, as_json)


def _sites(split: Split, labels: list[str], site_names: list[str], seed: int) -> "SiteRows":
    from textkiln.federated.simulation.partitions import group_rows, partition
    from textkiln.training.labels import sorted_classes

    if site_names:
        names, numbers = sorted_classes(site_names)
        return dict(zip(names, group_rows(numbers), strict=True))
    count = 10 if split.sites is None else split.sites
    options: dict[str, Any] = {"alpha": split.alpha, "shards_per_site": split.shards_per_site}
    shares = partition(labels, count, split.partition or "iid", seed=seed, **options)
    return {str(site): rows for site, rows in enumerate(shares, start=1)}
