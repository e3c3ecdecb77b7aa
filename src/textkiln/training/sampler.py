"""Class-balanced batches of P classes by K rows."""

import math
import zlib
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from torch.utils.data import DistributedSampler, RandomSampler, Sampler

from textkiln._support.devices import rank_and_world_size
from textkiln._support.progress import log
from textkiln.errors import require
from textkiln.training import launchers
from textkiln.training.labels import class_numbers, dataset_labels
from textkiln.training.pk_plan import plan_epoch

_NAMED_POWERS: dict[Any, float] = {"uniform": 0.0, "size": 1.0}


class PKSampler(Sampler[list[int]]):
    """A batch sampler whose every batch holds P distinct classes with K rows each.

    Pass it as ``DataLoader(dataset, batch_sampler=sampler)``. Each pass is the next epoch, unless
    `set_epoch`, Lightning, Fabric or accelerate names one before it. Within an epoch a class goes
    through all its rows before it repeats one.

    Args:
        labels: One hashable label a row (list, array, tensor or column), or a dataset with
            ``.labels``, ``.targets`` or a label column; or a torch sampler, as for `sampler`.
        batch_size: P x K, on each rank.
        samples_per_class: K.
        seed: The same on every rank. The global random state is never used.
        rank: When left out, it is read from ``torch.distributed`` at each use.
        world_size: The same.
        shuffle: When off, every epoch is the same, and each class's rows come in data order.
        drop_last: Round the number of batches down rather than up. Batches are always full.
        class_weighting: How often a class is drawn: ``"uniform"``, by ``"size"``, or by its
            size to a power between 0 and 1.
        advance: Go on to the next epoch with each pass. With False, only `set_epoch` does.
        sampler: A ``RandomSampler`` or ``DistributedSampler``, whose data set gives the labels.
            The latter also gives the rank, the seed and the epoch.
        sample_per_id: Another name for `samples_per_class`.

    Attributes:
        epoch: The epoch that was last set or begun.

    Examples:
        >>> labels = ["a"] * 90 + ["b"] * 10
        >>> batch = next(iter(PKSampler(labels, batch_size=4, samples_per_class=2)))
        >>> sorted(labels[row] for row in batch)
        ['a', 'a', 'b', 'b']
    """

    def __init__(
        self,
        labels: Any = None,
        batch_size: int = 64,
        samples_per_class: int = 4,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        class_weighting: Literal["uniform", "size"] | float = "uniform",
        advance: bool | None = None,
        sampler: Sampler[int] | None = None,
        sample_per_id: int | None = None,
    ) -> None:
        if isinstance(labels, Sampler):
            labels, sampler = None, labels
        if sample_per_id is not None:
            require(samples_per_class in (4, sample_per_id), "Give K under one of its two names.")
            samples_per_class = sample_per_id
        if type(seed).__name__ == "bool":  # numpy's too
            # Other P x K samplers have shuffle and drop_last in these two places.
            log.warning(
                f"PKSampler's seed is {seed}, which counts as shuffle. Write shuffle={seed}."
            )
            seed, shuffle = 0, bool(seed)
            if type(rank).__name__ == "bool":
                rank, drop_last = None, bool(rank)
        self.advance = advance is None or advance
        self._source = sampler if isinstance(sampler, DistributedSampler) else None
        if labels is None:
            labels = dataset_labels(_dataset_of(sampler))
            seed = seed or getattr(self._source, "seed", 0)
        if self._source is not None:
            rank = self._source.rank if rank is None else rank
            world_size = world_size or self._source.num_replicas
        self._given, self._group = (rank, world_size), rank_and_world_size()
        require(isinstance(seed, Integral) and seed >= 0, "seed must be a whole number, 0 or more.")
        power = _NAMED_POWERS.get(class_weighting, class_weighting)
        require(
            isinstance(power, Real) and 0 <= float(power) <= 1,
            f"class_weighting is {class_weighting!r}. Use 'uniform', 'size' or a power in [0, 1].",
        )
        self._classes = class_numbers(labels)
        classes = int(self._classes.max()) + 1
        _check_shape(batch_size, samples_per_class, classes)
        if classes == len(self._classes):
            log.warning(
                "Every class has one row, so a batch can only repeat rows. PKSampler needs each "
                "row's label, and not its number, its text or a measurement."
            )

        self.batch_size = batch_size
        self.samples_per_class = samples_per_class
        self.seed = seed
        self.shuffle = shuffle
        self.epoch = 0
        self.sampler = launchers.EpochReceiver(self._follow)
        self._power, self._drop_last = float(power), drop_last
        self._rows = len(sampler if isinstance(sampler, RandomSampler) else self._classes)
        if self._ranks_known or not rank:
            self._check_ranks()
        self._done = self._first = self._resume_at = self._source_epoch = 0
        self._saved_ranks: int | None = None  # of a restored state, until it is iterated
        self._named_by_user = False
        self._begun: int | None = None  # the epoch of the last pass, until it is set again
        self._lead: int | None = 0  # over a launcher's count; None until known, after a restore
        same = {"labels": self._classes, "batch_size": batch_size, "seed": seed, "shuffle": shuffle}
        same |= {"samples_per_class": samples_per_class, "drop_last": drop_last}
        launchers.let_lightning_rebuild(
            self, same | {"class_weighting": power, "advance": self.advance}
        )

    @property
    def rank(self) -> int:
        """This process's place among those that share each epoch."""
        return self._ranks()[0]

    @property
    def world_size(self) -> int:
        """How many processes share each epoch."""
        return self._ranks()[1]

    def __len__(self) -> int:
        """The batches this rank gets in a whole epoch."""
        return self._batches * (self.world_size if launchers.accelerate_deals() else 1)

    def __iter__(self) -> Iterator[list[int]]:
        if launchers.batched_again():
            log.warning("PKSampler yields whole batches. Give it to DataLoader as batch_sampler=.")
        yield from self._draw(launchers.accelerate_deals())

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch to iterate. Naming a just-restored epoch keeps the place in it."""
        if launchers.accelerate_counts():
            self._follow(epoch)
        else:
            self._named_by_user = True
            self._go_to(epoch)

    def state_dict(self, batches_done: int | None = None) -> dict[str, int]:
        """The place in the epoch.

        A DataLoader with workers draws ahead of the loop, so pass it `batches_done`.
        """
        done = self._done if batches_done is None else batches_done
        ranks = self._saved_ranks or self.world_size
        place = {"epoch": self.epoch, "batches_done": done}
        return place | {"world_size": ranks, "fingerprint": self._fingerprint(ranks)}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass yield the rest of the saved epoch, or the next if that was whole."""
        ranks = state.get("world_size", self.world_size)
        require(
            state["fingerprint"] == self._fingerprint(ranks),
            "This state is from a sampler with other labels or settings. Build it as before.",
        )
        if self._ranks_known:
            self._check_ranks(ranks)
        self.epoch, self._saved_ranks = state["epoch"], ranks
        self._done = self._resume_at = state["batches_done"]
        self._lead = None
        self._begun = self.epoch if self._done >= self._batches_on(ranks) else None

    def _ranks(self) -> tuple[int, int]:
        """The rank and the world size. What was not given is read from the process group."""
        # The last group is kept, since a checkpoint may be written after it has ended.
        if (group := rank_and_world_size())[1] > 1:
            self._group = group
        rank, size = self._given
        size = self._group[1] if size is None else size
        return self._group[0] * (size != 1) if rank is None else rank, size

    @property
    def _ranks_known(self) -> bool:
        """A lone process may yet join a group."""
        return self._given[1] is not None or self.world_size > 1

    @property
    def _batches(self) -> int:
        return self._batches_on(self.world_size)

    def _batches_on(self, ranks: int) -> int:
        batches = self._rows / (self.batch_size * ranks)
        return math.floor(batches) if self._drop_last else math.ceil(batches)

    def _check_ranks(self, saved: int | None = None) -> None:
        rank, ranks = self._ranks()
        require(0 <= rank < ranks, f"rank {rank} is outside world_size {ranks}.")
        require(
            self._batches > 0,
            f"{self._rows} rows do not fill a batch of {self.batch_size} on each rank. "
            "Lower batch_size or pass drop_last=False.",
        )
        require(
            saved in (None, ranks),
            f"This state was saved with world_size {saved}, which is {ranks} here. Resume on as "
            "many ranks, or leave the state out and call set_epoch.",
        )

    def _follow(self, epoch: int) -> None:
        """A launcher's epoch. It yields to the user's, and may count from 0 again on resuming."""
        if self._named_by_user:
            return
        used = self.advance and self._begun == self.epoch
        if self._lead is None:
            self._lead = self.epoch + used - epoch if epoch < self.epoch else 0
        if used and epoch + self._lead == self.epoch and launchers.accelerate_counts():
            self._lead += 1  # It does not count a pass that was left early.
        self._go_to(epoch + self._lead)

    def _go_to(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self._resume_at = epoch, 0
        self._begun, self._done = None, self._resume_at

    def _draw(self, for_all_ranks: bool) -> Iterator[list[int]]:
        """A generator, so that an iterator which a DataLoader makes and drops is no pass."""
        self._check_ranks(self._saved_ranks)
        if self._source is not None and self._source.epoch != self._source_epoch:
            self._source_epoch = self._source.epoch
            self._named_by_user = True
            self._go_to(self._source_epoch)
        if self.advance and self._begun == self.epoch:
            self._go_to(self.epoch + 1)
        self._done = self._first = self._resume_at
        self._resume_at, self._begun, self._saved_ranks = 0, self.epoch, None
        plan = self._plan() if for_all_ranks else self._plan()[self.rank :: self.world_size]
        width = len(plan) // self._batches
        for number, batch in enumerate(plan[self._done * width :], self._done * width + 1):
            self._done = number // width
            yield batch.tolist()

    def _state_after(self, delivered: int) -> dict[str, int]:
        """The state once the loop has had so many batches of the pass that is under way."""
        under_way = self._begun is not None and self._saved_ranks is None
        return self.state_dict(self._first + delivered if under_way else None)

    def _fingerprint(self, ranks: int) -> int:
        settings = (self.batch_size, self.samples_per_class, self.seed, ranks, self.shuffle)
        values = np.array([*settings, self._power, self._batches_on(ranks)], dtype="<f8")
        return zlib.crc32(self._classes.tobytes(), zlib.crc32(values.tobytes()))

    def _plan(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, self.epoch] if self.shuffle else 0)
        per_class = self.samples_per_class
        shape = (self._batches * self.world_size, self.batch_size // per_class, per_class)
        return plan_epoch(self._classes, shape, self._power, rng, self.shuffle)


def _dataset_of(sampler: Any) -> Any:
    require(sampler is not None, "PKSampler needs each row's label as its first argument.")
    dataset = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
    require(
        dataset is not None,
        f"A {type(sampler).__name__} has no data set to take labels from. Pass each row's label. "
        "For a part of the rows, use a Subset here and in the DataLoader.",
    )
    return dataset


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
