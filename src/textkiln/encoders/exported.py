"""An exported encoder, which runs on onnxruntime and tokenizers alone."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer

from textkiln._support.storage import write_json
from textkiln.encoders.base import Batch, WindowEncoder
from textkiln.encoders.pair_tokens import tokens_for
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.tokens import TOKENIZER_FILE, Tokens, pad
from textkiln.errors import InputError, first_line, import_extra, require

ONNX_FILE = "model.onnx"
_PROMPT_FILE = "prompt.json"


class OnnxEncoder(WindowEncoder):
    def __init__(self, graph: bytes, tokens: Tokens, spec: EncoderSpec) -> None:
        self.graph, self.tokens, self.spec = graph, tokens, spec
        self._session = open_session(graph)
        self.width = self._session.get_outputs()[0].shape[1]
        if b"MatMulInteger" in graph:
            # Padding moves a sum's last digit, and rounding to 8 bits makes a whole step of that.
            self.pads = False
        self._one_range_a_batch = b"DynamicQuantizeLinear" in graph  # up to format version 2

    @classmethod
    def load(cls, folder: Path, spec: EncoderSpec, device: str) -> Self:
        require(
            device in ("auto", "cpu"), "An exported model runs on the CPU. Leave out `device=`."
        )
        import_extra("onnxruntime", "onnx")
        try:
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
            file = folder / _PROMPT_FILE
            # The tokenizer was saved with the length that the encoder can take, which may be less.
            length = (tokenizer.truncation or {}).get("max_length", spec.max_length)
            tokens = tokens_for(
                spec, tokenizer, length, **json.loads(file.read_bytes()) if file.exists() else {}
            )
            return cls((folder / ONNX_FILE).read_bytes(), tokens, spec)
        except Exception as error:  # Neither library raises anything narrower.
            raise InputError(f"The model in {folder} is damaged ({first_line(error)}).") from error

    @property
    def tokens_per_batch(self) -> int:
        return 1 if self._one_range_a_batch else super().tokens_per_batch

    def run(self, batches: list[Batch]) -> Iterable[np.ndarray]:
        return map(self._run, batches)

    def share_cores(self, lanes: int) -> None:
        from joblib import cpu_count  # Slow to import, and only a server needs it.

        # Each caller works too, beside the session's own threads, which are one fewer than this.
        self._session = open_session(self.graph, max(1, cpu_count() - lanes + 1))

    def save(self, folder: Path) -> None:
        (folder / ONNX_FILE).write_bytes(self.graph)
        tokens, tokenizer = self.tokens, Tokenizer.from_str(self.tokens.tokenizer.to_str())
        tokenizer.enable_truncation(tokens.max_length)
        tokenizer.save(str(folder / TOKENIZER_FILE))
        write_json(
            folder / _PROMPT_FILE, {"prompt": tokens.prompt, "lower_case": tokens.lower_case}
        )

    def _run(self, sequences: Batch) -> np.ndarray:
        ids = pad(sequences, -1)
        inputs = {"input_ids": ids.clip(min=0), "attention_mask": (ids >= 0).astype(np.int64)}
        return self._session.run(None, inputs)[0]


def open_session(graph: bytes, threads: int = 0) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
