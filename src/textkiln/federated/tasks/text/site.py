"""A federation of real sites, from a site's side: the work on its own rows."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.folders import check_destination
from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.names import listed
from textkiln.encoders.defaults import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, default_encoder
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.backends.network.credentials import Invitation
from textkiln.federated.backends.network.flower.connection import Connection
from textkiln.federated.backends.network.messages import Message
from textkiln.federated.backends.network.site.client import Client
from textkiln.federated.backends.network.site.handlers import Handlers
from textkiln.federated.privacy.ledger import Ledger
from textkiln.federated.privacy.policy import Policy, Refusal
from textkiln.federated.simulation.partitions import hold_out
from textkiln.federated.site import SiteTrainer
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text import flow, frozen
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.summaries import rows_to_share
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights, fault, read_weights, travelling, write_weights
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.tasks.base import MAX_CLASSES
from textkiln.tasks.kinds import task_for
from textkiln.tasks.scores import score_tally, tally


def join(
    invitation: Invitation,
    data: Labelled,
    out: Path,
    policy: Policy,
    model: str | None = None,
    device: str = "auto",
    threads: int = 1,
    wait: float = 900,
) -> None:
    """``textkiln federate join``: return once the run's model is in `out`."""
    check_destination(out)
    classes = len({name for own in data.labels for name in listed(own)})
    limit = f"There are {classes:,} classes, and the limit is {MAX_CLASSES:,}."
    require(classes <= MAX_CLASSES, f"{limit} Is the right column used for the labels?")
    site = partial(TextSite, data, out, model, policy, device, threads, {})
    ledger = Ledger(invitation.key, data.texts)
    Client(Connection(invitation, wait), policy, TextPlan, site, out, ledger).run()


@dataclass
class TextSite(Handlers):
    data: Labelled
    out: Path
    own_model: str | None
    policy: Policy
    device: str
    threads: int
    encoders: dict[tuple[str, int], TransformerEncoder]  # These outlive a plan.
    plan: TextPlan

    def __post_init__(self) -> None:
        plan = self.plan
        if not self.own_model and plan.model not in (None, ENGLISH_ENCODER, MULTILINGUAL_ENCODER):
            raise Refusal(
                f"The run uses the encoder {plan.model!r}. A site loads none but the default ones "
                "on the coordinator's word: if you trust it, name it with --model."
            )
        if plan.multi_label != bool(self.data.separator):
            has, lacks = ("run", "site") if plan.multi_label else ("site", "run")
            raise Refusal(f"The {has} has --multi-label and the {lacks} has not. Give it to both.")
        self._local = replace(plan, model=self.own_model or plan.model)
        everything = {"": np.arange(len(self.data.texts))}
        training, held = hold_out(everything, plan.validation, plan.seed, self.data.texts)
        smallest = self.policy.smallest_class(plan)
        self._held = self.data.take(self._in_large_classes(held.get("", []), smallest))
        texts, labels = self._with_the_runs_labels(*self.data.take(training[""]))
        # Having no row of the run's labels must not show, or the labels could be probed for one.
        require(labels or plan.protects_rows, "None of this site's labels is among the run's.")
        rows = rows_to_share(labels, smallest, "This site") if labels else np.arange(0)
        self._texts, self._labels = [texts[r] for r in rows], [labels[r] for r in rows]
        self.rows = len(rows)

    def _in_large_classes(self, rows: Iterable[int], smallest: int) -> list[int]:
        """The counts of held-out rows must not show a class that the summary leaves out."""
        labels = self.data.labels
        sizes = Counter(name for own in labels for name in listed(own))
        return [r for r in rows if all(sizes[name] >= smallest for name in listed(labels[r]))]

    def _with_the_runs_labels(self, texts: list[str], labels: list[Any]) -> tuple[Any, Any]:
        known = set(self.plan.labels)
        others = Counter(x for own in labels for x in listed(own) if x not in known)
        if not known or not others:
            return texts, labels
        names = some([repr(name) for name in others])
        if self.plan.multi_label:
            log.warning("Left out labels that this run lacks, and kept their rows: %s.", names)
            return texts, [[x for x in own if x in known] for own in labels]
        left = count(others.total(), "row")
        log.warning("Left out %s with labels that this run lacks: %s.", left, names)
        kept = [pair for pair in zip(texts, labels, strict=True) if pair[1] in known]
        return [text for text, _ in kept], [label for _, label in kept]

    def about(self) -> dict[str, Any]:
        plan, about = self.plan, dict[str, Any]()
        if not (plan.model and plan.privacy.secure_aggregation):
            about["language"] = main_language(self._texts)
        if not plan.model:
            about["model"] = default_encoder(about["language"])
        if isinstance(self.data.text_column, list):
            about["text_column"] = self.data.text_column
        if not plan.labels:
            about["labels"] = sorted({x for own in self._labels for x in listed(own)})
        return about

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self._texts, self._labels]).encode()).hexdigest()

    def make_summary(self) -> Summary:
        made = frozen.summarize(self.plan, self._shared, self._vectors, self._labels, self.sharers)
        return made.over(self.plan.labels)

    def step(self, request: Message) -> Weights:
        rounds, state = frozen.head_rounds(self.plan, self._encoder.width), request.parts["state"]
        classes = self._task(request).classes("")
        return rounds.answer(request.fields["round"], state, self._vectors, classes, self.sharers)

    def trainer(self, request: Message) -> SiteTrainer:
        assert self.plan.rounds
        return SiteTrainer(
            self._task(request), self.plan.rounds, self._encoder.device, self.threads
        )

    def evaluate(self, request: Message) -> Weights:
        texts, labels = self._held
        task = task_for(self.plan.multi_label, self.plan.labels)
        guesses = self._model(request).predict(texts)
        counts = tally(task, labels, guesses)
        if labels:
            accuracy = score_tally(task, counts)["accuracy"]
            log.info("Accuracy on %s held out: %.1f%%.", count(len(labels), "row"), 100 * accuracy)
        return {"tally": counts}

    def save(self, request: Message) -> None:
        model = self._model(request).noting(request.fields["provenance"])
        model = model.with_columns(self.data.columns)
        save_model(flow.with_own_words(model, self.data.texts), self.out)

    @cached_property
    def _shared(self) -> list[str]:
        return self.plan.shared(self._texts, main_language(self._texts))

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self._encoder.embed(self._shared, "Embedding")

    @cached_property
    def _encoder(self) -> TransformerEncoder:
        key = (self.plan.digest, self.plan.max_length)
        if key not in self.encoders:
            _, encoder = self._local.load_encoder(self.device)
            if encoder.digest() != self.plan.digest:
                raise Refusal(
                    f"This site's encoder is not the coordinator's {self.plan.model!r}. "
                    "Name the same one with --model."
                )
            self.encoders[key] = encoder
        return self.plan.adapt(self.encoders[key], self._texts)

    def _task(self, request: Message) -> TextTask:
        task = TextTask.under(self._local, request.parts.get("head"), self._encoder)
        return replace(task, sites={"": (self._shared, self._labels)})

    def _model(self, request: Message) -> Model:
        if "weights" not in request.parts:
            return frozen.frozen_model(self._local, request.parts["head"], self._encoder)
        task = self._task(request)
        objective = task.model(self._encoder.device)
        cause = fault(request.parts["weights"], read_weights(travelling(objective)))
        require(not cause, f"The coordinator's weights do not fit: {cause}.")
        write_weights(travelling(objective), request.parts["weights"])
        return task.classifier(objective)
