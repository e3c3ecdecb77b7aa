"""A run's settings, as every site is told them. A task adds its own in a subclass."""

from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from textkiln.federated.settings import Privacy, Rounds

ONE_ROUND = "one-round"


@dataclass(frozen=True)
class Plan:
    privacy: Privacy = Privacy()
    seed: int = 0
    validation: float = 0  # the share of its rows that a real site holds out
    max_site_rows: int | None = None
    sharers: int = 1  # the fewest sites in a secure sum
    rounds: Rounds | None = None
    labels: list[str] = field(default_factory=list)  # empty until they are settled

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        rounds = stored["rounds"] and Rounds(**stored["rounds"])
        parts: dict[str, Any] = {"privacy": Privacy(**stored["privacy"]), "rounds": rounds}
        return cls(**stored | parts)

    @property
    def strategy(self) -> str:
        return self.rounds.strategy if self.rounds else ONE_ROUND

    @property
    def protects_rows(self) -> bool:
        """In rounds, differential privacy is for each site instead."""
        return bool(self.privacy.epsilon and not self.rounds)

    def weight(self, rows: int) -> int:
        """How many rows a site counts as."""
        return min(rows, self.max_site_rows or rows)

    def capped(self, summary: dict[str, Any]) -> dict[str, Any]:
        """A summary's arrays, scaled down to what the site counts as."""
        rows = summary["counts"].sum().item()
        if (weight := self.weight(rows)) == rows:
            return summary
        return {name: array * (weight / rows) for name, array in summary.items()}

    def promise(self) -> dict[str, Any]:
        """What protects the sites. It fails if the noise cannot be worked out, so ask early."""
        from textkiln.federated.privacy.noise import noise_multiplier

        privacy, rounds = self.privacy, self.rounds
        promise: dict[str, Any] = {"secure_aggregation": privacy.secure_aggregation}
        if privacy.secure_aggregation:
            promise["fewest_sites_in_a_sum"] = self.sharers
        if privacy.epsilon:
            spread = (rounds.rounds, rounds.fraction) if rounds else ()
            promise |= {"epsilon": privacy.epsilon, "delta": privacy.delta}
            promise["unit"] = "site" if rounds else "row"
            promise["noise_multiplier"] = noise_multiplier(privacy.epsilon, privacy.delta, *spread)
        return promise


AnyPlan = TypeVar("AnyPlan", bound=Plan)


@dataclass
class Setup(Generic[AnyPlan]):
    """What a run has settled before its rounds."""

    plan: AnyPlan
    site_rows: dict[str, int]  # in the order of the sites' numbers; 0 where they are not known
    total_rows: int
    head: dict[str, Any] = field(default_factory=dict)  # arrays solved from the summaries
    history: list[dict[str, Any]] = field(default_factory=list)
