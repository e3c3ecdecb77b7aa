"""The layer from embeddings to logits that an encoder is fine-tuned through, for each link."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from textkiln.tasks.links import Link, Sigmoid, Softmax

SCALE = 16.0
_DETECTOR_PENALTY = 20.0


class Output(nn.Module):
    @staticmethod
    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        """A row's mean, against a task's targets or any probabilities."""
        return functional.cross_entropy(logits, targets)


class Prototypes(Output):
    """Logits from an embedding's cosine to a learnt vector for each class."""

    def __init__(self, start: np.ndarray) -> None:
        super().__init__()
        vectors = torch.tensor(start, dtype=torch.float32)
        self.vectors = nn.Parameter(functional.normalize(vectors, dim=1))

    @classmethod
    def fitted(cls, embeddings: np.ndarray, targets: np.ndarray) -> Self:
        return cls(targets.T @ embeddings.astype(np.float64))

    def forward(self, embeddings: Tensor) -> Tensor:
        return SCALE * embeddings @ functional.normalize(self.vectors, dim=1).T


class LabelDetectors(Output):
    """A logit for each label on its own."""

    centre: Tensor

    def __init__(self, points: Tensor, labels: int) -> None:
        super().__init__()
        self.register_buffer("centre", points.mean(dim=0))
        self._scale = SCALE / max(float((points - self.centre).norm(dim=1).mean()), 0.07)
        self.vectors = nn.Parameter(torch.zeros(labels, points.shape[1]))
        self.bias = nn.Parameter(torch.zeros(labels))

    @classmethod
    def fitted(cls, embeddings: np.ndarray, targets: np.ndarray) -> Self:
        """By logistic regression."""
        points, wanted = torch.tensor(embeddings), torch.tensor(targets)
        own = cls(points, targets.shape[1])
        optimizer = torch.optim.LBFGS(own.parameters(), max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            penalty = _DETECTOR_PENALTY * own.vectors.square().sum() / len(points)
            (value := cls.loss(own(points), wanted) + penalty).backward()
            return value

        optimizer.step(loss)
        return own

    @staticmethod
    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        each = functional.binary_cross_entropy_with_logits(logits, targets.float(), reduction="sum")
        return each / len(targets)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self._scale * (embeddings - self.centre) @ self.vectors.T + self.bias


OUTPUTS: dict[type[Link], type[Prototypes | LabelDetectors]] = {
    Softmax: Prototypes,
    Sigmoid: LabelDetectors,
}
