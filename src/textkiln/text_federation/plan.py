"""A run's settings. They go with every request, so a site that restarts has missed nothing."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from textkiln.classifier.recipe import AdversaryName, Recipe, SamplerName
from textkiln.federated.privacy.rows import RowPrivacy
from textkiln.federated.settings import Privacy, Rounds
from textkiln.federated.weights import Weights
from textkiln.heads.head import Head, Waves
from textkiln.network.messages import Letter
from textkiln.text_federation import summaries as one_round


@dataclass(frozen=True)
class Plan:
    privacy: Privacy
    seed: int
    validation: float
    max_length: int
    sampler: SamplerName
    adversary: AdversaryName
    random_head: bool
    max_site_rows: int | None
    sharers: int  # the fewest sites in a secure sum
    rounds: Rounds | None
    # These are empty until the sites have said what they hold.
    labels: list[str]
    model: str | None
    digest: str = ""
    sharpness: float = 0.0

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        rounds = stored["rounds"] and Rounds(**stored["rounds"])
        parts: dict[str, Any] = {"privacy": Privacy(**stored["privacy"]), "rounds": rounds}
        return cls(**stored | parts)

    def letter(self, kind: str, parts: dict[str, Weights] | None = None, **fields: Any) -> Letter:
        return Letter(kind, {"plan": asdict(self), **fields}, parts or {})

    @property
    def recipe(self) -> Recipe:
        base = Recipe(model=self.model, max_length=self.max_length, repair=False, seed=self.seed)
        return replace(base, sampler=self.sampler, adversary=self.adversary)

    @property
    def row_privacy(self) -> RowPrivacy | None:
        return None if self.rounds else one_round.row_privacy(self.privacy, self.sharers)

    def waves(self, width: int) -> Waves:
        if self.privacy.epsilon:
            return one_round.no_waves(width)
        return one_round.waves_at(width, self.sharpness)

    def head(self, parts: dict[str, Weights], width: int) -> Head | None:
        if "head" not in parts:
            return None
        return Head(
            self.waves(width), parts["head"]["weights"], parts["head"]["temperature"].item()
        )


def head_parts(head: Head) -> dict[str, Weights]:
    """The closed-form head as it travels; `Plan.head` reads it back."""
    return {"head": {"weights": head.weights, "temperature": np.array(head.temperature)}}
