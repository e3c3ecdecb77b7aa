"""A text run's settings, and the encoder and features that follow from them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from textkiln.encoders.pair_tokens import takes_pairs
from textkiln.encoders.pairs import as_pair
from textkiln.encoders.reach import START
from textkiln.encoders.spec import EncoderSpec, Reading
from textkiln.errors import require
from textkiln.federated.options import Training
from textkiln.federated.plan import HEAD_ROUNDS, ONE_ROUND, Plan
from textkiln.federated.privacy.rows import RowPrivacy, clipped
from textkiln.federated.settings import STRATEGIES, Rounds
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text.candidates import Candidate, candidates
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.summaries import VERSION, Features, no_waves, sharpness_for
from textkiln.fitting.withholding import without_rare_names
from textkiln.heads.terms.waves import LINEAR_SHARE
from textkiln.model.recipe import Recipe
from textkiln.tasks.base import Task
from textkiln.tasks.kinds import task_for, with_other
from textkiln.training.names import AdversaryName, SamplerName

_LORA_LR_FACTOR = 10


@dataclass(frozen=True)
class TextPlan(Plan):
    max_length: int = Recipe.max_length
    sampler: SamplerName = Recipe.sampler
    adversary: AdversaryName = Training.adversary
    model: str | None = None
    sharpness: float = 0.0
    windows: int | None = None  # In a draft this means the usual number, and later 1.
    spread: bool = True  # whether a long text is read throughout; some summaries are of its start
    summary_version: int = 1  # as in `Features`; of the earliest, if files of several are merged
    mixed: bool = False  # whether such a merge has files of version 3 too
    other: str | None = None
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
        plan = replace(plan, summary_version=VERSION)
        if not plan.rounds:
            windows = Recipe.windows if self.windows is None else self.windows
            return replace(plan, windows=windows)
        # Half the central rate, since a site's fresh optimiser has no warm-up.
        factor = 0 if training.lr or "lr" in defaults else _LORA_LR_FACTOR / 2 if plan.lora else 0.5
        return replace(plan, windows=None, random_head=plan.starts_at_random, lr_factor=factor)

    def _refuse_what_cannot_be_federated(self) -> None:
        require(
            self.rounds or not self.random_head,
            "`random_head=True` needs a multi-round `strategy=` that fine-tunes, such as fedavg.",
        )
        require(
            not (self.multi_label and self.privacy.epsilon) or self.head_steps,
            'With `epsilon=`, `multi_label=True` needs `strategy="head-rounds"`.',
        )
        require(
            not (self.rounds and self.multi_label),
            f"`multi_label=True` cannot be federated with {self.strategy}. "
            'Use `strategy="one-round"`.',
        )
        require(
            self.recipe.other is None or (self.strategy == ONE_ROUND and not self.privacy.epsilon),
            '`other=` needs `strategy="one-round"`, and no `epsilon=`.',
        )
        require(
            not self.rounds or self.recipe.windows == 1,
            f"`windows=` cannot be federated with {self.strategy}, which reads a text's first "
            '`max_length=` tokens. Raise that, or use `strategy="one-round"`.',
        )

    @property
    def encoders(self) -> list[Candidate]:
        """A run of an earlier release has no candidates, and one encoder."""
        only = Candidate(self.model or "", digest=self.digest, sharpness=self.sharpness)
        return [Candidate(**own) for own in self.candidates] or [only]

    @property
    def encoder(self) -> Candidate:
        return self.encoders[self.choice or 0]

    @property
    def spec(self) -> EncoderSpec:
        return self.spec_of(self.encoder)

    def spec_of(self, candidate: Candidate) -> EncoderSpec:
        """Earlier releases mean-pooled any encoder, with no prompt, and their sums go by that."""
        [spec] = replace(self.recipe, model=(candidate.source,)).encoders(list)
        reach, plain = spec.reach if self.spread else START, self.summary_version < VERSION
        return candidate.spec(replace(spec, plain=plain, reach=reach))

    @property
    def label_task(self) -> Task:
        """Over all of the sites' labels."""
        return task_for(self.multi_label, self.labels)

    @property
    def model_task(self) -> Task:
        known = (label for label in self.labels if label != self.other)
        return with_other(task_for(self.multi_label, known), self.other)

    @property
    def leaves_rows_out(self) -> bool:
        """Whether each site can score the finished head on its rows as if they were new."""
        exact = self.strategy == ONE_ROUND and not self.privacy.epsilon
        return exact and self.summary_version == VERSION

    def with_candidates(self, found: Iterable[Candidate]) -> Self:
        own = tuple(map(asdict, found))
        return replace(self, candidates=own, choice=None if own[1:] else 0)

    def among(self, english: bool, readings: Sequence[Reading]) -> Self:
        """With the candidates that this kind of run can choose among."""
        found = candidates(self.model, english, () if self.privacy.epsilon else readings)
        if self.starts_at_random or (self.privacy.epsilon and not self.head_steps):
            return self.with_candidates(found[:1])
        # Noise leaves only the classes' means to go by, and those flatter a lower layer.
        noisy = self.privacy.epsilon
        return self.with_candidates(own for own in found if not (noisy and own.dropped_layers))

    def measured(self, encoders: Encoders) -> Self:
        """With what follows from the encoders, as they are here."""
        found = []
        for own in self.encoders:
            usual = encoders[self.spec_of(Candidate(own.source))].inner
            if own.reading == "joined" or takes_pairs(usual.tokens):
                loaded = encoders[self.spec_of(own)]
                own = replace(own, digest=loaded.digest, sharpness=sharpness_for(loaded.inner))
                found.append(replace(own, mean_pooled=loaded.inner.usage.is_plain))
        if not self.candidates:
            return replace(self, digest=found[0].digest, sharpness=found[0].sharpness)
        digests = dict.fromkeys(own.digest for own in found)
        return replace(self.with_candidates(found), digest="+".join(digests))

    def with_lr(self, width: int) -> Self:
        """All candidates of a run are equally wide."""
        if not (self.rounds and self.lr_factor):
            return self
        lr = self.lr_factor * self.recipe.lr_for(width)
        return replace(self, rounds=replace(self.rounds, lr=lr))

    @property
    def recipe(self) -> Recipe:
        """For training, which never repairs."""
        source = self.encoder.source
        settings: dict[str, Any] = {"model": (source,) if source else None, "repair": False}
        settings["windows"] = 1 if self.windows is None else self.windows
        shared = ("max_length", "seed", "sampler", "adversary", "multi_label", "other")
        return Recipe(**settings, **{name: getattr(self, name) for name in shared})

    def shared(self, texts: Sequence[str], language: str, pairs: bool = False) -> list[str]:
        """A site's texts as it learns from them.

        Noise for one row would not cover withholding, by which a row changes others.
        """
        texts = list(map(as_pair, texts)) if pairs else self.recipe.reach.excerpts(texts)
        return texts if self.protects_rows else without_rare_names(texts, language)

    def features(self, width: int) -> Features:
        if self.privacy.epsilon:
            return Features(no_waves(width))
        own = self.features_of(self.summary_version, width)
        return own.shared_with(self.features_of(VERSION, width)) if self.mixed else own

    def features_of(self, version: int, width: int) -> Features:
        return Features.of(version, width, self.encoder.sharpness, self.recipe.windows)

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
