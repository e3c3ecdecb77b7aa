"""Audit stored models on a table."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from textkiln._support.run_record import stored_results
from textkiln.audit.robustness import audit
from textkiln.data.tables.options import TableOptions
from textkiln.errors import require
from textkiln.model.folder import load_model
from textkiln.model.tabular import read_test_rows, warn_of_unknown_labels


def audit_models(
    folders: Sequence[Path],
    data: Path,
    reading: TableOptions,
    label: str | None,
    separator: str | None,
    repair: bool,
    device: str,
    options: dict[str, Any],
) -> dict[str, dict[str, Any]]:
    """``textkiln audit``: each folder's results. `options` are keywords of `audit`."""
    models, audits = {str(folder): load_model(folder, device) for folder in folders}, {}
    rows = read_test_rows(models[str(folders[0])], data, reading, label, separator)
    for name, model in models.items():
        alike = bool(model.separator) == bool(rows.separator)
        require(alike, f"Only one of {folders[0]} and {name} gives several labels a row.")
        warn_of_unknown_labels(rows.labels, classes := [str(known) for known in model.labels])
        own: dict[str, Any] = options | {"classes": classes, "trained_on": model.trained_on}
        own["threshold"] = model.own_threshold
        audits[name] = audit(
            partial(model.probabilities, repair=repair), rows.texts, rows.labels, **own
        )
    if federation := stored_results(folders[0]):
        audits[str(folders[0])]["federation"] = federation
    return audits
