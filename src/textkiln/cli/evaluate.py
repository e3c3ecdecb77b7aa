from typing import Any

from textkiln.cli.common import (
    AsJson,
    Data,
    Device,
    Label,
    ModelFolder,
    Reading,
    Repair,
    print_json,
    print_table,
)
from textkiln.tables.options import TableOptions


def evaluate(
    model: ModelFolder,
    data: Data,
    /,
    *,
    label: Label = None,
    reading: Reading = TableOptions(),
    as_json: AsJson = False,
    repair: Repair = True,
    device: Device = "auto",
) -> None:
    """Score a model on labelled rows that it was not trained on."""
    from textkiln.classifier.folder import load_model
    from textkiln.classifier.tabular import score_rows
    from textkiln.tables.labelled import read_labelled

    loaded = load_model(model, device)
    scores = score_rows(loaded, read_labelled(data, reading, label, loaded.columns), repair)
    (print_json if as_json else _print_scores)(scores)


def _print_scores(scores: dict[str, Any]) -> None:
    weakest_first = sorted(scores["classes"].items(), key=lambda item: item[1]["f1"])
    print_table(
        ("Class", "Rows", "Precision", "Recall", "F1"),
        ([label, *figures.values()] for label, figures in weakest_first),
    )
    if scores["confusions"]:
        print()
        rows = (list(confusion.values()) for confusion in scores["confusions"])
        print_table(("Commonest confusions", "Predicted as", "Rows"), rows)
    print()
    print_table(
        ("Threshold", "Answered", "Accuracy"),
        ([str(a["threshold"]), a["answered"], a["accuracy"]] for a in scores["abstention"]),
    )
    print(
        f"\nAccuracy {scores['accuracy']:.1%}, macro-F1 {scores['macro_f1']:.1%} and "
        f"calibration error {scores['calibration_error']:.1%} on {scores['rows']:,} rows."
    )
