"""Write a transformer encoder as an ONNX graph."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from textkiln.encoders.exported import ONNX_FILE, OnnxEncoder
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import InputError, first_line, require


def export_encoder(encoder: TransformerEncoder, int8: bool) -> OnnxEncoder:
    size = sum(parameter.nbytes for parameter in encoder.parameters())
    require(size < 2**31, "The encoder is over ONNX's limit of 2 GB. Train a smaller one.")
    with tempfile.TemporaryDirectory() as folder:
        _write_graph(encoder, path := Path(folder, ONNX_FILE), int8)
        return OnnxEncoder(path.read_bytes(), encoder.tokens, encoder.spec)


class _Pooled(nn.Module):
    def __init__(self, encoder: TransformerEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        kept = attention_mask.float()
        # Given this mask, the model adds none of the guards that slow its own down.
        mask = (kept[:, None, None] - 1) * 1e30 if self.encoder.packs else attention_mask
        segments = self.encoder.segments(input_ids)
        states = self.encoder.model(input_ids=input_ids, attention_mask=mask, **segments)[0]
        return self.encoder.pool(states, input_ids, kept)


def _write_graph(encoder: TransformerEncoder, path: Path, int8: bool) -> None:
    encoder.model.set_attn_implementation("eager")
    example = (torch.full((3, 5), 5), torch.ones(3, 5, dtype=torch.long).tril(2))
    axes = {0: "texts", 1: "tokens"}
    with _quiet():
        try:
            torch.onnx.export(
                _Pooled(encoder).eval(),
                example,
                path,
                input_names=["input_ids", "attention_mask"],
                output_names=["sentence_embedding"],
                dynamic_shapes=(axes, axes),
                external_data=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(f"This encoder cannot be exported: {first_line(error)}") from error
        _strip_and_quantise(path, int8)


def _strip_and_quantise(path: Path, int8: bool) -> None:
    import onnx

    from textkiln.encoders.quantise import quantise

    graph = onnx.load(path)
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    if int8:
        quantise(graph.graph)
    onnx.save(graph, path)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter gives advice meant for its own developers."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
