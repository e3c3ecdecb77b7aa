"""Split one data set over sites, federate, and compare with each site alone and with pooling."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any, Protocol

import numpy as np

from textkiln.errors import require
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.simulator import Execution
from textkiln.progress import progress

SiteRows = dict[str, np.ndarray]


@dataclass(frozen=True)
class Outcome:
    history: list[dict[str, Any]]
    save: Callable[[Path, Mapping[str, str]], None]


class Subject(Protocol):
    """A data set and a kind of model."""

    labels: Sequence[str]

    def default_settings(self, strategy: str) -> dict[str, Any]: ...

    def federate(
        self, sites: SiteRows, validation: SiteRows, settings: Rounds | None, execution: Execution
    ) -> Outcome:
        """Without settings, there is only the one round of summaries."""


def hold_out(sites: SiteRows, share: float, seed: int) -> tuple[SiteRows, SiteRows]:
    """Set validation rows aside. They do not depend on the partition, unless it empties a site."""
    require(0 <= share < 1, "--validation must be at least 0 and below 1.")
    total = sum(map(len, sites.values()))
    held = np.random.default_rng([seed, 1]).permutation(total) < np.ceil(share * total)
    for rows in sites.values():
        held[rows[0]] &= not held[rows].all()
    training = {name: rows[~held[rows]] for name, rows in sites.items()}
    return training, {name: rows[held[rows]] for name, rows in sites.items() if held[rows].any()}


def label_mix(sites: SiteRows, labels: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "rows": len(rows),
            "labels": dict(Counter(labels[r] for r in rows).most_common()),
        }
        for name, rows in sites.items()
    ]


def results(history: list[dict[str, Any]]) -> dict[str, Any]:
    """A run over the network may have nothing to score on."""
    last = history[-1]
    return {
        "rounds": last["round"],
        "accuracy": last.get("accuracy"),
        "macro_f1": last.get("macro_f1"),
        "bytes_sent": sum(record["bytes_up"] + record["bytes_down"] for record in history),
    }


def compare(
    subject: Subject,
    sites: SiteRows,
    validation: SiteRows,
    settings: Rounds | None,
    execution: Execution,
) -> dict[str, Any]:
    """Train each site alone and all rows pooled, for as many passes as a federated site makes."""
    if settings is not None:
        share = settings.sites_per_round(len(sites)) / len(sites)
        passes = settings.rounds * settings.epochs * share
        strategy = "scaffold" if settings.strategy == "scaffold" else "fedavg"
        local = {name: getattr(settings, name) for name in ("batch_size", "lr", "momentum", "seed")}
        settings = Rounds(strategy, rounds=1, epochs=passes, **local)  # type: ignore[arg-type]
    quiet = replace(execution, ray=None, folder=None, resume=False, title=None)

    with progress("Comparing", len(sites) + 1) as advance:

        def scores(name: str, rows: np.ndarray) -> dict[str, float]:
            last = subject.federate({name: rows}, validation, settings, quiet).history[-1]
            advance()
            return {"accuracy": last["accuracy"], "macro_f1": last["macro_f1"]}

        alone = {name: scores(name, rows) for name, rows in sites.items()}
        pooled = scores("pooled", np.sort(np.concatenate(list(sites.values()))))
    means = {score: mean(site[score] for site in alone.values()) for score in pooled}
    return {"alone": means | {"sites": alone}, "pooled": pooled}
