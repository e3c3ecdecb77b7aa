"""What the round engine sends to a site, and what it gets back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from textkiln.federated.weights import Weights


@dataclass(frozen=True)
class Order:
    site: str
    seed: int
    weights: Weights
    correction: Weights | None = None  # whatever else the strategy sends
    round: int = 0
    # These two stay on this side of any network.
    local: Weights = field(default_factory=dict)  # the tensors that the site keeps to itself
    strategy: Any = None  # a user's, as it was when the round began


@dataclass(frozen=True)
class Update:
    site: str
    weights: Weights
    rows: int
    steps: int
    loss: float
    local: Weights = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    site: str
    cause: str


@dataclass(frozen=True)
class Mean:
    """Several sites' updates as one, which is all that secure aggregation shows."""

    sites: list[str]
    weights: Weights
    rows: int
    loss: float


Reply = Update | Mean | Failure
# Answers for each order's site; updates come in the orders' order.
Transport = Callable[[Iterable[Order]], Iterator[Reply]]
