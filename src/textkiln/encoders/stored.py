"""Load the encoder in a model's folder, whichever kind it is, with only the libraries it needs."""

import json
from collections.abc import Sequence
from pathlib import Path

from textkiln.encoders.base import Encoder
from textkiln.encoders.combined import SCALES_FILE, SECOND, Combined
from textkiln.encoders.exported import ONNX_FILE, OnnxEncoder
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.static import TABLE_FILE, StaticEncoder


def load_stored(folder: Path, specs: Sequence[EncoderSpec], device: str) -> Encoder:
    if len(specs) > 1:
        places = zip((folder, folder / SECOND), specs, strict=True)
        members = [load_stored(place, [spec], device) for place, spec in places]
        return Combined(members, json.loads((folder / SCALES_FILE).read_bytes()))
    [spec] = specs
    if (folder / TABLE_FILE).exists():
        return StaticEncoder.load(folder, spec)
    if (folder / ONNX_FILE).exists():
        return OnnxEncoder.load(folder, spec, device)
    from textkiln.encoders.stored_transformer import load_transformer

    return load_transformer(folder, spec, device)
