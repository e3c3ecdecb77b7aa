"""The work that a site does on its own rows. Nothing here touches the network."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.classifier.folder import save_model
from textkiln.classifier.model import Model
from textkiln.classifier.preparation import load_encoder
from textkiln.encoders.defaults import default_encoder
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.aggregation import clipped_change
from textkiln.federated.messages import Order
from textkiln.federated.simulation.experiment import hold_out
from textkiln.federated.site import SiteTrainer
from textkiln.federated.weights import Weights, fault, read_weights, travelling, write_weights
from textkiln.network.messages import Letter
from textkiln.network.site.policy import Refusal
from textkiln.progress import log
from textkiln.scores import score_tally, tally
from textkiln.tables.labelled import Labelled, count, some
from textkiln.text_federation import summaries as one_round
from textkiln.text_federation.plan import Plan
from textkiln.text_federation.task import TextTask

_REVEALING_ROWS = 3


@dataclass(frozen=True)
class Choices:
    """What a site settles for itself."""

    model: str | None = None
    min_class_rows: int = 1
    device: str = "auto"
    threads: int = 1


@dataclass
class Member:
    """One site under one plan."""

    data: Labelled
    choices: Choices
    plan: Plan
    # By what they were made from; these outlive a plan.
    encoders: dict[tuple[str, int], TransformerEncoder]
    _summary: Weights | None = None
    _held: np.ndarray = field(init=False)
    _rows: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        everything = {"": np.arange(len(self.data.texts))}
        training, held = hold_out(everything, self.plan.validation, self.plan.seed)
        rows, self._held = training[""], held.get("", np.arange(0))
        if known := set(self.plan.labels):
            if others := Counter(label for label in self._labels(rows) if label not in known):
                left, names = count(others.total(), "row"), some([repr(name) for name in others])
                log.warning("Left out %s with labels that this run lacks: %s.", left, names)
            rows = rows[[label in known for label in self._labels(rows)]]
            require(len(rows), "None of this site's labels is among the run's.")
        smallest = self.choices.min_class_rows
        self._rows = rows[one_round.rows_to_share(self._labels(rows), smallest, "This site")]

    def introduction(self) -> dict[str, Any]:
        privacy = self.plan.privacy
        if privacy.epsilon:
            return {}
        about: dict[str, Any] = {}
        if not self.plan.model:
            about["model"] = default_encoder(self._texts(self._rows))
        if not self.plan.labels:
            about["labels"] = sorted(set(self._labels(self._rows)))
        return about if privacy.secure_aggregation else about | {"rows": len(self._rows)}

    def count(self, letter: Letter) -> Weights:
        return {"rows": np.array(self._weight)}

    def summarize(self, letter: Letter) -> Weights:
        """Kept, so that being asked again reveals nothing new: fresh noise would average out."""
        if self._summary is None:
            privacy, labels, encoder = (
                self.plan.row_privacy,
                self._labels(self._rows),
                self._encoder,
            )
            embeddings = encoder.embed(self._texts(self._rows), "Embedding")
            if privacy:
                made = one_round.summarize_privately(privacy, embeddings, labels, self.plan.labels)
            else:
                made = one_round.summarize(self.plan.waves(encoder.width), embeddings, labels)
                self._warn_of_small_classes(made.counts)
                made = made.over(self.plan.labels)
            counts = made.counts.astype(np.float64)
            self._summary = {"counts": counts, "sums": made.sums, "products": made.products}
        if self.plan.privacy.secure_aggregation and self._weight < len(self._rows):
            return {name: a * (self._weight / len(self._rows)) for name, a in self._summary.items()}
        return self._summary

    def train(self, letter: Letter) -> Weights:
        settings, start, privacy = self.plan.rounds, letter.parts["weights"], self.plan.privacy
        assert settings
        device = self._encoder.device
        trainer = SiteTrainer(self._task(letter), settings, device, self.choices.threads)
        log.info("Training on %s.", count(len(self._rows), "row"))
        update = trainer(Order(0, letter.fields["seed"], start, letter.parts.get("correction")))
        # Under differential privacy nothing leaves but the weights.
        rows, steps, loss = (
            (1, 1, 0) if privacy.epsilon else (self._weight, update.steps, update.loss)
        )
        if not privacy.secure_aggregation:
            return update.weights | {"": np.array([rows, steps, loss], np.float64)}
        limit = privacy.clip if privacy.epsilon else np.inf
        changes = clipped_change(update.weights, start, start, limit)
        share = rows / letter.fields["rows"]
        return {name: share * a for name, a in (changes | {"": np.array([1, 0, loss])}).items()}

    def evaluate(self, letter: Letter) -> Weights:
        """Labels that the model lacks count as one more class."""
        names, model = self.plan.labels, self._model(letter)
        numbers = {name: number for number, name in enumerate(names)}
        classes = np.array([numbers.get(n, len(names)) for n in self._labels(self._held)], int)
        guesses = model.probabilities(self._texts(self._held)).argmax(axis=1)
        counts = tally(classes, guesses, len(names) + 1)
        if len(classes):
            accuracy = score_tally(counts)["accuracy"]
            log.info("Accuracy on %s held out: %.1f%%.", count(len(classes), "row"), 100 * accuracy)
        return {"tally": counts}

    def save(self, letter: Letter, folder: Path) -> None:
        columns = {"text_column": self.data.text_column, "label_column": self.data.label_column}
        provenance = letter.fields["provenance"] | columns
        save_model(replace(self._model(letter), provenance=provenance), folder)

    @property
    def _weight(self) -> int:
        return min(len(self._rows), self.plan.max_site_rows or len(self._rows))

    @property
    def _source(self) -> str:
        return str(self.choices.model or self.plan.model)

    @property
    def _encoder(self) -> TransformerEncoder:
        key = (self.plan.digest, self.plan.max_length)
        if key not in self.encoders:
            recipe = replace(self.plan.recipe, model=self._source)
            _, encoder = load_encoder(self._texts(self._rows), recipe, self.choices.device)
            if encoder.digest() != self.plan.digest:
                raise Refusal(
                    f"This site's encoder is not the coordinator's {self.plan.model!r}. "
                    "Name the same one with --model."
                )
            self.encoders[key] = encoder
        return self.encoders[key]

    def _task(self, letter: Letter) -> TextTask:
        numbers = {name: number for number, name in enumerate(self.plan.labels)}
        classes = np.array([numbers[label] for label in self._labels(self._rows)])
        head = self.plan.head(letter.parts, self._encoder.width)
        recipe = replace(self.plan.recipe, model=self._source)
        return TextTask(recipe, [self._texts(self._rows)], [classes], len(numbers), head)

    def _model(self, letter: Letter) -> Model:
        task, encoder = self._task(letter), self._encoder
        head = task.head
        if "weights" in letter.parts:
            objective = task.model(encoder.device)
            cause = fault(letter.parts["weights"], read_weights(travelling(objective)))
            require(not cause, f"The coordinator's weights do not fit: {cause}.")
            write_weights(travelling(objective), letter.parts["weights"])
            encoder, head = objective.encoder, task.current_head(objective)
        assert head
        return Model(encoder, head, self.plan.labels, task.recipe)

    def _warn_of_small_classes(self, counts: np.ndarray) -> None:
        small = int((counts < _REVEALING_ROWS).sum())
        if small and not self.plan.privacy.secure_aggregation:
            log.warning(
                "Classes here with fewer than %d rows: %d. Their mean embeddings say much about "
                "those rows; --min-class-rows leaves them out.",
                *(_REVEALING_ROWS, small),
            )

    def _texts(self, rows: np.ndarray) -> list[str]:
        return [self.data.texts[row] for row in rows]

    def _labels(self, rows: np.ndarray) -> list[str]:
        return [self.data.labels[row] for row in rows]
