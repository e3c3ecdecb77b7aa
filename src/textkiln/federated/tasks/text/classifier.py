"""From the arrays that travel to a model, in the same way at the coordinator and at a site."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from textkiln._support.progress import log
from textkiln.encoders.base import Encoder
from textkiln.federated.logistic import HeadRounds
from textkiln.federated.messages import Record
from textkiln.federated.tasks.text.encoders import Frozen
from textkiln.federated.tasks.text.familiarity import doubting
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.task import TextTask
from textkiln.federated.weights import Weights
from textkiln.heads.head import Head, Term
from textkiln.heads.terms.linear import Offset, Projection
from textkiln.model.model import Model
from textkiln.model.repair import count_words
from textkiln.model.vocabulary import Spelling
from textkiln.tasks.links import Sigmoid, Softmax

_TEXTS_TO_TELL_A_LANGUAGE = 20
TUNED = "tuned/"  # before the arrays of a head that was solved again after the last round
# For several labels a row, where the head's arrays do not say.
_LABEL_CENTRE, _LABEL_THRESHOLD = 0.4, 0.4


def classifier(plan: TextPlan, parts: dict[str, Weights], frozen: Frozen, facts: Record) -> Model:
    """The coordinator's copy. `parts` and `facts` are as a `Setup` has them."""
    arrays, task = parts.get("head", {}), plan.model_task
    if is_solved_again(plan, arrays) and "weights" in parts:
        arrays = {n.removeprefix(TUNED): a for n, a in arrays.items() if n.startswith(TUNED)}
    encoder: Encoder = frozen
    head = _solved_head(plan, arrays, frozen.width) if arrays else None
    if "weights" in parts:
        encoder, learnt = TextTask(plan, arrays, frozen.inner).trained(parts["weights"])
        head = head or learnt
    assert head
    spelling, noted = Spelling(), _provenance(plan, facts)
    if plan.repair and plan.language:
        spelling, noted["language"] = Spelling({}, plan.language, True), plan.language
    recipe = replace(plan.recipe, repair=plan.repair)
    threshold = float(arrays.get("threshold", _LABEL_THRESHOLD)) * task.several
    span = int(arrays["span"].item()) if "span" in arrays else None
    model = Model(encoder, head, task, recipe, spelling, noted, threshold, span)
    return model.with_columns(plan.columns or {})


def is_solved_again(plan: TextPlan, arrays: Weights) -> bool:
    """A run that is resumed for more rounds has outgrown such a head."""
    return bool(plan.rounds and arrays.get(f"{TUNED}round") == plan.rounds.rounds)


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


def _solved_head(plan: TextPlan, arrays: Weights, width: int) -> Head:
    weights = arrays["weights"]
    if plan.head_steps:
        terms = [Term(Projection(arrays["basis"]), weights)]
        temperature = HeadRounds.of(plan, width).temperature
        if plan.label_task.several:
            return Head([*terms, Term(Offset(), arrays["bias"][None])], Sigmoid(temperature))
        return doubting(Head(terms, Softmax(temperature)), arrays)
    terms, temperature = plan.features(width).terms(weights), arrays["temperature"].item()
    terms += [Term(Offset(), arrays["bias"][None])] if "bias" in arrays else []
    if plan.label_task.several:
        return Head(terms, Sigmoid(temperature, float(arrays.get("label_centre", _LABEL_CENTRE))))
    return doubting(Head(terms, Softmax(temperature)), arrays)


def _provenance(plan: TextPlan, facts: Record) -> Record:
    privacy, noted = plan.privacy, Record(sites=facts.get("sites"))
    noted["federation"] = asdict(plan.rounds) if plan.rounds else {"strategy": plan.strategy}
    if privacy.epsilon:
        return noted | {"privacy": {"epsilon": privacy.epsilon, "delta": privacy.delta}}
    return noted | {"rows": facts.get("rows")} | {n: facts[n] for n in facts.keys() & {"estimate"}}
