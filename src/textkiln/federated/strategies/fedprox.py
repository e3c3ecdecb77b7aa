"""FedProx (Li et al. 2020): each site is pulled towards the round's starting weights."""

from collections.abc import Callable

from torch import Tensor

from textkiln.federated.messages import Order
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import as_tensor


class FedProx(Strategy):
    def gradient_term(self, order: Order, name: str, parameter: Tensor) -> Callable[[], Tensor]:
        start = as_tensor(order.weights[name]).to(parameter)
        return lambda: self.settings.mu * (parameter - start)
