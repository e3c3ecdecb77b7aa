"""Apply a model to tables."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from textkiln.chunks import chunks
from textkiln.classifier.model import TEXTS_PER_CHUNK, Model
from textkiln.classifier.recipe import check_threshold
from textkiln.errors import require
from textkiln.progress import log, progress
from textkiln.scores import score_predictions
from textkiln.tables.columns import text_column
from textkiln.tables.labelled import Labelled, count, some
from textkiln.tables.table import Table
from textkiln.tables.writer import table_writer

_CHUNK = (20_000_000, TEXTS_PER_CHUNK)  # characters, rows


def score_rows(model: Model, rows: Labelled, repair: bool = True) -> dict[str, Any]:
    warn_of_unknown_labels(rows.labels, map(str, model.labels))
    probabilities = model.probabilities(rows.texts, repair, "Predicting")
    guesses = list(map(str, model.decide(probabilities, threshold=0)))
    return score_predictions(rows.labels, guesses, probabilities.max(axis=1))


def warn_of_unknown_labels(labels: Iterable[str], known: Iterable[str]) -> None:
    sizes = Counter(labels)
    if unknown := sorted(sizes.keys() - set(known)):
        rows = count(sum(sizes[label] for label in unknown), "row")
        shown = some([repr(label) for label in unknown])
        log.warning("Counted as wrong: %s with labels the model does not know (%s).", rows, shown)


def predict_table(
    model: Model,
    table: Table,
    text: str | None,
    out: Path | None,
    top_k: int = 1,
    threshold: float | None = None,
    repair: bool = True,
) -> None:
    """Stream the table to `out` with predictions added."""
    threshold = model.recipe.threshold if threshold is None else threshold
    check_threshold(threshold)
    require(top_k >= 1, "--top-k must be 1 or more.")
    top_k = min(top_k, len(model.labels))
    column = text_column(table, text, model.columns[0])
    log.info("Texts are in column %r.", table.columns[column])
    # Reading is cheap beside predicting, and finds a bad row before any output is written.
    total = sum(1 for _ in table.rows())
    tally: Counter[str] = Counter()
    with (
        table_writer(out, _output_columns(table.columns, top_k)) as write,
        progress("Predicting", total) as advance,
    ):
        rows = (cells for _, cells in table.rows())
        for chunk in chunks(rows, lambda cells: sum(map(len, cells)), *_CHUNK):
            texts = [cells[column] for cells in chunk]
            probabilities = model.probabilities(texts, repair)
            labels = model.decide(probabilities, threshold, texts)
            for cells, row, label in zip(chunk, probabilities, labels, strict=True):
                added = [x for name, p in model.top(row, top_k) for x in (name, round(p, 4))]
                added[0] = label
                if not cells[column].strip():
                    added = [None] * len(added)
                    tally["with an empty text"] += 1
                elif label is None:
                    tally[f"with a confidence below {threshold}"] += 1
                write([*cells, *added])
            advance(len(chunk))
    for reason, number in tally.items():
        log.info("No prediction for %s %s.", count(number, "row"), reason)


def _output_columns(columns: list[str], top_k: int) -> list[str]:
    ranks = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
    added = [name + rank for rank in ranks for name in ("prediction", "confidence")]
    kept = list(columns)
    for index, name in enumerate(columns):
        if name in added:
            while kept[index] in added + columns:
                kept[index] = "input_" + kept[index]
            log.warning("The input's column %r is written as %r.", name, kept[index])
    return kept + added
