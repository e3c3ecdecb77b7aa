"""What the round engine sends to a site, and what it gets back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from textkiln.federated.weights import Weights


@dataclass(frozen=True)
class Order:
    site: int
    seed: int
    weights: Weights
    correction: Weights | None = None  # whatever else the strategy sends


@dataclass(frozen=True)
class Update:
    site: int
    weights: Weights
    rows: int
    steps: int
    loss: float


@dataclass(frozen=True)
class Failure:
    site: int
    cause: str


@dataclass(frozen=True)
class Mean:
    """Several sites' updates as one, which is all that secure aggregation shows."""

    sites: list[int]
    weights: Weights
    rows: int
    loss: float


Reply = Update | Mean | Failure
# Answers for each order's site; updates come in the orders' order.
Transport = Callable[[Iterable[Order]], Iterator[Reply]]
