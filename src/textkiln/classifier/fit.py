"""From texts and labels to a model: choose the encoder, fine-tune it, and fit the head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from textkiln.classifier import self_training
from textkiln.classifier.estimate import assess
from textkiln.classifier.fit_state import FitState
from textkiln.classifier.model import Model
from textkiln.classifier.recipe import Recipe
from textkiln.classifier.repair import count_words
from textkiln.classifier.rows import Rows
from textkiln.classifier.sentences import usual_length
from textkiln.classifier.targets import Targets
from textkiln.classifier.trials import FineTuning
from textkiln.devices import choose_device
from textkiln.errors import require
from textkiln.heads.fit import Solver
from textkiln.language import main_language
from textkiln.perturb.augment import Augmenter
from textkiln.perturb.resources import Resources
from textkiln.training.checkpoint import Checkpoint


def fit_model(
    texts: list[str],
    labels: Sequence[Any],
    recipe: Recipe,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    resources: Resources = Resources(),
    unlabelled: Sequence[str] = (),
    known_labels: Sequence[Any] = (),
) -> Model:
    targets = Targets.of(labels, recipe.multi_label, known_labels)
    pool = self_training.choose_pool(unlabelled, texts, recipe.seed)
    require(not (pool and recipe.multi_label), "--unlabelled needs one label a row. Leave it out.")
    augment = Augmenter(recipe.augment, texts + pool, resources)
    language, old = main_language(texts + pool), False
    if checkpoint and checkpoint.stored_version() == 1:
        # It goes on as it began: in one run, of one mean-pooled encoder, on first windows.
        checkpoint, recipe, old = replace(checkpoint, version=1), replace(recipe, windows=1), True
    solver = Solver(len(targets.names), 1000 if recipe.windows == 1 else 20_000)
    state = FitState(Rows(texts, targets, solver, recipe.seed), recipe, pool, old)

    facts: dict[str, Any] = {"rows": len(texts), "language": language, "epochs": 0}
    facts |= {"unlabelled": len(pool)} if pool else {}
    facts |= state.choose(language, choose_device(device))
    if recipe.epochs_for(len(texts)):
        facts |= FineTuning(state, augment, checkpoint).run()
    words = count_words(texts + pool) if recipe.repair else {}
    span = usual_length(texts + pool) if recipe.windows > 1 else None
    head = state.head()
    for member in state.members:
        member.frozen = None  # It holds the training rows.
    model = Model(state.encoder, head, targets.names, state.recipe, words, facts, span=span)

    places = state.rows.distinct(state.asked)
    rows = state.asked[places]
    current = np.isin(rows, rows if state.tuned is None else state.tuned)
    return assess(model, state.scores[places], targets.labels(rows), current, state.gain)
