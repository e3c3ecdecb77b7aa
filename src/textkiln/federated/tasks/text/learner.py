"""The text classifier, from the coordinator's side."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled, labels_alike
from textkiln.encoders import defaults
from textkiln.errors import require
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.summary import Ridge, Summary
from textkiln.federated.tasks.text import frozen
from textkiln.federated.tasks.text.classifier import classifier, provenance
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Rows
from textkiln.federated.tasks.text.stages import STAGES
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.model.tabular import warn_of_unknown_labels
from textkiln.tasks.base import require_class_limit
from textkiln.tasks.scores import score_round


@dataclass
class TextLearner(Learner[TextPlan]):
    encoders: Encoders
    test: Labelled | None = None
    held: Mapping[str, Rows] = field(default_factory=dict)  # simulated sites' rows, by name
    balance: float = Recipe.balance
    checks_labels: bool = True  # A simulation has checked its table's, and trains any site alone.

    stages = STAGES

    def plan(self, draft: TextPlan, training: Training, sites: int) -> TextPlan:
        """A named encoder is loaded here, so that a mistyped one does not wait for the sites."""
        plan = draft.with_training(training, sites)
        if plan.model:
            self.encoders[plan.spec]
        return plan

    def settle(self, draft: TextPlan, about: list[Record]) -> TextPlan:
        test, told = self.test, _agreed(about)
        labels = draft.labels or sorted({name for site in about for name in site.get("labels", [])})
        require_class_limit(len(labels), "The federation")
        models = {str(site.get("model")) for site in about} & {defaults.MULTILINGUAL_ENCODER}
        name = draft.model or next(iter(models), defaults.ENGLISH_ENCODER)
        if self.checks_labels:
            require_enough_labels(draft, labels)
            for problem in labels_alike(labels):
                log.warning(problem)
            warn_of_unknown_labels(test.labels if test else (), labels)
            log.info("There are %d labels, and the encoder is %s.", len(labels), name)
        language = told.pop("language", None)
        language = draft.language or language or (main_language(test.texts) if test else None)
        columns = told | (test.columns if test else {}) | (draft.columns or {})
        plan = replace(draft, labels=labels, model=name, columns=columns)
        loaded = self.encoders[plan.spec]
        plan = plan if plan.digest else plan.with_encoder(loaded.inner, loaded.digest)
        return plan.with_language(language, loaded)

    def digest(self, plan: TextPlan) -> str:
        return self.encoders[plan.spec].digest

    def summary_like(self, plan: TextPlan) -> Weights:
        return plan.features(self.encoders[plan.spec].width).summary_like(len(plan.labels))

    def ridge_head(self, plan: TextPlan, ridge: Ridge, histogram: np.ndarray) -> Weights:
        if self.checks_labels:
            require_enough_labels(plan, ridge.labels)
        return frozen.ridge_head(plan, ridge, histogram, self.balance)

    def private_head(self, plan: TextPlan, total: Summary, noises: float) -> Weights:
        return frozen.private_head(plan, total, noises, self.encoders[plan.spec])

    def anchors(self, plan: TextPlan) -> np.ndarray:
        return frozen.name_vectors(plan, self.encoders[plan.spec])

    def task(self, setup: Setup[TextPlan]) -> TextTask:
        return TextTask.under(setup.plan, setup.head, self.encoders[setup.plan.spec].inner)

    def fingerprint(self, plan: TextPlan, sites: list[Any]) -> str:
        texts, classes = [site.texts for site in sites], [site.classes.tolist() for site in sites]
        return json.dumps([plan.recipe.for_fingerprint(), texts, plan.labels, classes])

    def scores(self, setup: Setup[TextPlan]) -> Record:
        if not (self.test or self.held):
            return {}
        model, test = self.model(setup), self.test
        by_site = {site: (own, model.predict(texts)) for site, (texts, own) in self.held.items()}
        guesses = (test.labels, model.predict(test.texts)) if test else None
        return score_round(model.task, guesses, by_site)

    def model(self, setup: Setup[TextPlan]) -> Model:
        model = classifier(setup.plan, setup.parts, self.encoders[setup.plan.spec])
        return model.noting(provenance(setup.plan, len(setup.site_rows), setup.total_rows))

    def save(self, setup: Setup[TextPlan], out: Path, extras: Mapping[str, str]) -> None:
        require_enough_labels(setup.plan, setup.plan.labels)
        save_model(self.model(setup), out, extras)


def require_enough_labels(plan: TextPlan, labels: Sequence[str]) -> None:
    require(labels, "The sites have no labels.")
    only = f"The sites have only the label {labels[0]!r}. Training needs two."
    require(plan.label_task.several or len(labels) > 1, only)


def _agreed(about: Sequence[Record]) -> Record:
    """The language and the joined columns that most of the sites name, if they name any."""
    found = {}
    for key in ("language", "text_column"):
        told = [value for site in about if _is_names(value := site.get(key), key != "language")]
        if told:
            found[key] = json.loads(mode(map(json.dumps, told)))
        if told and any(value != found[key] for value in told):
            what = key.replace("_", " ")
            log.warning("The sites differ in their %s. The model notes %s.", what, found[key])
    return found


def _is_names(value: Any, several: bool) -> bool:
    names = value if several else [value]
    return isinstance(names, list) and bool(names) and all(isinstance(x, str) for x in names)
