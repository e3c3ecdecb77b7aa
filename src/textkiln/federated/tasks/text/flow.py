"""From the sites' summaries and updates to a model, whatever carries them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from textkiln._support.progress import log, progress
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import labels_alike
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.engine import History
from textkiln.federated.plan import Setup
from textkiln.federated.stages.head_rounds import HeadRounds
from textkiln.federated.summary import Ridge, Summary, solve
from textkiln.federated.tasks.text import frozen
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights
from textkiln.fitting.objective import Objective
from textkiln.model.model import Model
from textkiln.model.repair import count_words
from textkiln.model.vocabulary import Spelling

Record = dict[str, Any]
_TEXTS_TO_TELL_A_LANGUAGE = 20


@dataclass
class Transport:
    """How the flow reaches the sites. A subclass fills in what its sites can do.

    A total comes with how many times it holds the noise that privacy takes, and with what to
    record of its sending.
    """

    setup: Setup[TextPlan]
    encoder: TransformerEncoder  # as it was before any round

    def summary(self) -> tuple[Summary, float, Record]:
        raise NotImplementedError

    def ridge(self) -> tuple[Ridge, np.ndarray, Record]:
        """Ridge regression on the sites' rows, and the histogram of their lengths."""
        total, _, record = self.summary()
        present = [x for x, rows in zip(total.labels, total.counts, strict=True) if rows > 0]
        return solve(total.over(present)), total.histogram, record

    def step(self, rounds: HeadRounds, number: int) -> tuple[Weights, float, Record]:
        """The sites' total in a round of head-rounds, from the state in `setup.head`."""
        raise NotImplementedError

    def keep(self) -> None:
        """Store the setup, if a stopped run can go on from it."""

    def train(self, task: TextTask, model: Objective, evaluate: Callable[[], Record]) -> History:
        raise NotImplementedError

    def scores(self, model: Model) -> Record:
        return {}


def solve_head(sites: Transport, balance: float = 1.0, title: str | None = "Rounds") -> None:
    """The first stage, which completes the setup with a head on the frozen encoder."""
    setup, plan = sites.setup, sites.setup.plan
    if plan.head_steps:
        return _run_head_rounds(sites, title)
    if plan.starts_at_random or setup.head:
        return None
    if plan.protects_rows:
        total, noises, record = sites.summary()
        setup.head = frozen.private_head(plan, total, noises, sites.encoder)
    else:
        ridge, histogram, record = sites.ridge()
        setup.plan = replace(plan, labels=ridge.labels)
        setup.total_rows = round(histogram.sum() or ridge.counts.sum())
        setup.head = frozen.ridge_head(setup.plan, ridge, histogram, balance)
    scores = sites.scores(frozen.frozen_model(setup.plan, setup.head, sites.encoder))
    setup.history = [{"round": 0 if plan.rounds else 1} | record | scores]
    return None


def _run_head_rounds(sites: Transport, title: str | None) -> None:
    """The state is kept before the next request is made of it, so resuming repeats a request."""
    setup, plan = sites.setup, sites.setup.plan
    rounds = frozen.head_rounds(plan, sites.encoder.width)
    names = frozen.name_vectors(plan, sites.encoder)
    if done := len(setup.history):
        log.info("Resuming after round %d.", done)
    with progress(title, rounds.rounds - done) as advance:
        for number in range(done, rounds.rounds):
            total, noises, record = sites.step(rounds, number)
            setup.head = rounds.advance(number, setup.head, total, noises, names)
            if number == rounds.rounds - 1:
                scores = sites.scores(frozen.frozen_model(plan, setup.head, sites.encoder))
                record = scores | record
            setup.history.append({"round": number + 1} | record)
            sites.keep()
            advance()


def finish(sites: Transport) -> tuple[Model, History]:
    """The second stage: any rounds of fine-tuning, and the model with its provenance."""
    setup, plan, history = sites.setup, sites.setup.plan, sites.setup.history
    if plan.rounds:
        task = TextTask.under(plan, setup.head, sites.encoder)
        objective = task.model(sites.encoder.device)
        history = history + sites.train(
            task, objective, lambda: sites.scores(task.classifier(objective))
        )
        model = task.classifier(objective)
    else:
        model = frozen.frozen_model(plan, setup.head, sites.encoder)
    provenance: Record = {"sites": len(setup.site_rows)}
    provenance["federation"] = asdict(plan.rounds) if plan.rounds else {"strategy": plan.strategy}
    if plan.privacy.epsilon:
        provenance["privacy"] = {"epsilon": plan.privacy.epsilon, "delta": plan.privacy.delta}
    else:
        provenance["rows"] = setup.total_rows
    return model.noting(provenance), history


def with_own_words(model: Model, texts: Sequence[str]) -> Model:
    """A site's copy, which also repairs to that site's words, and so is no longer private."""
    if not model.recipe.repair:
        return model
    facts = {name: value for name, value in model.provenance.items() if name != "privacy"}
    if len(texts) >= _TEXTS_TO_TELL_A_LANGUAGE or "language" not in facts:
        facts["language"] = main_language(texts)
    log.info("This copy lists the words that three of this site's rows have, to repair spelling.")
    return replace(
        model, spelling=Spelling(count_words(texts), facts["language"], True), provenance=facts
    )


def require_enough_labels(labels: Sequence[str], multi_label: bool) -> None:
    require(labels, "The sites have no labels.")
    only = f"The sites have only the label {labels[0]!r}. Training needs two."
    require(multi_label or len(labels) > 1, only)


def check_labels(labels: Sequence[str], multi_label: bool) -> None:
    require_enough_labels(labels, multi_label)
    for problem in labels_alike(labels):
        log.warning(problem)


def agreed(notes: Sequence[Record]) -> Record:
    """The language and the joined columns that most of the sites name, if they name any."""
    found = {}
    for key in ("language", "text_column"):
        told = [value for note in notes if _is_names(value := note.get(key), key != "language")]
        if told:
            found[key] = max(told, key=told.count)
        if told and any(value != found[key] for value in told):
            what = key.replace("_", " ")
            log.warning("The sites differ in their %s. The model notes %s.", what, found[key])
    return found


def _is_names(value: Any, several: bool) -> bool:
    names = value if several else [value]
    return isinstance(names, list) and bool(names) and all(isinstance(x, str) for x in names)
