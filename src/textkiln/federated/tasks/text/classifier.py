"""From the arrays that travel to a model, in the same way at the coordinator and at a site."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from textkiln._support.progress import log
from textkiln.federated.messages import Record
from textkiln.federated.tasks.text.encoders import Frozen
from textkiln.federated.tasks.text.frozen import frozen_model
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights
from textkiln.model.model import Model
from textkiln.model.repair import count_words
from textkiln.model.vocabulary import Spelling

_TEXTS_TO_TELL_A_LANGUAGE = 20


def classifier(plan: TextPlan, parts: dict[str, Weights], encoder: Frozen) -> Model:
    if "weights" not in parts:
        return frozen_model(plan, parts["head"], encoder)
    task = TextTask.under(plan, parts.get("head"), encoder.inner)
    return task.classifier(task.holding(parts["weights"], encoder.inner.device))


def provenance(plan: TextPlan, sites: int, rows: int) -> Record:
    privacy, facts = plan.privacy, Record(sites=sites)
    facts["federation"] = asdict(plan.rounds) if plan.rounds else {"strategy": plan.strategy}
    if privacy.epsilon:
        return facts | {"privacy": {"epsilon": privacy.epsilon, "delta": privacy.delta}}
    return facts | {"rows": rows}


def with_own_words(model: Model, texts: Sequence[str], language: str) -> Model:
    """A site's copy, which also repairs to that site's words, and so is no longer private."""
    if not model.recipe.repair:
        return model
    facts = {name: value for name, value in model.provenance.items() if name != "privacy"}
    if len(texts) >= _TEXTS_TO_TELL_A_LANGUAGE or "language" not in facts:
        facts["language"] = language
    log.info("This copy lists the words that three of this site's rows have, to repair spelling.")
    spelling = Spelling(count_words(texts), facts["language"], True)
    return replace(model, spelling=spelling, provenance=facts)
