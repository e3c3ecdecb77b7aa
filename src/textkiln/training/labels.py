"""Turn labels of any hashable type into class numbers."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from textkiln._support.progress import log
from textkiln.errors import InputError, require

_COLUMNS = ("labels", "label")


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


def label_list(labels: Any) -> list[Any]:
    labels = _unwrap(labels)
    return labels.tolist() if isinstance(labels, np.ndarray) else labels


def dataset_labels(dataset: Any, read_rows: bool = False) -> Any:
    """A list's rows are read for them, and with `read_rows` those of any data set."""
    if isinstance(dataset, Subset):
        everything = label_list(dataset_labels(dataset.dataset, read_rows))
        return [everything[row] for row in dataset.indices]
    if (stored := _stored(dataset)) is not None:
        return stored
    if isinstance(dataset, ConcatDataset):
        return [x for part in dataset.datasets for x in label_list(dataset_labels(part, read_rows))]
    if (read_rows or isinstance(dataset, list | tuple)) and len(dataset):
        first, key = dataset[0], None
        if isinstance(first, Mapping):
            key = next((name for name in _COLUMNS if name in first), None)
        if key or isinstance(first, list | tuple):
            return [dataset[row][key or -1] for row in range(len(dataset))]
    raise InputError(
        f"Cannot take labels from a {type(dataset).__name__}. Give it .labels or .targets, or a "
        "column 'label'. Or pass the labels themselves: a list, array, tensor or column."
    )


def _stored(source: Any) -> Any:
    """The labels that a data set keeps apart from its rows, if any."""
    found = [getattr(source, name) for name in ("labels", "targets") if hasattr(source, name)]
    if found:
        found = [_unwrap(own) for own in found if own is not None]
        fitting = [own for own in found if not isinstance(source, Sized) or len(own) == len(source)]
        if found and not fitting:
            log.warning(
                "The data set has %d rows but %d labels, and only rows with a label are drawn. "
                "If those are the classes' names, pass each row's label instead.",
                *(len(source), len(found[0])),
            )
        return next(iter(fitting or found), None)
    if hasattr(source, "with_format"):  # from Hugging Face, where a transform may need whole rows
        name = next((name for name in _COLUMNS if name in (source.column_names or ())), None)
        return name and source.with_format(None)[name][:]
    if isinstance(source, TensorDataset) and len(source.tensors) > 1:
        return source.tensors[-1]
    return None


def _unwrap(source: Any) -> Any:
    if isinstance(source, Subset) and not isinstance(source.dataset, torch.utils.data.Dataset):
        everything = label_list(source.dataset)
        return [everything[row] for row in source.indices]
    if isinstance(source, torch.utils.data.Dataset) or hasattr(source, "with_format"):
        source = dataset_labels(source)
    elif (stored := _stored(source)) is not None:
        source = stored
    elif isinstance(source, list) and source and isinstance(source[0], Mapping):
        source = dataset_labels(source)
    if isinstance(source, torch.Tensor):
        return source.detach().cpu().numpy()
    if hasattr(source, "__array__"):
        return np.asarray(source)
    require(
        not isinstance(source, str | bytes | dict | set),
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
