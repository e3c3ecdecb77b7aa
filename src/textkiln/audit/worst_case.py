"""A greedy search for the few edits that most hurt a model."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from textkiln._support.progress import progress
from textkiln.audit.verdicts import Judge, Verdicts, summarise
from textkiln.perturb.families import Family, apply_edits
from textkiln.perturb.words import Edit

MAX_EDITS = 3
_ROWS, _DRAWS = 200, 4


def search_worst_case(
    judge: Judge, clean: Verdicts, families: Sequence[Family], budget: int, seed: int
) -> dict[str, Any]:
    """Each step tries some more edits on top of those kept, and keeps the one that hurts most."""
    sample = np.sort(np.random.default_rng(seed).permutation(len(clean))[:_ROWS])
    clean = {row: clean[row] for row in sample.tolist()}
    offers = {row: _offers(v.text, families, Random(f"{seed}/{row}")) for row, v in clean.items()}
    kept: dict[int, list[Edit]] = {row: [] for row in clean}
    worst, queries = dict(clean), 0
    with progress("Searching", None) as advance:
        for step in range(MAX_EDITS):
            share = slice(budget * step // MAX_EDITS, budget * (step + 1) // MAX_EDITS)
            trials = [
                (row, [*kept[row], edit])
                for row in clean
                if worst[row].right
                for edit in offers[row][share]
                if all(edit[1] <= start or edit[0] >= end for start, end, _ in kept[row])
            ]
            texts = [(row, apply_edits(clean[row].text, edits)) for row, edits in trials]
            queries += len(texts)
            for (row, edits), verdict in zip(trials, judge(texts, advance), strict=True):
                if verdict.margin < worst[row].margin:
                    worst[row], kept[row] = verdict, edits
    changed = {row: worst[row] for row in clean if kept[row]}
    return summarise(clean, changed) | {"budget": budget, "queries": queries}


def _offers(text: str, families: Sequence[Family], rng: Random) -> list[Edit]:
    # A family offers one edit for each place, and another when asked again.
    edits = sorted({edit for family in [*families] * _DRAWS for edit in family.edits(text, rng)})
    rng.shuffle(edits)
    return edits
