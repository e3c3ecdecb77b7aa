"""Audit stored models on a table."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from textkiln._support.run_record import stored_results
from textkiln.audit.robustness import audit
from textkiln.data.tables.labelled import Labelled
from textkiln.errors import require
from textkiln.model.model import Model
from textkiln.model.tabular import warn_if_trained_on, warn_of_unknown_labels


def audit_models(
    models: Mapping[Path, Model], rows: Labelled, repair: bool, options: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each folder's results. `options` are keywords of `audit`."""
    first, audits = next(iter(models)), {}
    for name, model in models.items():
        alike = model.task.several == models[first].task.several
        require(alike, f"Only one of {first} and {name} gives several labels a row.")
        warn_of_unknown_labels(rows.labels, classes := [str(known) for known in model.labels])
        own: dict[str, Any] = options | {"classes": classes, "trained_on": model.trained_on}
        own["threshold"] = model.own_threshold
        found = audit(partial(model.probabilities, repair=repair), rows.texts, rows.labels, **own)
        seems = warn_if_trained_on(model, found["rows"], found["clean"])
        audits[str(name)] = found | {"seems_trained_on": seems}
    if federation := stored_results(first):
        audits[str(first)]["federation"] = federation
    return audits
