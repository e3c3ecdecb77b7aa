"""`simulate`: federated training of any `nn.Module` from Python."""

import copy
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from textkiln._support.devices import choose_device
from textkiln._support.progress import reporting
from textkiln.errors import require
from textkiln.federated.backends.liars import reverse
from textkiln.federated.backends.local import Local
from textkiln.federated.rounds import attributes
from textkiln.federated.run import federate
from textkiln.federated.settings import MAX_SITES, Privacy, Rounds, require_site_limit
from textkiln.federated.stages.weight_rounds import WeightStage
from textkiln.federated.strategies.base import Strategy, overrides, own_attributes
from textkiln.federated.tasks.modules.judge import Judge
from textkiln.federated.tasks.modules.learner import ModuleLearner
from textkiln.federated.tasks.modules.optimizers import require_fit, settled_lr
from textkiln.federated.tasks.modules.personal import local_names
from textkiln.federated.tasks.modules.plan import ModulePlan
from textkiln.federated.tasks.modules.simulation import Simulation, simulation
from textkiln.federated.tasks.modules.site import ModuleSite
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.training.adversaries import Adversary


class _Default(float):
    """Tells a setting that was left out from the same value given."""


_SGD_RATE = _Default(Rounds.lr)
_GIVEN = "given"  # No site has to find or check the model.


def simulate(
    model: nn.Module,
    sites: Sequence[Any] | Mapping[str, Any],
    *,
    test: Any = None,
    validation: Sequence[Any] | Mapping[str, Any] = (),
    loss: Callable[[Any, Tensor], Tensor] = nn.functional.cross_entropy,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    optimizer: Callable[..., torch.optim.Optimizer] | None = None,
    local_step: Callable[[nn.Module, Any, torch.optim.Optimizer], Any] | None = None,
    adversary: Callable[[nn.Module], Adversary] | None = None,
    local: Iterable[str | type[nn.Module]] = (),
    lora: int | None = None,
    liars: int | Iterable[str] = 0,
    lie: Callable[[Any], Any] = reverse,
    on_round: Callable[[dict[str, Any]], Any] | None = None,
    evaluate: Callable[[nn.Module], dict[str, Any]] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    batched: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    verbose: bool = False,
    strategy: str | Strategy = Rounds.strategy,
    rounds: int = Rounds.rounds,
    fraction: float = Rounds.fraction,
    epochs: float = Rounds.epochs,
    batch_size: int = Rounds.batch_size,
    lr: float = _SGD_RATE,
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
        sites: Each site's data, in a list or by name: (inputs, targets) as tensors or arrays,
            or a list, Dataset or Hugging Face data set whose rows are such pairs, or dicts.
            There may be up to 10,000 sites.
        test: Data on which to score the global model after each round.
        validation: Each site's own data to score it on, in the form of `sites`.
        loss: From the model's outputs and the targets to the batch's mean loss. By default it is
            the loss that the model returns, or else cross-entropy.
        collate_fn: From a list of rows to a batch.
        optimizer: A class, or a function from the parameters to an optimiser; SGD by default.
        local_step: Trains on one batch as ``local_step(model, batch, optimizer)``, and returns
            the loss.
        adversary: Makes an adversary from a site's model.
        local: The tensors that stay at their site: layers' names or classes, or patterns such as
            "head.*". Each site's own model is then scored on its `validation` rows.
        lora: Train and send only LoRA adapters of this rank, and the model's last layer.
        liars: The sites that send false updates: their names, or how many of the first.
        lie: From the honest change to a parameter to the false one; by default -10 times it.
        on_round: Gets each round's record, and ends the run by returning True.
        evaluate: From the global model to further JSON values for the round's record.
        workers: Processes; by default one for each GPU or core.
        ray: The address of a Ray cluster to run the workers on.
        device: auto, cpu, cuda or mps.
        batched: Allow the fast paths for plain fully connected and convolutional networks.
        checkpoint: A folder for each round's checkpoint and for ``history.jsonl``.
        resume: Go on from that checkpoint.
        verbose: Show progress on standard error.
        strategy: A `Strategy`; or fedavg, fedprox, fedavgm, fedadam, fedyogi, fednova, scaffold,
            median, trimmed-mean or krum.
        rounds: How many.
        fraction: The share of the sites asked in each round.
        epochs: A site's passes over its rows in each round.
        batch_size: Of a site's steps.
        lr: The sites' learning rate; by default 0.1 for SGD, and any other optimiser's own.
        momentum: Of the sites' SGD.
        seed: Of the draw of sites, the batches and dropout.
        server_lr: The server's learning rate; by default 1, and 0.01 for fedadam and fedyogi.
        server_momentum: For fedavgm, fedadam and fedyogi.
        mu: FedProx's pull towards the global model.
        trim: The share that trimmed-mean cuts from each end, and that krum takes for liars.
        dropout: The chance that a site misses a round.
        quorum: The updates that a round needs in order to count.
        epsilon: Differential privacy for each site, over the whole run. With a `fraction`, the
            draw is secret, and a round's record has neither its sites nor its bytes.
        delta: The chance that this bound fails.
        clip: With `epsilon`, the largest norm of a site's update.

    Examples:
        >>> import torch
        >>> sites = [(torch.randn(20, 4), torch.randint(2, (20,))) for _ in range(3)]
        >>> result = simulate(torch.nn.Linear(4, 2), sites, rounds=2, workers=1)
        >>> result.history[-1]["sites"]
        ['0', '1', '2']
    """
    arguments = locals()
    custom = None if isinstance(strategy, str) else _own_copy(strategy)
    given = {field.name: arguments[field.name] for field in fields(Rounds)}
    given.update(lr=float(lr), strategy=Rounds.strategy if custom else strategy)
    settings = Rounds(**given)
    task = ModuleTask(
        model, loss, collate_fn, optimizer, adversary, local_step, lora, seed, batched
    )
    rows = {name: task.read(data) for name, data in _named(sites, "sites").items()}
    require(rows, "There are no sites.")
    rate, example = settled_lr(optimizer, task.template, None if lr is _SGD_RATE else lr, momentum)
    settings = replace(settings, lr=rate)
    chosen = custom or settings.new_strategy()
    require_fit(example, settings, chosen, local_step)
    if device == "auto" and task.dtype == torch.float64 and choose_device().type == "mps":
        device = "cpu"  # MPS has no float64.
    place, folder = choose_device(device), Path(checkpoint) if checkpoint else None
    makers = {name: partial(ModuleSite, source=own, device=place) for name, own in rows.items()}
    backend = Local(makers, workers, ray, device, batched, folder, resume, liars=liars, lie=lie)
    plan = ModulePlan(
        Privacy(epsilon, delta, clip, False), rounds=settings, task=_GIVEN, digest=_GIVEN
    )
    with reporting(verbose):
        kept, held = local_names(task.template, local), _named(validation, "validation")
        _check_own_parts(task, settings, custom, kept)
        strangers = sorted(held.keys() - rows.keys())[:3]
        advice = f"With local=, name the validation sets as the sites, not {strangers}."
        require(not (kept and strangers), advice)
        judge = Judge(task, place, test, held, evaluate, kept)
        stage = WeightStage(chosen, bool(custom), kept, on_round)
        extras = _digest(custom, example if optimizer else None, kept) if folder else ""
        learner = ModuleLearner(None, place, given=judge, stages=[stage], extras=extras)
        with federate(learner, plan, backend) as setup:
            return simulation(judge, setup, chosen)


def _named(sites: Sequence[Any] | Mapping[str, Any], argument: str) -> dict[str, Any]:
    require_site_limit(len(sites) if isinstance(sites, Sized) else 0)
    pairs = sites.items() if isinstance(sites, Mapping) else enumerate(sites)
    require_site_limit(len(items := list(islice(pairs, MAX_SITES + 1))))
    named = {str(name): data for name, data in items}
    require(len(named) == len(items), f"Two of the names in {argument} are the same as text.")
    return named


def _own_copy(strategy: Any) -> Strategy:
    """So that the same object can start a second run afresh."""
    strategy = strategy() if isinstance(strategy, type) else strategy
    require(isinstance(strategy, Strategy), "Give strategy= a name, or a subclass of Strategy.")
    taken = sorted(vars(strategy).keys() & Strategy.__annotations__.keys() - {"works_from_sums"})
    require(not taken, f"The run sets the strategy's attributes {taken}. Give yours other names.")
    return copy.deepcopy(strategy)


def _check_own_parts(
    task: ModuleTask, settings: Rounds, custom: Strategy | None, local: list[str]
) -> None:
    require(
        not (custom and task.local_step and overrides(custom, "loss")),
        "A local_step= would pass over the strategy's loss(). Make it the strategy's local_step().",
    )
    combines = custom and overrides(custom, "aggregate", "choose_sites", "message")
    require(
        not (settings.epsilon and combines),
        "Differential privacy draws the sites and combines their updates itself, which this "
        "strategy does too. Leave out epsilon.",
    )
    require(
        not (settings.epsilon and local),
        "The mean of the local tensors has no noise, so local= cannot go with epsilon.",
    )


def _digest(
    strategy: Strategy | None, optimizer: torch.optim.Optimizer | None, local: list[str]
) -> str:
    """Of what a run must have again to resume. Empty for a run that uses none of it."""
    described = [
        strategy and [type(strategy).__qualname__, attributes.pack(own_attributes(strategy))[0]],
        optimizer and [type(optimizer).__name__, optimizer.defaults],
        local,
    ]
    return json.dumps(described, default=lambda _: None) if any(described) else ""
