"""Turn labels of any hashable type into class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from textkiln.errors import InputError, require

MAX_CLASSES = 5000


def class_numbers(labels: Any) -> np.ndarray:
    """Number the classes by first appearance, so that the container and type do not matter."""
    labels = _unwrap(labels)
    require(len(labels) > 0, "There are no labels. Pass one label for each row.")
    if isinstance(labels, np.ndarray):
        require(
            labels.ndim == 1,
            f"Labels have shape {labels.shape}. Pass one label a row; for one-hot rows, argmax(1).",
        )
        if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 2 * len(labels):
            return _number_small_integers(labels.astype(np.int64, copy=False))
        labels = labels.tolist()
    try:
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        has_nan = any(label != label for label in numbers)
    except TypeError as error:
        raise InputError(
            f"Labels must be hashable and present, one a row ({error}). "
            "For a dataset, pass its label column."
        ) from error
    require(not has_nan, "Some labels are NaN. Remove those rows or label them.")
    return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))


def sorted_classes(labels: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct labels in order, and each row's place among them."""
    names = sorted(set(labels))
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers[label] for label in labels], np.int64)


def class_sums(vectors: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, vectors.shape[1]))
    for number in np.unique(classes):
        sums[number] = vectors[classes == number].sum(axis=0, dtype=np.float64)
    return sums


def label_list(labels: Any) -> list[Any]:
    labels = _unwrap(labels)
    return labels.tolist() if isinstance(labels, np.ndarray) else labels


def _unwrap(source: Any) -> Any:
    if isinstance(source, Subset):
        everything = label_list(source.dataset)
        return [everything[row] for row in source.indices]
    for attribute in ("labels", "targets"):
        if hasattr(source, attribute):
            return _unwrap(getattr(source, attribute))
    if isinstance(source, torch.Tensor):
        return source.detach().cpu().numpy()
    if hasattr(source, "__array__"):
        return np.asarray(source)
    require(
        not isinstance(source, str | bytes | dict | set | torch.utils.data.Dataset),
        f"Cannot take labels from a {type(source).__name__}. Pass a list, array, tensor or "
        "column of labels, or a dataset with .labels or .targets.",
    )
    labels = source if isinstance(source, list) else list(source)
    if labels and isinstance(labels[0], torch.Tensor):
        # Tensors hash by identity, which would make every row a class of its own.
        return [label.item() for label in labels]
    return labels


def _number_small_integers(labels: np.ndarray) -> np.ndarray:
    first_row = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first_row, labels, np.arange(len(labels)))
    present = np.flatnonzero(first_row < len(labels))
    numbers = np.empty_like(first_row)
    numbers[present[np.argsort(first_row[present])]] = np.arange(len(present))
    return numbers[labels]
