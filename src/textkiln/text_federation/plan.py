"""A text run's settings, and the features and head that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from textkiln.classifier.preparation import load_encoder, report_fit
from textkiln.classifier.recipe import Recipe
from textkiln.devices import choose_device
from textkiln.encoders.defaults import default_encoder
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.options import Training
from textkiln.federated.plan import ONE_ROUND, Plan
from textkiln.federated.privacy.rows import RowPrivacy
from textkiln.federated.settings import Rounds
from textkiln.federated.summary import Ridge, Summary, solve
from textkiln.federated.weights import Weights
from textkiln.heads.fit import class_targets
from textkiln.heads.head import LINEAR_SHARE, Head, Waves
from textkiln.text_federation.summaries import no_waves, sharpness_for, summarize, waves_at
from textkiln.training.names import AdversaryName, SamplerName

_TEMPERATURE = 0.55
_PRIVATE_TEMPERATURE = 0.65


@dataclass(frozen=True)
class TextPlan(Plan):
    max_length: int = Recipe.max_length
    sampler: SamplerName = Recipe.sampler
    adversary: AdversaryName = Recipe.adversary
    random_head: bool = False
    model: str | None = None
    digest: str = ""
    sharpness: float = 0.0

    def with_training(self, training: Training, sites: int, width: int) -> Self:
        # Half the central rate, since a site's fresh optimiser has no warm-up.
        defaults: dict[str, Any] = {"lr": self.recipe.lr_for(width) / 2}
        if training.strategy not in (None, ONE_ROUND):
            strategy = Rounds(training.strategy).new_strategy()
            defaults |= {"lr": 0.01} if strategy.needs_plain_sgd else {}
            defaults |= {"server_lr": 0.001} if strategy.adaptive else {}
        defaults |= {"strategy": ONE_ROUND, "rounds": 3, "batch_size": 32}
        plan = training.plan(self, sites, defaults)
        require(
            plan.rounds or not plan.random_head, "--random-head needs a multi-round --strategy."
        )
        return replace(plan, sampler=training.sampler, adversary=training.adversary)

    def load_encoder(
        self, device: str, texts: Sequence[str] = ()
    ) -> tuple[str, TransformerEncoder]:
        """Sites and stored summaries must agree, so any encoder is mean-pooled, with no prompt."""
        name = self.model or default_encoder(texts)
        encoder = load_encoder(name, self.recipe, choose_device(device), plain=True)
        if texts:
            report_fit(encoder, texts)
        return name, encoder

    def with_encoder(self, name: str | None, encoder: TransformerEncoder) -> Self:
        return replace(self, model=name, digest=encoder.digest(), sharpness=sharpness_for(encoder))

    @property
    def recipe(self) -> Recipe:
        model = (self.model,) if self.model else None
        base = Recipe(model=model, max_length=self.max_length, repair=False, windows=1)
        return replace(base, seed=self.seed, sampler=self.sampler, adversary=self.adversary)

    @property
    def starts_at_random(self) -> bool:
        """A closed-form start would show what the rounds' noise is there to hide."""
        return self.random_head or bool(self.rounds and self.privacy.epsilon)

    def waves(self, width: int) -> Waves:
        return no_waves(width) if self.privacy.epsilon else waves_at(width, self.sharpness)

    def summarize(self, embeddings: np.ndarray, labels: Sequence[str]) -> Summary:
        """A private summary has every label of the run: which ones a site has is not to show."""
        waves = self.waves(embeddings.shape[1])
        if not (privacy := self._row_privacy):
            return summarize(waves, embeddings, labels)
        summary = Summary.of([(privacy.clip(waves(embeddings)), labels)])
        return privacy.protect(summary.over(self.labels))

    def solve(self, total: Summary, sites: int) -> Ridge:
        if privacy := self._row_privacy:
            return privacy.solve(total, sites)
        return solve(
            total.over([x for x, n in zip(total.labels, total.counts, strict=True) if n > 0])
        )

    def head_arrays(self, ridge: Ridge, balance: float) -> Weights:
        """The closed-form head as it travels; `head` reads it back."""
        weights = (ridge.weights * class_targets(ridge.counts, balance)).astype(np.float32)
        # Sums cannot show which rows are misjudged. This rule follows the temperatures that
        # held-out rows gave on several data sets.
        scale = _TEMPERATURE * math.sqrt(ridge.error)
        if self.protects_rows:
            # The large penalty shrinks all scores, to about the share of the labels they explain.
            scale = _PRIVATE_TEMPERATURE * (1 - ridge.error)
        return {
            "weights": weights,
            "temperature": np.array(scale / math.log(len(ridge.labels) + 1)),
        }

    def head(self, arrays: Weights, width: int) -> Head:
        return Head(self.waves(width), arrays["weights"], arrays["temperature"].item())

    @property
    def _row_privacy(self) -> RowPrivacy | None:
        epsilon, delta = self.privacy.epsilon or 0, self.privacy.delta
        return (
            RowPrivacy(epsilon, delta, LINEAR_SHARE, self.sharers) if self.protects_rows else None
        )
