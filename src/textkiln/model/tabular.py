"""Apply a model to tables."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from textkiln._support.chunks import chunks
from textkiln._support.phrases import count, some
from textkiln._support.progress import log, progress
from textkiln.data.tables.columns import describe, joined, names_of, text_columns
from textkiln.data.tables.labelled import Labelled, read_labelled
from textkiln.data.tables.names import Names, listed
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.table import Table
from textkiln.data.tables.writer import table_writer, with_added, writer_for
from textkiln.errors import require
from textkiln.model.comparison import answers_to, compare
from textkiln.model.explain import Neighbours, weigh_words
from textkiln.model.model import TEXTS_PER_CHUNK, Model
from textkiln.model.recipe import check_threshold
from textkiln.tasks.scores import accuracy_interval

_BY_HEART = 0.97  # an accuracy
_CHUNK = (20_000_000, TEXTS_PER_CHUNK)  # characters, rows
_WORDS, _EXAMPLES = 5, 3


def read_test_rows(
    model: Model, path: Path, options: TableOptions, label: Names, separator: str | None = None
) -> Labelled:
    separator = model.separator and (separator or model.separator)
    known = set(map(str, model.labels))
    rows = read_labelled(path, options, label, model.columns.names, None, separator, known)
    require_columns(model, rows.text_column)
    return rows


def require_columns(model: Model, found: Names) -> None:
    """A lone column's line breaks must not pass for the border between two texts."""
    names = " and ".join(map(repr, listed(model.columns.text_column))) or "two columns"
    require(
        len(listed(found)) == 2 or not model.encoder.reads_pairs,
        f"This model reads {names} as a pair. Give a table that has both, "
        "or name them in that order with `text=`, once for each.",
    )


def score_rows(
    model: Model, rows: Labelled, repair: bool = True, earlier: tuple[Model, Labelled] | None = None
) -> dict[str, Any]:
    """``textkiln evaluate``. A table's labels are text, so the model's are compared as text.

    An `earlier` model comes with the same table as it reads it.
    """
    model = replace(model, task=model.task.as_text())
    warn_of_unknown_labels(rows.labels, model.labels)
    _say_too_long(model, model.count_too_long(rows.texts))
    probabilities = model.probabilities(rows.texts, repair, "Predicting")
    scores = model.score(probabilities, rows.labels)
    warn_if_trained_on(model, scores["rows"], scores["accuracy"])
    if earlier:
        old, own = earlier
        own = own.spelt_as(old.task.as_text().labels)
        before = answers_to(old, old.probabilities(own.texts, repair, "Comparing"), own)
        scores["against"] = compare(model, rows, answers_to(model, probabilities, rows), before)
    return scores


def warn_of_unknown_labels(labels: Iterable[Names], known: Iterable[str]) -> None:
    sizes = Counter(label for row in labels for label in listed(row))
    if unknown := sorted(sizes.keys() - set(known)):
        rows = count(sum(sizes[label] for label in unknown), "row")
        shown = some([repr(label) for label in unknown])
        log.warning("Counted as wrong: %s with labels the model does not know (%s).", rows, shown)


def warn_if_trained_on(model: Model, rows: int, accuracy: float) -> bool:
    """A model keeps no record of its rows, so this goes by their number and by how well it does."""
    if not (estimate := model.provenance.get("estimate")):
        return False
    lowest = accuracy_interval(round(accuracy * rows), rows)[0]
    as_many = rows == model.provenance.get("rows") and accuracy >= estimate["accuracy"]
    if seems := as_many or (lowest > estimate.get("interval", (0, 1))[1] and accuracy > _BY_HEART):
        log.warning(
            "The model seems to have been trained on these rows, so these scores may be far too "
            "high. On held-out rows it got %.1f%% right.",
            100 * estimate["accuracy"],
        )
    return seems


def predict_table(
    model: Model,
    table: Table,
    given: Names,
    out: Path | None,
    top_k: int = 1,
    threshold: float | None = None,
    repair: bool = True,
    explain: bool = False,
    examples: Labelled | None = None,
) -> None:
    """Stream the table to `out` with predictions added."""
    threshold = model.own_threshold if threshold is None else threshold
    check_threshold(threshold)
    require(top_k >= 1, "`top_k=` must be 1 or more.")
    top_k, several = min(top_k, len(model.labels)), model.task.several
    columns = text_columns(table, given, model.columns.text_column)
    require_columns(model, names_of(table, columns))
    log.info("Texts are in %s.", describe(table, columns))
    # Reading is cheap beside predicting, and finds a bad row before any output is written.
    total = sum(1 for _ in table.rows())
    if out:
        writer_for(out).require_room(table.rows(), f"{table.name}, {table.unit}")
    tally: Counter[str] = Counter()
    too_long = 0
    why, reasons = _reasons(model, explain, examples, repair)
    header = with_added(table.columns, _added_columns(top_k, several) + why)
    size = (_CHUNK[0], 64) if explain else _CHUNK  # so that the slow work shows progress
    with (
        table_writer(out, header, model.separator, table.schema) as write,
        progress("Predicting", total) as advance,
    ):
        rows = (cells for _, cells in table.rows())
        for chunk in chunks(rows, lambda cells: sum(map(len, cells)), *size):
            texts = [joined(cells, columns) for cells in chunk]
            probabilities = model.probabilities(texts, repair)
            too_long += model.count_too_long(texts)
            labels = model.decide(probabilities, threshold, texts)
            found = (
                texts,
                probabilities,
                labels,
                model.confidences(probabilities, threshold).tolist(),
                reasons(texts),
            )
            for cells, text, row, label, confidence, reason in zip(chunk, *found, strict=True):
                # With one label a row the prediction is itself the first of the likeliest.
                others = model.top(row, top_k)[not several :] if top_k > 1 else []
                added = [
                    x for name, p in [(label, confidence), *others] for x in (name, round(p, 4))
                ] + reason
                if not text.strip():
                    added = [None] * len(added)
                    tally["with an empty text"] += 1
                elif label is None:
                    tally[f"with a confidence below {threshold:.4g}"] += 1
                write([*cells, *added])
            advance(len(chunk))
    for cause, number in tally.items():
        log.info("No prediction for %s %s.", count(number, "row"), cause)
    _say_too_long(model, too_long)


def _say_too_long(model: Model, number: int) -> None:
    if number:
        log.warning(
            "Too long to read in full: %s. The model read %s.",
            count(number, "text"),
            "stretches from the start to the end" if model.encoder.reach.spread else "the start",
        )


def _added_columns(top_k: int, several: bool) -> list[str]:
    ranks = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
    added = [name + rank for rank in ranks for name in ("prediction", "confidence")]
    if several and top_k > 1:
        added[2:] = [f"{n}_{rank + 1}" for rank in range(top_k) for n in ("label", "probability")]
    return added


def _reasons(
    model: Model, explain: bool, examples: Labelled | None, repair: bool
) -> tuple[list[str], Callable[[list[str]], list[list[Any]]]]:
    """The columns that say why, and what fills them for some texts."""
    known = examples and Neighbours.of(model, examples, repair)
    ranks = range(1, min(_EXAMPLES, len(examples.texts)) + 1 if examples else 0)

    def fill(texts: list[str]) -> list[list[Any]]:
        rows: list[list[Any]] = [[] for _ in texts]
        if explain:
            weighed = weigh_words(model, texts, _WORDS, repair)
            rows = [[", ".join(word for word, _ in own)] for own in weighed]
        if known:
            for row, near in zip(rows, known.nearest(texts, _EXAMPLES), strict=True):
                row += chain.from_iterable(zip(*known.rows.take(near), strict=True))
        return rows

    named = [f"{name}_{rank}" for rank in ranks for name in ("example", "example_label")]
    return ["explanation"] * explain + named, fill
