"""Fine-tuning the encoder at sites, as a task for the round engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.classifier.objective import MAX_GRAD_NORM, SCALE, Objective, Prototypes
from textkiln.classifier.recipe import Recipe
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import trainable
from textkiln.heads.head import LINEAR_SHARE, Head, Waves
from textkiln.perturb.augment import Augmenter
from textkiln.text_federation.summaries import no_waves
from textkiln.training.adversaries import Adversary
from textkiln.training.batches import Batches

# The head was solved on the very rows that it now sees, so at its own temperature it would be
# too sure of them to teach the encoder anything.
_SOFTENING = 1.5


def default_rounds(strategy: str, recipe: Recipe, width: int) -> dict[str, Any]:
    # Half the central rate, since a site's fresh optimiser has no warm-up.
    lr = 0.01 if strategy == "scaffold" else recipe.lr_for(width) / 2
    server_lr = 0.001 if strategy == "fedadam" else None
    return {"rounds": 3, "batch_size": 32, "lr": lr, "server_lr": server_lr}


class FixedHead(nn.Module):
    """The closed-form head. Holding it still keeps sites with few classes from drifting apart."""

    vectors: Tensor
    weights: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        self._sharpness = head.basis.sharpness
        weights = torch.tensor(head.weights) / (_SOFTENING * head.temperature)
        self.register_buffer("vectors", torch.tensor(head.basis.vectors), persistent=False)
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        return Waves(self.vectors, self._sharpness)(embeddings, torch) @ self.weights


@dataclass(frozen=True)
class TextTask:
    recipe: Recipe
    texts: Sequence[Sequence[str]]  # for each site
    classes: Sequence[np.ndarray]
    class_count: int
    head: Head | None  # without one, the sites also train a head that starts at random

    @property
    def max_grad_norm(self) -> float:
        return MAX_GRAD_NORM

    def rows(self, site: int) -> int:
        return len(self.texts[site])

    def model(self, device: torch.device) -> Objective:
        encoder = TransformerEncoder.load(str(self.recipe.model), self.recipe.max_length, device)
        if self.head is not None:
            return Objective(encoder, FixedHead(self.head), self.recipe)
        rng = np.random.default_rng(self.recipe.seed)
        start = rng.normal(size=(self.class_count, encoder.width))
        return Objective(encoder, Prototypes(start), self.recipe)

    def current_head(self, model: Any) -> Head:
        if self.head is not None:
            return self.head
        vectors = nn.functional.normalize(model.head.vectors.detach(), dim=1).cpu().numpy()
        return Head(no_waves(vectors.shape[1]), vectors.T / np.float32(LINEAR_SHARE), 1 / SCALE)

    def optimizer(self, model: Any, settings: Rounds) -> torch.optim.Optimizer:
        if settings.strategy == "scaffold":
            return torch.optim.SGD(trainable(model).values(), settings.lr)
        model.recipe = replace(model.recipe, lr=settings.lr)
        return model.optimizer()

    def adversary(self, model: Any) -> Adversary | None:
        return model.adversary(model)

    def losses(
        self, model: Any, site: int, settings: Rounds, seed: int
    ) -> Iterator[Callable[[], Tensor]]:
        texts, classes = self.texts[site], self.classes[site]
        augment, rng = Augmenter(self.recipe.augment), Random(seed)
        batches = Batches(classes, settings.batch_size, seed, self.recipe.sampler)
        for rows in islice(batches, settings.steps(batches.per_epoch)):
            yield partial(model, model.batch(augment([texts[r] for r in rows], rng), classes[rows]))
