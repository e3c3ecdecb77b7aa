"""Simulate a `ModuleTask`, and score the global model or each site's own after every round."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from textkiln._support.devices import choose_device
from textkiln.errors import require
from textkiln.federated.checkpoint import RunState
from textkiln.federated.rounds import Additions
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.simulator import Execution, run_simulation
from textkiln.federated.strategies.aggregation import weighted_mean
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.scoring import record_scores, score
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.federated.weights import Weights, read_weights, travelling, write_weights


@dataclass(frozen=True)
class Simulation:
    """What `simulate` returns.

    Attributes:
        model: The trained model, in evaluation mode. Its `local` tensors are the sites' mean.
        history: Each round's record: its loss and scores, and unless they were drawn in secret,
            its sites and the bytes sent.
        strategy: The run's own copy of the strategy, with the state that it ended in.
    """

    model: nn.Module
    history: list[dict[str, Any]]
    strategy: Any = field(default=None, repr=False)
    _site_model: Any = field(default=None, repr=False)

    def site_model(self, site: str | int) -> nn.Module:
        """A copy of the model with one site's own `local` tensors."""
        return self._site_model(str(site))


def train_module(
    task: ModuleTask,
    settings: Rounds,
    execution: Execution,
    test: Rows | None,
    validation: Mapping[str, Rows],
    evaluate: Callable[[nn.Module], dict[str, Any]] | None = None,
    additions: Additions = Additions(),
    digest: str = "",
) -> Simulation:
    """`digest` stands for any settings that a checkpoint must agree in, beyond those given here."""
    model = task.model(choose_device(execution.device))
    start = read_weights({name: travelling(model)[name] for name in additions.local})
    strangers = sorted(validation.keys() - task.sites.keys()) if start else []
    require(
        not strangers, f"With local=, name the validation sets as the sites, not {strangers[:3]}."
    )
    kept: dict[str, Weights] = {}

    def holding(local: Weights) -> nn.Module:
        write_weights(travelling(model), local)
        return task.plain(model).eval()

    def record(state: RunState) -> dict[str, Any]:
        shared = None if start or not validation else holding({})
        by_site = {
            name: score(task, shared or holding(state.local.get(name) or start), rows)
            for name, rows in validation.items()
        }
        if not (test or evaluate):
            return record_scores(None, by_site)
        whole = holding(_mean_local(state) if start else {})
        scores = record_scores(score(task, whole, test) if test else None, by_site)
        further = evaluate(whole) if evaluate else {}
        require(isinstance(further, Mapping), 'evaluate= must return a dict, such as {"auc": 0.9}.')
        return scores | dict(further)

    def finish(state: RunState) -> None:
        kept.update((name, state.local.get(name) or start) for name in task.sites)
        write_weights(travelling(model), _mean_local(state) if start else {})

    digest += "".join(rows.digest() for rows in task.sites.values()) if execution.folder else ""
    names = list(task.sites)
    state = run_simulation(
        task, model, names, settings, execution, record, digest, additions, finish
    )
    for name in Strategy.__annotations__:
        vars(state.strategy).pop(name, None)
    plain = task.plain if task.rank else _same
    return Simulation(
        plain(model).eval(), state.history, state.strategy, partial(_site_model, model, kept, plain)
    )


def _same(model: nn.Module) -> nn.Module:
    return model


def _site_model(model: nn.Module, kept: dict[str, Weights], plain: Any, site: str) -> nn.Module:
    require(site in kept, f"There is no site {site!r}.")
    write_weights(travelling(own := copy.deepcopy(model)), kept[site])
    return plain(own).eval()


def _mean_local(state: RunState) -> Weights:
    """Over the sites that have trained, for a newcomer to start from."""
    found = ((state.local.get(name), rows) for name, rows in state.site_rows.items())
    return weighted_mean((own, rows) for own, rows in found if own)
