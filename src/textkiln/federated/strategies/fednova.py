"""FedNova (Wang et al. 2020): a site that takes more steps does not count for more."""

from collections.abc import Iterable, Iterator

from textkiln.federated.messages import Update
from textkiln.federated.strategies.aggregation import weighted_mean
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights


class FedNova(Strategy):
    def aggregate(self, updates: Iterable[Update]) -> Weights:
        start, momentum = {n: self.weights[n] for n in self.parameters}, self.settings.momentum
        rows = work = 0.0

        def per_step() -> Iterator[tuple[Weights, int]]:
            nonlocal rows, work
            for update in updates:
                # How many gradients the change adds up to, since momentum applies each again.
                repeats = momentum * (1 - momentum**update.steps) / (1 - momentum)
                steps = (update.steps - repeats) / (1 - momentum)
                rows, work = rows + update.rows, work + update.rows * steps
                changes = {n: (update.weights[n] - old) / steps for n, old in start.items()}
                yield update.weights | changes, update.rows

        mean = weighted_mean(per_step())
        return mean | {name: old + work / rows * mean[name] for name, old in start.items()}
