"""What a strategy does at the server and at a site. Unchanged, it is FedAvg."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from textkiln.federated.messages import Update
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.aggregation import weighted_mean
from textkiln.federated.weights import Weights


class Strategy:
    """FedAvg. A subclass overrides what it does differently.

    `choose_sites`, `message`, `aggregate` and `server_step` run at the server, and whatever they
    keep in the object's attributes is checkpointed: numbers, strings, arrays and tensors, also in
    lists, sets and dicts. `loss`, `adjust_gradients` and `local_step` run at a site, on a copy
    that is made for that site and round, and then thrown away.

    Attributes:
        settings: The run's, such as `settings.lr`.
        round: The round's number, from 1.
        weights: The global weights at the round's start, as numpy arrays by name.
        parameters: The names of those weights that are trained. The others are buffers.
        sites: Each site's number of rows, by its name. At the server only.
        record: The round's record, to which the server may add JSON values.
        received: At a site, what `message` sent it.

    Examples:
        >>> import torch
        >>> from textkiln.federated import simulate
        >>> class Largest(Strategy):
        ...     def choose_sites(self, rng):
        ...         return [max(self.sites, key=self.sites.get)]
        >>> sites = {name: (torch.randn(n, 4), torch.zeros(n)) for name, n in [("a", 5), ("b", 9)]}
        >>> simulate(torch.nn.Linear(4, 2), sites, strategy=Largest(), rounds=1).history[0]["sites"]
        ['b']
    """

    # Whether sums over sites are enough, as secure aggregation and differential privacy need.
    works_from_sums: ClassVar[bool] = True
    needs_plain_sgd: ClassVar[bool] = False
    adaptive: ClassVar[bool] = False  # whether the server's rate sets the size of a step

    settings: Rounds
    round: int
    weights: Weights
    parameters: list[str]
    sites: Mapping[str, int]
    record: dict[str, Any]
    received: Weights | None
    _run: Any  # its `rounds.checkpoint.RunState`
    _turn: Any  # a `rounds.trainer.Turn`

    def __init_subclass__(cls) -> None:
        if "aggregate" in vars(cls) and "works_from_sums" not in vars(cls):
            cls.works_from_sums = False

    def choose_sites(self, rng: np.random.Generator) -> Iterable[str]:
        """The names of the sites to ask. `rng` follows from the seed and the round."""
        names = list(self.sites)
        return [
            names[n]
            for n in rng.choice(len(names), self.settings.sites_per_round(len(names)), False)
        ]

    def message(self, site: str) -> Weights | None:
        """Arrays to send to a site besides the weights."""

    def aggregate(self, updates: Iterable[Update]) -> Weights:
        """Combine the round's updates into one set of weights. They can be read only once.

        Each has its site's name as `site`, its trained `weights`, and `rows`, `steps` and `loss`.
        """
        return weighted_mean((update.weights, update.rows) for update in updates)

    def server_step(self, name: str, change: np.ndarray) -> np.ndarray:
        """What to add to one parameter, given the change that `aggregate` would make to it."""
        return change if self.settings.server_lr is None else self.settings.server_lr * change

    def remember(self, site: str, arrays: Weights) -> None:
        """Keep arrays for one site on disk, for when all sites' would not fit in memory."""
        self._run.controls.put(site, arrays)

    def recall(self, site: str) -> Weights | None:
        """What was remembered for a site in an earlier round."""
        return self._run.controls.get(site)

    def loss(self, model: nn.Module, batch: Any) -> Tensor:
        """The batch's mean loss."""
        return self._turn.task.loss(model, batch)

    def adjust_gradients(self, model: nn.Module) -> None:
        """Change the gradients in place, before each of the optimiser's steps."""

    def local_step(self, model: nn.Module, batch: Any, optimizer: Optimizer) -> Any:
        """Train on one batch, and return its loss."""
        return self._turn.step(self.loss, batch, optimizer)


def overrides(strategy: Strategy, *methods: str) -> bool:
    return any(getattr(type(strategy), name) is not getattr(Strategy, name) for name in methods)


def acts_at_sites(strategy: Strategy) -> bool:
    return overrides(strategy, "loss", "adjust_gradients", "local_step")


def own_attributes(strategy: Strategy) -> dict[str, Any]:
    """Without those that the engine sets."""
    return {k: v for k, v in vars(strategy).items() if k not in Strategy.__annotations__}
