"""FedProx (Li et al. 2020): each site is pulled towards the round's starting weights."""

from torch import nn

from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import add_to_gradient, beside_parameters


class FedProx(Strategy):
    def adjust_gradients(self, model: nn.Module) -> None:
        if not hasattr(self, "_pairs"):
            self._pairs = beside_parameters(model, self.weights)
        for parameter, start in self._pairs:
            add_to_gradient(parameter, self.settings.mu * (parameter - start))
