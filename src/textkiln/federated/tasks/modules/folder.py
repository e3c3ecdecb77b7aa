"""The folder of a model that is not a text classifier: its weights, and what builds it."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from textkiln._support.cards import CARD_FILE, bullets, card, literal
from textkiln._support.folders import model_folder, opened_model
from textkiln._support.storage import Format
from textkiln.errors import InputError, first_line
from textkiln.federated.settings import Rounds

IMAGE_FORMAT = Format("textkiln image model", 1)
TASK_FORMAT = Format("textkiln task model", 1)
_WEIGHTS = "model.safetensors"
_LOADING = """\
Give this folder's path in place of `MODEL`.

```python
from textkiln.federated import load_weights
{building}
model.load_state_dict(load_weights("MODEL"))
```"""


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
    texts = {CARD_FILE: _card(source, settings), **extras}
    with model_folder(folder, kind, source | {"settings": asdict(settings)}, texts) as draft:
        save_file(tensors, draft / _WEIGHTS)


def load_weights(folder: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Read the state dict of an image model or a task's model, and refuse a damaged one.

    Args:
        folder: The model folder of a ``textkiln federate`` command.

    Examples:
        >>> model = image_model("2nn")  # doctest: +SKIP
        >>> model.load_state_dict(load_weights("mnist-model"))  # doctest: +SKIP
    """
    with opened_model(Path(folder), IMAGE_FORMAT, TASK_FORMAT) as (place, _):
        try:
            return load_file(place / _WEIGHTS)
        except SafetensorError as error:
            raise InputError(f"{place / _WEIGHTS} is damaged ({first_line(error)}).") from error


def _card(source: dict[str, Any], settings: Rounds) -> str:
    if sizes := source.get("architecture"):
        what = f"It is the {literal(sizes['name'])} for images in {sizes['classes']} classes."
        call = f"image_model({sizes['name']!r}, {tuple(sizes['shape'])}, {sizes['classes']})"
        building = f"from textkiln.federated import image_model\n\nmodel = {call}"
    else:
        what = f"It is the model of the task {literal(source['task'])}."
        module, _, name = source["task"].partition(":")  # `import_task` allows only names.
        building = f"import {module}\n\nmodel = {module}.{name}.model()"
    limits = ["It is less accurate on data unlike the sites'."]
    if not settings.epsilon:
        limits.append("It was trained without differential privacy, so it may reveal that data.")
    metadata = {
        "library_name": "textkiln",
        "pipeline_tag": "image-classification" if sizes else None,
        "tags": ["textkiln", "federated-learning"],
    }
    training = f"It was trained with {literal(settings.strategy)}; rounds: {settings.rounds}."
    sections = {
        "A federated model": f"{what} {training}",
        "Scores": "The coordinator's copy has each round's scores in `history.jsonl`.",
        "Limits": bullets(limits),
        "How to load it": _LOADING.format(building=building),
    }
    return card(metadata, sections)
