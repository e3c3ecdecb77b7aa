"""SCAFFOLD's control variates (Karimireddy et al. 2020, option II).

A site's control follows from its update, so the server keeps them all, and sites keep no state.
"""

from collections.abc import Iterable

import numpy as np
from torch import nn

from textkiln.federated.messages import Update
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights, add_to_gradient, beside_parameters


class Scaffold(Strategy):
    needs_plain_sgd = True

    def __init__(self) -> None:
        self.control: Weights = {}

    def message(self, site: str) -> Weights:
        own = self.recall(site) or self._zeros()
        return {
            name: server - own[name] for name, server in (self.control or self._zeros()).items()
        }

    def adjust_gradients(self, model: nn.Module) -> None:
        if not hasattr(self, "_pairs"):
            self._pairs = beside_parameters(model, self.received or {})
        for parameter, correction in self._pairs:
            add_to_gradient(parameter, correction)

    def aggregate(self, updates: Iterable[Update]) -> Weights:
        # Sites are still being sent the old control while the first updates arrive.
        before = self.control or self._zeros()
        after = dict(before)

        def noted(update: Update) -> Update:
            own, control = self.recall(update.site) or self._zeros(), {}
            share = update.rows / sum(self.sites.values())
            for name, server in before.items():
                moved = self.weights[name] - update.weights[name]
                drift = moved / (update.steps * self.settings.lr)
                control[name] = own[name] + drift - server
                after[name] = after[name] + share * (drift - server)
            self.remember(update.site, control)
            return update

        mean, self.control = super().aggregate(map(noted, updates)), after
        return mean

    def _zeros(self) -> Weights:
        return {name: np.zeros_like(self.weights[name]) for name in self.parameters}
