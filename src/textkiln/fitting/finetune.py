"""One run of fine-tuning, and the mixing of its changes to the weights."""

import json
import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch import nn

from textkiln._support.devices import rank_and_world_size
from textkiln.fitting.objective import MAX_GRAD_NORM, Objective
from textkiln.fitting.targets import Targets
from textkiln.perturb.augment import Augmenter
from textkiln.training.batches import Batches
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.loop import train


def fine_tune(
    objective: Objective,
    texts: list[str],
    targets: Targets,
    epochs: float,
    augment: Augmenter,
    checkpoint: Checkpoint | None,
) -> None:
    recipe, classes = objective.recipe, targets.classes
    if checkpoint is not None:
        run = json.dumps(
            [recipe.for_fingerprint(), texts, classes.tolist(), rank_and_world_size()[1]]
        )
        checkpoint = checkpoint.of_run(run)

    def collate(rows: np.ndarray, number: int) -> Any:
        rng = Random(f"{recipe.seed}/{number}")
        return objective.batch(augment([texts[row] for row in rows], rng), classes[rows])

    batches = Batches(targets.strata, recipe.batch_size, recipe.seed, recipe.sampler)
    with objective.encoder.unfused_attention():
        train(
            objective,
            objective.optimizer(),
            batches,
            math.ceil(epochs * batches.per_epoch),
            collate=collate,
            make_adversary=objective.adversary,
            max_grad_norm=MAX_GRAD_NORM,
            checkpoint=checkpoint,
        )


class Blender:
    """Keeps a share of what the latest run of fine-tuning did to the weights.

    A point between the pretrained and the fine-tuned weights often beats both (Wortsman et al.
    2022), above all when there are few rows.
    """

    def __init__(self, models: Sequence[nn.Module]) -> None:
        self._parameters = [p for model in models for p in model.parameters() if p.requires_grad]
        self._original = self._tuned = self._copies()

    def end_run(self) -> None:
        self._tuned = self._copies()

    def keep(self, share: float) -> None:
        for now, before, after in zip(self._parameters, self._original, self._tuned, strict=True):
            now.detach().copy_(before.lerp(after, share))

    def _copies(self) -> list[torch.Tensor]:
        return [p.detach().to("cpu", copy=True) for p in self._parameters]
