"""SCAFFOLD's control variates (Karimireddy et al. 2020, option II).

A site's control follows from its update, so the server keeps them all, on disk, and sites keep
no state.
"""

from collections.abc import Collection

import numpy as np

from textkiln.federated.checkpoint import RunFolder, RunState
from textkiln.federated.messages import Update
from textkiln.federated.weights import Weights


class Controls:
    """The controls' changes during one round."""

    def __init__(
        self, state: RunState, folder: RunFolder, parameters: Collection[str], all_rows: int
    ) -> None:
        self._state, self._folder, self._all_rows = state, folder, all_rows
        self._number = len(state.history) + 1
        zeros = {name: np.zeros_like(state.weights[name]) for name in parameters}
        self._zeros = zeros
        self._server = {name: state.memory.get(f"control/{name}", zeros[name]) for name in zeros}
        self._next_server = dict(self._server)
        self._sites: list[int] = []
        self._outdated: list[tuple[int, int]] = []

    def correction(self, site: int) -> Weights:
        own = self._own(site)
        return {name: server - own[name] for name, server in self._server.items()}

    def add(self, update: Update, lr: float) -> None:
        control = self._own(update.site)
        for name, server in self._server.items():
            drift = (self._state.weights[name] - update.weights[name]) / (update.steps * lr)
            control[name] = control[name] + drift - server
            share = update.rows / self._all_rows
            self._next_server[name] = self._next_server[name] + share * (drift - server)
        self._folder.save_control(update.site, self._number, control)
        self._sites.append(update.site)

    def settle(self, accepted: bool) -> None:
        """Adopt the round's changes, or discard them."""
        rounds = self._state.control_rounds
        if not accepted:
            self._outdated = [(site, self._number) for site in self._sites]
            return
        self._outdated = [(site, rounds[str(site)]) for site in self._sites if str(site) in rounds]
        rounds |= {str(site): self._number for site in self._sites}
        self._state.memory |= {f"control/{name}": c for name, c in self._next_server.items()}

    def clean_up(self) -> None:
        """Call once the checkpoint no longer needs the earlier files."""
        for site, number in self._outdated:
            self._folder.control_path(site, number).unlink(missing_ok=True)

    def _own(self, site: int) -> Weights:
        number = self._state.control_rounds.get(str(site))
        return self._folder.load_control(site, number) if number else dict(self._zeros)
