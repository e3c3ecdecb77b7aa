"""How a batch sampler gets along with accelerate, Lightning and Fabric, without importing them."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_DEALERS = ("BatchSamplerShard.", "DataLoaderDispatcher.")
_COUNTERS = ("DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__")
_DEPTH = 12


def accelerate_deals() -> bool:
    """Whether the caller's batches go to accelerate, which deals them out to the ranks itself.

    `prepare` wraps a batch sampler without telling it, so only the call stack shows this.
    """
    return _called_from(_DEALERS)


def accelerate_counts() -> bool:
    """Whether the epoch is named by a prepared loader that begins a pass, and not by its user."""
    return _called_from(_COUNTERS)


def _called_from(names: tuple[str, ...]) -> bool:
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEPTH):
        if frame is None:
            break
        if frame.f_code.co_qualname.startswith(names):
            return True
        frame = frame.f_back
    return False


def batched_again() -> bool:
    """Whether torch takes the caller's batches for single rows, as with ``sampler=``."""
    return sys._getframe(2).f_code.co_qualname == "BatchSampler.__iter__"


class EpochReceiver:
    """All three call ``batch_sampler.sampler.set_epoch``, so this is put there."""

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch


def let_lightning_rebuild(batch_sampler: Any, arguments: dict[str, Any]) -> None:
    """On several ranks, Lightning and Fabric call the class again with a `sampler` of theirs.

    They use the arguments noted in these attributes. Their other way, for an object that has a
    `drop_last`, would lose every setting but two.
    """
    noted = {"args": (), "arg_names": (), "kwargs": arguments, "default_kwargs": {"sampler": None}}
    vars(batch_sampler).update((f"__pl_saved_{name}", value) for name, value in noted.items())
