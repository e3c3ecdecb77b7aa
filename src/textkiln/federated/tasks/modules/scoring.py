"""Score a model on held-out rows: by accuracy if the targets are classes, and else by loss."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.federated.rounds.seeding import generators_in, seeded
from textkiln.federated.tasks.modules.calling import Result
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.tasks.kinds import task_for
from textkiln.tasks.scores import Guesses, by_site, score_round

_ROWS_OF_ARRAYS, _ROWS_OF_DATASETS = 500, 32
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Scored:
    rows: int
    loss: float | None  # only where there are no guesses
    guesses: Guesses | None = None
    sets: bool = False  # whether a row has any number of labels


@torch.no_grad()
def score(task: ModuleTask, model: nn.Module, rows: Rows) -> Scored:
    device, results = next(model.parameters()).device, []
    size = (
        _ROWS_OF_ARRAYS if rows.arrays and rows.arrays[0].dtype.kind == "f" else _ROWS_OF_DATASETS
    )
    # In even parts, as a model that squeezes its output would trip on a last batch of one.
    parts = np.array_split(np.arange(len(rows)), -(-len(rows) // size))
    total, first = 0.0, None
    with seeded(0, device, generators_in(rows)):
        for part in parts:
            result = task.call(model.eval(), rows.take(part, device))
            if flat := _flat(result, len(part)):
                results.append(flat)
                first = first or result
            if not flat or flat[1].is_floating_point() or flat[0].shape[1] == 1:
                total += _loss(task, result) * len(part)
    if first and len(results) == len(parts):
        logits, targets = (torch.cat(own) for own in zip(*results, strict=True))
        if guesses := _guesses(task, first, logits, targets):
            return Scored(len(rows), None, guesses, isinstance(guesses[0][0], list))
    return Scored(len(rows), total / len(rows))


def record_scores(test: Scored | None, sites: Mapping[str, Scored]) -> dict[str, Any]:
    """A test set's scores take the place of the sites' overall ones."""
    every = [*([test] if test else []), *sites.values()]
    if all(own.guesses for own in every):
        sets = any(own.sets for own in every)

        def guesses(own: Scored) -> Any:
            assert own.guesses
            return [[[x] for x in part] for part in own.guesses] if sets > own.sets else own.guesses

        by_name = {name: guesses(own) for name, own in sites.items()}
        return score_round(task_for(sets), guesses(test) if test else None, by_name)
    each = {name: own.loss for name, own in sites.items() if own.loss is not None}
    overall = _mean_loss([test] if test else sites.values())
    return {"test_loss": overall} | (by_site("loss", each) if each else {})


def _mean_loss(scored: Iterable[Scored]) -> float | None:
    known = [(own.loss, own.rows) for own in scored if own.loss is not None]
    return sum(loss * rows for loss, rows in known) / sum(r for _, r in known) if known else None


def _loss(task: ModuleTask, result: Result) -> float:
    if task.local_step and task.criterion.is_default and result.loss is None:
        return float("nan")  # The loss is inside the user's step.
    return float(task.criterion(result))


def _flat(result: Result, rows: int) -> tuple[Tensor, Tensor] | None:
    """Logits and targets with a row each, unless they are of sequences or images."""
    logits, targets = result.logits, result.targets
    if not (isinstance(logits, Tensor) and isinstance(targets, Tensor)):
        return None
    if (
        max(logits.ndim, targets.ndim) > 2
        or len(targets) != rows
        or logits.numel() > rows * _MOST_CLASSES
    ):
        return None
    if logits.ndim == 2 and len(logits) != rows:
        return None
    logits, targets = logits.reshape(rows, -1).float().cpu(), targets.reshape(rows, -1).cpu()
    return (logits, targets) if targets.shape[1] in (1, logits.shape[1]) else None


def _guesses(task: ModuleTask, first: Result, logits: Tensor, targets: Tensor) -> Guesses | None:
    criterion, values = task.criterion, targets.double()
    yes_or_no = bool(((values == 0) | (values == 1)).all())
    if targets.shape[1] < logits.shape[1]:
        whole = torch.equal(values, values.round())
        return (targets[:, 0].long().tolist(), logits.argmax(1).tolist()) if whole else None
    if logits.shape[1] == 1:
        signs = not criterion.of_amounts and bool((values.abs() == 1).all())
        if not (yes_or_no or signs):
            return None
        guessed = logits[:, 0] > criterion.boundary(first)
        return (values[:, 0] > 0).long().tolist(), guessed.long().tolist()
    shares = bool((values >= 0).all() and ((values.sum(1) - 1).abs() < 1e-3).all())
    if shares and (yes_or_no or not criterion.of_amounts):
        return values.argmax(1).tolist(), logits.argmax(1).tolist()
    if not yes_or_no:
        return None
    wanted, given = (
        [row.nonzero()[:, 0].tolist() for row in own]
        for own in (values, logits > criterion.boundary(first))
    )
    return wanted, given
