from typing import Any

from textkiln._support.phrases import count
from textkiln.cli.common import AsJson, Data, Device, Encoders, MultiLabel
from textkiln.cli.output import one_line, print_json, print_next, print_section
from textkiln.cli.tables import TrainingTable, as_flags

_SHOWN, _CHARACTERS = 25, 80


def check(
    data: Data,
    /,
    *,
    as_json: AsJson = False,
    model: Encoders = None,
    device: Device = "auto",
    multi_label: MultiLabel = False,
    table: TrainingTable = TrainingTable(),
) -> None:
    """List likely wrong labels, and classes that are hard to tell apart.

    It also lists texts that are the same, or nearly, and have different labels.
    """
    rows = table.read(data, multi_label)

    from textkiln.labelling.check import check_labels

    found = check_labels(rows, model, device)
    if as_json:
        print_json(found)
        return
    _print_findings(found, rows.unit.capitalize())
    flags = as_flags(table) + ["--multi-label"] * multi_label
    print_next("correct any wrong labels, and train", "train", data, *flags, "--out", "model")


def _print_findings(found: dict[str, Any], unit: str) -> None:
    suspects, duplicates, alike = (found[key] for key in ("suspects", "duplicates", "alike"))
    wrong = (
        [str(s["line"]), *map(_short, (s["label"], s["suggested"], s["text"]))]
        for s in suspects[:_SHOWN]
    )
    print_section((unit, "Label", "Suggested", "Text"), wrong, "Likely wrong labels, worst first:")
    copies = (
        [number, str(row["line"]), _short(row["label"]), _short(row["text"])]
        for number, group in enumerate(duplicates[:_SHOWN], start=1)
        for row in _varied(group)
    )
    title = "The same text, or nearly, with different labels:"
    print_section(("Group", unit, "Label", "Text"), copies, title)
    pairs = ([*pair["labels"], pair["mixed_up"]] for pair in alike[:_SHOWN])
    print_section(("Hard to tell apart", "From", "Mixed up"), pairs)
    print(
        f"In {count(found['rows'], 'row')}: {count(len(suspects), 'suspect label')}, "
        f"{count(len(duplicates), 'group')} of duplicates that disagree, "
        f"and {count(len(alike), 'pair')} of classes that are hard to tell apart."
    )
    if max(map(len, (suspects, duplicates, alike))) > _SHOWN:
        print(f"The first {_SHOWN} of each are shown. --json lists them all.")


def _varied(group: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first row with each label."""
    return list({str(row["label"]): row for row in group[::-1]}.values())[::-1]


def _short(value: Any) -> str:
    return one_line(value if isinstance(value, str) else "; ".join(value) or "(none)", _CHARACTERS)
