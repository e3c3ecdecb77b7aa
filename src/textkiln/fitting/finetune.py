"""One run of fine-tuning."""

import json
import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from textkiln._support.devices import rank_and_world_size
from textkiln.fitting.objective import MAX_GRAD_NORM, Objective
from textkiln.model.recipe import Recipe
from textkiln.perturb.augment import Augmenter
from textkiln.tasks.base import Task
from textkiln.training.batches import Batches
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.loop import train


def run_identity(recipe: Recipe, texts: list[str], targets: np.ndarray) -> str:
    """What a checkpoint must share with the run that resumes it."""
    return json.dumps([recipe.for_fingerprint(), texts, targets.tolist(), rank_and_world_size()[1]])


def fine_tune(
    objective: Objective,
    texts: list[str],
    labels: Sequence[Any],
    task: Task,
    epochs: float,
    augment: Augmenter,
    checkpoint: Checkpoint | None,
) -> None:
    recipe, targets = objective.recipe, task.targets(labels)

    def collate(rows: np.ndarray, number: int) -> Any:
        rng = Random(f"{recipe.seed}/{number}")
        return objective.batch(augment([texts[row] for row in rows], rng), targets[rows])

    batches = Batches(task.strata(labels), recipe.batch_size, recipe.seed, recipe.sampler)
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
