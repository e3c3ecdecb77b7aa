"""Score a model on held-out rows: by accuracy if the targets are classes, and else by loss."""

import math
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
from textkiln.federated.tasks.modules.watching import Call, Watch
from textkiln.tasks.kinds import task_for
from textkiln.tasks.scores import Guesses, by_site, score_round

_ROWS_OF_ARRAYS, _ROWS_OF_DATASETS = 500, 32
_IGNORED = -100  # torch's mark for a row with no class


_Answers = tuple[Tensor, Tensor]  # the right and the given: a class an item, or a row of 0 and 1


@dataclass(frozen=True)
class Scored:
    rows: int  # or the steps of them that the loss scores
    loss: float
    guesses: Guesses | None = None
    sets: bool = False  # whether a row has any number of labels
    in_steps: bool = False  # whether the guesses are of a row's steps or pixels


def score(task: ModuleTask, model: nn.Module, rows: Rows) -> Scored:
    device = next(model.parameters()).device
    size = (
        _ROWS_OF_ARRAYS if rows.arrays and rows.arrays[0].dtype.kind == "f" else _ROWS_OF_DATASETS
    )
    # In even parts, as a model that squeezes its output would trip on a last batch of one.
    parts = np.array_split(np.arange(len(rows)), -(-len(rows) // size))
    losses, found, in_steps = [], [], False
    with seeded(0, device, generators_in(rows)):
        for part in parts:
            batch = rows.take(part, device)
            with torch.no_grad(), Watch() as watch:
                loss = _loss(task, result := task.call(model.eval(), batch))
            losses.append(loss.item())
            with torch.no_grad():
                found.append(answers := _answers(task, result, watch.calls, loss, len(part)))
            in_steps |= bool(answers and _has_steps(result.targets, answers[0], len(part)))
    if not all(found):
        return Scored(len(rows), float(np.average(losses, weights=list(map(len, parts)))))
    wanted, given = (torch.cat(own).cpu() for own in zip(*filter(None, found), strict=True))
    # A batch whose targets are all ignored has no loss.
    counted = [(loss, len(own[0])) for loss, own in zip(losses, found, strict=True) if own]
    mean = _mean((loss, items) for loss, items in counted if items)
    if not len(wanted):
        return Scored(0, mean, ([], []))
    if wanted.ndim == 1:
        return Scored(len(wanted), mean, (wanted.tolist(), given.tolist()), in_steps=in_steps)
    if (wanted.sum(1) == 1).all():
        return Scored(len(wanted), mean, (wanted.argmax(1).tolist(), given.argmax(1).tolist()))
    right, guessed = ([row.nonzero()[:, 0].tolist() for row in own > 0] for own in (wanted, given))
    return Scored(len(wanted), mean, (right, guessed), sets=True)


def record_scores(test: Scored | None, sites: Mapping[str, Scored]) -> dict[str, Any]:
    """A test set's scores take the place of the sites' overall ones."""
    test, sites = test if test and test.rows else None, {n: s for n, s in sites.items() if s.rows}
    every, record = [*([test] if test else []), *sites.values()], {}
    if classes := all(own.guesses for own in every):
        sets = any(own.sets for own in every)

        def guesses(own: Scored) -> Any:
            assert own.guesses
            return [[[x] for x in part] for part in own.guesses] if sets > own.sets else own.guesses

        by_name = {name: guesses(own) for name, own in sites.items()}
        record = score_round(task_for(sets), guesses(test) if test else None, by_name)
    if classes and not any(own.in_steps for own in every):
        return record
    each = {name: own.loss for name, own in sites.items()}
    overall = _mean((own.loss, own.rows) for own in ([test] if test else sites.values()))
    return record | {"test_loss": overall} | (by_site("loss", each) if each else {})


def _mean(weighted: Iterable[tuple[float, int]]) -> float:
    values, weights = np.reshape(list(weighted), (-1, 2)).T
    return float(values @ weights / weights.sum()) if len(values) else math.nan


def _loss(task: ModuleTask, result: Result) -> Tensor:
    if task.local_step and task.criterion.is_default and len(result.losses) != 1:
        return torch.tensor(math.nan)  # The loss is inside the user's step.
    return torch.as_tensor(task.criterion(result))


def _has_steps(targets: Any, wanted: Tensor, rows: int) -> bool:
    """Several targets a row, other than one for each class."""
    several = not isinstance(targets, Tensor) or targets.numel() > rows
    return several and wanted.ndim == 1 and len(wanted) != rows


def _answers(
    task: ModuleTask, result: Result, calls: list[Call], loss: Tensor, rows: int
) -> _Answers | None:
    """None unless it is plain which outputs are scored against which classes."""
    if result.targets is None:
        return None
    if len(calls) > 1:  # as with a second head that only helps training
        logits = [own.data_ptr() for own in result.logits.values()]
        calls = [own for own in calls if [own.logits.data_ptr()] == logits]
        if len(calls) != 1:
            return None
    if not calls:
        return _by_shape(task, result, rows)
    [call] = calls
    if call.boundary is None:
        return call.classes(loss)
    counted = call.counted(loss).expand_as(call.targets)
    if call.targets.ndim == 2 and call.targets.shape[1] > 1 and counted.all():
        return _yes_or_no(call.targets, call.logits - call.boundary)
    return _yes_or_no(call.targets[counted], call.logits[counted] - call.boundary)


def _yes_or_no(targets: Tensor, margins: Tensor) -> _Answers | None:
    if not ((targets == 0) | (targets == 1)).all():
        return None
    return targets.long(), margins if targets.ndim > 1 else (margins > 0).long()


def _by_shape(task: ModuleTask, result: Result, rows: int) -> _Answers | None:
    """For any other loss, where the model gives one row of outputs for each row of targets."""
    if len(result.logits) != 1 or not isinstance(targets := result.targets, Tensor):
        return None
    [logits] = result.logits.values()
    if max(logits.ndim, targets.ndim) > 2 or len(targets) != rows:
        return None
    if logits.ndim == 2 and len(logits) != rows:
        return None
    logits, targets = logits.reshape(rows, -1), targets.reshape(rows, -1).float()
    if targets.shape[1] == 1 < logits.shape[1]:
        kept = targets[:, 0] != _IGNORED
        classes = torch.isin(targets[kept], torch.arange(logits.shape[1]).to(targets))
        return (targets[kept, 0].long(), logits[kept].argmax(1)) if classes.all() else None
    if targets.shape != logits.shape or (boundary := task.criterion.boundary(result)) is None:
        return None
    if logits.shape[1] == 1:
        signs = not task.criterion.of_amounts and (targets.abs() == 1).all()
        return _yes_or_no(
            (targets.clamp(min=0) if signs else targets)[:, 0], logits[:, 0] - boundary
        )
    shares = (targets >= 0).all() and ((targets.sum(1) - 1).abs() < 1e-3).all()
    if shares and not task.criterion.of_amounts:
        targets = nn.functional.one_hot(targets.argmax(1), targets.shape[1])
    return _yes_or_no(targets, logits - boundary)
