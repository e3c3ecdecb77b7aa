"""`simulate`: federated training of any `nn.Module` from Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from textkiln.devices import choose_device
from textkiln.errors import require
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.module_task import ModuleTask, Rows, predict_classes
from textkiln.federated.simulation.simulator import Execution, round_scores, run_simulation
from textkiln.progress import reporting
from textkiln.training.adversaries import Adversary


@dataclass(frozen=True)
class Simulation:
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
    **settings: Any,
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
        **settings: strategy, rounds, fraction, epochs, batch_size, lr, seed and the others in
            docs/federated.md.
    """
    rounds = Rounds(**settings)
    training, held_out = _named(sites), _named(validation)
    require(training, "There are no sites.")
    task = ModuleTask(model, list(training.values()), loss, adversary)
    scores = module_scorer(None if test is None else Rows(test), held_out)

    def record(current: nn.Module) -> dict[str, Any]:
        return scores(current) | (evaluate(current.eval()) if evaluate else {})

    folder = Path(checkpoint) if checkpoint else None
    execution = Execution(workers, ray, device, batched, folder, resume)
    digest = "".join(rows.digest() for rows in task.sites) if folder else ""
    trained = task.model(choose_device(device))
    with reporting(verbose):
        history = run_simulation(task, trained, list(training), rounds, execution, record, digest)
    return Simulation(trained.eval(), history)


def module_scorer(
    test: Rows | None, validation: Mapping[str, Rows]
) -> Callable[[nn.Module], dict[str, Any]]:
    def scores(model: nn.Module) -> dict[str, Any]:
        def pairs(rows: Rows) -> list[tuple[int, int]]:
            return list(zip(*predict_classes(model, rows), strict=True))

        by_site = {name: pairs(rows) for name, rows in validation.items()}
        return round_scores(pairs(test) if test else None, by_site)

    return scores


def _named(sites: Sequence[Any] | Mapping[str, Any]) -> dict[str, Rows]:
    items = sites.items() if isinstance(sites, Mapping) else enumerate(sites)
    return {str(name): Rows(data) for name, data in items}
