"""`textkiln check`: what is likely wrong with a table's labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from textkiln._support.progress import progress
from textkiln.audit.diagnostics import likely_mislabelled
from textkiln.audit.verdicts import Verdict
from textkiln.data.arguments import encoder_names
from textkiln.data.language import main_language
from textkiln.data.splits import Splitter
from textkiln.data.tables.labelled import Labelled
from textkiln.encoders.defaults import default_candidates
from textkiln.encoders.loading import load_frozen
from textkiln.encoders.pairs import as_pair, ways_to_read
from textkiln.fitting.material import Material
from textkiln.fitting.rows import Rows
from textkiln.fitting.selection import choose_encoder
from textkiln.heads.fit import Settings
from textkiln.labelling.near_duplicates import conflicts
from textkiln.labelling.quick_model import MAX_ROWS, QuickModel, Taught
from textkiln.model.recipe import Recipe
from textkiln.tasks.kinds import task_for
from textkiln.training.labels import sorted_classes

# A stiff head follows the many right labels, and not the wrong one next door.
_SETTINGS = Settings(penalty=1.0)
_ROWS_A_PART = MAX_ROWS - 500  # with room for an uneven split
_ROWS_TOGETHER = 20  # of one class, so that a small class is not spread thin over the parts
_ROWS_TO_COMPARE, _MIXED_UP = 5, 0.3


def check_labels(
    rows: Labelled, model: Sequence[str] | None = None, device: str = "auto"
) -> dict[str, Any]:
    task, texts = task_for(rows.separator is not None).to_learn(rows.labels), rows.texts
    recipe = Recipe("fast", encoder_names(model), multi_label=task.several)
    if ways_to_read(texts):  # Only the labels can tell how the two columns are to be read.
        own = Rows.of(Material(texts, rows.labels), recipe)
        encoder = choose_encoder(own, main_language(texts), device)[0]
    else:
        encoder = load_frozen(
            recipe.encoders(lambda: default_candidates(main_language(texts))), device
        )
    texts = list(map(as_pair, texts)) if encoder.reads_pairs else texts
    classes = task.strata(rows.labels)
    vectors, splitter = encoder.embed(texts, "Embedding"), Splitter.of(texts, classes)
    numbers = sorted_classes([tuple(sorted(task.listed(own))) for own in rows.labels])[1]
    # Copies of a row add nothing, and would outvote the rows around them.
    _, distinct, copy_of = np.unique(
        np.column_stack([splitter.groups, numbers]), axis=0, return_index=True, return_inverse=True
    )
    found: dict[int, Verdict] = {}
    losses = np.zeros((len(task.labels),) * 2, np.int32)
    with progress("Checking", len(distinct)) as advance:
        for part in _parts(distinct, splitter):
            labels = [(texts[row], rows.labels[row]) for row in part]
            fitted = QuickModel.fit(encoder, Taught(task, labels), _SETTINGS)
            assert fitted
            found.update(zip(part, fitted.verdicts(labels), strict=True))
            if task.link.exclusive:  # Otherwise no class loses a row to another.
                own = fitted.held_out[np.arange(len(part)), classes[part]]
                np.add.at(losses, classes[part], fitted.held_out > own[:, None])
            advance(len(part))
    verdicts = [found[row] for row in distinct[copy_of.ravel()]]
    alike = _alike(task.labels, classes[distinct], losses, found.values()) if losses.any() else []

    # A word more or less is just what gives a pair another label.
    groups = conflicts(texts, None if encoder.reads_pairs else vectors, numbers)

    def row_facts(row: int) -> dict[str, Any]:
        return {"line": rows.numbers[row], "text": rows.texts[row], "label": rows.labels[row]}

    return {
        "rows": len(texts),
        "suspects": [
            row_facts(row)
            | {"suggested": verdicts[row].prediction, "confidence": verdicts[row].confidence}
            for row in likely_mislabelled(verdicts)
        ],
        "duplicates": [list(map(row_facts, group)) for group in groups],
        "alike": alike,
    }


def _parts(rows: np.ndarray, splitter: Splitter) -> Iterator[list[int]]:
    """Each is small enough for one head, and has some of every large class."""
    for fold in splitter.folds(-(-len(rows) // _ROWS_A_PART), _ROWS_TOGETHER):
        own = np.intersect1d(fold, rows).tolist()
        yield from (own[start : start + MAX_ROWS] for start in range(0, len(own), MAX_ROWS))


def _alike(
    labels: list[Any], classes: np.ndarray, losses: np.ndarray, verdicts: Iterable[Verdict]
) -> list[dict[str, Any]]:
    """Pairs whose rows are often given to the other, when the choice is between just those two."""
    sizes = np.bincount(classes, minlength=len(losses))
    shares, confused = losses / sizes[:, None], Counter((v.label, v.prediction) for v in verdicts)
    pairs = []
    for a, b in np.argwhere(np.triu(shares + shares.T >= 2 * _MIXED_UP)):
        names = [labels[a], labels[b]]
        direct = confused[labels[a], labels[b]] + confused[labels[b], labels[a]]
        often = direct >= _MIXED_UP / 2 * (sizes[a] + sizes[b])
        # A small class loses to any large one; that is not a likeness.
        if often and min(sizes[a], sizes[b]) >= _ROWS_TO_COMPARE:
            pairs.append({"labels": names, "mixed_up": float(shares[a, b] + shares[b, a]) / 2})
    return sorted(pairs, key=lambda pair: -pair["mixed_up"])
