"""A federation of real sites, from a site's side: the work on its own rows."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.atomic import beside
from textkiln.classifier.folder import save_model
from textkiln.classifier.model import Model
from textkiln.encoders.defaults import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, default_encoder
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.simulation.partitions import hold_out
from textkiln.federated.site import SiteTrainer
from textkiln.federated.summary import Summary
from textkiln.federated.weights import Weights, fault, read_weights, travelling, write_weights
from textkiln.folders import check_destination
from textkiln.network.credentials import Invitation
from textkiln.network.flower.connection import Connection
from textkiln.network.messages import Message
from textkiln.network.site.client import Client
from textkiln.network.site.handlers import Handlers
from textkiln.network.site.policy import Policy, Refusal
from textkiln.progress import log
from textkiln.scores import score_tally, tally
from textkiln.tables.labelled import Labelled, count, some
from textkiln.text_federation.flow import frozen_model
from textkiln.text_federation.plan import TextPlan
from textkiln.text_federation.summaries import rows_to_share
from textkiln.text_federation.task import TextTask

_REVEALING_ROWS = 3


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
    require(threads > 0 and wait >= 0, "--threads must be 1 or more, and --wait 0 or more.")
    check_destination(out)
    site = partial(TextSite, data, out, model, policy.min_class_rows, device, threads, {})
    sent_log = beside(out, "sent.jsonl")
    Client(Connection(invitation, wait), policy, TextPlan, site, sent_log).run()


@dataclass
class TextSite(Handlers):
    data: Labelled
    out: Path
    own_model: str | None
    min_class_rows: int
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
        self._local = replace(plan, model=self.own_model or plan.model)
        training, held = hold_out({"": np.arange(len(self.data.texts))}, plan.validation, plan.seed)
        rows, self._held = training[""], self.data.take(held.get("", []))
        if known := set(plan.labels):
            labels = self.data.take(rows)[1]
            if others := Counter(label for label in labels if label not in known):
                left, names = count(others.total(), "row"), some([repr(name) for name in others])
                log.warning("Left out %s with labels that this run lacks: %s.", left, names)
            rows = rows[[label in known for label in labels]]
            require(len(rows), "None of this site's labels is among the run's.")
        rows = rows[rows_to_share(self.data.take(rows)[1], self.min_class_rows, "This site")]
        self.rows, (self._texts, self._labels) = len(rows), self.data.take(rows)

    def about(self) -> dict[str, Any]:
        about = {} if self.plan.model else {"model": default_encoder(self._texts)}
        return about if self.plan.labels else {**about, "labels": sorted(set(self._labels))}

    def make_summary(self) -> Summary:
        privacy = self.plan.privacy
        made = self.plan.summarize(self._encoder.embed(self._texts, "Embedding"), self._labels)
        small = int((made.counts < _REVEALING_ROWS).sum())
        if small and not (privacy.secure_aggregation or privacy.epsilon):
            log.warning(
                "Classes here with fewer than %d rows: %d. Their mean embeddings say much about "
                "those rows; --min-class-rows leaves them out.",
                *(_REVEALING_ROWS, small),
            )
        return made.over(self.plan.labels)

    def trainer(self, request: Message) -> SiteTrainer:
        assert self.plan.rounds
        return SiteTrainer(
            self._task(request), self.plan.rounds, self._encoder.device, self.threads
        )

    def evaluate(self, request: Message) -> Weights:
        texts, labels = self._held
        counts = tally(labels, self._model(request).predict(texts), self.plan.labels)
        if labels:
            accuracy = score_tally(counts)["accuracy"]
            log.info("Accuracy on %s held out: %.1f%%.", count(len(labels), "row"), 100 * accuracy)
        return {"tally": counts}

    def save(self, request: Message) -> None:
        provenance = request.fields["provenance"] | self.data.columns
        save_model(self._model(request).noting(provenance), self.out)

    @property
    def _encoder(self) -> TransformerEncoder:
        key = (self.plan.digest, self.plan.max_length)
        if key not in self.encoders:
            _, encoder = self._local.load_encoder(self.device, self._texts)
            if encoder.digest() != self.plan.digest:
                raise Refusal(
                    f"This site's encoder is not the coordinator's {self.plan.model!r}. "
                    "Name the same one with --model."
                )
            self.encoders[key] = encoder
        return self.encoders[key]

    def _task(self, request: Message) -> TextTask:
        arrays, width = request.parts.get("head"), self._encoder.width
        head = self.plan.head(arrays, width) if arrays else None
        return TextTask(self._local, head, [(self._texts, self._labels)])

    def _model(self, request: Message) -> Model:
        if "weights" not in request.parts:
            return frozen_model(self._local, request.parts["head"], self._encoder)
        task = self._task(request)
        objective = task.model(self._encoder.device)
        cause = fault(request.parts["weights"], read_weights(travelling(objective)))
        require(not cause, f"The coordinator's weights do not fit: {cause}.")
        write_weights(travelling(objective), request.parts["weights"])
        return task.classifier(objective)
