"""The HTML report: one file, with no script and nothing to fetch."""

import os
from collections.abc import Mapping
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from textkiln._support.atomic import write_bytes
from textkiln.data.segments import segments
from textkiln.errors import require
from textkiln.report import charts

_SHOWN_CHARACTERS = 300
_MEANINGS = {
    "clean": "the texts as they are",
    "typos": "one slip in some words",
    "multi_typos": "several slips in some words",
    "spacing": "words split or run together",
    "case_punctuation": "other capitals and punctuation",
    "lookalikes": "letters that look the same",
    "inflections": "other forms of words",
    "function_words": "small words left out",
    "synonyms": "words of the same meaning",
    "worst case": "edits chosen to mislead",
}


def write_report(path: str | os.PathLike[str], audits: Mapping[str, Mapping[str, Any]]) -> None:
    """Write one or more audits side by side, by name. The first is shown in detail.

    Args:
        path: The HTML file to write.
        audits: Results of `textkiln.audit.audit`, by the name to show.

    Examples:
        >>> write_report("report.html", {"new": audit(model, texts, labels)})  # doctest: +SKIP
    """
    require(
        audits and all(isinstance(a, Mapping) and "clean" in a for a in audits.values()),
        'Pass audits by name, as in {"my model": audit(...)}.',
    )
    name, first = next(iter(audits.items()))
    federation = first.get("federation")
    write_page(
        Path(path),
        "report.html",
        audits=audits,
        name=name,
        first=first,
        changes=_changes,
        from_the_change=_from_the_change,
        meanings=_MEANINGS,
        federation=federation,
        # The charts escape their own text.
        calibration=Markup(_calibration(audits)),
        abstention=Markup(_abstention(audits)),
        rounds=Markup(_rounds(federation)),
    )


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader("textkiln.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format, "clip": _clip}
    page = environment.get_template(template).render(colours=charts.COLOURS, **values)
    write_bytes(path, page.encode(errors="replace"))


def _rounds(federation: Mapping[str, Any] | None) -> str:
    if not federation or federation["accuracy"] is None or not federation["history"]:
        return ""
    return charts.accuracy_by_round(federation["history"], federation.get("comparison", {}))


def _calibration(audits: Mapping[str, Mapping[str, Any]]) -> str:
    lines = {
        n: [(b["confidence"], b["accuracy"]) for b in a["calibration"]] for n, a in audits.items()
    }
    return charts.line_chart(lines, "Confidence", "Accuracy", {"Perfect": [(0, 0), (1, 1)]})


def _abstention(audits: Mapping[str, Mapping[str, Any]]) -> str:
    lines = {
        name: [
            (1 - level["answered"], level["accuracy"])
            for level in audit["abstention"]
            if level["answered"]
        ]
        for name, audit in audits.items()
    }
    return charts.line_chart(lines, "Rows left unanswered", "Accuracy of the rest", {})


def _clip(value: Any) -> str:
    text = str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def _from_the_change(original: str, perturbed: str) -> tuple[str, str]:
    """Both texts, begun late enough for their first difference to show."""
    same = sum(takewhile(bool, map(eq, original, perturbed)))
    if same < _SHOWN_CHARACTERS * 2 // 3:
        return original, perturbed
    start = same - _SHOWN_CHARACTERS // 3
    start += original[start:same].find(" ") + 1
    return "…" + original[start:], "…" + perturbed[start:]


def _changes(original: str, perturbed: str) -> list[tuple[str, bool]]:
    """The perturbed text in pieces, each with whether it is new."""
    before, after = ([t[a:b] for a, b in segments(t)] for t in map(_clip, (original, perturbed)))
    steps = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [("".join(after[start:end]), kind != "equal") for kind, _, _, start, end in steps]
