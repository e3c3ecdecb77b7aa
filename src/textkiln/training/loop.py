"""The central training loop: schedule, checkpoints, Ctrl-C and several processes."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from textkiln._support.devices import rank_and_world_size
from textkiln._support.progress import log, progress
from textkiln.errors import TrainingError
from textkiln.training.adversaries import Adversary
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.step import train_step

WARM_UP_SHARE = 0.1


def train(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Any],
    steps: int,
    *,
    collate: Callable[[Any, int], Any],
    make_adversary: Callable[[nn.Module], Adversary | None],
    max_grad_norm: float | None = None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Train on `steps` batches; `model(collate(batch, number))` returns the loss.

    Under `torchrun` the ranks take the batches in turn, so each update covers one batch a rank.
    Whatever is random must follow from the batch's number, which is what makes resuming exact.
    """
    rank, world_size = rank_and_world_size()
    steps = math.ceil(steps / world_size)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    start = checkpoint.restore(model, optimizer) if checkpoint else 0
    runner = model
    if world_size > 1:
        runner = DistributedDataParallel(model, find_unused_parameters=True)
    adversary = make_adversary(runner)
    own_batches = islice(enumerate(batches), start * world_size + rank, None, world_size)
    saved_at = time.monotonic()
    model.train()
    with progress("Training", steps, start) as advance, _deferred_interrupt() as interrupted:
        for step, (number, batch) in zip(range(start, steps), own_batches, strict=False):
            for group, peak in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak * _rate_share(step, steps)
            compute_loss = partial(runner, collate(batch, number))
            loss = train_step(compute_loss, optimizer, adversary, max_grad_norm).item()
            if not math.isfinite(loss):
                raise TrainingError(
                    f"The loss became {loss} at step {step + 1} of {steps}, so no model was made. "
                    "Lower the learning rate (`lr=`), or try another encoder."
                )
            advance(note=f"loss {loss:.3f}")
            stopping = interrupted.is_set()
            if checkpoint and rank == 0:
                # The last step too: what follows it may yet fail, as on a full disk.
                if (
                    stopping
                    or step + 1 == steps
                    or time.monotonic() - saved_at >= checkpoint.seconds
                ):
                    checkpoint.save(step + 1, model, optimizer)
                    saved_at = time.monotonic()
                if stopping:
                    log.info("Saved step %d of %d. Add `resume=True` to go on.", step + 1, steps)
            if stopping:
                raise KeyboardInterrupt
    model.zero_grad()


def _rate_share(step: int, steps: int) -> float:
    """Linear warm-up, then linear decay."""
    warm_up = max(1, round(WARM_UP_SHARE * steps))
    return min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold the first Ctrl-C until the step is whole; a second one stops at once.

    The command makes SIGTERM act as Ctrl-C, and then it is held too.
    """
    interrupted, usual = threading.Event(), signal.default_int_handler
    ours = [kind for kind in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(kind) is usual]
    ours = ours if threading.current_thread() is threading.main_thread() else []

    def hold(kind: int, _: object) -> None:
        interrupted.set()
        signal.signal(kind, usual)

    for kind in ours:
        signal.signal(kind, hold)
    try:
        yield interrupted
    finally:
        for kind in ours:
            signal.signal(kind, usual)
