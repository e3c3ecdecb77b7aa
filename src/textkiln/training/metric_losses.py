"""Losses that pull a batch's same-class embeddings together. They want P x K batches."""

import torch
from torch import Tensor
from torch.nn import functional

from textkiln.errors import require


def batch_hard_triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """Mean hinge between each row's farthest positive and nearest negative (Hermans et al. 2017).

    Distances are Euclidean between unit vectors. Rows that lack either partner are left out.

    Args:
        embeddings: One row for each example.
        labels: One class number for each row.
        margin: How much nearer than every negative each positive should be.

    Examples:
        >>> apart = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
        >>> round(batch_hard_triplet_loss(apart, torch.tensor([0, 0, 1, 1])).item(), 3)
        0.0
    """
    similarity, positive, negative = _pairs(embeddings, labels)
    # The floor keeps the root's gradient finite where two rows coincide.
    distance = (2 - 2 * similarity).clamp(min=1e-12).sqrt()
    farthest = distance.masked_fill(~positive, 0).amax(dim=1)
    nearest = distance.masked_fill(~negative, 2).amin(dim=1)
    return _mean_over(
        functional.relu(farthest - nearest + margin), positive.any(1) & negative.any(1)
    )


def supervised_contrastive_loss(
    embeddings: Tensor, labels: Tensor, temperature: float = 0.1
) -> Tensor:
    """Khosla et al. 2020, on cosine similarity. Rows with no positive are left out.

    Args:
        embeddings: One row for each example.
        labels: One class number for each row.
        temperature: Divides the similarities; lower puts more weight on hard pairs.

    Examples:
        >>> apart = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
        >>> round(supervised_contrastive_loss(apart, torch.tensor([0, 0, 1, 1])).item(), 3)
        0.0
    """
    similarity, positive, negative = _pairs(embeddings, labels)
    logits = similarity / temperature
    logits = logits.masked_fill(~(positive | negative), torch.finfo(logits.dtype).min)
    log_shares = logits.log_softmax(dim=1).masked_fill(~positive, 0)
    return _mean_over(-log_shares.sum(1) / positive.sum(1).clamp(min=1), positive.any(1))


METRIC_LOSSES = {"triplet": batch_hard_triplet_loss, "supcon": supervised_contrastive_loss}


def _pairs(embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    require(
        embeddings.ndim == 2 and labels.shape == embeddings.shape[:1],
        f"Expected (rows, width) embeddings and one label a row, "
        f"got {tuple(embeddings.shape)} and {tuple(labels.shape)}.",
    )
    dtype = torch.promote_types(embeddings.dtype, torch.float32)
    with torch.autocast(embeddings.device.type, enabled=False):
        unit = functional.normalize(embeddings.to(dtype), dim=1)
        similarity = unit @ unit.T
    same = (labels[:, None] == labels[None, :]).to(embeddings.device)
    itself = torch.eye(len(labels), dtype=torch.bool, device=same.device)
    return similarity, same & ~itself, ~same


def _mean_over(losses: Tensor, counted: Tensor) -> Tensor:
    return (losses * counted).sum() / counted.sum().clamp(min=1)
