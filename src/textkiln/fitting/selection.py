"""Let the data choose the encoder, and the way in which it reads two columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.encoders import defaults
from textkiln.encoders.loading import load_each, load_extra
from textkiln.encoders.pair_tokens import takes_pairs
from textkiln.encoders.remembering import Remembering
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.fitting.budget import Budget
from textkiln.fitting.contest import Candidate, Contest
from textkiln.fitting.rows import Rows

_DEPTHS = 3
# Where an encoder of topics leaves less than this of the loss, the labels are topics.
_UNEXPLAINED = 0.45
_HOW = {
    "pair": ", reading the columns as a pair",
    "reversed pair": ", reading the columns as a pair, the second first",
    "span": ", reading the second column as a span of the first",
    "span first": ", reading the first column as a span of the second",
}


def choose_encoder(
    rows: Rows, language: str, device: str, approximate: bool = False
) -> tuple[Remembering, np.ndarray, list[dict[str, Any]]]:
    """The best candidate, the rows that it has embedded, and what was found of each candidate.

    `approximate` vectors will do where fine-tuning is to outdate them.
    """
    recipe = rows.recipe
    encoders = load_each(recipe.encoders(lambda: defaults.default_candidates(language)), device)
    if recipe.model and len(encoders) == 1 and not rows.readings:
        encoders[0].approximate = approximate
        return Remembering(encoders[0]), np.arange(0), []
    # An encoder that the user named is used as its makers meant.
    contest, depths = Contest(rows, approximate), 1 if recipe.model else _DEPTHS
    for encoder in encoders:
        contest.enter(encoder, depths)
    budget = Budget.of(rows, encoders[0])
    base = budget.generous and not recipe.model and budget.most_weights >= defaults.BASE_WEIGHTS
    for spec in recipe.encoders(lambda: defaults.base_candidates(language)) if base else ():
        encoders.append(load_extra(spec, device))
        contest.enter(encoders[-1], depths)
    topics = contest.tried[0].loss <= _UNEXPLAINED * contest.blind_loss
    if not topics and defaults.is_short(rows.texts):
        able = [own for own in encoders if takes_pairs(own.tokens)]
        readings = ((own.reading(way), depths) for own in able for way in rows.readings)
        english = language == "en" and not recipe.model
        for encoder, own_depths in _entailment(rows, base, device) if english else readings:
            contest.enter(encoder, own_depths)
    # On topics a second encoder gains about half a point, for up to three times the work.
    if (thorough := recipe.preset == "thorough") or not topics:
        contest.combine(budget.most_weights if base else np.inf)
    best = contest.winner(eager_to_combine=thorough)
    _report(contest, best)
    found, chosen = [own.facts() for own in contest.tried], Remembering(best.built())
    chosen.vectors.update(zip(contest.texts, best.vectors, strict=True))
    return chosen, contest.sample, found


def _entailment(rows: Rows, base: bool, device: str) -> Iterator[tuple[TransformerEncoder, int]]:
    """Each way to use the entailment model, with the depths to try."""
    name = defaults.BASE_ENTAILMENT_ENCODER if base else defaults.ENTAILMENT_ENCODER
    [spec] = rows.recipe.encoders(lambda: [name])
    encoder = load_extra(spec, device)
    if not rows.readings:
        # The last layers only compare two texts, and lose what is in a single one.
        encoder.drop_layers(encoder.model.config.num_hidden_layers // 3)
        yield encoder, 1
    for way in rows.readings:
        if (own := encoder.reading(way)).spec.reads_span:
            yield encoder.reading(way, defaults.OPINION), _DEPTHS
        yield own, _DEPTHS


def _report(contest: Contest, best: Candidate) -> None:
    log.info("Leave-one-out loss on %s rows, lower being better:", f"{len(contest.sample):,}")
    for candidate in contest.tried:
        facts = candidate.facts()
        note = _HOW.get(facts["reading"], "")
        note += " and asking for an opinion" * bool(facts["hypothesis"])
        if facts["layers_dropped"]:
            note += f", without {count(facts['layers_dropped'], 'last layer')}"
        if facts["rows"] < len(contest.sample):
            note += f" (given up after {facts['rows']} rows)"
        note += " (chosen)" * (candidate is best)
        log.info("  %.3f  %s%s", candidate.loss, facts["encoder"], note)
