"""This process's place among the ranks that `torchrun` or SLURM started."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)


@dataclass(frozen=True)
class Rank:
    number: int = 0
    count: int = 1
    on_this_machine: int = 0

    @classmethod
    def from_environment(cls) -> Self:
        for number, count, local in _VARIABLES:
            if number in os.environ and count in os.environ:
                return cls(*(int(os.environ.get(name, 0)) for name in (number, count, local)))
        return cls()

    def claims(self) -> list[Callable[[int], bool]]:
        """Which shards to take in each pass: its own, a share of the others', and then any.

        No rank waits for another, so one that dies or never starts costs only time.
        """
        if self.count == 1:
            return [lambda _: True]
        return [
            lambda shard: shard % self.count == self.number,
            lambda shard: shard // self.count % self.count == self.number,
            lambda _: True,
        ]
