"""Split one data set over sites, federate, and compare with each site alone and with pooling."""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any, Protocol

import numpy as np

from textkiln._support.folders import check_destination
from textkiln._support.progress import log, progress
from textkiln._support.run_record import result_files
from textkiln.data.tables.names import listed
from textkiln.errors import require
from textkiln.federated.checkpoint import run_folder
from textkiln.federated.engine import History
from textkiln.federated.options import Split, Training
from textkiln.federated.plan import Plan
from textkiln.federated.results import results
from textkiln.federated.settings import Privacy, Rounds
from textkiln.federated.simulation.partitions import SiteRows, group_rows, hold_out, partition
from textkiln.federated.simulation.simulator import Execution
from textkiln.report.charts import accuracy_by_round
from textkiln.training.labels import sorted_classes

# The history, and a function that writes the model folder with some further files.
Outcome = tuple[History, Callable[[Path, Mapping[str, str]], None]]


class Experiment(Protocol):
    """A data set and a kind of model."""

    labels: Sequence[Any]  # for each row a label, or a list of them
    site_names: Sequence[str]  # for each row, if the data says
    texts: Sequence[str]  # if the rows are texts
    test: Any

    def plan(self, training: Training, privacy: Privacy, sites: int) -> Plan: ...

    def federate(self, plan: Any, sites: SiteRows, held: SiteRows, where: Execution) -> Outcome: ...


def run_experiment(
    experiment: Experiment,
    out: Path,
    split: Split,
    training: Training,
    privacy: Privacy,
    execution: Execution,
    compare: bool = False,
    on_split: Callable[[list[dict[str, Any]]], None] | None = None,
) -> dict[str, Any]:
    """``textkiln federate simulate``: write the model to `out`, and return the results."""
    check_destination(out)
    share = split.validation if split.validation is not None else 0 if experiment.test else 0.1
    dealt = _deal(experiment, split, training.seed)
    sites, held = hold_out(dealt, share, training.seed, experiment.texts)
    require(experiment.test or held, "Nothing to score on. Give --test, or raise --validation.")
    if held:
        log.info("The sites hold out %d rows for validation.", sum(map(len, held.values())))
    plan = experiment.plan(training, privacy, len(sites))
    plan.promise()
    require(
        plan.rounds or not split.liars, "--liars needs a --strategy with updates, such as krum."
    )
    labels = {
        name: Counter(x for r in rows for x in listed(experiment.labels[r]))
        for name, rows in sites.items()
    }
    mix = [
        {"name": n, "rows": len(sites[n]), "labels": dict(c.most_common())}
        for n, c in labels.items()
    ]
    if on_split:
        on_split(mix)
    history, save = experiment.federate(
        plan, sites, held, replace(execution, folder=run_folder(out), liars=split.liars)
    )
    result, plot = results(plan, history, mix), {}
    if compare:
        result["comparison"] = _compare(experiment, plan, sites, held, execution)
        plot["accuracy.svg"] = accuracy_by_round(history, result["comparison"])
    save(out, result_files(result) | plot)
    shutil.rmtree(run_folder(out), ignore_errors=True)
    return result


def _deal(experiment: Experiment, split: Split, seed: int) -> SiteRows:
    if split.site_column:
        require(experiment.site_names, "This data has no columns. Use --sites and --partition.")
        names, numbers = sorted_classes(experiment.site_names)
        return dict(zip(names, group_rows(numbers), strict=True))
    count = 10 if split.sites is None else split.sites
    options: dict[str, Any] = {"alpha": split.alpha, "shards_per_site": split.shards_per_site}
    classes = [tuple(listed(own)) for own in experiment.labels]
    shares = partition(classes, count, split.partition or "iid", seed=seed, **options)
    return {str(site): rows for site, rows in enumerate(shares, start=1)}


def _compare(
    experiment: Experiment, plan: Plan, sites: SiteRows, held: SiteRows, execution: Execution
) -> dict[str, Any]:
    """Train each site alone and all rows pooled, for as many passes as a federated site makes."""
    if rounds := plan.rounds:
        passes = rounds.rounds * rounds.epochs * (rounds.sites_per_round(len(sites)) / len(sites))
        strategy = rounds.strategy if rounds.new_strategy().needs_plain_sgd else Rounds.strategy
        local = {name: getattr(rounds, name) for name in ("batch_size", "lr", "momentum", "seed")}
        rounds = Rounds(strategy, rounds=1, epochs=passes, **local)
    plain = replace(plan, rounds=rounds, privacy=Privacy(), sharers=1)
    quiet = replace(execution, ray=None, resume=False, title=None, liars=0)

    with progress("Comparing", len(sites) + 1) as advance:

        def scores(name: str, rows: np.ndarray) -> dict[str, float]:
            history, _ = experiment.federate(plain, {name: rows}, held, quiet)
            advance()
            names = ("accuracy", "macro_f1", "micro_f1")
            return {score: history[-1][score] for score in names if score in history[-1]}

        alone = {name: scores(name, rows) for name, rows in sites.items()}
        pooled = scores("pooled", np.sort(np.concatenate(list(sites.values()))))
    means = {score: mean(site[score] for site in alone.values()) for score in pooled}
    return {"alone": means | {"sites": alone}, "pooled": pooled}
