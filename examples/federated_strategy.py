"""A strategy of your own: ask the sites with the highest loss, and limit each step."""

import numpy as np
import torch

from textkiln.federated import Strategy, partition, simulate


class WorstFirst(Strategy):
    def __init__(self, count, clip):
        self.count, self.clip, self.losses = count, clip, {}  # Attributes are checkpointed.

    def choose_sites(self, rng):
        return sorted(self.sites, key=lambda site: -self.losses.get(site, np.inf))[: self.count]

    def aggregate(self, updates):
        updates = list(updates)
        self.losses |= {update.site: update.loss for update in updates}
        return super().aggregate(updates)

    def server_step(self, name, change):
        return change.clip(-self.clip, self.clip)


x = torch.randn(900, 8, generator=torch.manual_seed(0))
y = x[:, :3].argmax(dim=1)
sites = [(x[rows], y[rows]) for rows in partition(y, 9, "dirichlet")]
result = simulate(torch.nn.Linear(8, 3), sites, test=(x, y), strategy=WorstFirst(3, 0.3))
print(f"accuracy {result.history[-1]['accuracy']:.1%}")
