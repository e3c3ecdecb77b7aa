"""The text classifier, from a site's side: the work on its own rows."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from textkiln.encoders import defaults
from textkiln.federated.messages import Message, Record
from textkiln.federated.privacy.policy import Refusal
from textkiln.federated.site import Site
from textkiln.federated.summary import Ridge, Summary, solve_rows
from textkiln.federated.tasks.text.classifier import classifier, with_own_words
from textkiln.federated.tasks.text.encoders import Encoders, Frozen
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Table, label_names
from textkiln.federated.tasks.text.stages import STAGES
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights
from textkiln.model.folder import save_model
from textkiln.model.model import Model


@dataclass
class TextSite(Site[TextPlan]):
    table: Table
    encoders: Encoders
    own_model: str | None  # this site's name for the encoder

    STAGES = STAGES

    def __post_init__(self) -> None:
        super().__post_init__()
        plan, usual = self.plan, (None, defaults.ENGLISH_ENCODER, defaults.MULTILINGUAL_ENCODER)
        if not self.own_model and plan.model not in usual:
            raise Refusal(
                f"The run uses the encoder {plan.model!r}. A site loads none but the default ones "
                "on the coordinator's word: if you trust it, name it with `model=`."
            )
        if plan.multi_label != bool(self.table.data.separator):
            has, lacks = ("run", "site") if plan.multi_label else ("site", "run")
            raise Refusal(
                f"The {has} has `multi_label=True` and the {lacks} has not. Give it to both."
            )
        self._local = replace(plan, model=self.own_model or plan.model)
        (self.texts, self.labels), self.held = self.table.split(
            plan, self.policy.smallest_class(plan)
        )

    @property
    def rows(self) -> int:
        return len(self.texts)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.texts, self.labels]).encode()).hexdigest()

    @cached_property
    def shared(self) -> list[str]:
        return self.plan.shared(self.texts, self.table.language)

    @cached_property
    def vectors(self) -> np.ndarray:
        return self._loaded.embed(self.shared, None if self.encoders.quiet else "Embedding")

    @cached_property
    def classes(self) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.plan.labels)}
        return np.array([numbers[label] for label in self.labels], int)

    @property
    def examples(self) -> list[tuple[str, int]]:
        return list(zip(self.shared, self.classes.tolist(), strict=True))

    def about(self) -> Record:
        plan, about, column = self.plan, Record(), self.table.data.text_column
        if not (plan.model and plan.privacy.secure_aggregation):
            about["language"] = self.table.language
        if not plan.model:
            about["model"] = defaults.default_encoder(self.table.language)
        if isinstance(column, list):
            about["text_column"] = column
        if not plan.labels:
            about["labels"] = sorted(label_names(self.labels))
        return about

    def summary(self) -> Summary:
        return self.plan.summarize(self.shared, self.vectors, self.labels, self.sharers)

    def ridge(self) -> tuple[Ridge, np.ndarray] | None:
        features = self.plan.features(self._loaded.width)
        if self.rows > features.count:
            return None
        ridge = solve_rows(features(self.shared, self.vectors), self.labels)
        return ridge, features.histogram(self.shared)

    def task(self, head: Weights | None) -> TextTask:
        return TextTask(self._local, head, self._loaded.inner)

    def model(self, request: Message) -> Model:
        return classifier(self._local, request.parts, self._loaded, request.fields)

    def save(self, request: Message, out: Path) -> None:
        data = self.table.data
        model = self.model(request).with_columns(data.columns)
        save_model(with_own_words(model, data.texts, self.table.language), out)

    @property
    def _loaded(self) -> Frozen:
        if (loaded := self.encoders[self._local.spec]).digest != self.plan.digest:
            raise Refusal(
                f"This site's encoder is not the coordinator's {self.plan.model!r}. "
                "Name the same one with `model=`."
            )
        return loaded
