"""The text classifier, from the coordinator's side."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.spellings import agreed, labels_alike
from textkiln.encoders import defaults
from textkiln.errors import require
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.summary import Ridge, Summary
from textkiln.federated.tasks.text.classifier import classifier
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.familiarity import ridge_arrays
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Rows
from textkiln.federated.tasks.text.stages import STAGES
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights
from textkiln.fitting.class_names import name_examples
from textkiln.heads.fit import class_targets
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.model.sentences import usual_length_in
from textkiln.model.tabular import warn_of_unknown_labels
from textkiln.model.vocabulary import is_english
from textkiln.tasks.scores import score_round

# Sums cannot show which rows are misjudged. These follow held-out rows of several data sets.
_TEMPERATURE, _LABEL_TEMPERATURE = 0.55, 0.068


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
        labels = draft.labels or agreed(site.get("labels", []) for site in about)
        self.test = test = self.test and self.test.spelt_as(labels)
        told = _agreed(about)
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
        encoder = self.encoders[plan.spec]
        # Sites do not always tell it. Repair in a wrong language would do harm, so never guess.
        plan = replace(plan, language=language or ("en" if is_english(encoder.tokens) else None))
        return plan if plan.digest else plan.with_encoder(encoder)

    def digest(self, plan: TextPlan) -> str:
        return self.encoders[plan.spec].digest

    def summary_like(self, plan: TextPlan) -> Weights:
        return plan.features(self.encoders[plan.spec].width).summary_like(len(plan.labels))

    def ridge_head(self, plan: TextPlan, ridge: Ridge, histogram: np.ndarray) -> Weights:
        if self.checks_labels:
            require_enough_labels(plan, ridge.labels)
        if plan.label_task.several:
            weights, temperature, arrays = ridge.weights, _LABEL_TEMPERATURE, {}
        else:
            weights = ridge.weights * class_targets(ridge.counts, self.balance)
            temperature = _TEMPERATURE * math.sqrt(ridge.error) / math.log(len(ridge.labels) + 1)
            features = plan.features(self.encoders[plan.spec].width)
            arrays = ridge_arrays(ridge, features.embeddings_in(ridge.sums))
        span = usual_length_in(histogram) if plan.recipe.windows > 1 else None
        arrays |= {"weights": weights.astype(np.float32), "temperature": np.array(temperature)}
        return arrays | ({"span": np.array(span)} if span else {})

    def private_head(self, plan: TextPlan, total: Summary, noises: float) -> Weights:
        found = plan.row_privacy.solve(total, noises, self.anchors(plan))
        arrays = {name: np.asarray(array, np.float32) for name, array in found.items()}
        return arrays | {"temperature": np.array(1.0)}

    def anchors(self, plan: TextPlan) -> np.ndarray:
        """Labels are public, and their names hint at where their classes lie. Some say nothing."""
        names = name_examples(plan.labels, {}, self.encoders[plan.spec])
        return names.targets.T @ names.embeddings

    def task(self, setup: Setup[TextPlan]) -> TextTask:
        return TextTask(setup.plan, setup.head, self.encoders[setup.plan.spec].inner)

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
        return classifier(setup.plan, setup.parts, self.encoders[setup.plan.spec], setup.facts)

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
