"""The settings of a federated run."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from textkiln.errors import require

Strategy = Literal["fedavg", "fedprox", "fedavgm", "fedadam", "scaffold", "median", "trimmed-mean"]


@dataclass(frozen=True)
class Rounds:
    """How the rounds go; docs/federated.md describes each setting."""

    strategy: Strategy = "fedavg"
    rounds: int = 10
    fraction: float = 1.0
    epochs: float = 1.0
    batch_size: int = 10
    lr: float = 0.1
    momentum: float = 0.0
    seed: int = 0
    server_lr: float | None = None
    server_momentum: float = 0.9
    mu: float = 0.01
    trim: float = 0.2
    dropout: float = 0.0
    quorum: int = 1

    def __post_init__(self) -> None:
        names = get_args(Strategy)
        require(self.strategy in names, f"strategy must be one of {', '.join(names)}.")
        for name, lowest in (("rounds", 1), ("batch_size", 1), ("quorum", 1), ("seed", 0)):
            value = getattr(self, name)
            require(
                isinstance(value, Integral) and int(value) >= lowest,
                f"{name} is {value!r}. Use a whole number, {lowest} or more.",
            )
        for name in ("epochs", "lr", "server_lr"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be above 0.")
        below = {"momentum": 1, "server_momentum": 1, "dropout": 1, "trim": 0.5, "mu": math.inf}
        for name, limit in below.items():
            require(0 <= getattr(self, name) < limit, f"{name} must be in [0, {limit}).")
        require(0 < self.fraction <= 1, "fraction must be above 0 and at most 1.")
        require(
            self.strategy != "scaffold" or not self.momentum,
            "scaffold's corrections assume plain SGD. Leave out momentum.",
        )

    def sites_per_round(self, sites: int) -> int:
        return max(1, round(self.fraction * sites))

    def steps(self, batches_per_epoch: int) -> int:
        return max(1, round(self.epochs * batches_per_epoch))
