"""What fine-tuning minimises: cross-entropy through a head on the encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from textkiln.classifier.recipe import Recipe
from textkiln.encoders.transformer import TokenBatch, TransformerEncoder
from textkiln.training.adversaries import ADVERSARIES, Adversary, LeanFGM
from textkiln.training.metric_losses import METRIC_LOSSES

MAX_GRAD_NORM = 1.0
SCALE = 16.0
_PROTOTYPE_LR = 1e-3
_METRIC_LOSS_WEIGHT = 0.5


class Prototypes(nn.Module):
    """Logits from an embedding's cosine to a learnt vector for each class."""

    def __init__(self, start: np.ndarray) -> None:
        super().__init__()
        vectors = torch.tensor(start, dtype=torch.float32)
        self.vectors = nn.Parameter(functional.normalize(vectors, dim=1))

    def forward(self, embeddings: Tensor) -> Tensor:
        return SCALE * embeddings @ functional.normalize(self.vectors, dim=1).T


class Objective(nn.Module):
    def __init__(self, encoder: TransformerEncoder, head: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head.to(encoder.device)
        self.recipe = recipe
        # The word table is most of a small encoder, and moving only the words that the training
        # rows contain would part them from their synonyms.
        encoder.get_input_embeddings().requires_grad_(False)

    def batch(self, texts: Sequence[str], classes: np.ndarray) -> tuple[TokenBatch, Tensor]:
        tokens = self.encoder.batch(self.encoder.tokens(texts))
        return tokens, torch.as_tensor(classes, device=self.encoder.device)

    def forward(self, batch: tuple[TokenBatch, Tensor]) -> Tensor:
        tokens, classes = batch
        embeddings = self.encoder(tokens)
        loss = functional.cross_entropy(self.head(embeddings), classes)
        if metric_loss := METRIC_LOSSES.get(self.recipe.metric_loss):
            loss = loss + _METRIC_LOSS_WEIGHT * metric_loss(embeddings, classes)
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
        make = (ADVERSARIES | {"fgm": LeanFGM}).get(self.recipe.adversary)
        return make(runner, self.recipe.epsilon) if make else None
