"""Read and write sentence-transformers' files, which say how an encoder is meant to be used."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from textkiln._support.progress import log
from textkiln._support.storage import write_json
from textkiln.encoders.pooling import MODES, Dense, Normalize, Pooling
from textkiln.errors import require

Find = Callable[[str], Path | None]  # None only for a file that is known not to exist

_PROMPTS, _SETTINGS = "config_sentence_transformers.json", "sentence_bert_config.json"
_FLAGS = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"
_MODE_OF_FLAG = dict(zip((f"pooling_mode_{flag}" for flag in _FLAGS.split()), MODES, strict=True))


@dataclass
class Usage:
    pooling: Pooling = field(default_factory=Pooling)
    prompt: str = ""
    lower_case: bool = False

    @property
    def is_plain(self) -> bool:
        dense = any(isinstance(layer, Dense) for layer in self.pooling.layers)
        return self.pooling.modes == ["mean"] and not (dense or self.prompt or self.lower_case)


def read_usage(find: Find, prompt: str) -> Usage:
    """An encoder without these files is mean-pooled, and has the given `prompt`."""
    pooling: dict[str, Any] = {}
    layers: list[nn.Module] = []
    for module in _read_json(find, "modules.json") or []:
        kind, path = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            pooling = _read_json(find, f"{path}/config.json")
            require(pooling, f"it lacks {path}/config.json")
        elif kind in ("Dense", "Normalize"):
            layers.append(_read_dense(find, path) if kind == "Dense" else Normalize())
        elif kind not in ("Transformer", "Dropout"):
            log.warning("The encoder's %s module, beside its pooling, is not used.", kind)
    while layers and isinstance(layers[-1], Normalize):
        layers.pop()
    modes = pooling.get("pooling_mode") or [m for f, m in _MODE_OF_FLAG.items() if pooling.get(f)]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    require(set(modes) <= MODES.keys(), f"its pooling, {modes}, is unknown")
    prompts = _read_json(find, _PROMPTS) or {}
    prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or prompt
    lower_case = (_read_json(find, _SETTINGS) or {}).get("do_lower_case", False)
    return Usage(Pooling(modes, layers, pooling.get("include_prompt", True)), prompt, lower_case)


def write_usage(folder: Path, usage: Usage, hidden_size: int, max_length: int) -> None:
    pooling, modules = usage.pooling, [("Transformer", ""), ("Pooling", "1_Pooling")]
    settings: dict[str, Any] = {"word_embedding_dimension": hidden_size}
    # Every version reads the flags, but they cannot hold an order.
    settings |= {flag: mode in pooling.modes for flag, mode in _MODE_OF_FLAG.items()}
    if pooling.modes != [mode for mode in MODES if mode in pooling.modes]:
        settings["pooling_mode"] = pooling.modes
    write_json(
        folder / "1_Pooling/config.json", settings | {"include_prompt": pooling.include_prompt}
    )
    for layer in pooling.layers:
        modules.append((kind := type(layer).__name__, path := f"{len(modules)}_{kind}"))
        if isinstance(layer, Dense):
            _write_dense(folder / path, layer)
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(modules)
    ]
    write_json(folder / "modules.json", listed)
    write_json(
        folder / _SETTINGS, {"max_seq_length": max_length, "do_lower_case": usage.lower_case}
    )
    if usage.prompt:
        write_json(
            folder / _PROMPTS, {"prompts": {"query": usage.prompt}, "default_prompt_name": "query"}
        )


def _read_dense(find: Find, path: str) -> Dense:
    settings = _read_json(find, f"{path}/config.json")
    require(settings, f"it lacks {path}/config.json")
    name = settings.get("activation_function", "torch.nn.Tanh")
    # Only torch's own classes, since an encoder's code is never run.
    activation = (
        getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
    )
    require(
        activation and not settings.get("use_residual"), f"its layer {path} is of an unknown kind"
    )
    if file := find(f"{path}/model.safetensors"):
        weights = load_file(file)
    else:
        require(file := find(f"{path}/pytorch_model.bin"), f"it lacks {path}/model.safetensors")
        weights = torch.load(str(file), "cpu", weights_only=True)
    sizes = (settings["in_features"], settings["out_features"], settings.get("bias", True))
    assert activation
    layer = Dense(nn.utils.skip_init(nn.Linear, *sizes), activation())
    layer.load_state_dict(weights)
    return layer


def _write_dense(folder: Path, layer: Dense) -> None:
    linear, activation = layer.linear, type(layer.activation)
    settings: dict[str, Any] = {
        "in_features": linear.in_features,
        "out_features": linear.out_features,
    }
    settings["activation_function"] = f"{activation.__module__}.{activation.__name__}"
    write_json(folder / "config.json", settings | {"bias": linear.bias is not None})
    save_file(layer.state_dict(), folder / "model.safetensors")


def _read_json(find: Find, name: str) -> Any:
    return json.loads(file.read_bytes()) if (file := find(name)) else None
