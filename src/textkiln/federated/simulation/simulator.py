"""Run the round engine with every site played on this machine or on a Ray cluster."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from joblib import cpu_count
from torch import nn

from textkiln._support.devices import choose_device, gpu_count, worker_device
from textkiln._support.workers.pool import Lost, Pool
from textkiln.errors import require
from textkiln.federated.checkpoint import RunState
from textkiln.federated.messages import Failure, Order, Transport, Update
from textkiln.federated.rounds import Additions, Keeping, train_in_rounds
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.batched_mlp import BatchedTransport, can_batch
from textkiln.federated.simulation.liars import Lie, liar_names, reverse, with_liars
from textkiln.federated.site import SiteTask, SiteTrainer
from textkiln.federated.strategies.base import overrides
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.federated.weights import trainable


@dataclass(frozen=True)
class Execution:
    """Where a simulation runs and keeps its state, and which of its sites lie."""

    workers: int | None = None
    ray: str | None = None
    device: str = "auto"
    batched: bool = True
    folder: Path | None = None
    resume: bool = False
    title: str | None = "Rounds"
    liars: int | Iterable[str] = 0
    lie: Lie = reverse


def run_simulation(
    task: SiteTask,
    model: nn.Module,
    names: Sequence[str],
    settings: Rounds,
    execution: Execution,
    evaluate: Callable[[RunState], dict[str, Any]],
    data_digest: str = "",
    additions: Additions = Additions(),
    finish: Callable[[RunState], None] = lambda _: None,
) -> RunState:
    """Train `model` in place. `finish` is called while the run's files are still there."""
    require(execution.folder or not execution.resume, "resume needs the checkpoint's folder.")
    site_rows = {name: task.rows(name) for name in names}
    for name, rows in site_rows.items():
        require(rows, f"Site {name} has no rows to train on.")
    with ExitStack() as stack:
        folder = execution.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        transport = _transport(task, settings, execution, additions, len(names), stack)
        if liars := liar_names(execution.liars, names):
            transport = with_liars(transport, liars, execution.lie, trainable(model))
            data_digest += json.dumps(liars)
        keeping = Keeping(folder, data_digest, execution.resume, bool(execution.folder))
        rest = (keeping, execution.title, additions)
        finish(state := train_in_rounds(model, settings, site_rows, transport, evaluate, *rest))
        return state


def _transport(
    task: SiteTask,
    settings: Rounds,
    execution: Execution,
    additions: Additions,
    sites: int,
    stack: ExitStack,
) -> Transport:
    device = choose_device(execution.device)
    workers = execution.workers
    require(workers is None or workers > 0, "The number of workers must be 1 or more.")
    if not execution.ray:
        if (
            execution.batched
            and isinstance(task, ModuleTask)
            and can_batch(task, settings, additions)
        ):
            return BatchedTransport(task, settings, device)
        places = cpu_count() if device.type == "cpu" else gpu_count(execution.device) or 1
        chooses = additions.strategy and overrides(additions.strategy, "choose_sites")
        workers = min(workers or places, sites if chooses else settings.sites_per_round(sites))
        if workers == 1:
            return partial(map, SiteTrainer(task, settings, device))
    setup = partial(_site_trainer, task, settings, execution.device)
    pool = stack.enter_context(Pool(setup, workers, execution.ray, device=execution.device))

    def through_pool(orders: Iterable[Order]) -> Iterator[Update | Failure]:
        asked: list[str] = []

        def noted(order: Order) -> Order:
            asked.append(order.site)
            return order

        for index, reply in enumerate(pool.map(map(noted, orders))):
            lost = isinstance(reply, Lost)
            yield Failure(asked[index], f"its worker died: {reply.cause}") if lost else reply

    return through_pool


def _site_trainer(task: SiteTask, settings: Rounds, device: str, worker: int) -> SiteTrainer:
    return SiteTrainer(task, settings, worker_device(device, worker))
