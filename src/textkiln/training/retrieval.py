"""How well embeddings find other rows of their own class."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from textkiln.errors import require
from textkiln.training.labels import class_numbers, label_list

_SIMILARITIES_PER_CHUNK = 4_000_000


@torch.no_grad()
def retrieval_scores(
    embeddings: Any,
    labels: Any,
    ks: Sequence[int] = (1, 5, 10),
    *,
    gallery: Any = None,
    gallery_labels: Any = None,
) -> dict[str, float]:
    """Return ``recall@k`` for each k, and ``map``, ranking by cosine similarity.

    Each row searches the gallery, or all the other rows if there is none. recall@k is the share
    of rows with a match among their first k results. Rows with no match to find are left out.

    Args:
        embeddings: The queries, as an array or tensor with one row each.
        labels: One for each query.
        ks: The ranks to give recall at.
        gallery: Other rows to search in.
        gallery_labels: One for each of those.

    Examples:
        >>> retrieval_scores([[1, 0], [1, 0.1], [0, 1], [0.1, 1]], ["a", "a", "b", "b"], ks=[1])
        {'recall@1': 1.0, 'map': 1.0}
    """
    require((gallery is None) == (gallery_labels is None), "Pass gallery with gallery_labels.")
    require(all(k > 0 for k in ks), "Each k must be 1 or more.")
    labels = label_list(labels)
    others = labels if gallery is None else label_list(gallery_labels)
    queries = _unit_vectors(embeddings, len(labels))
    items = queries if gallery is None else _unit_vectors(gallery, len(others)).to(queries.device)
    classes = torch.from_numpy(class_numbers(labels + others)).to(queries.device)
    query_classes, item_classes = classes[: len(labels)], classes[len(labels) :]

    first_ranks, precisions = [], []
    everyone = torch.arange(len(queries), device=queries.device)
    for rows in everyone.split(max(1, _SIMILARITIES_PER_CHUNK // len(items))):
        order = (queries[rows] @ items.T).argsort(dim=1, descending=True, stable=True)
        if gallery is None:
            order = order[order != rows[:, None]].view(len(rows), len(items) - 1)
        matches = item_classes[order] == query_classes[rows, None]
        found = (matches := matches[matches.any(dim=1)]).cumsum(dim=1)
        ranks = torch.arange(1, order.shape[1] + 1, device=order.device)
        first_ranks.append((found == 0).sum(dim=1) + 1)
        precisions.append((found / ranks * matches).sum(dim=1) / matches.sum(dim=1))
    first = torch.cat(first_ranks)
    require(len(first), "No row has another of its class to find.")
    recalls = {f"recall@{k}": int((first <= k).sum()) / len(first) for k in ks}
    return recalls | {"map": torch.cat(precisions).mean().item()}


def _unit_vectors(embeddings: Any, rows: int) -> torch.Tensor:
    vectors = torch.as_tensor(embeddings).float()
    require(
        vectors.ndim == 2 and len(vectors) == rows and vectors.isfinite().all(),
        f"Expected finite embeddings of shape ({rows}, width), got {tuple(vectors.shape)}.",
    )
    return functional.normalize(vectors, dim=1)
