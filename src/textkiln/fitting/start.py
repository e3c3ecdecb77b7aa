"""Where a fit starts: its encoder, the head's settings, and held-out scores to go with them."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from textkiln.encoders.loading import load_frozen
from textkiln.encoders.remembering import Remembering
from textkiln.errors import require
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.learner import Learner
from textkiln.fitting.lineage import Inherited, pretrained_source, stand_ins
from textkiln.fitting.rows import Rows
from textkiln.fitting.selection import choose_encoder
from textkiln.fitting.split import Split
from textkiln.heads.fit import Settings

Start = tuple[Learner, HeldOut, dict[str, Any]]
_NO_ROWS = np.arange(0)


def start_afresh(rows: Rows, language: str, device: str) -> Start:
    """With the encoder that suits the held-out rows."""

    def using(names: Iterable[str]) -> Rows:
        return replace(rows, recipe=replace(rows.recipe, model=tuple(names) or None))

    named = rows.recipe.model or ()
    own = {name: name for name in named} if len(rows.validation) else stand_ins(rows.recipe, device)
    if own is None:
        first = using(named[:1])
        learner, held_out, facts = _unscored(
            first, load_frozen(first.recipe.encoders(list), device)
        )
    else:
        tuning = bool(rows.recipe.epochs_for(len(rows.learnt)))
        encoder, embedded, candidates = choose_encoder(using(own), language, device, tuning)
        learner, held_out, facts = scored(using(encoder.names), encoder, embedded)
        facts["candidates"] = candidates
        if (names := tuple(own.get(name, name) for name in encoder.names)) != encoder.names:
            specs = zip(using(names).recipe.encoders(list), encoder.members, strict=True)
            encoder = load_frozen([replace(s, reading=m.spec.reading) for s, m in specs], device)
            learner = _in_its_place(encoder, replace(learner, rows=using(names)))
    if (origin := pretrained_source(learner.encoder.names[0])) != learner.encoder.names[0]:
        facts["pretrained"] = origin
    return learner, held_out, facts


def start_from(inherited: Inherited, rows: Rows, device: str) -> Start:
    """With an earlier model's encoder."""
    own = inherited.encoder
    scorer = own if len(rows.validation) else inherited.stand_in(device)
    learner, held_out, facts = scored(rows, scorer) if scorer else _unscored(rows, own)
    learner = learner if scorer is own else _in_its_place(own, learner)
    return learner, held_out, facts | inherited.facts


def scored(rows: Rows, encoder: Remembering, embedded: np.ndarray = _NO_ROWS) -> Start:
    learner = Learner.tuned(rows, split := Split.of(rows, embedded), encoder)
    held_out = HeldOut.of(rows, split.asked, learner.held_out_scores(split.asked))
    return learner, held_out, {"head": asdict(learner.settings)}


def _unscored(rows: Rows, encoder: Remembering) -> Start:
    require(not rows.recipe.precision, "`precision=` needs `validation=` with this encoder.")
    learner = Learner(rows, Split.of(rows, _NO_ROWS).without_trials(), encoder, Settings())
    none = HeldOut.of(rows, _NO_ROWS, np.zeros((0, len(rows.task.labels))))
    return learner, none, {"encoder_unscored": True}


def _in_its_place(encoder: Remembering, judged: Learner) -> Learner:
    """The encoder may have seen any row, so none can judge its fine-tuning."""
    return replace(judged, split=judged.split.without_trials(), encoder=encoder)
