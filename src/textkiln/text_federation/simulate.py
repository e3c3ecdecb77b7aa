"""A table of texts as a federated experiment, with every site played here."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.classifier.folder import save_model
from textkiln.classifier.model import Model
from textkiln.classifier.objective import Objective
from textkiln.classifier.tabular import warn_of_unknown_labels
from textkiln.classifier.targets import Targets
from textkiln.errors import require
from textkiln.federated.engine import History
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.settings import Privacy
from textkiln.federated.simulation.experiment import Outcome
from textkiln.federated.simulation.partitions import SiteRows
from textkiln.federated.simulation.simulator import Execution, run_simulation
from textkiln.federated.summary import Ridge, Summary, solve_rows
from textkiln.progress import progress
from textkiln.scores import score_round
from textkiln.tables.labelled import Labelled
from textkiln.text_federation import flow
from textkiln.text_federation.plan import TextPlan
from textkiln.text_federation.summaries import rows_to_share
from textkiln.text_federation.task import TextTask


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
        require(draft.model not in ("2nn", "cnn"), f"{draft.model} is for IDX images, not a table.")
        warn_of_unknown_labels(test.labels if test else (), Targets.of(data.labels).names)
        self.data, self.test, self._min_class_rows = data, test, min_class_rows
        self.labels: Sequence[str] = data.labels
        self.site_names: Sequence[str] = data.sites
        name, self._encoder = draft.load_encoder(device, data.texts)
        self._draft = draft.with_encoder(name, self._encoder)
        self._embeddings = np.full((len(data.texts), self._encoder.width), np.nan, np.float32)

    def plan(self, training: Training, privacy: Privacy, sites: int) -> TextPlan:
        plan = replace(self._draft, privacy=privacy).with_training(
            training, sites, self._encoder.width
        )
        allowed = self._min_class_rows == 1 or not plan.protects_rows
        require(allowed, "--epsilon does not allow for --min-class-rows. Leave it out.")
        return plan

    def federate(self, plan: Any, sites: SiteRows, held: SiteRows, where: Execution) -> Outcome:
        sites = {
            name: rows[rows_to_share(self.data.take(rows)[1], self._min_class_rows, f"Site {name}")]
            for name, rows in sites.items()
        }
        labels = sorted({self.labels[row] for rows in sites.values() for row in rows})
        sizes = {name: len(rows) for name, rows in sites.items()}
        setup = Setup(replace(plan, labels=labels), sizes, sum(sizes.values()))
        flow.solve_head(transport := _Local(setup, self._encoder, self, sites, held, where))
        model, history = flow.finish(transport)

        def save(folder: Path, extras: Mapping[str, str]) -> None:
            flow.require_two_classes(labels)
            save_model(model.noting(self.data.columns), folder, extras)

        return history, save

    def embedded(self, rows: np.ndarray) -> np.ndarray:
        """A site's rows are batched as at a real site, so that the last digits agree too."""
        if len(new := rows[np.isnan(self._embeddings[rows, 0])]):
            self._embeddings[new] = self._encoder.embed(self.data.take(new)[0])
        return self._embeddings[rows]

    @cached_property
    def test_embeddings(self) -> np.ndarray:
        return self._encoder.embed(self.test.texts if self.test else [])


@dataclass
class _Local(flow.Transport):
    source: TextExperiment
    sites: SiteRows
    held: SiteRows
    where: Execution

    def solve(self) -> tuple[Ridge, flow.Record]:
        plan, source, sent = self.setup.plan, self.source, []

        def summaries() -> Iterator[Summary]:
            with progress(self.where.title and "Summarising", self.setup.total_rows) as advance:
                for rows in self.sites.values():
                    summary = plan.summarize(source.embedded(rows), source.data.take(rows)[1])
                    sent.append(summary.size_in_bytes)
                    yield summary
                    advance(len(rows))

        waves, (rows, *others) = plan.waves(self.encoder.width), self.sites.values()
        if not others and len(rows) < 2 * len(waves.vectors):
            ridge = solve_rows(waves(source.embedded(rows)), source.data.take(rows)[1])
        else:
            ridge = plan.solve(Summary.total(summaries()), len(self.sites))
        back = 4 * ridge.weights.size * len(self.sites)
        return ridge, {"sites": list(self.sites), "bytes_up": sum(sent), "bytes_down": back}

    def train(self, task: TextTask, model: Objective, evaluate: Callable[[], Any]) -> History:
        plan, names = task.plan, list(self.sites)
        assert plan.rounds
        task = replace(task, sites=list(map(self.source.data.take, self.sites.values())))
        classes = [task.classes(site).tolist() for site in range(len(names))]
        data = json.dumps(
            [plan.recipe.for_fingerprint(), [t for t, _ in task.sites], plan.labels, classes]
        )
        return run_simulation(task, model, names, plan.rounds, self.where, evaluate, data)

    def scores(self, model: Model) -> flow.Record:
        source, frozen, by_site, test = self.source, model.encoder is self.encoder, {}, None
        for site, rows in self.held.items():
            texts, labels = source.data.take(rows)
            by_site[site] = labels, model.predict(texts, source.embedded(rows) if frozen else None)
        if table := source.test:
            test = (
                table.labels,
                model.predict(table.texts, source.test_embeddings if frozen else None),
            )
        return score_round(test, by_site)
