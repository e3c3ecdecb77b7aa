"""A site's data in the forms that people have it, and batches of it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, default_collate

from textkiln.errors import InputError, first_line, require

Collate = Callable[[list[Any]], Any]
_FORMS = "Give (inputs, targets) arrays, or a list or Dataset of pairs or of dicts."


class Rows:
    """Either whole `columns`, which are indexed directly, or a `dataset` of single rows."""

    def __init__(
        self, source: Any, collate: Collate | None = None, dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is the model's, which real numbers are brought to."""
        require(
            not isinstance(source, DataLoader),
            "Give a site's Dataset and not its DataLoader. batch_size= and collate_fn= say how "
            "it is batched, and a Subset takes the place of a sampler.",
        )
        require(
            hasattr(source, "__len__")
            and hasattr(source, "__getitem__")
            and not isinstance(source, IterableDataset | str),
            f"Rows need a length and an order, unlike a {type(source).__name__}. {_FORMS}",
        )
        require(
            not _is_array(source) or collate,
            f"A site is one {type(source).__name__}, in which the targets cannot be told. {_FORMS}",
        )
        self._collate, self._dtype = collate, dtype
        if isinstance(source, Subset) and type(source.dataset) is TensorDataset:
            source = source.dataset[torch.as_tensor(source.indices, dtype=torch.long)]
        elif type(source) is TensorDataset:
            source = source.tensors
        if hasattr(source, "iloc"):
            source = source.to_dict("records")
        self.dataset: Any = None if _is_columns(source) else source
        self.columns: Any = None
        self.arrays: list[Any] = []
        if self.dataset is None:
            self.columns = _columns(source, self._column)
            _columns(self.columns, self.arrays.append)
            sizes = sorted({len(array) for array in self.arrays})
            require(len(sizes) == 1, f"A site's columns have lengths {sizes}. {_FORMS}")
        # The commonest form needs no conversion, which a small model's step would notice.
        self._ready = (
            isinstance(self.columns, tuple)
            and not collate
            and dtype == torch.float32
            and all(isinstance(column, np.ndarray) for column in self.columns)
        )

    def __len__(self) -> int:
        return len(self.arrays[0] if self.arrays else self.dataset)

    def part(self, rows: np.ndarray) -> "Rows":
        if self.dataset is None:
            return Rows(
                _columns(self.columns, lambda array: array[rows]), self._collate, self._dtype
            )
        return Rows(Subset(self.dataset, rows.tolist()), self._collate, self._dtype)

    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        """A batch, on the device."""
        if self._ready and device.type == "cpu":
            return tuple([torch.from_numpy(array[rows]) for array in self.arrays])
        if self.dataset is None and not self._collate:
            return _columns(self.columns, lambda array: self._placed(array[rows], device))
        if self.dataset is None:
            items = [_columns(self.columns, lambda a, r=r: _item(a[r])) for r in rows]  # type: ignore[misc]
        elif fetch := getattr(self.dataset, "__getitems__", None):
            items = fetch(rows.tolist())
        else:
            items = [self.dataset[row] for row in rows.tolist()]
        return self._placed((self._collate or _collate)(items), device)

    def digest(self) -> str:
        """A dataset is known only by its length: reading it may be slow or random."""
        digest = hashlib.sha256(str(len(self)).encode())
        for array in self.arrays:
            digest.update(b"" if array.dtype == object else np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def _column(self, values: Any) -> np.ndarray:
        """An array, because pickling a slice of a tensor sends the whole tensor to each worker."""
        if isinstance(values, Tensor):
            values = values.detach().cpu()
            values = values.float() if values.dtype == torch.bfloat16 else values
        try:
            array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
            # A table with columns of several types comes as objects.
            array = (
                array.astype(float)
                if array.dtype == object and hasattr(values, "iloc") and array.ndim > 1
                else array
            )
        except ValueError:
            array = None
        if array is None or array.dtype.kind not in "biufc":
            require(
                self._collate,
                "A site's data holds texts, or rows of unequal length. "
                "Pass a collate_fn that turns a list of rows into tensors.",
            )
            return np.fromiter(values, object, len(values))
        narrow = array.dtype == np.float64 and self._dtype != torch.float64
        return array.astype(np.float32) if narrow else array

    def _placed(self, value: Any, device: torch.device) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            value = torch.from_numpy(value if value.flags.writeable else value.copy())
        if isinstance(value, Tensor):
            wide = value.dtype in (torch.float32, torch.float64)
            return value.to(device, self._dtype if wide else value.dtype)
        if isinstance(value, Mapping):
            return {name: self._placed(own, device) for name, own in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._placed(own, device) for own in value)
        return value.to(device) if hasattr(value, "to") else value


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and len(value.shape) > 0 and not hasattr(value, "column_names")


def _is_columns(source: Any) -> bool:
    if isinstance(source, Mapping):
        return all(isinstance(name, str) for name in source)
    if not isinstance(source, list | tuple) or not 2 <= len(source) <= 8:
        return False
    last = source[-1]
    if _is_array(last):
        return isinstance(source, tuple) or len(source) == 2
    # Two rows of (input, target) look much like two lists. A list of targets has no input in it.
    return (
        isinstance(last, list)
        and len(source) == 2
        and (isinstance(source, tuple) or all(isinstance(own, Number) for own in last))
    )


def _columns(source: Any, change: Callable[[Any], Any]) -> Any:
    """The same tuple or dict of columns, with each changed. A tuple may have a dict in it."""
    if isinstance(source, Mapping):
        return {name: change(column) for name, column in source.items()}
    return tuple(_columns(c, change) if isinstance(c, Mapping) else change(c) for c in source)


def _item(value: Any) -> Any:
    """As a TensorDataset would give it."""
    return torch.as_tensor(value) if isinstance(value, np.ndarray | np.generic) else value


def _collate(items: Sequence[Any], top: bool = True) -> Any:
    """As torch's default, but a list of numbers is one value, as Hugging Face data sets mean it."""
    first = items[0]
    try:
        if isinstance(first, Mapping):
            return {name: _collate([item[name] for item in items], False) for name in first}
        if first is None:
            return None
        if isinstance(first, list | tuple) and (top or isinstance(first, tuple)):
            parts = [_collate(column, False) for column in zip(*items, strict=True)]
            return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
        if isinstance(first, list) and not any(isinstance(own, str | Tensor) for own in first):
            return torch.from_numpy(np.array(items))
        return default_collate(list(items))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot stack a site's rows into a batch ({first_line(error)[:100]}). Pass a "
            "collate_fn that turns a list of rows into tensors, and pads any of unequal length."
        ) from error
