from typing import Any

from textkiln.cli.common import AsJson, Data, Device, ModelFolder, Repair
from textkiln.cli.output import print_json, print_next, print_section
from textkiln.cli.tables import TestTable, as_flags


def evaluate(
    model: ModelFolder,
    data: Data,
    /,
    *,
    table: TestTable = TestTable(),
    as_json: AsJson = False,
    repair: Repair = True,
    device: Device = "auto",
) -> None:
    """Score a model on labelled rows that it was not trained on."""
    from textkiln.model.folder import load_model
    from textkiln.model.tabular import score_rows

    loaded = load_model(model, device)
    scores = score_rows(loaded, table.read(data, loaded), repair)
    if as_json:
        print_json(scores)
        return
    _print_scores(scores)
    flags = (*as_flags(table), "--out", "report.html")
    print_next("see how it copes with typos and rewording", "audit", model, data, *flags)


def _print_scores(scores: dict[str, Any]) -> None:
    weakest_first = sorted(scores["classes"].items(), key=lambda item: item[1]["f1"])
    classes = ([label, *figures.values()] for label, figures in weakest_first)
    print_section(("Class", "Rows", "Precision", "Recall", "F1"), classes)
    print_confusions(scores["confusions"])
    levels = ([f"{a['threshold']:.3g}", a["answered"], a["accuracy"]] for a in scores["abstention"])
    print_section(("Threshold", "Answered", "Accuracy"), levels)
    error = f"calibration error {scores['calibration_error']:.1%}"
    print(f"A{overall(scores)[1:]} and {error} on {scores['rows']:,} rows.")


def print_confusions(confusions: list[dict[str, Any]]) -> None:
    rows = (list(confusion.values()) for confusion in confusions)
    print_section(("Commonest confusions", "Predicted as", "Rows"), rows)


def overall(scores: dict[str, Any]) -> str:
    several = f" (of whole sets), micro-F1 {scores['micro_f1']:.1%}" if "micro_f1" in scores else ""
    return f"accuracy {scores['accuracy']:.1%}{several}, macro-F1 {scores['macro_f1']:.1%}"
