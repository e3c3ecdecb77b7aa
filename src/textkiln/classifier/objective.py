"""What fine-tuning minimises: cross-entropy over cosines to a prototype of each class."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from textkiln.classifier.encoder import Encoder, TokenBatch
from textkiln.classifier.recipe import Recipe
from textkiln.training.adversaries import ADVERSARIES, Adversary
from textkiln.training.metric_losses import METRIC_LOSSES

MAX_GRAD_NORM = 1.0
_SCALE = 16.0
_PROTOTYPE_LR = 1e-3
_METRIC_LOSS_WEIGHT = 0.5


class Objective(nn.Module):
    def __init__(self, encoder: Encoder, prototypes: np.ndarray, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = encoder
        self.recipe = recipe
        start = torch.tensor(prototypes, dtype=torch.float32, device=encoder.device)
        self.prototypes = nn.Parameter(functional.normalize(start, dim=1))
        # The word table is most of a small encoder, and moving only the words that the training
        # rows contain would part them from their synonyms.
        encoder.get_input_embeddings().requires_grad_(False)

    def batch(self, texts: Sequence[str], classes: np.ndarray) -> tuple[TokenBatch, Tensor]:
        tokens = self.encoder.batch(self.encoder.tokens(texts))
        return tokens, torch.as_tensor(classes, device=self.encoder.device)

    def forward(self, batch: tuple[TokenBatch, Tensor]) -> Tensor:
        tokens, classes = batch
        embeddings = self.encoder(tokens)
        logits = _SCALE * embeddings @ functional.normalize(self.prototypes, dim=1).T
        loss = functional.cross_entropy(logits, classes)
        if metric_loss := METRIC_LOSSES.get(self.recipe.metric_loss):
            loss = loss + _METRIC_LOSS_WEIGHT * metric_loss(embeddings, classes)
        return loss

    def optimizer(self) -> torch.optim.Optimizer:
        layers = [p for p in self.encoder.parameters() if p.requires_grad]
        groups = [
            {"params": layers, "lr": self.recipe.lr_for(self.prototypes.shape[1])},
            {"params": [self.prototypes], "lr": _PROTOTYPE_LR},
        ]
        return torch.optim.AdamW(groups, fused=True)

    def adversary(self, runner: nn.Module) -> Adversary | None:
        """`runner` is this module, or the wrapper that it is trained through."""
        make = ADVERSARIES.get(self.recipe.adversary)
        return make(runner, self.recipe.epsilon) if make else None


def class_sums(embeddings: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, embeddings.shape[1]))
    np.add.at(sums, classes, embeddings)
    return sums
