"""The folder of a model that is not a text classifier: its weights, and what builds it."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import nn

from textkiln.federated.settings import Rounds
from textkiln.folders import model_folder
from textkiln.storage import Format

IMAGE_FORMAT = Format("textkiln image model", 1)
TASK_FORMAT = Format("textkiln task model", 1)


def save_module(
    model: nn.Module,
    folder: Path,
    source: dict[str, Any],
    settings: Rounds,
    extras: Mapping[str, str],
) -> None:
    """`source` has an image model's "architecture", or the name of a "task"."""
    kind = TASK_FORMAT if "task" in source else IMAGE_FORMAT
    # Tied tensors are written under each name, so that a plain load_state_dict takes the file.
    tensors = {
        name: t.detach().cpu().contiguous().clone() for name, t in model.state_dict().items()
    }
    with model_folder(folder, kind, source | {"settings": asdict(settings)}, extras) as draft:
        save_file(tensors, draft / "model.safetensors")
