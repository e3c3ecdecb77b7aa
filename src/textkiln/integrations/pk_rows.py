"""P x K batches as a flat row sampler, which is the kind that frameworks know how to drive."""

from collections.abc import Iterator

from torch.utils.data import DistributedSampler

from textkiln.training.launchers import accelerate_deals
from textkiln.training.sampler import PKSampler


class PKRows(DistributedSampler[int]):
    """Being a DistributedSampler keeps Lightning from splitting it over the ranks a second time."""

    def __init__(self, sampler: PKSampler, for_all_ranks: bool = False) -> None:
        self.pk, self._for_all_ranks = sampler, for_all_ranks

    def __iter__(self) -> Iterator[int]:
        for batch in self.pk._draw(self._shares() > 1):
            yield from batch

    def __len__(self) -> int:
        return self._shares() * self.pk._batches * self.pk.batch_size

    def set_epoch(self, epoch: int) -> None:
        self.pk.set_epoch(epoch)

    def _shares(self) -> int:
        """How many ranks' batches to yield."""
        return self.pk.world_size if self._for_all_ranks or accelerate_deals() else 1
