"""What fine-tuning minimises: cross-entropy through a head on the encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from textkiln.encoders.transformer import TokenBatch, TransformerEncoder
from textkiln.fitting.recipe import Recipe
from textkiln.training.adversaries import ADVERSARIES, AWP, Adversary, LeanFGM
from textkiln.training.metric_losses import METRIC_LOSSES

MAX_GRAD_NORM = 1.0
SCALE = 16.0
_PROTOTYPE_LR = 1e-3
_METRIC_LOSS_WEIGHT = 0.5
_DETECTOR_PENALTY = 20.0


class Prototypes(nn.Module):
    """Logits from an embedding's cosine to a learnt vector for each class."""

    def __init__(self, start: np.ndarray) -> None:
        super().__init__()
        vectors = torch.tensor(start, dtype=torch.float32)
        self.vectors = nn.Parameter(functional.normalize(vectors, dim=1))

    def forward(self, embeddings: Tensor) -> Tensor:
        return SCALE * embeddings @ functional.normalize(self.vectors, dim=1).T


class LabelDetectors(nn.Module):
    """A logit for each label on its own, starting from logistic regression on the embeddings."""

    centre: Tensor

    def __init__(self, embeddings: np.ndarray, present: np.ndarray) -> None:
        super().__init__()
        points, wanted = torch.tensor(embeddings), torch.tensor(present).float()
        centre = points.mean(dim=0)
        self._scale = SCALE / max(float((points - centre).norm(dim=1).mean()), 0.07)
        self.register_buffer("centre", centre)
        self.vectors = nn.Parameter(torch.zeros(present.shape[1], points.shape[1]))
        self.bias = nn.Parameter(torch.zeros(present.shape[1]))
        optimizer = torch.optim.LBFGS(self.parameters(), max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = functional.binary_cross_entropy_with_logits(
                self(points), wanted, reduction="sum"
            )
            value = (value + _DETECTOR_PENALTY * self.vectors.square().sum()) / len(points)
            value.backward()
            return value

        optimizer.step(loss)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self._scale * (embeddings - self.centre) @ self.vectors.T + self.bias


class Objective(nn.Module):
    def __init__(
        self, encoder: TransformerEncoder, head: nn.Module, recipe: Recipe, epsilon_unit: float = 1
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head.to(encoder.device)
        self.recipe, self._epsilon = recipe, recipe.epsilon * epsilon_unit
        # The word table is most of a small encoder, and moving only the words that the training
        # rows contain would part them from their synonyms.
        encoder.get_input_embeddings().requires_grad_(False)

    def batch(self, texts: Sequence[str], classes: np.ndarray) -> tuple[TokenBatch, Tensor]:
        tokens = self.encoder.batch(self.encoder.tokens(texts))
        return tokens, torch.as_tensor(classes, device=self.encoder.device)

    def forward(self, batch: tuple[TokenBatch, Tensor]) -> Tensor:
        tokens, classes = batch
        embeddings = self.encoder(tokens)
        if classes.ndim == 2:
            return self._multi_label_loss(embeddings, classes)
        loss = functional.cross_entropy(self.head(embeddings), classes)
        if metric_loss := METRIC_LOSSES.get(self.recipe.metric_loss):
            loss = loss + _METRIC_LOSS_WEIGHT * metric_loss(embeddings, classes)
        return loss

    def _multi_label_loss(self, embeddings: Tensor, present: Tensor) -> Tensor:
        logits = self.head(embeddings)
        loss = functional.binary_cross_entropy_with_logits(logits, present.float(), reduction="sum")
        loss = loss / len(present)
        if metric_loss := METRIC_LOSSES.get(self.recipe.metric_loss):
            # Rows count as one class when they have the same labels.
            first_alike = (present[:, None] == present).all(dim=2).int().argmax(dim=1)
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
        return make(runner, self._epsilon, module=layer, batch_dim=0) if make else None
