"""Adversarial training and P x K batches in transformers' Trainer."""

from typing import Any

from torch import Tensor, nn
from torch.utils.data import IterableDataset

from textkiln._support.progress import log
from textkiln.errors import import_extra, require
from textkiln.integrations.makers import Maker, as_maker, for_step
from textkiln.integrations.pk_rows import PKRows
from textkiln.training.adversaries import FGM
from textkiln.training.labels import dataset_labels
from textkiln.training.sampler import PKSampler

import_extra("accelerate", "trainer")
from transformers import Trainer, TrainerCallback  # noqa: E402

__all__ = ["AdversarialTrainer"]


class AdversarialTrainer(Trainer):
    """A Trainer with an adversary and P x K batches. It takes all of Trainer's arguments, and:

    Args:
        adversary: Makes the adversary from the model, such as ``partial(PGD, steps=3)``; or None.
        samples_per_class: K, or None for Trainer's own batches.
        labels: One for each training row. By default the dataset's ``labels`` or ``label``.
        class_weighting: As for `PKSampler`.

    Examples:
        >>> AdversarialTrainer(model=model, args=args, train_dataset=rows).train()  # doctest: +SKIP
    """

    def __init__(
        self,
        *args: Any,
        adversary: Maker | str | None = FGM,
        samples_per_class: int | None = 4,
        labels: Any = None,
        class_weighting: Any = "uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        sharded = self.is_deepspeed_enabled or self.is_fsdp_enabled
        require(
            adversary is None or not (sharded or self.args.n_gpu > 1),
            "The adversary runs on one device or under DDP, not with DataParallel, FSDP or "
            "DeepSpeed. Start with torchrun, or set CUDA_VISIBLE_DEVICES to one GPU.",
        )
        self._make_adversary = None if adversary is None else as_maker(adversary)
        self._samples_per_class = samples_per_class
        self._class_weighting = class_weighting
        self._row_labels = labels
        self._epochs = _EpochSetter()
        self.add_callback(self._epochs)

    def get_train_dataloader(self) -> Any:
        if self._samples_per_class is not None:
            strategy = getattr(self.args, "train_sampling_strategy", "random")
            if isinstance(self.train_dataset, IterableDataset):
                log.warning(
                    "An iterable data set cannot be drawn from, so there are no P x K batches. "
                    "Use one with a length and an index, or pass samples_per_class=None."
                )
            elif strategy != "random":
                log.warning(
                    "P x K batches take the place of train_sampling_strategy=%r. To keep that, "
                    "pass samples_per_class=None.",
                    strategy,
                )
        return super().get_train_dataloader()

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        if self._samples_per_class is None:
            return super()._get_train_sampler(train_dataset)
        labels = self._row_labels
        labels = dataset_labels(self.train_dataset, read_rows=True) if labels is None else labels
        require(len(labels) == len(self.train_dataset), "labels must have one for each row.")
        sampler = PKSampler(
            labels,
            self._train_batch_size,
            self._samples_per_class,
            self.args.seed if self.args.data_seed is None else self.args.data_seed,
            rank=0,
            world_size=self.args.world_size,
            drop_last=self.args.dataloader_drop_last,
            class_weighting=self._class_weighting,
        )
        # accelerate deals batches to the ranks in turn, so each rank is given everyone's.
        self._epochs.rows = PKRows(sampler, for_all_ranks=True)
        return self._epochs.rows

    def training_step(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None
    ) -> Tensor:
        if self._make_adversary is None:
            return super().training_step(model, inputs, num_items_in_batch)
        model.train()
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()
        inputs = self._prepare_inputs(inputs)
        already_shared = self.loss_is_scaled_for_ga
        if already_shared is None:
            counts_items = self.model_accepts_loss_kwargs and num_items_in_batch is not None
            already_shared = counts_items or self.compute_loss_func is not None

        def compute_loss() -> Tensor:
            with self.compute_loss_context_manager():
                # A copy, because compute_loss may take the labels out.
                loss = self.compute_loss(model, dict(inputs), num_items_in_batch=num_items_in_batch)
            return loss if already_shared else loss / self.current_gradient_accumulation_steps

        adversary = for_step(self._make_adversary, model, self.state.global_step)
        return adversary.backward(compute_loss, backward=self.accelerator.backward)


class _EpochSetter(TrainerCallback):
    """Trainer's own call does not reach the sampler when several ranks resume mid-epoch."""

    rows: PKRows | None = None

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.rows is not None:
            self.rows.set_epoch(int(state.epoch or 0))
