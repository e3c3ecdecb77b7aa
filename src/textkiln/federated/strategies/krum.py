"""Multi-Krum (Blanchard et al. 2017): leave out the updates that lie furthest from the others."""

from collections.abc import Iterable

import numpy as np

from textkiln.federated.messages import Update
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights, difference


class Krum(Strategy):
    def aggregate(self, updates: Iterable[Update]) -> Weights:
        updates = list(updates)
        liars, products = int(self.settings.trim * len(updates) + 1e-9), 0
        for name, old in self.weights.items():
            # A counter of batches says only how large a site is, and would drown the rest.
            if old.dtype.kind == "f":
                changes = np.stack([difference(u.weights[name], old).ravel() for u in updates])
                products += changes @ changes.T
        squares = np.diag(products)
        distances = np.sort(squares[:, None] + squares - 2 * products, axis=1)
        scores = distances[:, 1 : 1 + max(1, len(updates) - liars - 2)].sum(axis=1)
        kept, left = np.split(np.argsort(scores, kind="stable"), [len(updates) - liars])
        self.record["left_out"] = [updates[n].site for n in sorted(left)]
        return super().aggregate(updates[n] for n in sorted(kept))
