"""Fine-tune the encoder, and decide how much of the change to keep."""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
import torch
from torch import nn

from textkiln.classifier.objective import MAX_GRAD_NORM, Objective
from textkiln.devices import rank_and_world_size
from textkiln.perturb.augment import Augmenter
from textkiln.storage import chosen
from textkiln.training.batches import Batches
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.loop import train


def fine_tune(
    objective: Objective,
    texts: list[str],
    classes: np.ndarray,
    epochs: float,
    augment: Augmenter,
    checkpoint: Checkpoint | None,
) -> None:
    recipe = objective.recipe
    if checkpoint is not None:
        run = json.dumps([chosen(recipe), texts, classes.tolist(), rank_and_world_size()[1]])
        checkpoint = replace(checkpoint, fingerprint=hashlib.sha256(run.encode()).hexdigest())

    def collate(rows: np.ndarray, number: int) -> Any:
        rng = Random(f"{recipe.seed}/{number}")
        return objective.batch(augment([texts[row] for row in rows], rng), classes[rows])

    batches = Batches(classes, recipe.batch_size, recipe.seed, recipe.sampler)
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


def weight_blender(model: nn.Module) -> Callable[[float], None]:
    """Call before training. Afterwards `blend(share)` keeps that share of each weight's change.

    A point between the pretrained and the fine-tuned weights often beats both (Wortsman et al.
    2022), above all when there are few rows.
    """
    parameters = [p for p in model.parameters() if p.requires_grad]
    original = [p.detach().to("cpu", copy=True) for p in parameters]
    tuned: list[torch.Tensor] = []

    def blend(share: float) -> None:
        if not tuned:
            tuned.extend(p.detach().to("cpu", copy=True) for p in parameters)
        for parameter, before, after in zip(parameters, original, tuned, strict=True):
            parameter.detach().copy_(before.lerp(after, share))

    return blend
