"""What fine-tuning minimises: the task's loss through an output layer on the encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.encoders.transformer import TokenBatch, TransformerEncoder
from textkiln.fitting.outputs import Output
from textkiln.model.recipe import Recipe
from textkiln.training.adversaries import ADVERSARIES, AWP, Adversary, LeanFGM
from textkiln.training.metric_losses import METRIC_LOSSES

MAX_GRAD_NORM = 1.0
_PROTOTYPE_LR = 1e-3
_METRIC_LOSS_WEIGHT = 0.5


class Objective(nn.Module):
    def __init__(
        self, encoder: TransformerEncoder, head: Output, recipe: Recipe, unit: float = 1
    ) -> None:
        """The adversary's radius is the recipe's `epsilon` times the length `unit`."""
        super().__init__()
        self.encoder = encoder
        self.head = head.to(encoder.device)
        self.recipe, self._radius = recipe, recipe.epsilon * unit
        # The word table is most of a small encoder, and moving only the words that the training
        # rows contain would part them from their synonyms.
        encoder.get_input_embeddings().requires_grad_(False)

    def batch(self, texts: Sequence[str], targets: np.ndarray) -> tuple[TokenBatch, Tensor]:
        tokens = self.encoder.batch(self.encoder.tokens(texts))
        return tokens, torch.as_tensor(targets, device=self.encoder.device)

    def forward(self, batch: tuple[TokenBatch, Tensor]) -> Tensor:
        tokens, targets = batch
        embeddings = self.encoder(tokens)
        loss = self.head.loss(self.head(embeddings), targets)
        if metric_loss := METRIC_LOSSES.get(self.recipe.metric_loss):
            # Rows count as one class when they have the same labels.
            flat = targets.reshape(len(targets), -1)
            first_alike = (flat[:, None] == flat).all(dim=2).int().argmax(dim=1)
            loss = loss + _METRIC_LOSS_WEIGHT * metric_loss(embeddings, first_alike)
        return loss

    def optimizer(self) -> torch.optim.Optimizer:
        layers = [p for p in self.encoder.parameters() if p.requires_grad]
        groups = [
            {"params": layers, "lr": self.recipe.lr_for(self.encoder.width)},
            {"params": list(self.head.parameters()), "lr": _PROTOTYPE_LR},
        ]
        return torch.optim.AdamW(groups, fused=True)

    def adversary(self, runner: nn.Module) -> Adversary | None:
        """`runner` is this module, or the wrapper that it is trained through."""
        if self.recipe.adversary == "awp":
            return AWP(runner, self.recipe.epsilon / 3000)  # AWP's is a share of a matrix.
        make: Any = (ADVERSARIES | {"fgm": LeanFGM}).get(self.recipe.adversary)
        layer = self.encoder.handover if self.encoder.frozen else None
        return make(runner, self._radius, module=layer, batch_dim=0) if make else None
