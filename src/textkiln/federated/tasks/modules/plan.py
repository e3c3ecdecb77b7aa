"""A run's settings for any `nn.Module`, and the model that each side builds from them."""

import hashlib
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from textkiln.errors import require
from textkiln.federated.plan import Plan
from textkiln.federated.rounds.seeding import seeded
from textkiln.federated.settings import IMAGE_MODELS
from textkiln.federated.tasks.modules.definition import Task, import_task
from textkiln.federated.tasks.modules.images import image_model, read_idx
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.federated.weights import read_weights, travelling

_MOST_PIXELS, _MOST_CLASSES = 512 * 512, 256


@dataclass(frozen=True)
class ModulePlan(Plan):
    images: list[int] | None = None  # the classes, and an image's height and width

    @property
    def source(self) -> dict[str, Any]:
        """What the model is built from, as its folder notes it."""
        if self.task not in IMAGE_MODELS:
            return {"task": self.task}
        classes, *size = self.images or [0]
        return {"architecture": {"name": self.task, "shape": (1, *size), "classes": classes}}

    def build(self, own: Task | None) -> ModuleTask:
        if own is None:
            model = partial(image_model, **self.source["architecture"], seed=self.seed)
            own = Task(model, read_idx)
        with seeded(self.seed, torch.device("cpu")):
            given = own.model()
        parts = (own.loss, own.collate_fn, own.optimizer, None, own.local_step)
        return ModuleTask(given, *parts, self.lora or None, self.seed)


def own_task(name: str) -> Task | None:
    """None for the image models, whose sizes follow from the data."""
    return None if name in IMAGE_MODELS else import_task(name)


def read_rows(own: Task | None, path: Path, part: str) -> Any:
    require(path.exists(), f"There is no file or folder {path}.")
    if own:
        return own.data(path)
    require(path.is_dir(), f"{path} is a file. For images, give a folder of IDX files.")
    return read_idx(path, part)


def describe_images(rows: tuple[Tensor, Tensor]) -> list[int]:
    return [int(rows[1].max()) + 1, *rows[0].shape[2:]]


def sound_images(sizes: Any) -> bool:
    """Of what the other side says, from which a model is to be built here."""
    whole = (
        isinstance(sizes, list) and len(sizes) == 3 and all(type(n) is int and n > 0 for n in sizes)
    )
    return whole and sizes[0] <= _MOST_CLASSES and math.prod(sizes[1:]) <= _MOST_PIXELS


def model_digest(model: nn.Module) -> str:
    """Of the travelling tensors' shapes, and of the frozen ones' values, which are never sent."""
    shapes = [(name, tuple(t.shape), str(t.dtype)) for name, t in travelling(model).items()]
    digest = hashlib.sha256(repr(shapes).encode())
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            digest.update(read_weights({name: parameter})[name].tobytes())
    return digest.hexdigest()[:16]
