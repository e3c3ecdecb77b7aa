"""Split one data set over sites, federate, and compare with each site alone and with pooling."""

import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from textkiln._support.folders import check_destination
from textkiln._support.progress import log, progress
from textkiln._support.run_record import result_files
from textkiln.data.tables.names import listed
from textkiln.errors import require
from textkiln.federated.backends.local import Local, SiteMaker
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Record
from textkiln.federated.options import Split, Training
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.promise import promise
from textkiln.federated.rounds.checkpoint import began_in_a_first_release, run_folder
from textkiln.federated.run import federate, results
from textkiln.federated.settings import Privacy, Rounds
from textkiln.federated.simulation.partitions import SiteRows, group_rows, hold_out, partition
from textkiln.report.charts import accuracy_by_round
from textkiln.training.labels import sorted_classes

Machines = Callable[..., Local]  # `Local`, with where it is to run filled in


@dataclass(frozen=True)
class Experiment:
    """A data set and a kind of model."""

    draft: Plan
    learner: Callable[[SiteRows], Learner]  # that scores on any test rows, and on these held out
    site: Callable[[str, np.ndarray], SiteMaker]  # with that name and those rows
    has_test: bool
    labels: Sequence[Any]  # for each row a label, or a list of them
    site_names: Sequence[str] = ()  # for each row, if the data says
    texts: Sequence[str] = ()  # if the rows are texts
    # A plan with what only all rows can tell; or, if asked, as an earlier release's run had it.
    complete: Callable[[Any, bool], Plan] = lambda plan, released: plan

    def sites(self, dealt: SiteRows) -> dict[str, SiteMaker]:
        return {name: self.site(name, rows) for name, rows in dealt.items()}


def run_experiment(
    experiment: Experiment,
    out: Path,
    split: Split,
    training: Training,
    machines: Machines = Local,
    resume: bool = False,
    compare: bool = False,
    on_split: Callable[[list[Record]], None] | None = None,
) -> Record:
    """``textkiln federate simulate``: write the model to `out`, and return the results."""
    check_destination(out)
    folder, seed = run_folder(out), training.seed
    # Each site can score such a run on the rows that it learns from, but not any site's own.
    scores_itself = experiment.texts and training.is_exact(experiment.draft.privacy) and not compare
    scored = experiment.has_test or scores_itself
    share = split.validation if split.validation is not None else 0 if scored else 0.1
    dealt = _deal(experiment, split, seed)
    sites, held = hold_out(dealt, share, seed, experiment.texts)
    require(scored or held, "Nothing to score on. Give `test=`, or raise `validation=`.")
    if held:
        log.info("The sites hold out %d rows for validation.", sum(map(len, held.values())))
    learner = experiment.learner(held)
    plan = learner.plan(experiment.draft, training, len(sites))
    released = resume and began_in_a_first_release(folder)
    promise(plan := experiment.complete(plan, bool(released and plan.rounds)))
    require(
        plan.rounds or not split.liars, "`liars=` needs a `strategy=` with updates, such as krum."
    )
    mix = [_label_mix(experiment, name, rows) for name, rows in sites.items()]
    if on_split:
        on_split(mix)
    backend = machines(experiment.sites(sites), folder=folder, resume=resume, liars=split.liars)
    if resume and experiment.texts:
        earlier, _ = hold_out(dealt, share, seed)  # The first two releases ignored duplicates.
        if not all(map(np.array_equal, earlier.values(), sites.values())):
            backend.earlier = experiment.sites(earlier)
    with federate(learner, plan, backend) as setup:
        result, plot = results(setup, mix), {}
        if compare:
            result["comparison"] = _compare(experiment, learner, setup.plan, sites, machines)
            plot["accuracy.svg"] = accuracy_by_round(result["history"], result["comparison"])
        learner.save(setup, out, result_files(result) | plot)
    shutil.rmtree(folder, ignore_errors=True)
    return result


def _deal(experiment: Experiment, split: Split, seed: int) -> SiteRows:
    if split.site_column:
        require(experiment.site_names, "This data has no columns. Use `sites=` and `partition=`.")
        names, numbers = sorted_classes(experiment.site_names)
        return dict(zip(names, group_rows(numbers), strict=True))
    count = 10 if split.sites is None else split.sites
    options: dict[str, Any] = {"alpha": split.alpha, "shards_per_site": split.shards_per_site}
    classes = [tuple(listed(own)) for own in experiment.labels]
    shares = partition(classes, count, split.partition or "iid", seed=seed, **options)
    return {str(site): rows for site, rows in enumerate(shares, start=1)}


def _label_mix(experiment: Experiment, name: str, rows: np.ndarray) -> Record:
    labels = Counter(x for row in rows for x in listed(experiment.labels[row]))
    return {"name": name, "rows": len(rows), "labels": dict(labels.most_common())}


def _compare(
    experiment: Experiment, learner: Learner, plan: Plan, sites: SiteRows, machines: Machines
) -> Record:
    """Train each site alone and all rows pooled, for as many passes as a federated site makes."""
    if rounds := plan.rounds:
        passes = rounds.rounds * rounds.epochs * (rounds.sites_per_round(len(sites)) / len(sites))
        strategy = rounds.strategy if rounds.new_strategy().needs_plain_sgd else Rounds.strategy
        local = {name: getattr(rounds, name) for name in ("batch_size", "lr", "momentum", "seed")}
        rounds = Rounds(strategy, rounds=1, epochs=passes, **local)
    plain = replace(plan, rounds=rounds, privacy=Privacy(), sharers=1, labels=[])

    with progress("Comparing", len(sites) + 1) as advance:

        def scores(name: str, rows: np.ndarray) -> dict[str, float]:
            backend = machines(experiment.sites({name: rows}), ray=None, title=None)
            with federate(learner, plain, backend) as setup:
                last = (setup.history + setup.rounds)[-1]
            advance()
            return {n: last[n] for n in ("accuracy", "macro_f1", "micro_f1") if n in last}

        alone = {name: scores(name, rows) for name, rows in sites.items()}
        pooled = scores("pooled", np.sort(np.concatenate(list(sites.values()))))
    means = {score: mean(site[score] for site in alone.values()) for score in pooled}
    return {"alone": means | {"sites": alone}, "pooled": pooled}
