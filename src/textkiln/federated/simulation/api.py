"""`simulate`: federated training of any `nn.Module` from Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from textkiln.devices import choose_device
from textkiln.errors import require
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.module_task import ModuleTask, Rows, predict_classes
from textkiln.federated.simulation.simulator import Execution, run_simulation
from textkiln.progress import reporting
from textkiln.scores import score_round
from textkiln.training.adversaries import Adversary


@dataclass(frozen=True)
class Simulation:
    """What `simulate` returns.

    Attributes:
        model: The trained model, in evaluation mode.
        history: Each round's record: its sites, loss, bytes sent and scores.
    """

    model: nn.Module
    history: list[dict[str, Any]]


def simulate(
    model: nn.Module,
    sites: Sequence[Any] | Mapping[str, Any],
    *,
    test: Any = None,
    validation: Sequence[Any] | Mapping[str, Any] = (),
    loss: Callable[[Any, Tensor], Tensor] = nn.functional.cross_entropy,
    adversary: Callable[[nn.Module], Adversary] | None = None,
    evaluate: Callable[[nn.Module], dict[str, Any]] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    batched: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    verbose: bool = False,
    strategy: str = Rounds.strategy,
    rounds: int = Rounds.rounds,
    fraction: float = Rounds.fraction,
    epochs: float = Rounds.epochs,
    batch_size: int = Rounds.batch_size,
    lr: float = Rounds.lr,
    momentum: float = Rounds.momentum,
    seed: int = Rounds.seed,
    server_lr: float | None = Rounds.server_lr,
    server_momentum: float = Rounds.server_momentum,
    mu: float = Rounds.mu,
    trim: float = Rounds.trim,
    dropout: float = Rounds.dropout,
    quorum: int = Rounds.quorum,
    epsilon: float | None = Rounds.epsilon,
    delta: float = Rounds.delta,
    clip: float = Rounds.clip,
) -> Simulation:
    """Train a copy of `model` over simulated sites, and return it with each round's record.

    Args:
        model: The starting point. It is not changed.
        sites: Each site's data, in a list or by name: an (inputs, targets) pair of tensors, or a
            Dataset of such pairs.
        test: Data on which to score the global model after each round.
        validation: Each site's own data to score it on, in the form of `sites`.
        loss: From the model's outputs and the targets to the batch's mean loss.
        adversary: Makes an adversary from a site's model.
        evaluate: From the global model to further JSON values for the round's record.
        workers: Processes; by default one for each GPU or core.
        ray: The address of a Ray cluster to run the workers on.
        device: auto, cpu, cuda or mps.
        batched: Allow the fast path for plain MLPs.
        checkpoint: A folder for each round's checkpoint and for ``history.jsonl``.
        resume: Go on from that checkpoint.
        verbose: Show progress on standard error.
        strategy: fedavg, fedprox, fedavgm, fedadam, scaffold, median or trimmed-mean.
        rounds: How many.
        fraction: The share of the sites asked in each round.
        epochs: A site's passes over its rows in each round.
        batch_size: Of a site's steps.
        lr: The learning rate of the sites' SGD.
        momentum: Of the sites' SGD.
        seed: Of the draw of sites, the batches and dropout.
        server_lr: The server's learning rate; by default 1, and 0.01 for fedadam.
        server_momentum: For fedavgm and fedadam.
        mu: FedProx's pull towards the global model.
        trim: The share that trimmed-mean cuts from each end.
        dropout: The chance that a site misses a round.
        quorum: The updates that a round needs in order to count.
        epsilon: Differential privacy for each site, over the whole run.
        delta: The chance that this bound fails.
        clip: With `epsilon`, the largest norm of a site's update.

    Example:
        >>> import torch
        >>> sites = [(torch.randn(20, 4), torch.randint(2, (20,))) for _ in range(3)]
        >>> result = simulate(torch.nn.Linear(4, 2), sites, rounds=2, workers=1)
        >>> result.history[-1]["sites"]
        ['0', '1', '2']
    """
    given = locals()
    settings = Rounds(**{field.name: given[field.name] for field in fields(Rounds)})
    training, folder = _named(sites), Path(checkpoint) if checkpoint else None
    require(training, "There are no sites.")
    task = ModuleTask(model, list(training.values()), loss, adversary)
    if device == "auto" and task.uses_float64 and choose_device().type == "mps":
        device = "cpu"  # MPS has no float64.
    execution = Execution(workers, ray, device, batched, folder, resume)
    scoring = (None if test is None else Rows(test), _named(validation), evaluate)
    with reporting(verbose):
        return train_module(task, list(training), settings, execution, *scoring)


def train_module(
    task: ModuleTask,
    names: list[str],
    settings: Rounds,
    execution: Execution,
    test: Rows | None,
    validation: Mapping[str, Rows],
    evaluate: Callable[[nn.Module], dict[str, Any]] | None = None,
) -> Simulation:
    model = task.model(choose_device(execution.device))

    def record() -> dict[str, Any]:
        by_site = {name: predict_classes(model, rows) for name, rows in validation.items()}
        scores = score_round(predict_classes(model, test) if test else None, by_site)
        return scores | (evaluate(model.eval()) if evaluate else {})

    digest = "".join(rows.digest() for rows in task.sites) if execution.folder else ""
    history = run_simulation(task, model, names, settings, execution, record, digest)
    return Simulation(model.eval(), history)


def _named(sites: Sequence[Any] | Mapping[str, Any]) -> dict[str, Rows]:
    items = sites.items() if isinstance(sites, Mapping) else enumerate(sites)
    return {str(name): Rows(data) for name, data in items}
