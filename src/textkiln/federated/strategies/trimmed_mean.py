"""Each value's mean without its extremes (Yin et al. 2018)."""

from textkiln.federated.aggregation import Aggregate, MiddleMean
from textkiln.federated.strategies.base import Strategy


class TrimmedMean(Strategy):
    works_from_sums = False

    def aggregate(self) -> Aggregate:
        return MiddleMean(self.settings.trim)
