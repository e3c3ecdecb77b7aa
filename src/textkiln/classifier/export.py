"""Export a model's encoder to ONNX, and check the result against the source."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.classifier.folder import federation_files, load_model, save_model
from textkiln.classifier.model import Model
from textkiln.encoders.exported import ONNX_FILE, TOKENIZER_FILE, OnnxEncoder
from textkiln.encoders.sample_texts import PROBES
from textkiln.encoders.transformer import Encoder
from textkiln.errors import InputError, TextkilnError, first_line, import_extra, require
from textkiln.folders import check_destination

_FP32_TOLERANCE = 1e-4
_INT8_LOWEST_MEAN_COSINE = 0.95
_MAX_BYTES = 2**31


@dataclass(frozen=True)
class Agreement:
    texts: int
    same_prediction: float
    largest_difference: float  # in a probability
    mean_cosine: float


def export_model(source: Path, out: Path, int8: bool, texts: Sequence[str] = ()) -> Agreement:
    """Write nothing unless the export agrees with the source on `texts` and on made-up ones."""
    for module in ("onnxruntime", "onnxscript"):
        import_extra(module, "onnx")
    require(out.resolve() != source.resolve(), "--out would replace the source. Choose another.")
    check_destination(out)
    model = load_model(source, "cpu")
    if not isinstance(encoder := model.encoder, Encoder):
        raise InputError(f"{source} is exported already. Export the model that it was made from.")
    size = sum(parameter.nbytes for parameter in encoder.parameters())
    require(size < _MAX_BYTES, "The encoder is over ONNX's limit of 2 GB. Train a smaller one.")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _write_graph(encoder, scratch / ONNX_FILE, int8)
        encoder.tokens.tokenizer.save(str(scratch / TOKENIZER_FILE))
        provenance = model.provenance | {"export": "int8" if int8 else "fp32"}
        runner = OnnxEncoder(scratch, encoder.tokens.max_length)
        exported = replace(model, encoder=runner, provenance=provenance)
        agreement = _compare(model, exported, texts or _made_up_texts(model))
        close = (
            agreement.mean_cosine >= _INT8_LOWEST_MEAN_COSINE
            if int8
            else agreement.largest_difference <= _FP32_TOLERANCE
        )
        if not close:
            advice = "Leave out --int8." if int8 else "Use the source model."
            raise TextkilnError(f"The export disagrees with its source ({agreement}). {advice}")
        save_model(exported, out, federation_files(source))
    return agreement


class _Pooled(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.model, self._takes_additive_mask = encoder.model, encoder.packs

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        kept = attention_mask.float()
        # Given this mask, the model adds none of the guards that slow its own down.
        mask = (kept[:, None, None] - 1) * 1e30 if self._takes_additive_mask else attention_mask
        states = self.model(input_ids=input_ids, attention_mask=mask)[0]
        return nn.functional.normalize((states * kept[:, :, None]).sum(dim=1), dim=1)


def _write_graph(encoder: Encoder, path: Path, int8: bool) -> None:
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
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(path)
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    if not int8:
        onnx.save(graph, path)
        return
    del graph.graph.value_info[:]
    # Seven-bit weights keep sums from saturating on processors without VNNI.
    quantize_dynamic(graph, path, ["MatMul"], per_channel=True, reduce_range=True)


def _compare(source: Model, exported: Model, texts: Sequence[str]) -> Agreement:
    texts = source.repaired(texts)
    before, after = (model.encoder.embed(texts, "Checking") for model in (source, exported))
    expected, found = (source.head.probabilities(texts, vectors) for vectors in (before, after))
    return Agreement(
        len(texts),
        float(np.mean(expected.argmax(axis=1) == found.argmax(axis=1))),
        float(np.abs(expected - found).max()),
        float((before * after).sum(axis=1).mean()),
    )


def _made_up_texts(model: Model) -> list[str]:
    """Of every length, from the model's own words."""
    rng, words = Random(0), list(model.word_counts)[:500] or " ".join(PROBES).split()
    salads = (" ".join(rng.choices(words, k=k)) for k in (*range(30), model.recipe.max_length))
    return [*PROBES, *salads, *(str(label).replace("_", " ") for label in model.labels[:100])]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser give advice meant for their own developers."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
