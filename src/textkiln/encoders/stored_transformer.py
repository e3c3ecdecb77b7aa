"""A model's own transformer, loaded only to predict on a CPU. Importing transformers is slow."""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from textkiln._support.devices import choose_device, has_bf16
from textkiln.encoders.base import Batch
from textkiln.encoders.inference import Network, first_position
from textkiln.encoders.pair_tokens import tokens_for
from textkiln.encoders.pooled import PooledEncoder
from textkiln.encoders.sentence_transformers import read_usage, write_usage
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.tokens import TOKENIZER_FILE

if TYPE_CHECKING:
    from textkiln.encoders.transformer import TransformerEncoder

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_OTHER_FILES = (_CONFIG, "tokenizer*", "*_tokens*.json", "vocab.*", "merges.txt", "*.model")


class StoredTransformer(PooledEncoder):
    packs = pads = True

    def __init__(self, folder: Path, spec: EncoderSpec, network: Network) -> None:
        """It keeps all that it needs in memory, since the folder may be replaced."""
        self.spec, self._network = spec, network
        self._files = {own.name: own.read_bytes() for x in _OTHER_FILES for own in folder.glob(x)}
        usage = read_usage(lambda name: folder / name if (folder / name).exists() else None, "")
        self._usage, self._hidden = usage, network.config["hidden_size"]
        self.pooling, self.width = usage.pooling, usage.pooling.width(self._hidden)
        tokenizer = Tokenizer.from_buffer(self._files[TOKENIZER_FILE])
        self.tokens = tokens_for(spec, tokenizer, network.reach, usage.prompt, usage.lower_case)

    @classmethod
    def load(cls, folder: Path, spec: EncoderSpec) -> Self | None:
        """None if it takes transformers to run it, or to say what is wrong with it."""
        try:
            config = json.loads((folder / _CONFIG).read_bytes())
            if not Network.suits(config):
                return None
            stored = load_file(folder / _WEIGHTS)
            weights = {name: own.to(torch.float32, copy=True) for name, own in stored.items()}
            reach = min(spec.max_length, config["max_position_embeddings"] - first_position(config))
            network = Network.of(config, weights, reach)
            return cls(folder, spec, network) if network else None
        except (OSError, ValueError, LookupError, SafetensorError):
            return None

    def run(self, batches: list[Batch]) -> Iterable[np.ndarray]:
        own, rough = self._network, self.approximate and has_bf16(torch.device("cpu"))
        half = Network.of(own.config, own.weights, own.reach, half=True) if rough else None
        return self.run_on(half or own, batches, 0)

    def save(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / name).write_bytes(content)
        save_file(dict(self._network.weights), folder / _WEIGHTS, {"format": "pt"})
        write_usage(folder, self._usage, self._hidden, self.tokens.max_length)

    def whole(self) -> "TransformerEncoder":
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder))
            return _load_whole(Path(folder), self.spec, "cpu")


def load_transformer(folder: Path, spec: EncoderSpec, device: str) -> PooledEncoder:
    quick = choose_device(device).type == "cpu" and StoredTransformer.load(folder, spec)
    return quick or _load_whole(folder, spec, device)


def _load_whole(folder: Path, spec: EncoderSpec, device: str) -> "TransformerEncoder":
    from textkiln.encoders.loading import load_encoder

    # The folder has the layers, pooling and prompt that the spec led to.
    as_saved = replace(spec, source=str(folder), dropped_layers=0, prompt="", plain=False)
    encoder = load_encoder(as_saved, device)
    encoder.spec = spec
    return encoder
