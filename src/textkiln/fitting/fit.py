"""From texts and labels to a model: choose the encoder, fine-tune it, and fit the head."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from operator import ne
from typing import Any

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.encoders.loading import report_fit
from textkiln.errors import require
from textkiln.fitting import self_training
from textkiln.fitting.blending import FineTuning
from textkiln.fitting.class_names import name_as_text
from textkiln.fitting.estimate import assess
from textkiln.fitting.from_names import fit_from_names
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.learner import Learner, final_head, pool_confidence
from textkiln.fitting.rows import Rows, Split
from textkiln.fitting.selection import choose_encoder
from textkiln.fitting.withholding import without_rare_numbers
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.model.repair import count_words
from textkiln.model.sentences import usual_length
from textkiln.model.vocabulary import Spelling
from textkiln.perturb.augment import Augmenter
from textkiln.perturb.resources import Resources
from textkiln.tasks.kinds import task_for
from textkiln.training.checkpoint import Checkpoint


def fit_model(
    texts: list[str],
    labels: Sequence[Any],
    recipe: Recipe,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    resources: Resources = Resources(),
    unlabelled: Sequence[str] = (),
    classes: Mapping[Any, str] | None = None,
) -> Model:
    """`classes` have descriptions, which may be empty, and need no row."""
    if not texts:
        return fit_from_names(classes or {}, recipe, device, unlabelled)
    rows = _rows(texts, list(labels), unlabelled, classes or {}, recipe)
    learnt = rows.texts + rows.pool
    language, augment = main_language(learnt), Augmenter(recipe.augment, learnt, resources)

    encoder, embedded, candidates = choose_encoder(rows, language, device)
    report_fit(encoder.members[0], learnt)
    rows = replace(rows, recipe=(recipe := replace(recipe, model=encoder.names)))
    learner = Learner.tuned(rows, split := Split.of(rows, embedded), encoder)
    held_out = HeldOut.of(rows, split.asked, learner.held_out_scores(split.asked))
    confidence = pool_confidence(learner, held_out) if rows.pool else 0.0
    facts: dict[str, Any] = {"rows": len(texts), "language": language, "epochs": 0}
    facts |= {"unlabelled": len(rows.pool)} if rows.pool else {}
    facts |= {"candidates": candidates, "head": asdict(learner.settings)}

    if recipe.epochs_for(len(rows.texts)):
        learner, held_out, done = FineTuning(learner, augment, checkpoint).run(held_out)
        facts |= done
    head, held_out = final_head(learner, held_out, confidence)
    for member in encoder.members:
        member.frozen = None  # It holds the training rows.

    spelling = Spelling(count_words(learnt), language, True) if recipe.repair else Spelling()
    span = usual_length(learnt) if recipe.windows > 1 else None
    model = Model(encoder.inner, head, rows.task, recipe, spelling, facts, span=span)
    return assess(model, held_out[held_out.rows < len(texts)], rows.labels)


def _rows(
    texts: list[str],
    labels: list[Any],
    unlabelled: Sequence[str],
    classes: Mapping[Any, str],
    recipe: Recipe,
) -> Rows:
    task = task_for(recipe.multi_label, classes)
    if classes and not task.several:
        missing = _without_rows(classes, labels)
        texts, labels = [*texts, *missing.values()], [*labels, *missing]
    task, pool = task.to_learn(labels), self_training.choose_pool(unlabelled, texts, recipe.seed)
    require(not (pool and task.several), "`unlabelled=` needs one label a row. Leave it out.")
    read = recipe.reach.excerpts(texts + pool)
    learnt = without_rare_numbers(read)
    if changed := sum(map(ne, learnt, read)):
        message = "In %s, numbers that only a row or two have are replaced, to keep them private."
        log.info(message, count(changed, "text"))
    return Rows(learnt[: len(texts)], texts, labels, learnt[len(texts) :], task, classes, recipe)


def _without_rows(classes: Mapping[Any, str], labels: Sequence[Any]) -> dict[Any, str]:
    """The classes that no row has, each with its name as a text to stand in for one."""
    used = dict.fromkeys(labels)
    if unlisted := [repr(label) for label in used if label not in classes]:
        log.warning("These labels are not among the classes, and are added: %s.", some(unlisted))
    missing = {name: name_as_text(name, text) for name, text in classes.items() if name not in used}
    mute = [repr(name) for name, text in missing.items() if not text]
    require(not mute, f"These classes need a row or a description: {some(mute)}.")
    if missing:
        log.info("Known by name alone, as they have no row: %s.", some(list(map(repr, missing))))
    return missing
