"""A run's settings, as every site is told them, and what the run has found so far."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from textkiln.federated.settings import Privacy, Rounds

ONE_ROUND, HEAD_ROUNDS = "one-round", "head-rounds"
MAX_HEAD_STEPS = 1000
_CHOICE_SHARE = 0.04


@dataclass(frozen=True)
class Plan:
    """A task adds its own settings in a subclass. A stored plan may lack any that has a default."""

    privacy: Privacy = Privacy()
    seed: int = 0
    validation: float = 0  # the share of its rows that a site holds out
    max_site_rows: int | None = None
    sharers: int = 1  # the fewest sites in a secure sum
    rounds: Rounds | None = None
    labels: list[str] = field(default_factory=list)  # empty until they are settled
    head_steps: int = 0  # of logistic regression, in head-rounds
    random_head: bool = False  # whether rounds that train weights skip the closed-form start
    multi_label: bool = False
    lora: int = 0  # the rank of the adapters that are trained in place of the weights
    task: str = ""  # a user's task or an image model, by name; empty for text
    digest: str = ""  # of the model that training starts from; empty until it is settled
    candidates: tuple[dict[str, Any], ...] = ()  # for that model, in the task's own terms
    choice: int | None = None  # among those, once it is made

    def __post_init__(self) -> None:
        if self.labels:  # Help imports this file, and must not wait for numpy.
            from textkiln.tasks.base import require_class_limit

            require_class_limit(len(self.labels), "The federation")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        rounds = stored["rounds"] and Rounds(**stored["rounds"])
        parts: dict[str, Any] = {"privacy": Privacy(**stored["privacy"]), "rounds": rounds}
        parts["candidates"] = tuple(stored.get("candidates", ()))
        return cls(**stored | parts)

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
    def choice_share(self) -> float:
        """Of a private run's budget."""
        return _CHOICE_SHARE if self.candidates[1:] else 0

    @property
    def shares_noise(self) -> bool:
        """Whether a site may add less than all of the noise, and so must say how much."""
        return bool(self.protects_rows and self.privacy.secure_aggregation)

    @property
    def starts_at_random(self) -> bool:
        """A closed-form start would show what the rounds' noise is there to hide."""
        return self.random_head or bool(self.rounds and self.privacy.epsilon)

    def weight(self, rows: int) -> int:
        """How many rows a site counts as."""
        return min(rows, self.max_site_rows or rows)


AnyPlan = TypeVar("AnyPlan", bound=Plan)


@dataclass
class Setup(Generic[AnyPlan]):
    """A run's state, which each stage takes further."""

    plan: AnyPlan
    site_rows: dict[str, int]  # in the order of the sites' numbers; 0 where they are not known
    total_rows: int  # likewise
    head: dict[str, Any] = field(default_factory=dict)  # arrays solved from the sites' sums
    history: list[dict[str, Any]] = field(default_factory=list)  # of the rounds that gave those
    # What the rounds that train weights give. They have a checkpoint of their own.
    weights: dict[str, Any] = field(default_factory=dict)
    local: Callable[[str], dict[str, Any] | None] = lambda site: None  # a site's own tensors
    rounds: list[dict[str, Any]] = field(default_factory=list)

    @property
    def facts(self) -> dict[str, Any]:
        """For a model to note."""
        last = [{}, *self.history, *self.rounds][-1]
        found = {"sites": len(self.site_rows), "rows": self.total_rows}
        return found | {name: last[name] for name in last.keys() & {"estimate"}}

    @property
    def parts(self) -> dict[str, dict[str, Any]]:
        """The model so far, in the form that travels."""
        return {name: own for name, own in (("head", self.head), ("weights", self.weights)) if own}
