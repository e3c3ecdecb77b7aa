"""From texts and labels to a model: choose the encoder, fine-tune it, and fit the head."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import ne
from typing import Any

import numpy as np

from textkiln._support.devices import choose_device
from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.encoders.reach import START
from textkiln.errors import require
from textkiln.fitting import self_training
from textkiln.fitting.estimate import assess
from textkiln.fitting.fit_state import FitState
from textkiln.fitting.from_names import fit_from_names
from textkiln.fitting.recipe import Recipe
from textkiln.fitting.rows import Rows
from textkiln.fitting.targets import Targets, name_as_text
from textkiln.fitting.trials import FineTuning
from textkiln.fitting.withholding import without_rare_numbers
from textkiln.heads.fit import Solver
from textkiln.model.model import Model
from textkiln.model.repair import count_words
from textkiln.model.sentences import usual_length
from textkiln.perturb.augment import Augmenter
from textkiln.perturb.resources import Resources
from textkiln.training.checkpoint import RULES, Checkpoint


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
    classes, given = classes or {}, len(texts)
    if not texts:
        return fit_from_names(classes, recipe, device, unlabelled)
    if classes and not recipe.multi_label:
        missing = _without_rows(classes, labels)
        texts, labels = texts + list(missing.values()), [*labels, *missing]
    targets = Targets.of(labels, recipe.multi_label, list(classes))
    targets = replace(targets, descriptions=classes)
    pool = self_training.choose_pool(unlabelled, texts, recipe.seed)
    require(not (pool and recipe.multi_label), "--unlabelled needs one label a row. Leave it out.")
    language, rules = main_language(texts + pool), checkpoint.rules if checkpoint else RULES
    # A resumed run goes on as it began. Under the first rules, that is in one run, of one
    # mean-pooled encoder, on first windows.
    recipe = replace(recipe, windows=1) if rules == 1 else recipe
    reach = recipe.reach if rules == RULES else START
    texts, pool = reach.excerpts(texts), reach.excerpts(pool)
    solver = Solver(len(targets.names), 1000 if recipe.windows == 1 else reach.characters)
    if rules == RULES:
        texts, pool = _without_rare_numbers(texts, pool)
    augment = Augmenter(recipe.augment, texts + pool, resources)
    chooser = solver if rules == RULES else replace(solver, fewest_rows=1)
    state = FitState(Rows(texts, targets, chooser, recipe.seed, reach), recipe, pool, rules == 1)

    facts: dict[str, Any] = {"rows": given, "language": language, "epochs": 0}
    facts |= {"unlabelled": len(pool)} if pool else {}
    facts |= state.choose(language, choose_device(device))
    if recipe.epochs_for(len(texts)):
        facts |= FineTuning(state, augment, checkpoint).run()
    words = count_words(texts + pool) if recipe.repair else {}
    # The encoder's own words stand in for the rows' rare ones, which are not stored.
    facts |= {"vocabulary_repair": True} if recipe.repair else {}
    span = usual_length(texts + pool) if recipe.windows > 1 else None
    state.rows.solve = solver
    head = state.head()
    for member in state.members:
        member.frozen = None  # It holds the training rows.
    model = Model(state.encoder, head, targets.names, state.recipe, words, facts, span=span)

    places = state.rows.distinct(state.asked)
    places = places[state.asked[places] < given]
    rows = state.asked[places]
    current = np.isin(rows, rows if state.tuned is None else state.tuned)
    return assess(model, state.scores[places], targets.labels(rows), current, state.gain)


def _without_rare_numbers(texts: list[str], pool: list[str]) -> tuple[list[str], list[str]]:
    learnt = without_rare_numbers(texts + pool)
    if changed := sum(map(ne, learnt, texts + pool)):
        message = "In %s, numbers that only a row or two have are replaced, to keep them private."
        log.info(message, count(changed, "text"))
    return learnt[: len(texts)], learnt[len(texts) :]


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
