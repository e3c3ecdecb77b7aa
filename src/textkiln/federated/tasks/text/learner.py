"""The text classifier, from the coordinator's side."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.names import listed
from textkiln.data.tables.spellings import agreed, labels_alike, spelt_as
from textkiln.encoders import defaults
from textkiln.errors import require
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text import calibration
from textkiln.federated.tasks.text.classifier import classifier
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.introductions import what_most_say
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Rows
from textkiln.federated.tasks.text.solving import solved_head
from textkiln.federated.tasks.text.stages import STAGES, estimate
from textkiln.federated.tasks.text.summaries import VERSION
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights
from textkiln.fitting.class_names import name_as_text, name_examples
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.model.tabular import warn_of_unknown_labels
from textkiln.model.vocabulary import is_english
from textkiln.tasks.scores import score_round, tally


@dataclass
class TextLearner(Learner[TextPlan]):
    encoders: Encoders
    test: Labelled | None = None
    held: Mapping[str, Rows] = field(default_factory=dict)  # simulated sites' rows, by name
    balance: float = Recipe.balance
    checks_labels: bool = True  # A simulation has checked its table's, and trains any site alone.
    classes: Mapping[str, str] = field(default_factory=dict)  # with their descriptions

    stages = STAGES

    def plan(self, draft: TextPlan, training: Training, sites: int) -> TextPlan:
        """A named encoder is loaded here, so that a mistyped one does not wait for the sites."""
        plan = draft.with_training(training, sites)
        if plan.model:
            self.encoders[plan.spec]
        return plan

    def settle(self, draft: TextPlan, about: list[Record]) -> TextPlan:
        labels = draft.labels or agreed(site.get("labels", []) for site in about)
        if draft.other is not None:
            spelt = spelt_as([draft.other], labels)
            labels = list(dict.fromkeys(spelt.values()))
        self.test = test = self.test and self.test.spelt_as([*labels, *listed(draft.other)])
        told, plan = what_most_say(about), replace(draft, labels=labels)
        if self.checks_labels:
            require_enough_labels(plan, [*labels, *self.classes])
            for problem in labels_alike(labels):
                log.warning(problem)
            known = [*labels, *self.classes, *listed(draft.other)]
            warn_of_unknown_labels(test.labels if test else (), known)
            log.info("There are %d labels.", len(labels))
        language = told.pop("language", None)
        language = draft.language or language or (main_language(test.texts) if test else None)
        if not plan.digest:
            plan = self._with_encoders(plan, about, told["readings"])
        del told["readings"]
        columns = told | (test.columns if test else {}) | (draft.columns or {})
        # Sites do not always tell it. Repair in a wrong language would do harm, so never guess.
        language = language or ("en" if is_english(self.encoders[plan.spec].tokens) else None)
        return replace(plan, columns=columns, language=language)

    def _with_encoders(self, plan: TextPlan, about: list[Record], readings: list[Any]) -> TextPlan:
        if plan.summary_version == VERSION and not plan.candidates:
            english = all(site.get("model") != defaults.MULTILINGUAL_ENCODER for site in about)
            plan = plan.among(english, readings)
        plan, held = plan.measured(self.encoders), [site.get("encoder") for site in about]
        # A site that names its own copy of an encoder may have no other.
        if sources := {own.source for own in plan.encoders if own.digest in held}:
            kept = plan.with_candidates(own for own in plan.encoders if own.source in sources)
            plan = kept.measured(self.encoders)
        if plan.choice is not None and self.checks_labels:
            log.info("The encoder is %s.", plan.encoder.title)
        return plan.with_lr(self.encoders[plan.spec].width)

    def digest(self, plan: TextPlan) -> str:
        return plan.measured(self.encoders).digest

    def widths(self, plan: TextPlan) -> list[int]:
        return [self.encoders[plan.spec_of(own)].width for own in plan.encoders]

    def titles(self, plan: TextPlan) -> list[str]:
        return [own.title for own in plan.encoders]

    def summary_like(self, plan: TextPlan) -> Weights:
        features = plan.features(self.encoders[plan.spec].width)
        return features.summary_like(len(plan.labels), len(calibration.grid(plan.multi_label)))

    def learnt_labels(self, plan: TextPlan, present: list[str]) -> list[str]:
        """With one label a row, a class that no site has is known by its name."""
        named = {} if plan.multi_label else self._descriptions(present)
        missing = [name for name in named if name not in (*present, plan.other)]
        mute = [repr(name) for name in missing if not name_as_text(name, named[name])]
        require(not mute, f"These classes need a row or a description: {some(mute)}.")
        if self.checks_labels:
            require_enough_labels(plan, present + missing)
        return sorted(present + missing) if missing else present

    def ridge_head(self, setup: Setup[TextPlan], total: Summary) -> Weights:
        plan = setup.plan
        encoder = self.model(setup).encoder if setup.weights else self.encoders[plan.spec]
        return solved_head(plan, total, encoder, self._descriptions(plan.labels), self.balance)

    def _descriptions(self, labels: Sequence[str]) -> dict[str, str]:
        spelt = spelt_as(labels, self.classes)
        return {spelt[name]: text for name, text in self.classes.items()}

    def private_head(self, plan: TextPlan, total: Summary, noises: float) -> Weights:
        found = plan.row_privacy.solve(total, noises, self.anchors(plan))
        arrays = {name: np.asarray(array, np.float32) for name, array in found.items()}
        return arrays | {"temperature": np.array(1.0)}

    def anchors(self, plan: TextPlan) -> np.ndarray:
        """Labels are public, and their names hint at where their classes lie. Some say nothing."""
        names = name_examples(
            plan.labels, self._descriptions(plan.labels), self.encoders[plan.spec]
        )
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
        record = score_round(model.task, guesses, by_site)
        if by_site and not setup.plan.privacy.epsilon:
            counts = np.sum([tally(model.task, *pair) for pair in by_site.values()], axis=0)
            record["estimate"] = estimate(model.task, counts)
        return record

    def model(self, setup: Setup[TextPlan]) -> Model:
        return classifier(setup.plan, setup.parts, self.encoders[setup.plan.spec], setup.facts)

    def save(self, setup: Setup[TextPlan], out: Path, extras: Mapping[str, str]) -> None:
        require_enough_labels(setup.plan, setup.plan.labels)
        save_model(self.model(setup), out, extras)


def require_enough_labels(plan: TextPlan, labels: Sequence[str]) -> None:
    require(labels, "The sites have no labels.")
    labels = list(dict.fromkeys(label for label in labels if label != plan.other))
    enough = plan.other is None or len(labels) > 1
    require(enough, f"`other=` needs two classes besides {plan.other!r}. Leave it out.")
    only = f"The sites have only the label {labels[0]!r}. Training needs two."
    require(plan.label_task.several or len(labels) > 1, only)
