"""Each value's mean without its extremes (Yin et al. 2018)."""

from collections.abc import Iterable

from textkiln.federated.messages import Update
from textkiln.federated.strategies.aggregation import middle_mean
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights


class TrimmedMean(Strategy):
    def aggregate(self, updates: Iterable[Update]) -> Weights:
        return middle_mean([update.weights for update in updates], self.settings.trim)
