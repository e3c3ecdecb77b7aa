"""A text run's settings, and the encoder and features that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from textkiln.encoders.reach import START
from textkiln.encoders.spec import EncoderSpec
from textkiln.errors import require
from textkiln.federated.options import Training
from textkiln.federated.plan import HEAD_ROUNDS, ONE_ROUND, Plan
from textkiln.federated.privacy.rows import RowPrivacy, clipped
from textkiln.federated.settings import STRATEGIES, Rounds
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text.encoders import Frozen
from textkiln.federated.tasks.text.summaries import Features, no_waves, sharpness_for
from textkiln.fitting.withholding import without_rare_names
from textkiln.heads.terms.waves import LINEAR_SHARE
from textkiln.model.recipe import Recipe
from textkiln.tasks.base import Task
from textkiln.tasks.kinds import task_for
from textkiln.training.names import AdversaryName, SamplerName

_LORA_LR_FACTOR = 10


@dataclass(frozen=True)
class TextPlan(Plan):
    max_length: int = Recipe.max_length
    sampler: SamplerName = Recipe.sampler
    adversary: AdversaryName = Recipe.adversary
    model: str | None = None
    sharpness: float = 0.0
    windows: int | None = None  # In a draft this means the usual number, and later 1.
    spread: bool = True  # whether a long text is read throughout; some summaries are of its start
    summary_version: int = 1  # 2 adds n-grams, which a fine-tuned encoder does without
    repair: bool = False  # of spelling; a model from summaries of version 1 has none
    language: str | None = None  # of the words that the coordinator's copy repairs to
    columns: dict[str, Any] | None = None  # the tables', for the model to note
    lr_factor: float = 0.0  # if the learning rate is to follow from the encoder, its multiple

    def with_training(self, training: Training, sites: int) -> Self:
        defaults: dict[str, Any] = {"rounds": 3, "batch_size": 32}
        defaults["strategy"] = HEAD_ROUNDS if self.privacy.epsilon else ONE_ROUND
        if training.strategy in STRATEGIES:
            strategy = Rounds(training.strategy).new_strategy()
            defaults |= {"lr": 0.01} if strategy.needs_plain_sgd else {}
            defaults |= {"server_lr": 0.001} if strategy.adaptive else {}
        plan = training.plan(self, sites, defaults)
        plan._refuse_what_cannot_be_federated()
        plan = replace(plan, sampler=training.sampler, adversary=training.adversary, repair=True)
        if not plan.rounds:
            windows = Recipe.windows if self.windows is None else self.windows
            return replace(plan, windows=windows, summary_version=2)
        # Half the central rate, since a site's fresh optimiser has no warm-up.
        factor = 0 if training.lr or "lr" in defaults else _LORA_LR_FACTOR / 2 if plan.lora else 0.5
        return replace(plan, windows=None, random_head=plan.starts_at_random, lr_factor=factor)

    def _refuse_what_cannot_be_federated(self) -> None:
        require(
            self.rounds or not self.random_head,
            "`random_head=True` needs a multi-round `strategy=` that fine-tunes, such as fedavg.",
        )
        require(
            not (self.privacy.epsilon and self.multi_label),
            "`multi_label=True` cannot be federated with `epsilon=`, whose noise allows for one "
            "label a row. Leave out one of them; secure aggregation works with either.",
        )
        require(
            self.strategy == ONE_ROUND or not self.multi_label,
            f"`multi_label=True` cannot be federated with {self.strategy}. "
            'Use `strategy="one-round"`.',
        )
        require(
            not self.rounds or self.recipe.windows == 1,
            f"`windows=` cannot be federated with {self.strategy}, which reads a text's first "
            '`max_length=` tokens. Raise that, or use `strategy="one-round"`.',
        )

    @property
    def spec(self) -> EncoderSpec:
        """Sites and stored summaries must agree, so any encoder is mean-pooled, with no prompt."""
        [spec] = self.recipe.encoders(list)
        return replace(spec, plain=True, reach=spec.reach if self.spread else START)

    @property
    def label_task(self) -> Task:
        return task_for(self.multi_label, self.labels)

    def with_encoder(self, encoder: Frozen) -> Self:
        rounds = self.rounds
        if rounds and self.lr_factor:
            rounds = replace(rounds, lr=self.lr_factor * self.recipe.lr_for(encoder.width))
        sharpness = sharpness_for(encoder.inner)
        return replace(self, rounds=rounds, digest=encoder.digest, sharpness=sharpness)

    @property
    def recipe(self) -> Recipe:
        """For training, which never repairs."""
        settings: dict[str, Any] = {"model": (self.model,) if self.model else None, "repair": False}
        settings["windows"] = 1 if self.windows is None else self.windows
        shared = ("max_length", "seed", "sampler", "adversary", "multi_label")
        return Recipe(**settings, **{name: getattr(self, name) for name in shared})

    def shared(self, texts: Sequence[str], language: str) -> list[str]:
        """A site's texts as it learns from them.

        Noise for one row would not cover withholding, by which a row changes others.
        """
        texts = self.recipe.reach.excerpts(texts)
        return texts if self.protects_rows else without_rare_names(texts, language)

    def features(self, width: int) -> Features:
        if self.privacy.epsilon:
            return Features(no_waves(width))
        return Features.of(self.summary_version, width, self.sharpness, self.recipe.windows)

    @property
    def row_privacy(self) -> RowPrivacy:
        return RowPrivacy(self.privacy.epsilon or 0, self.privacy.delta, LINEAR_SHARE)

    def summarize(
        self, texts: Sequence[str], embeddings: np.ndarray, labels: Sequence[Any], sharers: int = 1
    ) -> Summary:
        """A private summary has every label of the run: which ones a site has is not to show."""
        features = self.features(embeddings.shape[1])
        if not self.protects_rows:
            return features.summarize(texts, embeddings, labels)
        summary = Summary.of([(clipped(features(texts, embeddings), LINEAR_SHARE), labels)])
        return self.row_privacy.protect(summary.over(self.labels), sharers)
