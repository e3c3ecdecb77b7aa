"""SCAFFOLD's control variates (Karimireddy et al. 2020, option II).

A site's control follows from its update, so the server keeps them all, and sites keep no state.
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from textkiln.federated.checkpoint import RunState
from textkiln.federated.messages import Order, Update
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights, as_tensor


class Scaffold(Strategy):
    works_from_sums, needs_plain_sgd = False, True

    def gradient_term(self, order: Order, name: str, parameter: Tensor) -> Callable[[], Tensor]:
        assert order.correction
        correction = as_tensor(order.correction[name]).to(parameter)
        return lambda: correction

    def start_round(self, state: RunState) -> None:
        super().start_round(state)
        self._zeros = {name: np.zeros_like(state.weights[name]) for name in state.parameters}
        self._server = {n: state.memory.get(f"control/{n}", z) for n, z in self._zeros.items()}
        self._next = dict(self._server)

    def correction(self, site: int) -> Weights:
        own = self.state.site_memory(site) or self._zeros
        return {name: server - own[name] for name, server in self._server.items()}

    def observe(self, update: Update) -> None:
        own, control = self.state.site_memory(update.site) or self._zeros, {}
        share = update.rows / sum(self.state.site_rows.values())
        for name, server in self._server.items():
            moved = self.state.weights[name] - update.weights[name]
            drift = moved / (update.steps * self.settings.lr)
            control[name] = own[name] + drift - server
            self._next[name] = self._next[name] + share * (drift - server)
        self.state.remember(update.site, control)

    def end_round(self) -> None:
        self.state.memory |= {f"control/{name}": value for name, value in self._next.items()}
