"""What `simulate` returns."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from textkiln.errors import require
from textkiln.federated.plan import Setup
from textkiln.federated.rounds.copying import copied
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.tasks.modules.judge import Judge
from textkiln.federated.weights import Weights, travelling, write_weights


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


def simulation(judge: Judge, setup: Setup, strategy: Strategy) -> Simulation:
    for name in Strategy.__annotations__:
        vars(strategy).pop(name, None)
    kept = {site: judge.own(setup, site) for site in setup.site_rows}
    # Only adapters need the task, whose functions may not pickle.
    site_model = partial(_site_model, judge.trained, kept, judge.task.rank and judge.task.plain)
    return Simulation(judge.model(setup), setup.rounds, strategy, site_model)


def _site_model(model: nn.Module, kept: dict[str, Weights], plain: Any, site: str) -> nn.Module:
    require(site in kept, f"There is no site {site!r}.")
    write_weights(travelling(own := copied(model)), kept[site])
    return (plain(own) if plain else own).eval()
