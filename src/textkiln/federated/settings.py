"""The settings of a federated run."""

import math
from dataclasses import dataclass
from numbers import Integral
from pkgutil import resolve_name
from typing import Any

from textkiln.errors import require

# Each strategy's file in `strategies`, and its class. Listing them for help imports nothing.
STRATEGIES = {
    "fedavg": "base:Strategy",
    "fedprox": "fedprox:FedProx",
    "fedavgm": "fedavgm:FedAvgM",
    "fedadam": "fedadam:FedAdam",
    "fedyogi": "fedyogi:FedYogi",
    "fednova": "fednova:FedNova",
    "scaffold": "scaffold:Scaffold",
    "median": "median:Median",
    "trimmed-mean": "trimmed_mean:TrimmedMean",
    "krum": "krum:Krum",
}
IMAGE_MODELS = ("2nn", "cnn")
MAX_SITES = 10_000  # Across machines it is fewer; see the network's `credentials`.


def require_site_limit(sites: int, advice: str = "Use fewer, larger sites.") -> None:
    require(
        sites <= MAX_SITES, f"There are {sites:,} sites, and the limit is {MAX_SITES:,}. {advice}"
    )


@dataclass(frozen=True)
class Privacy:
    """What the sites' data is protected by.

    Parameters
    ----------
    epsilon
        Differential privacy: for each row in one-round and head-rounds, and for each site in other
        strategies. Lower is more private and less accurate.
    delta
        The chance that the bound fails. Keep it well below one over the rows, or the sites.
    clip
        With `epsilon=` and rounds: the largest norm of a site's update.
    secure_aggregation
        The coordinator sees only sums over sites. The sites also share the noise for each row.
        It is on wherever the run allows it, and `secure_aggregation=False` turns it off.
    """

    epsilon: float | None = None
    delta: float = 1e-5
    clip: float = 1.0
    secure_aggregation: bool | None = None

    def __post_init__(self) -> None:
        require(
            self.epsilon is None or 0.01 <= self.epsilon <= 1000,
            f"epsilon is {self.epsilon}. Use a number from 0.01 to 1000, such as 4.",
        )
        require(1e-12 <= self.delta < 1, f"delta is {self.delta}. Use a fraction such as 1e-5.")
        require(0 < self.clip < math.inf, "clip must be above 0.")


@dataclass(frozen=True)
class Rounds:
    """How the rounds go. `simulate` describes each setting."""

    strategy: str = "fedavg"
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
    epsilon: float | None = None
    delta: float = Privacy.delta
    clip: float = Privacy.clip

    def __post_init__(self) -> None:
        require(self.strategy in STRATEGIES, f"strategy must be one of {', '.join(STRATEGIES)}.")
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
            not (self.momentum and self.new_strategy().needs_plain_sgd),
            f"{self.strategy}'s corrections assume plain SGD. Leave out `momentum=`.",
        )
        if Privacy(self.epsilon, self.delta, self.clip).epsilon:
            summing = [name for name in STRATEGIES if _strategy_class(name).works_from_sums]
            require(
                self.strategy in summing,
                f"Differential privacy hides single updates, which {self.strategy} needs. "
                f"Use one of {', '.join(summing)}.",
            )
            require(
                self.fraction == 1 or self.quorum == 1,
                "With `epsilon=` and `fraction=` any number may be drawn. Leave out `quorum=`.",
            )

    @property
    def samples_in_secret(self) -> bool:
        """Whether the noise is lowered on the grounds that nobody learns which sites were drawn."""
        return bool(self.epsilon and self.fraction < 1)

    def new_strategy(self) -> Any:
        """A `strategies.base.Strategy` with these settings."""
        strategy = _strategy_class(self.strategy)()
        strategy.settings = self
        return strategy

    def sites_per_round(self, sites: int) -> int:
        return max(1, round(self.fraction * sites))

    def require_quorum(self, sites: int) -> None:
        asked = self.sites_per_round(sites)
        require(
            self.quorum <= asked,
            f"A quorum of {self.quorum} cannot be met when a round asks {asked} sites. "
            "Lower `quorum=` or raise `fraction=`.",
        )

    def steps(self, batches_per_epoch: int) -> int:
        return max(1, round(self.epochs * batches_per_epoch))


def _strategy_class(name: str) -> Any:
    return resolve_name(f"textkiln.federated.strategies.{STRATEGIES[name]}")
