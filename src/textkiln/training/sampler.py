"""Class-balanced batches of P classes by K rows."""

import math
import zlib
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from textkiln.errors import require
from textkiln.training.labels import class_numbers
from textkiln.training.pk_plan import plan_classes, plan_rows

_NAMED_POWERS: dict[Any, float] = {"uniform": 0.0, "size": 1.0}


class PKSampler(Sampler[list[int]]):
    """A batch sampler whose every batch holds P distinct classes with K rows each.

    Pass it as ``DataLoader(dataset, batch_sampler=sampler)`` and call `set_epoch` before each
    epoch. Within an epoch a class goes through all its rows before it repeats one.

    Args:
        labels: One hashable label a row (list, array, tensor or column), or a dataset with
            ``.labels`` or ``.targets``.
        batch_size: P x K, on each rank.
        samples_per_class: K.
        seed: The same on every rank. The global random state is never used.
        rank: Taken from ``torch.distributed`` when left out.
        world_size: Taken from ``torch.distributed`` when left out.
        shuffle: When off, every epoch is the same, and each class's rows come in data order.
        drop_last: Round the number of batches down rather than up. Batches are always full.
        class_weighting: How often a class is drawn: ``"uniform"``, by ``"size"``, or by its
            size to a power between 0 and 1.

    Attributes:
        epoch: The epoch that the next iteration yields.

    Example:
        >>> labels = ["a"] * 90 + ["b"] * 10
        >>> batch = next(iter(PKSampler(labels, batch_size=4, samples_per_class=2)))
        >>> sorted(labels[row] for row in batch)
        ['a', 'a', 'b', 'b']
    """

    def __init__(
        self,
        labels: Any,
        batch_size: int = 64,
        samples_per_class: int = 4,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        class_weighting: Literal["uniform", "size"] | float = "uniform",
    ) -> None:
        distributed = dist.is_available() and dist.is_initialized()
        if rank is None:
            rank = dist.get_rank() if distributed and world_size != 1 else 0
        if world_size is None:
            world_size = dist.get_world_size() if distributed else 1
        require(0 <= rank < world_size, f"rank {rank} is outside world_size {world_size}.")
        require(isinstance(seed, Integral) and seed >= 0, "seed must be a whole number, 0 or more.")
        power = _NAMED_POWERS.get(class_weighting, class_weighting)
        require(
            isinstance(power, Real) and 0 <= float(power) <= 1,
            f"class_weighting is {class_weighting!r}. Use 'uniform', 'size' or a power in [0, 1].",
        )
        self._classes = class_numbers(labels)
        self._sizes = np.bincount(self._classes)
        _check_shape(batch_size, samples_per_class, len(self._sizes))

        self.batch_size = batch_size
        self.samples_per_class = samples_per_class
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self.shuffle = shuffle
        self.epoch = 0
        self._power = float(power)
        batches = len(self._classes) / (batch_size * world_size)
        self._batches = math.floor(batches) if drop_last else math.ceil(batches)
        require(
            self._batches > 0,
            f"{len(self._classes)} rows do not fill a batch of {batch_size} on each rank. "
            "Lower batch_size or pass drop_last=False.",
        )
        self._done = 0
        self._resume_at = 0

    def __len__(self) -> int:
        """The batches this rank gets in a whole epoch."""
        return self._batches

    def __iter__(self) -> Iterator[list[int]]:
        self._done, self._resume_at = self._resume_at, 0
        for batch in self._plan()[self.rank :: self.world_size][self._done :]:
            self._done += 1
            yield batch.tolist()

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch to iterate. Naming a just-restored epoch keeps the place in it."""
        if epoch != self.epoch:
            self.epoch, self._done, self._resume_at = epoch, 0, 0

    def state_dict(self, batches_done: int | None = None) -> dict[str, int]:
        """The place in the epoch.

        A DataLoader with workers draws ahead of the loop, so pass it `batches_done`.
        """
        done = self._done if batches_done is None else batches_done
        return {"epoch": self.epoch, "batches_done": done, "fingerprint": self._fingerprint()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next iteration yield only the rest of the saved epoch."""
        require(
            state["fingerprint"] == self._fingerprint(),
            "This state is from a sampler with other labels or settings. Build it as before.",
        )
        self.epoch = state["epoch"]
        self._done = self._resume_at = state["batches_done"]

    def _fingerprint(self) -> int:
        settings = (self.batch_size, self.samples_per_class, self.seed, self.world_size)
        values = np.array([*settings, self.shuffle, self._power, self._batches], dtype="<f8")
        return zlib.crc32(self._classes.tobytes(), zlib.crc32(values.tobytes()))

    def _plan(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, self.epoch] if self.shuffle else 0)
        classes = plan_classes(
            self._sizes**self._power,
            self._batches * self.world_size,
            self.batch_size // self.samples_per_class,
            rng,
        )
        row_rng = rng if self.shuffle else None
        return plan_rows(self._classes, self._sizes, classes, self.samples_per_class, row_rng)


def _check_shape(batch_size: int, samples_per_class: int, classes: int) -> None:
    for name, value in (("batch_size", batch_size), ("samples_per_class", samples_per_class)):
        require(isinstance(value, Integral) and value > 0, f"{name} must be a positive integer.")
    per_batch, remainder = divmod(batch_size, samples_per_class)
    require(
        remainder == 0,
        f"samples_per_class={samples_per_class} does not divide batch_size={batch_size}. "
        f"Use a multiple, such as batch_size={(per_batch + 1) * samples_per_class}.",
    )
    require(
        per_batch <= classes,
        f"A batch needs {per_batch} classes, but the labels have {classes}. Lower batch_size to "
        f"{classes * samples_per_class}, or raise samples_per_class.",
    )
