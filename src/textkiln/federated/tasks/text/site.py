"""The text classifier, from a site's side: the work on its own rows."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.data.duplicates import duplicate_groups
from textkiln.encoders.pairs import ways_to_read
from textkiln.federated.messages import Message, Record
from textkiln.federated.privacy.directions import unit
from textkiln.federated.privacy.policy import Refusal
from textkiln.federated.site import Site
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text import calibration
from textkiln.federated.tasks.text.candidates import Candidate, candidates, is_default
from textkiln.federated.tasks.text.classifier import classifier, with_own_words
from textkiln.federated.tasks.text.encoders import Encoders, Frozen
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Table, label_names, some_of_each
from textkiln.federated.tasks.text.stages import STAGES
from textkiln.federated.tasks.text.summaries import sample_vectors
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.tasks.text.unseen import Own
from textkiln.federated.weights import Weights
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.tasks.scores import Guesses

_ROWS_TO_CHOOSE, _ROWS_TO_CALIBRATE, _ROWS_TO_SCORE = 1000, 1000, 3000


@dataclass
class TextSite(Site[TextPlan]):
    table: Table
    encoders: Encoders
    own_model: str | None  # this site's name for the encoder

    STAGES = STAGES

    def __post_init__(self) -> None:
        super().__post_init__()
        plan = self.plan
        sources = (plan.model, *(own.source for own in plan.encoders))
        strange = [source for source in sources if source and not is_default(source)]
        if strange and not self.own_model:
            raise Refusal(
                f"The run uses the encoder {strange[0]!r}. A site loads none but the "
                "default ones on the coordinator's word: if you trust it, name it with `model=`."
            )
        if plan.multi_label != bool(self.table.data.separator):
            has, lacks = ("run", "site") if plan.multi_label else ("site", "run")
            raise Refusal(
                f"The {has} has `multi_label=True` and the {lacks} has not. Give it to both."
            )
        self._smallest = self.policy.smallest_class(plan)
        (self.texts, self.labels), self.held = self.table.split(plan, self._smallest)

    @property
    def rows(self) -> int:
        return len(self.texts)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.texts, self.labels]).encode()).hexdigest()

    @cached_property
    def shared(self) -> list[str]:
        pairs = any(own.reading != "joined" for own in self.plan.encoders)
        return self.plan.shared(self.texts, self.table.language, pairs)

    @cached_property
    def vectors(self) -> np.ndarray:
        return self._embed(self._local.encoder, self.shared)

    @cached_property
    def classes(self) -> np.ndarray:
        return self.plan.label_task.targets(self.labels)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.plan.label_task.matrix(self.labels)

    @property
    def examples(self) -> list[tuple[str, int]]:
        return list(zip(self.shared, self.classes.tolist(), strict=True))

    def about(self) -> Record:
        plan, about, column = self.plan, Record(), self.table.data.text_column
        if not (plan.model and plan.privacy.secure_aggregation):
            about["language"] = self.table.language
        if not plan.model:
            about["model"] = candidates(None, self.table.language == "en", ())[0].source
        if self.own_model and not plan.model:
            about["encoder"] = self.encoders[plan.spec_of(Candidate(self.own_model))].digest
        if isinstance(column, list):
            about |= {"text_column": column, "readings": ways_to_read(self.texts)}
        if not plan.labels:
            about["labels"] = sorted(label_names(self.labels))
        return about

    def opening(self, number: int) -> tuple[np.ndarray, list[Any], int]:
        """One candidate's vectors of some rows, their labels, and how many repeat another.

        Noise needs all rows, centred.
        """
        candidate = self._local.encoders[number]
        if self.plan.protects_rows:
            centre = sample_vectors(self._checked(candidate)).mean(axis=0)
            return unit(self._embed(candidate, self.shared) - centre), self.labels, 0
        rows = some_of_each(self.labels, _ROWS_TO_CHOOSE, self._smallest)
        texts, labels = ([own[row] for row in rows] for own in (self.shared, self.labels))
        return self._embed(candidate, texts), labels, len(rows) - len(set(self._groups[rows]))

    def summary(self, request: Message) -> Summary:
        """On the fine-tuned encoder, if the request has one."""
        plan, tuned = self.plan, "weights" in request.parts
        vectors = self.model(request).encoder.embed(self.shared) if tuned else self.vectors
        summary = plan.summarize(self.shared, vectors, self.labels, self.sharers)
        if not plan.features(vectors.shape[1]).constant:
            return summary
        own, _ = self._own(_ROWS_TO_CALIBRATE)
        repeats = np.array([self.rows - len(set(self._groups))], float)
        return replace(summary, losses=calibration.losses(own, plan.multi_label), repeats=repeats)

    def left_out(self, model: Model, request: Message) -> Guesses:
        """Some rows' labels, and the model's answers had it not learnt them."""
        own, rows = self._own(_ROWS_TO_SCORE)
        known = np.isin(self.plan.labels, model.task.known.labels)
        sizes, labels = self.targets.sum(axis=0)[known], [self.labels[row] for row in rows]
        guesses = model.decide(
            model.head.link(own.together(model, request.parts["head"], known, sizes))
        )
        if not self.encoders.quiet:
            task = self.plan.label_task
            alone = task.answers(task.likeliest(own.alone(), 0.5))
            log.info(
                "On %s of this site's, each left out in turn, the federation's model gets about "
                "%.0f%% right. A model of those rows alone gets %.0f%%.",
                count(len(rows), "row"),
                *(100 * np.mean(list(map(eq, labels, found))) for found in (guesses, alone)),
            )
        # The same share at every site, so that each counts as much as its rows.
        scored = math.ceil(self.rows * _ROWS_TO_SCORE / max(request.fields["rows"], 1))
        return labels[:scored], guesses[:scored]

    @cached_property
    def _groups(self) -> np.ndarray:
        return duplicate_groups(self.shared)

    def _own(self, most: int) -> tuple[Own, np.ndarray]:
        """Distinct rows, in an order that is as good as random, and their numbers."""
        _, rows, copies = np.unique(self._groups, return_index=True, return_counts=True)
        some = np.random.default_rng(0).permutation(len(rows))[:most]
        rows, features = rows[some], self.plan.features(self._loaded.width)
        texts = [self.shared[row] for row in rows]
        return Own(features, texts, self.vectors[rows], self.targets[rows], copies[some]), rows

    def task(self, head: Weights | None) -> TextTask:
        return TextTask(self._local, head, self._loaded.inner)

    def model(self, request: Message) -> Model:
        return classifier(self._local, request.parts, self._loaded, request.fields)

    def save(self, request: Message, out: Path) -> None:
        data = self.table.data
        model = self.model(request).with_columns(data.columns)
        save_model(with_own_words(model, data.texts, self.table.language), out)

    @cached_property
    def _local(self) -> TextPlan:
        """The plan, with this site's name for the encoder of which it has a copy."""
        plan, name = self.plan, self.own_model
        if not (name and plan.candidates):
            return replace(plan, model=name or plan.model)
        digest = self.encoders[plan.spec_of(Candidate(name))].digest
        digests = {own.source: own.digest for own in plan.encoders}
        mine = {
            source for source, its in digests.items() if its == digest or not is_default(source)
        }
        mine = mine or {*digests}  # It will be refused.
        renamed = (
            own | {"source": name} if own["source"] in mine else own for own in plan.candidates
        )
        return replace(plan, candidates=tuple(renamed))

    @property
    def _loaded(self) -> Frozen:
        return self._checked(self._local.encoder)

    def _checked(self, candidate: Candidate) -> Frozen:
        if (loaded := self.encoders[self.plan.spec_of(candidate)]).digest != candidate.digest:
            theirs = self.plan.model or self.plan.encoder.source
            raise Refusal(
                f"This site's encoder is not the coordinator's {theirs!r}. "
                "Name the same one with `model=`."
            )
        return loaded

    def _embed(self, candidate: Candidate, texts: Sequence[str]) -> np.ndarray:
        self._checked(candidate)
        spec_of = self.plan.spec_of
        return self.encoders.embed(spec_of(candidate), texts, [*map(spec_of, self._local.encoders)])
