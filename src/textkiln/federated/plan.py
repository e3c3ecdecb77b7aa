"""A run's settings, as every site is told them. A task adds its own in a subclass."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from textkiln.federated.settings import Privacy, Rounds

if TYPE_CHECKING:  # It needs scipy, and --help imports this file.
    from textkiln.federated.summary import Summary

ONE_ROUND, HEAD_ROUNDS = "one-round", "head-rounds"
MAX_HEAD_STEPS = 1000
MASKS = "chacha20"  # how a secure sum expands its seeds; the first release named nothing


def added(default: Any) -> Any:
    """A setting that the first release lacks. Its default is what that release did."""
    return field(default=default, metadata={"added": True})


@dataclass(frozen=True)
class Plan:
    privacy: Privacy = Privacy()
    seed: int = 0
    validation: float = 0  # the share of its rows that a real site holds out
    max_site_rows: int | None = None
    sharers: int = 1  # the fewest sites in a secure sum
    rounds: Rounds | None = None
    labels: list[str] = field(default_factory=list)  # empty until they are settled
    masks: str = added("")
    head_steps: int = added(0)  # of logistic regression, in head-rounds
    multi_label: bool = added(False)
    lora: int = added(0)  # the rank of the adapters that are trained in place of the weights
    task: str = added("")  # as --task or --model names it; empty for text
    wide_sums: bool = added(False)  # whether a secure sum gives small arrays several digits
    # Rounds that began when sites kept small classes and rare names go on with the same rows.
    small_classes: bool = added(False)

    # Added settings that a site may ignore, as they change nothing that it sends.
    OPTIONAL: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        rounds = stored["rounds"] and Rounds(**stored["rounds"])
        parts: dict[str, Any] = {"privacy": Privacy(**stored["privacy"]), "rounds": rounds}
        return cls(**stored | parts)

    def to_json(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The first release's settings, and the added ones that are in use."""
        first = asdict(self)
        later = [(own, first.pop(own.name)) for own in fields(self) if own.metadata]
        return first, {own.name: value for own, value in later if value != own.default}

    @property
    def strategy(self) -> str:
        return (
            self.rounds.strategy if self.rounds else HEAD_ROUNDS if self.head_steps else ONE_ROUND
        )

    @property
    def protects_rows(self) -> bool:
        """In rounds that fine-tune, differential privacy is for each site instead."""
        return bool(self.privacy.epsilon and not self.rounds)

    @property
    def shares_noise(self) -> bool:
        """Whether a site may add less than all of the noise, and so must say how much."""
        return bool(self.protects_rows and self.privacy.secure_aggregation)

    def needs_this_release(self) -> list[str]:
        """The flags in use that a site of the first release cannot follow."""
        used = {
            "--secure-aggregation": self.masks,
            "--strategy head-rounds": self.head_steps,
            "--multi-label": self.multi_label,
            "--lora": self.lora,
            f"The task {self.task}": self.task,
        }
        return [flag for flag, value in used.items() if value]

    def weight(self, rows: int) -> int:
        """How many rows a site counts as."""
        return min(rows, self.max_site_rows or rows)

    def capped(self, summary: "Summary") -> "Summary":
        """Scaled down to what the site counts as."""
        if self.max_site_rows is None or summary.rows <= self.max_site_rows:
            return summary
        share = self.max_site_rows / summary.rows
        return replace(summary, **{name: array * share for name, array in summary.arrays.items()})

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
