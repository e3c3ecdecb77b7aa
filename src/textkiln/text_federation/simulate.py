"""A table of texts as the subject of a federated study."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.classifier.folder import save_model
from textkiln.classifier.model import Model
from textkiln.classifier.preparation import load_encoder, number_labels
from textkiln.classifier.recipe import Recipe
from textkiln.classifier.tabular import warn_of_unknown_labels
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.privacy.rows import RowPrivacy
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.experiment import Outcome, SiteRows
from textkiln.federated.simulation.simulator import Execution, round_scores, run_simulation
from textkiln.federated.summary import Summary, solve, solve_rows
from textkiln.heads.head import Head
from textkiln.progress import progress
from textkiln.storage import chosen
from textkiln.tables.labelled import Labelled
from textkiln.text_federation import summaries as one_round
from textkiln.text_federation.task import TextTask, default_rounds


class TextSubject:
    def __init__(
        self,
        data: Labelled,
        test: Labelled | None,
        recipe: Recipe,
        device: str,
        min_class_rows: int = 1,
        random_head: bool = False,
    ) -> None:
        names, _ = number_labels(data.labels)
        if test:
            warn_of_unknown_labels(test.labels, names)
        self.labels, self.test = data.labels, test
        self._data, self._min_class_rows, self._random_head = data, min_class_rows, random_head
        self._recipe, self._encoder = load_encoder(data.texts, recipe, device)
        self._waves = one_round.waves_for(self._encoder)
        self._embeddings = np.full((len(data.texts), self._encoder.width), np.nan, np.float32)

    def default_settings(self, strategy: str) -> dict[str, Any]:
        return default_rounds(strategy, self._recipe, self._encoder.width)

    def federate(
        self,
        sites: SiteRows,
        validation: SiteRows,
        settings: Rounds | None,
        execution: Execution,
        privacy: RowPrivacy | None = None,
    ) -> Outcome:
        require(settings or not self._random_head, "--random-head needs a multi-round --strategy.")
        sites = {name: self._shared_rows(name, rows) for name, rows in sites.items()}
        names = sorted({self.labels[row] for rows in sites.values() for row in rows})
        head, history = None, []
        # A closed-form start would show what the rounds' noise is there to hide.
        if not self._random_head and not (settings and settings.epsilon):
            head, sent = self._solve_head(sites, names, privacy, execution.title and "Summarising")
            record = {"round": 0 if settings else 1, "sites": list(sites), "bytes_up": sent}
            record["bytes_down"] = head.weights.nbytes * len(sites)
            history = [record | self._scores(self._encoder, head, names, validation)]
        encoder = self._encoder
        if settings:
            task = self._task(sites, names, head, settings.seed)
            objective = task.model(encoder.device)
            encoder = objective.encoder

            def scores(_: Any) -> dict[str, Any]:
                return self._scores(encoder, task.current_head(objective), names, validation)

            data = json.dumps(
                [chosen(task.recipe), task.texts, names, [c.tolist() for c in task.classes]]
            )
            history += run_simulation(
                task, objective, list(sites), settings, execution, scores, data
            )
            head = task.current_head(objective)

        def save(folder: Path, extras: Mapping[str, str]) -> None:
            assert head is not None
            one_round.require_two_classes(names)
            provenance = {
                "rows": sum(map(len, sites.values())),
                "sites": len(sites),
                "federation": asdict(settings) if settings else {"strategy": "one-round"},
                "text_column": self._data.text_column,
                "label_column": self._data.label_column,
            }
            if promise := privacy or (settings if settings and settings.epsilon else None):
                del provenance["rows"]
                provenance["privacy"] = {"epsilon": promise.epsilon, "delta": promise.delta}
            save_model(Model(encoder, head, names, self._recipe, {}, provenance), folder, extras)

        return Outcome(history, save)

    def _embedded(self, rows: np.ndarray) -> np.ndarray:
        """A site's rows are batched as at a real site, so that the last digits agree too."""
        if len(new := rows[np.isnan(self._embeddings[rows, 0])]):
            self._embeddings[new] = self._encoder.embed([self._data.texts[r] for r in new])
        return self._embeddings[rows]

    @cached_property
    def _test_embeddings(self) -> np.ndarray:
        return self._encoder.embed(self.test.texts if self.test else [])

    def _labels(self, rows: np.ndarray) -> list[str]:
        return [self.labels[row] for row in rows]

    def _shared_rows(self, site: str, rows: np.ndarray) -> np.ndarray:
        return rows[
            one_round.rows_to_share(self._labels(rows), self._min_class_rows, f"Site {site}")
        ]

    def _solve_head(
        self, sites: SiteRows, names: list[str], privacy: RowPrivacy | None, title: str | None
    ) -> tuple[Head, int]:
        sent, balance = [], self._recipe.balance

        def summaries() -> Iterator[Summary]:
            with progress(title, sum(map(len, sites.values()))) as advance:
                for rows in sites.values():
                    own = self._embedded(rows), self._labels(rows)
                    if privacy:
                        summary = one_round.summarize_privately(privacy, *own, names)
                    else:
                        summary = one_round.summarize(self._waves, *own)
                    sent.append(summary.size_in_bytes)
                    yield summary
                    advance(len(rows))

        if privacy:
            ridge = privacy.solve(Summary.total(summaries()), len(sites))
            return one_round.private_head_from(ridge, balance), sum(sent)
        rows, *others = sites.values()
        if not others and len(rows) < 2 * len(self._waves.vectors):
            ridge = solve_rows(self._waves(self._embedded(rows)), self._labels(rows))
        else:
            ridge = solve(Summary.total(summaries()))
        return one_round.head_from(ridge, self._waves, balance), sum(sent)

    def _task(self, sites: SiteRows, names: list[str], head: Head | None, seed: int) -> TextTask:
        numbers = {name: number for number, name in enumerate(names)}
        return TextTask(
            replace(self._recipe, seed=seed),
            [[self._data.texts[row] for row in rows] for rows in sites.values()],
            [np.array([numbers[label] for label in self._labels(rows)]) for rows in sites.values()],
            len(names),
            head,
        )

    def _scores(
        self, encoder: TransformerEncoder, head: Head, names: list[str], validation: SiteRows
    ) -> dict[str, Any]:
        frozen = encoder is self._encoder

        def pairs(labels: list[str], embeddings: np.ndarray) -> list[tuple[str, str]]:
            guesses = head.probabilities((), embeddings).argmax(axis=1)
            return [(label, names[guess]) for label, guess in zip(labels, guesses, strict=True)]

        def embed(rows: np.ndarray) -> np.ndarray:
            return (
                self._embedded(rows)
                if frozen
                else encoder.embed([self._data.texts[r] for r in rows])
            )

        test = None
        if self.test:
            embeddings = self._test_embeddings if frozen else encoder.embed(self.test.texts)
            test = pairs(self.test.labels, embeddings)
        return round_scores(
            test, {n: pairs(self._labels(r), embed(r)) for n, r in validation.items()}
        )
