"""From texts and labels to a model: choose the encoder, fine-tune it, and fit the head."""

from dataclasses import replace

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.encoders.loading import report_fit
from textkiln.encoders.pairs import is_pair
from textkiln.errors import require
from textkiln.fitting.blending import FineTuning
from textkiln.fitting.estimate import assess
from textkiln.fitting.floor import with_a_floor
from textkiln.fitting.from_names import fit_from_names
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.learner import Learner
from textkiln.fitting.lineage import Inherited
from textkiln.fitting.material import Material
from textkiln.fitting.rows import Rows
from textkiln.fitting.split import SAMPLE_ROWS
from textkiln.fitting.start import start_afresh, start_from
from textkiln.fitting.traffic import Traffic
from textkiln.heads.head import Head
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.model.repair import count_words
from textkiln.model.sentences import usual_length
from textkiln.model.traffic import outlook
from textkiln.model.vocabulary import Spelling
from textkiln.perturb.augment import Augmenter
from textkiln.perturb.resources import Resources
from textkiln.tasks.kinds import with_other
from textkiln.training.checkpoint import Checkpoint

_REPLACED = "In %s, numbers that only a row or two have are replaced, to keep them private."


def fit_model(
    material: Material,
    recipe: Recipe,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    resources: Resources = Resources(),
    inherited: Inherited | None = None,
) -> Model:
    material = material.without_weightless().with_one_spelling_of(recipe.other)
    if not material.texts:
        return fit_from_names(material.classes, recipe, device, material.unlabelled)
    rows = Rows.of(material, recipe)
    if rows.changed:
        log.info(_REPLACED, count(rows.changed, "text"))
    learnt = rows.texts[: len(rows.learnt)] + rows.pool
    language, augment = main_language(learnt), Augmenter(recipe.augment, learnt, resources)

    learner, held_out, facts = (
        start_from(inherited, rows, device) if inherited else start_afresh(rows, language, device)
    )
    rows, encoder = learner.rows, learner.encoder
    if encoder.reads_pairs:
        both = all(
            is_pair(text) for text in (*material.unlabelled, *rows.given[len(rows.learnt) :])
        )
        require(both, "The two columns are read as a pair, so all other texts need both too.")
    report_fit(encoder.members[0], learnt)
    facts = {"rows": len(material.texts), "language": language, "epochs": 0} | facts
    if traffic := Traffic.of(learner, held_out) if rows.pool else None:
        rows = replace(rows, pool=traffic.to_learn)
        learner, facts["unlabelled"] = replace(learner, rows=rows), len(rows.pool)

    if recipe.epochs_for(len(rows.learnt)):
        learner, held_out, done = FineTuning(learner, augment, checkpoint).run(held_out)
        facts |= done
    head, held_out = _final_head(learner, held_out, traffic)
    for member in encoder.members:
        member.frozen = None  # It holds the training rows.

    learnt = rows.texts[: len(rows.learnt)] + rows.pool
    spelling = Spelling(count_words(learnt), language, True) if recipe.repair else Spelling()
    span = usual_length(learnt) if recipe.windows > 1 and not encoder.reads_pairs else None
    task = with_other(rows.task, recipe.other)
    model = Model(encoder.inner, head, task, rows.recipe, spelling, facts, span=span)
    if len(own := rows.validation):
        held_out = HeldOut.of(rows, own, model.scores([rows.given[row] for row in own]))
        model = replace(model, head=replace(head, link=held_out.link(rows)))
    model = model.noting({"usual": held_out.usual(rows)})
    if traffic:
        model = model.noting({"traffic": outlook(model, learner.scores(head, traffic.texts))})
    model = assess(model, held_out[~np.isin(held_out.rows, rows.stand_ins)], rows)
    return with_a_floor(model, replace(rows, pool=[])) if "encoder_unscored" in facts else model


def _final_head(
    learner: Learner, held_out: HeldOut, traffic: Traffic | None
) -> tuple[Head, HeldOut]:
    """On all the rows, and with none of them in it."""
    rows, split = learner.rows, learner.split
    if traffic:
        head, _ = learner.head(rows.learnt, guesses=learner.guesses(rows.learnt), to_store=True)
        return traffic.doubting(head, learner), held_out
    # So far a large table's rows were scored by a head that had only a sample of it.
    large = len(rows.texts) > SAMPLE_ROWS and split.folds and not split.again
    large = large and not len(rows.validation)
    held = held_out.rows[held_out.current] if large else np.arange(0)
    head, scores = learner.head(rows.learnt, held, to_store=True)
    held_out = HeldOut.of(rows, held, scores) if large else held_out
    return replace(head, link=held_out.link(rows)), held_out
