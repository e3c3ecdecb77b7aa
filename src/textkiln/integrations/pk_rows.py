"""P x K batches as a flat row sampler, which is the kind that frameworks know how to drive."""

from collections.abc import Iterator, Sequence
from itertools import chain

from torch.utils.data import DistributedSampler

from textkiln.training.sampler import PKSampler


class PKRows(DistributedSampler[int]):
    """Yields a batch from each sampler in turn.

    Being a DistributedSampler keeps Lightning from splitting it over the ranks a second time.
    """

    def __init__(self, samplers: Sequence[PKSampler]) -> None:
        self.samplers = samplers

    def __iter__(self) -> Iterator[int]:
        for batches in zip(*self.samplers, strict=True):
            yield from chain(*batches)

    def __len__(self) -> int:
        return sum(len(sampler) * sampler.batch_size for sampler in self.samplers)

    def set_epoch(self, epoch: int) -> None:
        for sampler in self.samplers:
            sampler.set_epoch(epoch)
