"""`textkiln check`: what is likely wrong with a table's labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from textkiln._support.progress import progress
from textkiln.audit.diagnostics import likely_mislabelled
from textkiln.audit.verdicts import Verdict
from textkiln.data.language import main_language
from textkiln.data.splits import Splitter
from textkiln.data.tables.labelled import Labelled
from textkiln.encoders.defaults import default_candidates
from textkiln.encoders.remembering import Remembering
from textkiln.fitting.preparation import load_frozen
from textkiln.fitting.recipe import Recipe
from textkiln.fitting.targets import Targets
from textkiln.heads.fit import Settings
from textkiln.labelling.near_duplicates import conflicts
from textkiln.labelling.quick_model import MAX_ROWS, QuickModel, Taught

# A stiff head follows the many right labels, and not the wrong one next door.
_SETTINGS = Settings(penalty=1.0)
_ROWS_A_PART = MAX_ROWS - 500  # with room for an uneven split
_ROWS_TOGETHER = 20  # of one class, so that a small class is not spread thin over the parts
_ROWS_TO_COMPARE, _MIXED_UP = 5, 0.3


def check_labels(
    rows: Labelled, model: Sequence[str] | None = None, device: str = "auto"
) -> dict[str, Any]:
    several, texts = rows.separator is not None, rows.texts
    targets = Targets.of(rows.labels, several)
    sources = model or default_candidates(main_language(texts))
    encoder = Remembering(load_frozen(sources, Recipe(), device)[1])
    vectors, splitter = encoder.embed(texts, "Embedding"), Splitter.of(texts, targets.strata)
    numbers = np.unique(targets.classes, axis=0, return_inverse=True)[1].ravel()
    # Copies of a row add nothing, and would outvote the rows around them.
    _, distinct, copy_of = np.unique(
        np.column_stack([splitter.groups, numbers]), axis=0, return_index=True, return_inverse=True
    )
    found: dict[int, Verdict] = {}
    losses = np.zeros((len(targets.names),) * 2, np.int32)
    with progress("Checking", len(distinct)) as advance:
        for part in _parts(distinct, splitter):
            labels = [(texts[row], rows.labels[row]) for row in part]
            taught = Taught(dict.fromkeys(targets.names, ""), labels, several)
            fitted = QuickModel.fit(encoder, taught, _SETTINGS)
            assert fitted
            found.update(zip(part, fitted.verdicts(labels), strict=True))
            if not several:
                own = fitted.held_out[np.arange(len(part)), targets.classes[part]]
                np.add.at(losses, targets.classes[part], fitted.held_out > own[:, None])
            advance(len(part))
    verdicts = [found[row] for row in distinct[copy_of.ravel()]]

    def row_facts(row: int) -> dict[str, Any]:
        return {"line": rows.numbers[row], "text": texts[row], "label": rows.labels[row]}

    return {
        "rows": len(texts),
        "suspects": [
            row_facts(row)
            | {"suggested": verdicts[row].prediction, "confidence": verdicts[row].confidence}
            for row in likely_mislabelled(verdicts)
        ],
        "duplicates": [list(map(row_facts, own)) for own in conflicts(texts, vectors, numbers)],
        "alike": [] if several else _alike(targets, distinct, losses, list(found.values())),
    }


def _parts(rows: np.ndarray, splitter: Splitter) -> Iterator[list[int]]:
    """Each is small enough for one head, and has some of every large class."""
    for fold in splitter.folds(-(-len(rows) // _ROWS_A_PART), _ROWS_TOGETHER):
        own = np.intersect1d(fold, rows).tolist()
        yield from (own[start : start + MAX_ROWS] for start in range(0, len(own), MAX_ROWS))


def _alike(
    targets: Targets, rows: np.ndarray, losses: np.ndarray, verdicts: list[Verdict]
) -> list[dict[str, Any]]:
    """Pairs whose rows are often given to the other, when the choice is between just those two."""
    sizes = np.bincount(targets.classes[rows], minlength=len(losses))
    shares, confused = losses / sizes[:, None], Counter((v.label, v.prediction) for v in verdicts)
    pairs = []
    for a, b in np.argwhere(np.triu(shares + shares.T >= 2 * _MIXED_UP)):
        names = [targets.names[a], targets.names[b]]
        direct = confused[names[0], names[1]] + confused[names[1], names[0]]
        # A small class loses to any large one; that is not a likeness.
        if min(sizes[a], sizes[b]) >= _ROWS_TO_COMPARE and direct >= _MIXED_UP / 2 * (
            sizes[a] + sizes[b]
        ):
            pairs.append({"labels": names, "mixed_up": float(shares[a, b] + shares[b, a]) / 2})
    return sorted(pairs, key=lambda pair: -pair["mixed_up"])
