"""A process's place among the ranks, for an object that may be made before they start."""

from textkiln._support.devices import rank_and_world_size


class Ranks:
    """What is not given is read from the process group at each use."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank, self._world_size = rank, world_size
        self._group = rank_and_world_size()

    @property
    def known(self) -> bool:
        """Whether the number of ranks is settled. A lone process may yet join a group."""
        return self._world_size is not None or self.find()[1] > 1

    def find(self) -> tuple[int, int]:
        """The rank and the world size."""
        # The last group is kept, since a checkpoint may be written after it has ended.
        if (group := rank_and_world_size())[1] > 1:
            self._group = group
        rank, size = self._group
        size = size if self._world_size is None else self._world_size
        return rank * (size != 1) if self._rank is None else self._rank, size
