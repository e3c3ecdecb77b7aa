"""Row batches for textkiln's own recipes, which adapt to the data instead of refusing it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from textkiln.training.labels import class_numbers
from textkiln.training.names import SamplerName
from textkiln.training.pk_plan import plan_epoch


@dataclass(frozen=True)
class Batches:
    """An endless, seeded stream of row numbers, epoch after epoch."""

    classes: np.ndarray
    batch_size: int
    seed: int
    sampler: SamplerName = "random"
    samples_per_class: int = 2
    class_weighting: float = 0.0

    @property
    def per_epoch(self) -> int:
        size = math.prod(self._pk_shape()) if self.sampler == "pk" else self.batch_size
        return math.ceil(len(self.classes) / size)

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._pk() if self.sampler == "pk" else self._random()

    def _pk_shape(self) -> tuple[int, int]:
        """With few classes P shrinks, and K grows to keep the batch near its size."""
        size = min(self.batch_size, len(self.classes))
        per_batch = min(max(size // self.samples_per_class, 1), len(np.unique(self.classes)))
        return per_batch, size // per_batch

    def _pk(self) -> Iterator[np.ndarray]:
        classes, shape = class_numbers(self.classes), (self.per_epoch, *self._pk_shape())
        for epoch in count():
            rng = np.random.default_rng([self.seed, epoch])
            yield from plan_epoch(classes, shape, self.class_weighting, rng)

    def _random(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(self.seed)
        while True:
            order = rng.permutation(len(self.classes))
            for start in range(0, len(order), self.batch_size):
                yield order[start : start + self.batch_size]
