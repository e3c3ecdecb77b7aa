"""What the coordinator sends to a site, and what it gets back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from textkiln.federated.weights import Weights

Record = dict[str, Any]  # JSON values
Causes = dict[str, str]  # why each of some sites gave nothing


@dataclass(frozen=True)
class Message:
    kind: str  # a stage's name; or introduce, finish, abandon or answer
    fields: Record = field(default_factory=dict)
    parts: dict[str, Weights] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    """One site's arrays, or several sites' sum, which is all that secure aggregation shows."""

    sites: list[str]
    arrays: Weights


@dataclass(frozen=True)
class Failure:
    site: str
    cause: str


@dataclass(frozen=True)
class Order:
    """A site's part in a round that trains weights."""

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
class Mean:
    """Several sites' updates as one."""

    sites: list[str]
    weights: Weights
    rows: int
    loss: float


Reply = Update | Mean | Failure
# Answers for each order's site; updates come in the orders' order.
Transport = Callable[[Iterable[Order]], Iterator[Reply]]
