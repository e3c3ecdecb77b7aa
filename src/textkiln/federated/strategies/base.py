"""What a strategy does at a site and at the server. Unchanged, it is FedAvg."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from textkiln.federated.aggregation import Aggregate, WeightedMean
from textkiln.federated.checkpoint import RunState
from textkiln.federated.messages import Order, Update
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import Weights


@dataclass
class Strategy:
    """The server's object lasts one round: keep what must outlast it in the `RunState`."""

    settings: Rounds
    works_from_sums = True  # which secure aggregation and differential privacy need
    needs_plain_sgd = False
    adaptive = False  # whether the server's rate, not the update, sets the size of a step

    def gradient_term(self, order: Order, name: str, parameter: Tensor) -> Callable[[], Tensor]:
        """At a site: a function for what to add to this parameter's gradient at each step."""
        raise NotImplementedError

    @property
    def adjusts_gradients(self) -> bool:
        return type(self).gradient_term is not Strategy.gradient_term

    def start_round(self, state: RunState) -> None:
        self.state = state

    def correction(self, site: int) -> Weights | None:
        """What to send to a site besides the weights."""

    def aggregate(self) -> Aggregate:
        """Combines the round's updates."""
        return WeightedMean()

    def observe(self, update: Update) -> None:
        """See one site's update, unless only sums arrive."""

    def change(self, name: str, delta: np.ndarray) -> np.ndarray:
        """The server's step for one parameter, from the sites' combined change to it."""
        return delta if self.settings.server_lr is None else self.settings.server_lr * delta

    def end_round(self) -> None:
        """The round has met its quorum, and the weights have been stepped."""
