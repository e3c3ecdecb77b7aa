from dataclasses import replace
from pathlib import Path
from typing import Any

from textkiln._support.phrases import count
from textkiln.cli.common import AsJson, Data, Device, ModelFolder, Repair
from textkiln.cli.output import one_line, print_json, print_next, print_section
from textkiln.cli.tables import TestTable, as_flags
from textkiln.data.tables.names import listed
from textkiln.errors import require

_SHOWN = 10


def evaluate(
    model: ModelFolder,
    data: Data,
    /,
    *,
    against: Path | None = None,
    table: TestTable = TestTable(),
    as_json: AsJson = False,
    repair: Repair = True,
    device: Device = "auto",
) -> None:
    """Score a model on labelled rows that it was not trained on.

    Parameters
    ----------
    against
        An earlier model's folder, to compare with row by row.
    """
    from textkiln.model.folder import load_model
    from textkiln.model.tabular import score_rows

    loaded, earlier = load_model(model, device), None
    rows = table.read(data, loaded)
    if against:
        old = load_model(against, device)
        differ = "Only one of the models gives several labels a row, so they cannot be compared."
        require(old.task.several == loaded.task.several, differ)
        # Standard input cannot be read again.
        same = old.columns.text_column == loaded.columns.text_column or str(data) == "-"
        again = replace(
            table, label=tuple(listed(rows.label_column)), label_separator=rows.separator
        )
        earlier = old, rows if same or table.reading.text else again.read(data, old)
    scores = score_rows(loaded, rows, repair, earlier)
    if as_json:
        print_json(scores)
        return
    _print_scores(scores)
    if against:
        _print_comparison(scores["against"], against, rows.unit)
    flags = (*as_flags(table), "--out", "report.html")
    print_next("see how it copes with typos and rewording", "audit", model, data, *flags)


def _print_scores(scores: dict[str, Any]) -> None:
    weakest_first = sorted(scores["classes"].items(), key=lambda c: (not c[1]["rows"], c[1]["f1"]))
    classes = ([label, *figures.values()] for label, figures in weakest_first)
    print_section(("Class", "Rows", "Precision", "Recall", "F1"), classes)
    print_confusions(scores["confusions"])
    levels = ([f"{a['threshold']:.3g}", a["answered"], a["accuracy"]] for a in scores["abstention"])
    print_section(("Threshold", "Answered", "Accuracy"), levels)
    error = f"calibration error {scores['calibration_error']:.1%}"
    print(f"A{overall(scores)[1:]} and {error} on {scores['rows']:,} rows.")
    if other := scores.get("other"):
        print(
            f"Of {count(other['rows'], 'off-topic row')}, {other['caught']:,} were caught. That "
            f"cost {other['lost']:,} of {count(other['right_without'], 'right answer')}."
        )


def _print_comparison(found: dict[str, Any], earlier: Path, unit: str) -> None:
    print()
    moved = [list(own.values()) for own in found["classes"]]
    extremes = moved if len(moved) <= 2 * _SHOWN else moved[:_SHOWN] + moved[-_SHOWN:]
    print_section(("Classes that moved most", "Rows", "Right before", "Right now"), extremes)
    wrong = (
        [
            own["line"],
            one_line(str(own["text"]), 60),
            *(", ".join(listed(own[k])) for k in ("label", "predicted")),
        ]
        for own in found["now_wrong"][:_SHOWN]
    )
    print_section((unit.capitalize(), "Right before, wrong now", "Label", "Predicted"), wrong)
    verdict = (
        "is better than"
        if found["low"] > 0
        else "is worse than"
        if found["high"] < 0
        else "is not clearly better or worse than"
    )
    points = {name: 100 * found[name] for name in ("difference", "low", "high")}
    print(f"Right answers: {found['gained']:,} gained and {found['lost']:,} lost.")
    print(
        f"This model {verdict} {earlier}:",
        "{difference:+.1f} points, likely from {low:+.1f} to {high:+.1f}.".format(**points),
    )


def print_confusions(confusions: list[dict[str, Any]]) -> None:
    rows = (list(confusion.values()) for confusion in confusions)
    print_section(("Commonest confusions", "Predicted as", "Rows"), rows)


def overall(scores: dict[str, Any]) -> str:
    several = f" (of whole sets), micro-F1 {scores['micro_f1']:.1%}" if "micro_f1" in scores else ""
    return f"accuracy {scores['accuracy']:.1%}{several}, macro-F1 {scores['macro_f1']:.1%}"
