"""Run the round engine on an `nn.Module`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from textkiln.federated.checkpoint import RunState, fingerprint
from textkiln.federated.engine import Engine, Record
from textkiln.federated.messages import Transport
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights, read_weights, trainable, travelling, write_weights


@dataclass(frozen=True)
class Keeping:
    """Where a run's state goes."""

    folder: Path
    data_digest: str = ""
    resume: bool = False
    checkpoints: bool = True  # Without them the folder has only what sites keep between rounds.


@dataclass(frozen=True)
class Additions:
    """What a Python user can add to a run."""

    strategy: Strategy | None = None  # in place of the one that the settings name
    local: Collection[str] = ()  # the tensors that stay at their site
    on_round: Callable[[Record], Any] | None = None


def train_in_rounds(
    model: nn.Module,
    settings: Rounds,
    site_rows: dict[str, int],
    transport: Transport,
    evaluate: Callable[[RunState], Record],
    keeping: Keeping,
    title: str | None = "Rounds",
    additions: Additions = Additions(),
) -> RunState:
    """Train `model` in place. It holds each round's weights when `evaluate` is called."""
    start = read_weights(travelling(model))
    identity = fingerprint(start, settings, site_rows, keeping.data_digest)
    local = {name: start.pop(name) for name in additions.local}
    parameters = [name for name in trainable(model) if name in start]
    strategy, custom = additions.strategy or settings.new_strategy(), bool(additions.strategy)
    state = RunState(
        keeping.folder,
        identity,
        site_rows,
        parameters,
        start,
        strategy,
        custom,
        keeping.checkpoints,
        settings.samples_in_secret,
    )

    def evaluate_weights(weights: Weights) -> Record:
        write_weights(travelling(model), weights)
        return evaluate(state)

    Engine(settings, state, transport, evaluate_weights, additions.on_round, local).run(
        keeping.resume, title
    )
    write_weights(travelling(model), state.weights)
    return state
