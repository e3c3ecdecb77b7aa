"""Each value's median over the sites (Yin et al. 2018)."""

from textkiln.federated.aggregation import Aggregate, MiddleMean
from textkiln.federated.strategies.base import Strategy


class Median(Strategy):
    works_from_sums = False

    def aggregate(self) -> Aggregate:
        return MiddleMean(0.5)
