"""Any `nn.Module` trained by SGD on (inputs, targets) rows."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate

from textkiln.errors import require
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import trainable
from textkiln.training.adversaries import Adversary
from textkiln.training.batches import Batches


class Rows:
    """A pair of tensors, which is indexed directly, or a dataset of pairs."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, Subset) and isinstance(source.dataset, TensorDataset):
            source = source.dataset[torch.as_tensor(source.indices)]
        elif isinstance(source, TensorDataset):
            source = source.tensors
        self.dataset: Any = source if isinstance(source, Dataset) else None
        # Arrays, because pickling a slice of a tensor sends the whole tensor to each worker.
        self.arrays: list[np.ndarray] = []
        if self.dataset is None:
            self.arrays = [torch.as_tensor(part).detach().cpu().numpy() for part in source]
            require(
                len(self.arrays) == 2 and len(self.arrays[0]) == len(self.arrays[1]),
                "Give data as (inputs, targets) of equal length, or as a Dataset of such pairs.",
            )

    def __len__(self) -> int:
        return len(self.arrays[0] if self.arrays else self.dataset)

    def take(self, rows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        if self.arrays:
            inputs, targets = (torch.from_numpy(array[rows]) for array in self.arrays)
        else:
            inputs, targets = default_collate([self.dataset[row] for row in rows.tolist()])
        return inputs.to(device), targets.to(device)

    def digest(self) -> str:
        """A dataset is known only by its length: reading it may be slow or random."""
        digest = hashlib.sha256(str(len(self)).encode())
        for array in self.arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class ModuleTask:
    template: nn.Module
    sites: Sequence[Rows]
    loss: Callable[[Any, Tensor], Tensor] = nn.functional.cross_entropy
    make_adversary: Callable[[nn.Module], Adversary] | None = None
    max_grad_norm = None

    @property
    def uses_float64(self) -> bool:
        kinds = [array.dtype.name for rows in self.sites for array in rows.arrays]
        return "float64" in kinds or any(
            p.dtype == torch.float64 for p in self.template.parameters()
        )

    def rows(self, site: int) -> int:
        return len(self.sites[site])

    def model(self, device: torch.device) -> nn.Module:
        return copy.deepcopy(self.template).to(device)

    def optimizer(self, model: nn.Module, settings: Rounds) -> torch.optim.Optimizer:
        return torch.optim.SGD(trainable(model).values(), settings.lr, settings.momentum)

    def adversary(self, model: nn.Module) -> Adversary | None:
        return self.make_adversary(model) if self.make_adversary else None

    def batch_rows(self, site: int, settings: Rounds, seed: int) -> Iterator[np.ndarray]:
        batches = Batches(np.zeros(self.rows(site)), settings.batch_size, seed)
        return islice(batches, settings.steps(batches.per_epoch))

    def losses(
        self, model: nn.Module, site: int, settings: Rounds, seed: int
    ) -> Iterator[Callable[[], Tensor]]:
        device = next(model.parameters()).device
        # BatchNorm cannot train on one row, so a last batch of one gets that row twice.
        needs_two = any(isinstance(part, nn.BatchNorm1d) for part in model.modules())
        for rows in self.batch_rows(site, settings, seed):
            rows = rows.repeat(2) if needs_two and len(rows) == 1 else rows
            yield partial(self._loss, model, *self.sites[site].take(rows, device))

    def _loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(model(inputs), targets)


@torch.inference_mode()
def predict_classes(model: nn.Module, rows: Rows) -> tuple[list[int], list[int]]:
    """The right and the predicted class of each row."""
    device, right, predicted = next(model.parameters()).device, [], []
    model.eval()
    for start in range(0, len(rows), 500):
        inputs, targets = rows.take(np.arange(start, min(start + 500, len(rows))), device)
        require(
            targets.ndim == 1 and not targets.is_floating_point(),
            "Accuracy needs class numbers as targets. For other targets, pass evaluate=.",
        )
        right += targets.tolist()
        predicted += model(inputs).argmax(dim=1).tolist()
    return right, predicted
