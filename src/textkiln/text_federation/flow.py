"""From the sites' summaries and updates to a model, whatever carries them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from textkiln.classifier.model import Model
from textkiln.classifier.objective import Objective
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.engine import History
from textkiln.federated.plan import Setup
from textkiln.federated.summary import Ridge
from textkiln.progress import log
from textkiln.tables.labelled import labels_alike
from textkiln.text_federation.plan import TextPlan
from textkiln.text_federation.task import TextTask

Record = dict[str, Any]


@dataclass
class Transport:
    """How the flow reaches the sites. A subclass fills in what its sites can do."""

    setup: Setup[TextPlan]
    encoder: TransformerEncoder  # as it was before any round

    def solve(self) -> tuple[Ridge, Record]:
        """Ridge regression on the sites' summaries, and what to record of their sending."""
        raise NotImplementedError

    def train(self, task: TextTask, model: Objective, evaluate: Callable[[], Record]) -> History:
        raise NotImplementedError

    def scores(self, model: Model) -> Record:
        return {}


def solve_head(sites: Transport, balance: float = 1.0) -> None:
    """The first stage, which completes the setup with the closed-form head."""
    setup = sites.setup
    if setup.plan.starts_at_random:
        return
    ridge, record = sites.solve()
    setup.plan, setup.total_rows = (
        replace(setup.plan, labels=ridge.labels),
        round(ridge.counts.sum()),
    )
    setup.head = setup.plan.head_arrays(ridge, balance)
    scores = sites.scores(frozen_model(setup.plan, setup.head, sites.encoder))
    setup.history = [{"round": 0 if setup.plan.rounds else 1} | record | scores]


def finish(sites: Transport) -> tuple[Model, History]:
    """The second stage: the rounds, if there are any, and the model with its provenance."""
    setup, plan, history = sites.setup, sites.setup.plan, sites.setup.history
    if plan.rounds:
        task = TextTask(plan, plan.head(setup.head, sites.encoder.width) if setup.head else None)
        objective = task.model(sites.encoder.device)
        history = history + sites.train(
            task, objective, lambda: sites.scores(task.classifier(objective))
        )
        model = task.classifier(objective)
    else:
        model = frozen_model(plan, setup.head, sites.encoder)
    provenance: Record = {"sites": len(setup.site_rows)}
    provenance["federation"] = asdict(plan.rounds) if plan.rounds else {"strategy": plan.strategy}
    if plan.privacy.epsilon:
        provenance["privacy"] = {"epsilon": plan.privacy.epsilon, "delta": plan.privacy.delta}
    else:
        provenance["rows"] = setup.total_rows
    return replace(model, provenance=provenance), history


def frozen_model(plan: TextPlan, head: dict[str, Any], encoder: TransformerEncoder) -> Model:
    return Model(encoder, plan.head(head, encoder.width), plan.labels, plan.recipe)


def require_two_classes(labels: Sequence[str]) -> None:
    require(len(labels) > 1, f"The sites have only the label {labels[0]!r}. Training needs two.")


def check_labels(labels: Sequence[str]) -> None:
    require_two_classes(labels)
    for problem in labels_alike(labels):
        log.warning(problem)
