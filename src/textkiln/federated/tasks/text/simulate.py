"""A table of texts as a federated experiment, with every site played here."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.progress import progress
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.names import listed
from textkiln.encoders.remembering import Remembering
from textkiln.errors import require
from textkiln.federated.checkpoint import stored_version
from textkiln.federated.engine import History
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.settings import IMAGE_MODELS, Privacy, require_site_limit
from textkiln.federated.simulation.experiment import Outcome
from textkiln.federated.simulation.partitions import SiteRows
from textkiln.federated.simulation.simulator import Execution, run_simulation
from textkiln.federated.stages.head_rounds import HeadRounds
from textkiln.federated.summary import Ridge, Summary, solve_rows
from textkiln.federated.tasks.text import flow, frozen
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.summaries import rows_to_share
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights, size_in_bytes
from textkiln.fitting.objective import Objective
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.model.tabular import warn_of_unknown_labels
from textkiln.tasks.kinds import task_for
from textkiln.tasks.scores import score_round


class TextExperiment:
    """It keeps the frozen encoder's vectors, which a comparison needs again and again."""

    def __init__(
        self,
        data: Labelled,
        test: Labelled | None,
        draft: TextPlan,
        device: str,
        min_class_rows: int = 1,
    ) -> None:
        require(draft.model not in IMAGE_MODELS, f"{draft.model} is for IDX images, not a table.")
        require_site_limit(len(set(data.sites)), "Is --site-column the right column?")
        known = task_for(draft.multi_label).to_learn(data.labels).labels
        warn_of_unknown_labels(test.labels if test else (), known)
        self.data, self.test, self._min_class_rows = data, test, min_class_rows
        self.labels: Sequence[Any] = data.labels
        self.site_names: Sequence[str] = data.sites
        self.texts: Sequence[str] = data.texts
        name, self._encoder = draft.load_encoder(device, data.texts)
        self._draft = replace(draft.with_encoder(name, self._encoder), columns=data.columns)
        self._windows = 0

    def plan(self, training: Training, privacy: Privacy, sites: int) -> TextPlan:
        draft, encoder = replace(self._draft, privacy=privacy), self._encoder
        plan = draft.with_training(training, sites, encoder.width).current()
        allowed = self._min_class_rows == 1 or not plan.protects_rows
        require(allowed, "--epsilon does not allow for --min-class-rows. Leave it out.")
        if self._windows != plan.recipe.windows:
            self._windows = plan.adapt(encoder, self.data.texts).spec.windows
            self._embeddings: dict[str, np.ndarray] = {}
            self.scoring_encoder = Remembering(encoder)
        return plan.with_language(None if privacy.epsilon else self._language, encoder)

    @cached_property
    def _language(self) -> str:
        return main_language(self.data.texts)

    def federate(self, plan: Any, sites: SiteRows, held: SiteRows, where: Execution) -> Outcome:
        sites = {
            name: rows[rows_to_share(self.data.take(rows)[1], self._min_class_rows, f"Site {name}")]
            for name, rows in sites.items()
        }
        labels = sorted(
            {x for rows in sites.values() for r in rows for x in listed(self.labels[r])}
        )
        if where.resume and where.folder and (version := stored_version(where.folder)):
            plan = replace(plan, repair=plan.repair and version > 1, small_classes=version < 4)
        sizes = {name: len(rows) for name, rows in sites.items()}
        setup = Setup(replace(plan, labels=labels), sizes, sum(sizes.values()))
        shared = {
            name: (plan.shared(texts, self._language), own)
            for name, (texts, own) in zip(sites, map(self.data.take, sites.values()), strict=True)
        }
        transport = _Local(setup, self._encoder, self, sites, shared, held, where)
        flow.solve_head(transport, title=where.title)
        model, history = flow.finish(transport)

        def save(folder: Path, extras: Mapping[str, str]) -> None:
            flow.require_enough_labels(labels, plan.multi_label)
            save_model(model, folder, extras)

        return history, save

    def embedded(self, texts: list[str]) -> np.ndarray:
        """A site's rows are batched as at a real site, so that the last digits agree too."""
        if new := [text for text in texts if text not in self._embeddings]:
            self._embeddings.update(zip(new, self._encoder.embed(new), strict=True))
        return np.array([self._embeddings[text] for text in texts])


@dataclass
class _Local(flow.Transport):
    source: TextExperiment
    sites: SiteRows
    shared: dict[
        str, tuple[list[str], list[Any]]
    ]  # each site's texts as it learns them, and labels
    held: SiteRows
    where: Execution

    def summary(self) -> tuple[Summary, float, flow.Record]:
        plan, source, sent = self.setup.plan, self.source, []

        def summaries() -> Iterator[Summary]:
            with progress(self.where.title and "Summarising", self.setup.total_rows) as advance:
                for texts, labels in self.shared.values():
                    own = frozen.summarize(
                        plan, texts, source.embedded(texts), labels, plan.sharers
                    )
                    sent.append(own.size_in_bytes)
                    yield own
                    advance(len(texts))

        total = Summary.total(summaries()).over(plan.labels)
        return total, self._noises, self._record(sum(sent), 4 * total.sums.size)

    def ridge(self) -> tuple[Ridge, np.ndarray, flow.Record]:
        features = self.setup.plan.features(self.encoder.width)
        (texts, labels), *others = self.shared.values()
        if others or len(texts) > features.count:
            return super().ridge()
        ridge = solve_rows(features(texts, self.source.embedded(texts)), labels)
        return ridge, features.histogram(texts), self._record(0, 4 * ridge.weights.size)

    def step(self, rounds: HeadRounds, number: int) -> tuple[Weights, float, flow.Record]:
        plan, state, total = self.setup.plan, self.setup.head, rounds.answer_like(number)
        task = TextTask(plan, None, self.shared)
        for site, (texts, _) in self.shared.items():
            vectors = self.source.embedded(texts)
            answer = rounds.answer(number, state, vectors, task.classes(site), plan.sharers)
            total = {name: np.add(a, answer[name], dtype=float) for name, a in total.items()}
        sent = size_in_bytes(answer) * len(self.sites)
        return total, self._noises, self._record(sent, size_in_bytes(state))

    @property
    def _noises(self) -> float:
        return len(self.sites) / self.setup.plan.sharers

    def _record(self, sent: int, to_each: int) -> flow.Record:
        return {
            "sites": list(self.sites),
            "bytes_up": sent,
            "bytes_down": to_each * len(self.sites),
        }

    def train(self, task: TextTask, model: Objective, evaluate: Callable[[], Any]) -> History:
        plan, names = task.plan, list(self.sites)
        assert plan.rounds
        task = replace(task, sites=self.shared)
        classes = [task.classes(site).tolist() for site in names]
        data = json.dumps(
            [
                plan.recipe.for_fingerprint(),
                [self.source.data.take(rows)[0] for rows in self.sites.values()],
                plan.labels,
                classes,
            ]
        )
        rest = (plan.rounds, self.where, lambda _: evaluate(), data)
        return run_simulation(task, model, names, *rest).history

    def scores(self, model: Model) -> flow.Record:
        if model.encoder is self.encoder:
            model = replace(model, encoder=self.source.scoring_encoder)
        held = {site: self.source.data.take(rows) for site, rows in self.held.items()}
        by_site = {site: (labels, model.predict(texts)) for site, (texts, labels) in held.items()}
        table = self.source.test
        test = (table.labels, model.predict(table.texts)) if table else None
        return score_round(model.task, test, by_site)
